/* Finds the files of one exact build: the binary, its debug file, its dwz alt file and its
 * split DWARF files. */
#pragma once
#include "shared/core/error.h"
#include "tool/symbols/elf_file.h"
#include "tool/symbols/symbolizer.h"

/* The files are mapped, with no descriptor open. Each may be missing. */
struct build_files {
    struct elf_file binary; /* the file with the best symbol table, unless that is `debug` */
    struct elf_file debug, alt, mini_debug;
    Dwarf *dwarf, *alt_dwarf;
    const char *module_path, *debug_path; /* interned */
    /* Why some of the module's debug information is unreadable, and the remedy. Interned; NULL if
     * all is readable or there is none. */
    const char *warning;
    bool lacks_alt_file;
};

struct locator;

/* Copies `options`. Paths are interned in `strings`, which must outlive each search. */
struct locator *locator_new(const struct symbolizer_options *options, struct model *strings);
void locator_free(struct locator *locator);
void locator_search_process_root(struct locator *locator, int pid);
void locator_search_mapped_files(struct locator *locator, int pid);

/* Returns false, with `build` empty, if no file matches the build of `module`. */
bool locator_find(struct locator *locator, const struct model *model, const struct module *module,
                  struct build_files *build, struct error *error);
void build_files_close(struct build_files *build);

/* `path` is interned. `is_expected`: it was derived from the build, not found by a scan. */
typedef bool split_file_visitor(void *context, const char *path, bool is_expected);
/* Visits each .dwp or .dwo file that may contain the unit whose .dwo file was `name`, until `visit`
 * returns true. `build_directory` may be NULL. */
void locator_visit_split_files(struct locator *locator, const struct build_files *build,
                               const char *name, const char *build_directory,
                               split_file_visitor *visit, void *context);
