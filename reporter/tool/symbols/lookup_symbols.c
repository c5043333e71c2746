/* ELF symbol tables: finds the symbol that contains an address, preferring its public alias. */
#include "tool/symbols/demangle.h"
#include "tool/symbols/lookup.h"

#include <gelf.h>
#include <string.h>

/* Lower is better: exported before local, then strdup before __strdup, then the name in the DWARF
 * (the linker may have merged identical functions), then fopen before fopen64. */
static unsigned compute_alias_penalty(const GElf_Sym *symbol, const char *name,
                                      const char *dwarf_name) {
    size_t underscores = symbol_is_mangled(name) ? 0 : strspn(name, "_");
    size_t length = strcspn(name, "@");
    bool is_local = GELF_ST_BIND(symbol->st_info) == STB_LOCAL;
    bool differs_from_dwarf = !dwarf_name || strcmp(name, dwarf_name) != 0;
    return (unsigned)is_local << 20 | (unsigned)(underscores < 7 ? underscores : 7) << 17 |
           (unsigned)differs_from_dwarf << 16 | (unsigned)(length < 0xffff ? length : 0xffff);
}

static bool is_better_symbol(const struct lookup *lookup, const GElf_Sym *symbol, const char *name,
                             unsigned penalty) {
    if (symbol->st_size != lookup->symbol_bytes)
        return symbol->st_size < lookup->symbol_bytes;
    int order = strcmp(name, lookup->symbol);
    /* GCC keeps a template's older mangling as an alias of the new one. */
    if (order != 0 && symbol_is_unsupported(name) != symbol_is_unsupported(lookup->symbol))
        return !symbol_is_unsupported(name);
    /* Ties are broken by name, so that the result does not depend on the order of the table. */
    return penalty != lookup->symbol_penalty ? penalty < lookup->symbol_penalty : order < 0;
}

/* Other mangled symbols can be local too, but are copies of one inline or generic function. */
static bool is_static_function(const GElf_Sym *symbol, const char *name) {
    return GELF_ST_BIND(symbol->st_info) == STB_LOCAL &&
           (!symbol_is_mangled(name) || strncmp(name, "_ZL", 3) == 0 || strstr(name, "_GLOBAL__N"));
}

static void update_best_symbol(struct lookup *lookup, const GElf_Sym *symbol, const char *name,
                               const char *file) {
    unsigned penalty = compute_alias_penalty(symbol, name, lookup->linkage_name);
    if (lookup->symbol && !is_better_symbol(lookup, symbol, name, penalty))
        return;
    lookup->symbol = name;
    lookup->symbol_file = is_static_function(symbol, name) ? file : nullptr;
    lookup->symbol_bytes = symbol->st_size;
    lookup->symbol_penalty = penalty;
}

/* The value of a thread-local or absolute symbol is not an address. */
static bool has_address_range(const GElf_Sym *symbol) {
    return symbol->st_size > 0 && symbol->st_shndx != SHN_UNDEF && symbol->st_shndx != SHN_ABS &&
           GELF_ST_TYPE(symbol->st_info) != STT_TLS;
}

void lookup_in_symbols(Elf *elf, struct lookup *lookups, size_t count) {
    for (Elf_Scn *section = nullptr; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) ||
            (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM))
            continue;
        Elf_Data *table = elf_getdata(section, nullptr);
        GElf_Sym symbol;
        const char *file = nullptr; /* an STT_FILE symbol precedes the local symbols of its file */
        for (int symbol_index = 0; gelf_getsym(table, symbol_index, &symbol); symbol_index++) {
            if (GELF_ST_TYPE(symbol.st_info) == STT_FILE)
                file = elf_strptr(elf, header.sh_link, symbol.st_name);
            if (!has_address_range(&symbol))
                continue;
            for (size_t i = lookup_find_lower_bound(lookups, count, symbol.st_value);
                 i < count && lookups[i].address - symbol.st_value < symbol.st_size; i++) {
                const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
                if (name && *name)
                    update_best_symbol(&lookups[i], &symbol, name, file);
            }
        }
    }
}
