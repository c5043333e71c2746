/* Tries each location of a build's files in order. A file from any location is used only if its
 * build id, or else its metadata or checksum, matches the traced module. */
#include "tool/symbols/locator.h"

#include "tool/symbols/elf_sections.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fts.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct scanned_file {
    const char *path, *build_id;
    bool is_package; /* a .dwp file */
};

struct locator {
    struct symbolizer_options options;
    struct model *strings;
    ARRAY(const char *) directories; /* each --debug-dir, then the system's */
    ARRAY(struct scanned_file) scanned_files;
    bool has_scanned;
    const char *process_root; /* "/proc/PID/root", or NULL */
    int mapping_pid;          /* a process that may still map deleted files, or 0 */
    void *debuginfod_library;
    debuginfod_client *debuginfod;
};

/* The criteria and the results of one search for a debug file. */
struct debug_file_search {
    const char *build_id;
    /* Without a build id, these identify the binary and the target of its .gnu_debuglink. */
    uint64_t file_bytes, modified_ns;
    bool has_link;
    uint32_t checksum;
    struct elf_file *debug;
    struct elf_file *binary; /* receives a match that has no DWARF; NULL for an alt file */
    char debug_path[PATH_MAX];
    bool found_other_build; /* at `debug_path` */
};

static const char *copy_string(struct locator *locator, const char *string) {
    return model_get_string(locator->strings, model_intern_string(locator->strings, string));
}

/* libdebuginfod is loaded on demand, to keep its libcurl out of traced processes. */
#define DEBUGINFOD(locator, function) \
    ((typeof(&(function)))dlsym((locator)->debuginfod_library, #function))

static bool start_debuginfod(struct locator *locator, struct error *error) {
    const char *servers = getenv(DEBUGINFOD_URLS_ENV_VAR);
    if (!servers || !*servers)
        return error_set(error, "--debuginfod needs a server URL; set DEBUGINFOD_URLS");
    locator->debuginfod_library = dlopen(DEBUGINFOD_SONAME, RTLD_NOW | RTLD_NODELETE);
    if (!locator->debuginfod_library)
        return error_set(error, "--debuginfod needs libdebuginfod: %s", dlerror());
    locator->debuginfod = DEBUGINFOD(locator, debuginfod_begin)();
    return locator->debuginfod || error_set(error, "--debuginfod: debuginfod_begin failed");
}

struct locator *locator_new(const struct symbolizer_options *options, struct model *strings) {
    struct locator *locator = memory_allocate(sizeof *locator);
    *locator = (struct locator){*options, strings};
    for (size_t i = 0; i < options->debug_dir_count; i++)
        array_push(&locator->directories, copy_string(locator, options->debug_dirs[i]));
    array_push(&locator->directories, copy_string(locator, "/usr/lib/debug"));
    struct error error;
    if (options->debuginfod && !start_debuginfod(locator, &error) && options->warn)
        options->warn(options->context, error.text);
    return locator;
}

void locator_free(struct locator *locator) {
    array_free(&locator->directories);
    array_free(&locator->scanned_files);
    if (locator->debuginfod)
        DEBUGINFOD(locator, debuginfod_end)(locator->debuginfod);
    if (locator->debuginfod_library)
        dlclose(locator->debuginfod_library);
    memory_free(locator);
}

static bool has_dwarf(const struct elf_file *file) {
    return elf_file_find_section(file, ".debug_info");
}

static int rank_symbol_table(const struct elf_file *file) {
    return !file->elf ? 0 : elf_file_find_section(file, ".symtab") ? 2 : 1;
}

static bool matches_build(const struct debug_file_search *search, const struct elf_file *file) {
    if (strcmp(file->build_id, search->build_id) != 0)
        return false;
    return *search->build_id ||
           (file->file_bytes == search->file_bytes && file->modified_ns == search->modified_ns) ||
           (search->has_link && elf_file_compute_crc(file) == search->checksum);
}

/* Does nothing once the search has succeeded. */
[[gnu::format(printf, 2, 3)]] static void try_path(struct debug_file_search *search,
                                                   const char *format, ...) {
    if (search->debug->elf)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(search->debug_path, sizeof search->debug_path, format, arguments);
    va_end(arguments);
    struct elf_file file;
    search->found_other_build = false;
    if (!elf_file_open(&file, search->debug_path))
        return;
    bool matches = matches_build(search, &file);
    search->found_other_build = !matches;
    /* An alt file may have only strings, and no .debug_info. */
    if (matches && (!search->binary || has_dwarf(&file))) {
        *search->debug = file;
    } else if (matches && rank_symbol_table(&file) > rank_symbol_table(search->binary)) {
        elf_file_close(search->binary);
        *search->binary = file;
    } else {
        elf_file_close(&file);
    }
}

/* Records the build id of every ELF file under each --debug-dir, regardless of its name. */
static void scan_directories(struct locator *locator) {
    locator->has_scanned = true;
    for (size_t i = 0; i < locator->options.debug_dir_count; i++) {
        char *roots[] = {(char *)locator->directories.items[i], nullptr};
        FTS *tree = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, nullptr);
        if (!tree)
            continue;
        for (FTSENT *entry; (entry = fts_read(tree));) {
            struct elf_file file;
            if (!elf_file_open(&file, entry->fts_path))
                continue;
            array_push(&locator->scanned_files,
                       (struct scanned_file){copy_string(locator, entry->fts_path),
                                             copy_string(locator, file.build_id),
                                             elf_file_find_section(&file, ".debug_cu_index")});
            elf_file_close(&file);
        }
        fts_close(tree);
    }
}

static void try_build_id_trees(const struct locator *locator, struct debug_file_search *search) {
    for (size_t i = 0; *search->build_id && i < locator->directories.count; i++)
        try_path(search, "%s/.build-id/%.2s/%s.debug", locator->directories.items[i],
                 search->build_id, search->build_id + 2);
}

static void try_scanned_files(struct locator *locator, struct debug_file_search *search) {
    if (!search->debug->elf && !locator->has_scanned)
        scan_directories(locator);
    for (size_t i = 0; i < locator->scanned_files.count; i++)
        if (strcmp(locator->scanned_files.items[i].build_id, search->build_id) == 0)
            try_path(search, "%s", locator->scanned_files.items[i].path);
}

static void try_debuginfod(const struct locator *locator, struct debug_file_search *search) {
    if (search->debug->elf || !locator->debuginfod || !*search->build_id)
        return;
    char *path = nullptr;
    int descriptor = DEBUGINFOD(locator, debuginfod_find_debuginfo)(
        locator->debuginfod, (const unsigned char *)search->build_id, 0, &path);
    if (descriptor >= 0) {
        close(descriptor);
        try_path(search, "%s", path);
        free(path);
    }
}

/* Debug links are relative to the directory of `path` after resolving symbolic links. */
static void get_real_directory(const char *path, char directory[PATH_MAX]) {
    char *slash = realpath(path, directory) ? strrchr(directory, '/') : nullptr;
    *(slash ? slash : directory) = '\0';
}

[[gnu::format(printf, 2, 3)]] static const char *format_string(struct locator *locator,
                                                               const char *format, ...) {
    char string[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(string, sizeof string, format, arguments);
    va_end(arguments);
    return copy_string(locator, string);
}

void locator_search_process_root(struct locator *locator, int pid) {
    if (locator->process_root)
        return;
    locator->process_root = format_string(locator, "/proc/%d/root", pid);
    array_push(&locator->directories,
               format_string(locator, "%s/usr/lib/debug", locator->process_root));
}

void locator_search_mapped_files(struct locator *locator, int pid) {
    locator->mapping_pid = pid;
}

/* Returns the path of a file with the name `link` that is from another build, or NULL. */
static const char *try_debuglink(struct locator *locator, struct debug_file_search *search,
                                 const char *path, const char *link) {
    char directory[PATH_MAX], name[NAME_MAX + 1];
    get_real_directory(path, directory);
    snprintf(name, sizeof name, "%s", link); /* try_path may unmap the file that contains `link` */
    const char *stale_path = nullptr;
    for (size_t i = 0; i < 2 + locator->directories.count; i++) {
        try_path(search, "%s%s/%s%s", i < 2 ? "" : locator->directories.items[i - 2], directory,
                 i == 1 ? ".debug/" : "", name);
        if (search->found_other_build)
            stale_path = copy_string(locator, search->debug_path);
    }
    return stale_path;
}

static Dwarf *open_alt_file(struct locator *locator, struct build_files *build, const char *link,
                            const char *build_id, struct error *error) {
    char directory[PATH_MAX];
    struct debug_file_search search = {.build_id = build_id, .debug = &build->alt};
    get_real_directory(build->debug_path, directory);
    try_path(&search, "%s/%s", *link == '/' ? "" : directory, link);
    error_set(error, search.found_other_build ? "is from another build" : "was not found");
    try_build_id_trees(locator, &search);
    try_scanned_files(locator, &search);
    try_debuginfod(locator, &search);
    if (!build->alt.elf)
        return nullptr;
    Dwarf *dwarf = elf_sections_open_dwarf(&build->alt, error);
    elf_file_detach(&build->alt);
    if (!dwarf)
        error_wrap(error, "is unreadable");
    return dwarf;
}

static void open_dwarf(struct locator *locator, struct build_files *build) {
    char build_id[BUILD_ID_BYTES];
    struct error error;
    const char *link = elf_file_get_altlink(&build->debug, build_id);
    build->dwarf = elf_sections_open_dwarf(&build->debug, &error);
    elf_file_detach(&build->debug);
    if (!build->dwarf) {
        build->warning = format_string(
            locator, "cannot read the DWARF of %s: %s; replace the file, or rebuild it",
            build->debug_path, error.text);
    } else if (link && *build_id) {
        build->alt_dwarf = open_alt_file(locator, build, link, build_id, &error);
        build->lacks_alt_file = !build->alt_dwarf;
        if (build->alt_dwarf)
            dwarf_setalt(build->dwarf, build->alt_dwarf);
        else
            build->warning = format_string(
                locator, "its dwz file %s %s; pass the directory of this build's to --debug-dir",
                link, error.text);
    }
}

static const char *get_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

void locator_visit_split_files(struct locator *locator, const struct build_files *build,
                               const char *name, const char *build_directory,
                               split_file_visitor *visit, void *context) {
    const char *owners[] = {build->module_path, build->debug_path};
    for (size_t i = 0; i < COUNT_OF(owners); i++) {
        char real_path[PATH_MAX];
        if (!realpath(owners[i], real_path))
            snprintf(real_path, sizeof real_path, "%s", owners[i]);
        int directory_length = (int)(get_base_name(real_path) - real_path);
        bool has_directory = build_directory && *name != '/';
        bool is_absolute = *(has_directory ? build_directory : name) == '/';
        const char *paths[] = {
            format_string(locator, "%s.dwp", owners[i]),
            format_string(locator, "%s.dwp", real_path),
            format_string(locator, "%.*s%s/%s", is_absolute ? 0 : directory_length, real_path,
                          has_directory ? build_directory : "", name),
            format_string(locator, "%.*s%s", directory_length, real_path, name),
            format_string(locator, "%.*s%s", directory_length, real_path, get_base_name(name))};
        for (size_t j = 0; j < COUNT_OF(paths); j++)
            if (visit(context, paths[j], true))
                return;
    }
    if (!locator->has_scanned)
        scan_directories(locator);
    for (size_t i = 0; i < locator->scanned_files.count; i++) {
        const struct scanned_file *file = &locator->scanned_files.items[i];
        if ((file->is_package || strcmp(get_base_name(file->path), get_base_name(name)) == 0) &&
            visit(context, file->path, false))
            return;
    }
}

static bool open_binary(const struct debug_file_search *search, const char *path,
                        struct error *error) {
    struct elf_file *file = search->binary;
    if (!(strcmp(path, "[vdso]") == 0 ? elf_file_open_vdso(file) : elf_file_open(file, path)))
        return error_set(error, "%s", errno == ENOEXEC ? "not an ELF file" : strerror(errno));
    if (matches_build(search, file))
        return true;
    elf_file_close(file);
    return error_set(error, "the file is from another build than the one traced");
}

/* Opening a link in map_files needs root, but opening exe does not. */
static bool open_deleted_binary(const struct debug_file_search *search, int pid) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/{exe,map_files/*}", pid);
    glob_t links = {};
    glob(pattern, GLOB_BRACE | GLOB_NOSORT, nullptr, &links);
    bool is_open = false;
    for (size_t i = 0; !is_open && i < links.gl_pathc; i++) {
        char target[PATH_MAX] = "";
        is_open = readlink(links.gl_pathv[i], target, sizeof target - 1) > 0 &&
                  strstr(target, " (deleted)") &&
                  open_binary(search, links.gl_pathv[i], &(struct error){});
    }
    globfree(&links);
    return is_open;
}

/* A build id comes from the trace, and becomes part of paths and URLs. */
static bool is_build_id(const char *text) {
    size_t length = strlen(text);
    return length % 2 == 0 && length < BUILD_ID_BYTES && strspn(text, "0123456789abcdef") == length;
}

bool locator_find(struct locator *locator, const struct model *model, const struct module *module,
                  struct build_files *build, struct error *error) {
    *build = (struct build_files){};
    const char *path = model_get_string(model, module->path);
    struct debug_file_search search = {.build_id = model_get_string(model, module->build_id),
                                       .file_bytes = module->file_bytes,
                                       .modified_ns = module->modified_ns,
                                       .debug = &build->debug,
                                       .binary = &build->binary};
    if (!is_build_id(search.build_id))
        return error_set(error, "invalid build id '%s'", search.build_id);

    const char *link = nullptr;
    bool is_open = open_binary(&search, path, error);
    if (!is_open && locator->process_root && *path == '/') {
        path = format_string(locator, "%s%s", locator->process_root, path);
        is_open = open_binary(&search, path, error);
    }
    if (!is_open && locator->mapping_pid)
        is_open = open_deleted_binary(&search, locator->mapping_pid);
    if (is_open) {
        link = dwelf_elf_gnu_debuglink(build->binary.elf, &search.checksum);
        search.has_link = link;
        if (has_dwarf(&build->binary)) {
            build->debug = build->binary;
            build->binary = (struct elf_file){};
            snprintf(search.debug_path, sizeof search.debug_path, "%s", path);
        }
    }
    const char *stale_path = link ? try_debuglink(locator, &search, path, link) : nullptr;
    try_build_id_trees(locator, &search);
    try_scanned_files(locator, &search);
    /* A binary found in a --debug-dir may have the checksum of a debug file without build id. */
    if (!link && build->binary.elf &&
        (search.has_link = dwelf_elf_gnu_debuglink(build->binary.elf, &search.checksum)))
        try_scanned_files(locator, &search);
    try_debuginfod(locator, &search);
    if (build->binary.elf)
        elf_file_detach(&build->binary);
    build->module_path = copy_string(locator, path);
    struct error mini_debug_error;
    if (build->debug.elf) {
        build->debug_path = copy_string(locator, search.debug_path);
        open_dwarf(locator, build);
    } else if (stale_path) {
        build->warning = format_string(locator,
                                       "its debug file %s is from another build; pass the "
                                       "directory of this build's to --debug-dir",
                                       stale_path);
    }
    if (!elf_file_find_section(&build->debug, ".symtab") &&
        !elf_sections_open_mini_debug(&build->binary, &build->mini_debug, &mini_debug_error))
        build->warning =
            format_string(locator, "%s; pass its debug file to --debug-dir", mini_debug_error.text);
    return build->binary.elf || build->debug.elf;
}

void build_files_close(struct build_files *build) {
    dwarf_end(build->dwarf);
    dwarf_end(build->alt_dwarf);
    elf_file_close(&build->binary);
    elf_file_close(&build->debug);
    elf_file_close(&build->alt);
    elf_file_close(&build->mini_debug);
}
