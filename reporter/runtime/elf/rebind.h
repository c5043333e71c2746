/* Redirects calls without exporting a symbol, so a program that probes for one with dlsym gets the
 * same answer as when untraced. The caller must keep other threads from unloading `image`. */
#pragma once
#include "runtime/elf/elf_image.h"

struct import {
    uintptr_t target;
    bool may_be_unbound; /* `target` may be a stub for lazy binding */
    const Elf64_Sym *symbol;
    const char *names;
};

/* Takes two cache misses, for each of the thousands of imports of a C++ library. */
static inline const char *import_get_name(const struct import *import) {
    return import->names + import->symbol->st_name;
}

/* Returns a new target, or 0 to keep the current one. */
typedef uintptr_t target_selector(const struct import *import);

/* Calls `select_target` for each import of `image`. */
void rebind_imports(const struct elf_image *image, target_selector *select_target);

/* The definition of function `name` in `image`, or NULL. */
Elf64_Sym *rebind_find_export(const struct elf_image *image, const char *name);
/* Makes all later lookups of `symbol`, including dlsym and lazy binding, return `target`.
 * Returns false if the symbol table cannot be made writable. */
bool rebind_export(const struct elf_image *image, struct patch_window *window, Elf64_Sym *symbol,
                   uintptr_t target);
