/* The ELF modules that a process has loaded: their symbols, and what kind of code they contain. */
#pragma once
#include "tool/attach/process/target.h"

#include <elfutils/libdwfl.h>

enum code_kind {
    CODE_PROGRAM, /* any other module, or generated code */
    CODE_LIBC,
    CODE_VDSO,
    CODE_LOADER,
    CODE_ALLOCATOR,
    CODE_STRIPPED_ALLOCATOR, /* a module that defines malloc, and has no symbols to delimit it */
};

struct code_range {
    uintptr_t start, end;
    enum code_kind kind;
};

struct module_list {
    Dwfl *dwfl;
    Dwfl_Module *libc, *loader; /* NULL if not loaded */
    bool has_musl, has_malloc_in_executable;
    uintptr_t entry_point;  /* of a libheaptap.so that is already loaded, or 0 */
    uintptr_t stub_address; /* unused executable memory that is large enough for the stub, or 0 */
    ARRAY(struct code_range) modules, allocator_functions;
};

/* Reads everything that unwinding needs, so that it is fast while a thread is stopped. */
void module_list_open(struct module_list *list, const struct target *target);
void module_list_close(struct module_list *list);
enum code_kind module_list_classify(const struct module_list *list, uintptr_t address);
/* Returns the address of `name`, or 0 if `module` does not define it. `symbol` may be NULL. */
uintptr_t module_find_symbol(Dwfl_Module *module, const char *name, GElf_Sym *symbol);
