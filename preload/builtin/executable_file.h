/* The executable's file, for the symbols that are not loaded. Any offset in it may be wrong. */
#pragma once
#include "runtime/elf/elf_image.h"

struct symbol_table {
    const Elf64_Sym *symbols;
    size_t count;
    const char *names; /* ends with a NUL */
    size_t names_bytes;
};

struct executable_file {
    const unsigned char *bytes;
    size_t length;
    const Elf64_Shdr *sections;
    size_t section_count;
};

/* Returns false if the file of `program` cannot be read, or has no sections. */
bool executable_file_map(const struct elf_image *program, struct executable_file *file);
void executable_file_unmap(struct executable_file *file);
/* Returns NULL if there is no such section. */
const Elf64_Shdr *executable_file_find_section(const struct executable_file *file,
                                               const char *name);
/* `type` is SHT_SYMTAB or SHT_DYNSYM. The table is empty if the file has none. */
struct symbol_table executable_file_get_symbols(const struct executable_file *file, uint32_t type);

static inline const char *symbol_table_get_name(const struct symbol_table *table,
                                                const Elf64_Sym *symbol) {
    return symbol->st_name < table->names_bytes ? table->names + symbol->st_name : "";
}

static inline bool is_function_definition(const Elf64_Sym *symbol) {
    return ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF;
}
