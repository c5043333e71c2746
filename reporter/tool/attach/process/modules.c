#include "tool/attach/process/modules.h"

#include "internal/attach_protocol.h"
#include "tool/attach/arch/processor.h"
#include "tool/support/paths.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Returns -1 unless `path` names the file of `mapping`. */
static int open_if_mapped(const char *path, const struct target_mapping *mapping) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_ino == mapping->inode
               ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
               : -1;
}

/* A file that was replaced, as by an upgrade of libc, is read from the process's memory. */
static int find_elf(Dwfl_Module *module, void **user_data, const char *, Dwarf_Addr base,
                    char **file_name, Elf **elf) {
    const struct target *target = *user_data;
    const struct target_mapping *mapping = target_find_mapping(target, base);
    char *paths[] = {string_format("%s", mapping->path),
                     string_format("/proc/%d/root%s", target->tid, mapping->path),
                     string_format("/proc/%d/exe", target->tid),
                     string_format("/proc/%d/map_files/%" PRIxPTR "-%" PRIxPTR, target->tid,
                                   mapping->start, mapping->end)};
    int descriptor = -1;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        if (descriptor < 0)
            descriptor = open_if_mapped(paths[i], mapping);
        memory_free(paths[i]);
    }
    if (descriptor >= 0) {
        /* A process may have more modules than we may have descriptors. */
        *elf = elf_begin(descriptor, ELF_C_READ_MMAP_PRIVATE, nullptr);
        elf_cntl(*elf, ELF_C_FDDONE);
        close(descriptor);
        return -1;
    }
    char in_memory[32]; /* libdw's name for any image that it is to read from a process */
    snprintf(in_memory, sizeof in_memory, "[vdso: %d]", target->tid);
    return dwfl_linux_proc_find_elf(module, user_data, in_memory, base, file_name, elf);
}

static int find_no_debuginfo(Dwfl_Module *, void **, const char *, Dwarf_Addr, const char *,
                             const char *, GElf_Word, char **) {
    return -1;
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Returns the name of a defined symbol, or NULL. */
static const char *get_definition(Dwfl_Module *module, int index, GElf_Sym *symbol,
                                  GElf_Addr *address) {
    GElf_Word section;
    const char *name =
        dwfl_module_getsym_info(module, index, symbol, address, &section, nullptr, nullptr);
    return name && section != SHN_UNDEF ? name : nullptr;
}

uintptr_t module_find_symbol(Dwfl_Module *module, const char *name, GElf_Sym *symbol) {
    GElf_Sym ignored;
    GElf_Addr address;
    size_t length = strlen(name);
    int count = dwfl_module_getsymtab(module);
    for (int i = count > 0 ? dwfl_module_getsymtab_first_global(module) : 0; i < count; i++) {
        const char *found = get_definition(module, i, symbol ? symbol : &ignored, &address);
        if (found && strncmp(found, name, length) == 0 && strchr("@", found[length]))
            return address;
    }
    return 0;
}

/* An entry point such as malloc leaves no frame if it ends in a tail call, so in a module that
 * defines malloc, any name that an allocator's function is likely to have counts. */
static bool is_allocator_function(const char *name, bool defines_malloc) {
    static const char *const prefixes[] = {"je_", "_rjem_", "tc_", "mi_", "_mi_", "_ZN8tcmalloc"};
    static const char *const parts[] = {"alloc", "free", "memalign", "arena", "tcache",
                                        "_Znw",  "_Zna", "_Zdl",     "_Zda"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (starts_with(name, prefixes[i]))
            return true;
    /* Those of C++ and Rust often have a type such as std::allocator in their names. */
    for (size_t i = 0; defines_malloc && !starts_with(name, "_ZN") && i < COUNT_OF(parts); i++)
        if (strstr(name, parts[i]))
            return true;
    return false;
}

/* Returns whether the module has local functions, that is, whether it is not stripped. */
static bool add_allocator_functions(struct module_list *list, Dwfl_Module *module,
                                    bool defines_malloc) {
    bool has_local_functions = false;
    for (int i = 0, count = dwfl_module_getsymtab(module); i < count; i++) {
        GElf_Sym symbol;
        GElf_Addr address;
        const char *name = get_definition(module, i, &symbol, &address);
        if (!name || GELF_ST_TYPE(symbol.st_info) != STT_FUNC)
            continue;
        has_local_functions |= GELF_ST_BIND(symbol.st_info) == STB_LOCAL;
        if (is_allocator_function(name, defines_malloc))
            array_push(&list->allocator_functions,
                       (struct code_range){address, address + symbol.st_size, CODE_ALLOCATOR});
    }
    return has_local_functions;
}

static bool is_executable(const struct target *target, const struct target_mapping *mapping) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/%d/exe", target->tid);
    return readlink(link, path, sizeof path - 1) > 0 && strcmp(path, mapping->path) == 0;
}

static enum code_kind inspect_module(struct module_list *list, Dwfl_Module *module,
                                     const struct target *target,
                                     const struct target_mapping *mapping) {
    const char *name = basename(mapping->path);
    list->has_musl |= starts_with(name, "ld-musl-") || starts_with(name, "libc.so (") ||
                      strcmp(name, "libc.so") == 0;
    /* After dlmopen there are two copies of libc, and the first has the higher address. */
    if (starts_with(name, "libc.so.6") || starts_with(name, "libc-2.")) {
        list->libc = module;
        return CODE_LIBC;
    }
    if (starts_with(name, "ld-linux") || starts_with(name, "ld-2.")) {
        list->loader = module;
        return CODE_LOADER;
    }
    if (strcmp(name, "[vdso]") == 0)
        return CODE_VDSO;
    uintptr_t entry_point = module_find_symbol(module, ATTACH_ENTRY_POINT, nullptr);
    if (entry_point) {
        list->entry_point = entry_point;
        return CODE_ALLOCATOR;
    }
    bool defines_malloc = module_find_symbol(module, "malloc", nullptr);
    list->has_malloc_in_executable |= defines_malloc && is_executable(target, mapping);
    if (defines_malloc && starts_with(name, "lib") && strstr(name, "alloc"))
        return CODE_ALLOCATOR;
    return add_allocator_functions(list, module, defines_malloc) || !defines_malloc
               ? CODE_PROGRAM
               : CODE_STRIPPED_ALLOCATOR;
}

/* The last page of a code segment is executable beyond the segment's end. */
static uintptr_t find_code_padding(const struct target *target, Dwfl_Module *module) {
    GElf_Addr bias;
    GElf_Phdr segment;
    Elf *elf = module ? dwfl_module_getelf(module, &bias) : nullptr;
    for (int i = 0; elf && gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X))
            continue;
        uintptr_t end = bias + segment.p_vaddr + segment.p_memsz, start = (end + 15) / 16 * 16;
        const struct target_mapping *mapping = target_find_mapping(target, end - 1);
        if (mapping && strcmp(mapping->permissions, "r-xp") == 0 &&
            start + stub_get_offset(stub_end) <= mapping->end)
            return start;
    }
    return 0;
}

/* Returns the end of the module whose first mapping has index `first`, or 0 if there is none. */
static uintptr_t find_module_end(const struct target *target, size_t first) {
    const struct target_mapping *mappings = target->mappings.items, *head = &mappings[first];
    if (head->offset != 0 || (!head->inode && strcmp(head->path, "[vdso]") != 0))
        return 0;
    uintptr_t end = 0;
    for (size_t i = first; i < target->mappings.count; i++) {
        if (i > first && !*mappings[i].path)
            continue;
        if (strcmp(mappings[i].path, head->path) != 0 || (end && mappings[i].offset == 0))
            break;
        if (mappings[i].permissions[2] == 'x')
            end = mappings[i].end;
    }
    char magic[SELFMAG];
    return end && target_read(target, head->start, magic, SELFMAG) &&
                   memcmp(magic, ELFMAG, SELFMAG) == 0
               ? end
               : 0;
}

void module_list_open(struct module_list *list, const struct target *target) {
    static const Dwfl_Callbacks callbacks = {find_elf, find_no_debuginfo};
    *list = (struct module_list){dwfl_begin(&callbacks)};
    for (size_t i = 0; i < target->mappings.count; i++) {
        const struct target_mapping *mapping = &target->mappings.items[i];
        uintptr_t end = find_module_end(target, i);
        Dwfl_Module *module =
            end ? dwfl_report_module(list->dwfl, mapping->path, mapping->start, end) : nullptr;
        if (!module)
            continue;
        void **user_data;
        dwfl_module_info(module, &user_data, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
        *user_data = (void *)target;
        dwfl_module_eh_cfi(module, &(Dwarf_Addr){});
        enum code_kind kind = inspect_module(list, module, target, mapping);
        array_push(&list->modules, (struct code_range){mapping->start, end, kind});
        if (!list->stub_address && kind != CODE_VDSO)
            list->stub_address = find_code_padding(target, module);
    }
    dwfl_report_end(list->dwfl, nullptr, nullptr);
    /* These two are preferred, since they are never unloaded. */
    uintptr_t address = find_code_padding(target, list->libc);
    if (address || (address = find_code_padding(target, list->loader)))
        list->stub_address = address;
}

void module_list_close(struct module_list *list) {
    dwfl_end(list->dwfl);
    array_free(&list->modules);
    array_free(&list->allocator_functions);
}

static enum code_kind find_kind(const struct code_range *ranges, size_t count, uintptr_t address) {
    for (size_t i = 0; i < count; i++)
        if (address >= ranges[i].start && address < ranges[i].end)
            return ranges[i].kind;
    return CODE_PROGRAM;
}

enum code_kind module_list_classify(const struct module_list *list, uintptr_t address) {
    enum code_kind kind =
        find_kind(list->allocator_functions.items, list->allocator_functions.count, address);
    return kind != CODE_PROGRAM ? kind
                                : find_kind(list->modules.items, list->modules.count, address);
}
