#include "runtime/elf/elf_image.h"

#include "runtime/base/raw_syscall.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

/* If the executable has gaps between its segments, as it usually does on aarch64, _dl_find_object
 * returns the range of only one. */
static void extend_to_all_segments(struct elf_image *image) {
    for (unsigned i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        uintptr_t start = image->map->l_addr + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_LOAD && start < image->start)
            image->start = start;
        if (segment->p_type == PT_LOAD && end > image->end)
            image->end = end;
    }
}

bool elf_image_find(uintptr_t address, struct elf_image *image) {
    struct dl_find_object found;
    if (_dl_find_object((void *)address, &found) != 0)
        return false;
    *image = (struct elf_image){found.dlfo_link_map, (uintptr_t)found.dlfo_map_start,
                                (uintptr_t)found.dlfo_map_end, found.dlfo_eh_frame};
    const Elf64_Ehdr *header = found.dlfo_map_start;
    if (image->map == _r_debug.r_map) {
        image->segments = (const Elf64_Phdr *)getauxval(AT_PHDR);
        image->segment_count = (unsigned)getauxval(AT_PHNUM);
        extend_to_all_segments(image);
    } else if (memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 &&
               header->e_phoff + header->e_phnum * sizeof(Elf64_Phdr) <= MIN_PAGE_BYTES) {
        image->segments = (const Elf64_Phdr *)(image->start + header->e_phoff);
        image->segment_count = header->e_phnum;
    }
    return true;
}

uintptr_t elf_image_find_end(uintptr_t address) {
    struct dl_find_object found;
    return _dl_find_object((void *)address, &found) == 0 ? (uintptr_t)found.dlfo_map_end : 0;
}

static size_t align_up(size_t bytes, size_t alignment) {
    return (bytes + alignment - 1) & -alignment;
}

const unsigned char *elf_image_get_build_id(const struct elf_image *image, size_t *length) {
    for (unsigned i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        const unsigned char *notes = (const unsigned char *)(image->map->l_addr + segment->p_vaddr);
        if (segment->p_type != PT_NOTE || !is_address_readable((uintptr_t)notes))
            continue;
        size_t alignment = segment->p_align == 8 ? 8 : 4;
        for (size_t offset = 0; offset + sizeof(Elf64_Nhdr) <= segment->p_memsz;) {
            const Elf64_Nhdr *note = (const Elf64_Nhdr *)(notes + offset);
            size_t descriptor_offset = align_up(offset + sizeof *note + note->n_namesz, alignment);
            if (descriptor_offset + note->n_descsz > segment->p_memsz)
                break;
            if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof "GNU" &&
                memcmp(note + 1, "GNU", sizeof "GNU") == 0) {
                *length = note->n_descsz;
                return notes + descriptor_offset;
            }
            offset = align_up(descriptor_offset + note->n_descsz, alignment);
        }
    }
    return nullptr;
}

uintptr_t elf_image_get_dynamic_value(const struct elf_image *image, Elf64_Sxword tag) {
    for (const Elf64_Dyn *entry = image->map->l_ld; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

void *elf_image_get_dynamic_address(const struct elf_image *image, Elf64_Sxword tag) {
    uintptr_t address = elf_image_get_dynamic_value(image, tag);
    /* The loader relocates the entries only where the section is writable. */
    return (void *)(address && address < image->map->l_addr ? address + image->map->l_addr
                                                            : address);
}

/* Only the hash tables imply the length of the dynamic symbol table. */
static uint32_t count_dynamic_symbols(const struct elf_image *image) {
    const uint32_t *table = elf_image_get_dynamic_address(image, DT_GNU_HASH);
    if (!table) {
        table = elf_image_get_dynamic_address(image, DT_HASH);
        return table ? table[1] : 0;
    }
    uint32_t bucket_count = table[0], first_hashed = table[1], last = 0;
    const uint32_t *buckets = table + 4 + (size_t)table[2] * 2, *chains = buckets + bucket_count;
    /* Symbols are sorted by bucket, and bit 0 marks the end of each chain. */
    for (uint32_t i = bucket_count; i > 0 && last == 0; i--)
        last = buckets[i - 1];
    if (last == 0 || last < first_hashed)
        return 0;
    while (!(chains[last - first_hashed] & 1))
        last++;
    return last + 1;
}

const char *elf_image_find_function_name(const struct elf_image *image, uint64_t offset) {
    const Elf64_Sym *symbols = elf_image_get_dynamic_address(image, DT_SYMTAB);
    const char *names = elf_image_get_dynamic_address(image, DT_STRTAB), *best = nullptr;
    for (uint32_t i = symbols && names ? count_dynamic_symbols(image) : 0; i-- > 0;) {
        const Elf64_Sym *symbol = &symbols[i];
        if (offset - symbol->st_value < symbol->st_size && symbol->st_shndx != SHN_UNDEF &&
            ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
            (!best || strlen(names + symbol->st_name) < strlen(best))) /* strdup, not __strdup */
            best = names + symbol->st_name;
    }
    return best;
}

/* A hidden version is one that only programs linked against an older library are bound to. */
static bool is_default_definition(const struct elf_image *image, const Elf64_Sym *symbol) {
    enum { VERSION_HIDDEN = 0x8000 };
    const Elf64_Sym *symbols = elf_image_get_dynamic_address(image, DT_SYMTAB);
    const Elf64_Half *versions = elf_image_get_dynamic_address(image, DT_VERSYM);
    return symbol->st_shndx != SHN_UNDEF &&
           !(versions && versions[symbol - symbols] & VERSION_HIDDEN);
}

void elf_image_visit_functions(const struct elf_image *image,
                               void (*visit)(const char *name, uintptr_t address)) {
    const Elf64_Sym *symbols = elf_image_get_dynamic_address(image, DT_SYMTAB);
    const char *names = elf_image_get_dynamic_address(image, DT_STRTAB);
    for (uint32_t i = count_dynamic_symbols(image); i-- > 0;)
        if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
            is_default_definition(image, &symbols[i]))
            visit(names + symbols[i].st_name, image->map->l_addr + symbols[i].st_value);
}

static bool is_definition_of(const struct elf_image *image, const Elf64_Sym *symbol,
                             const char *name) {
    const char *names = elf_image_get_dynamic_address(image, DT_STRTAB);
    return strcmp(names + symbol->st_name, name) == 0 && is_default_definition(image, symbol);
}

Elf64_Sym *elf_image_find_symbol(const struct elf_image *image, const char *name) {
    Elf64_Sym *symbols = elf_image_get_dynamic_address(image, DT_SYMTAB);
    const uint32_t *table = elf_image_get_dynamic_address(image, DT_GNU_HASH);
    if (!table) {
        /* DT_HASH starts with the bucket count and the symbol count. */
        table = elf_image_get_dynamic_address(image, DT_HASH);
        for (uint32_t i = 0; table && i < table[1]; i++)
            if (is_definition_of(image, &symbols[i], name))
                return &symbols[i];
        return nullptr;
    }
    uint32_t hash = 5381;
    for (const char *character = name; *character; character++)
        hash = hash * 33 + (unsigned char)*character;
    uint32_t bucket_count = table[0];
    uint32_t first_hashed = table[1];
    const uint32_t *buckets = table + 4 + (size_t)table[2] * 2;
    const uint32_t *chains = buckets + bucket_count;
    for (uint32_t i = buckets[hash % bucket_count]; i != 0 && i >= first_hashed; i++) {
        if (is_definition_of(image, &symbols[i], name))
            return &symbols[i];
        if (chains[i - first_hashed] & 1)
            break;
    }
    return nullptr;
}

void *elf_image_find_address(const struct elf_image *image, const char *name) {
    const Elf64_Sym *symbol = elf_image_find_symbol(image, name);
    return symbol ? (void *)(image->map->l_addr + symbol->st_value) : nullptr;
}

static int get_protection(const struct elf_image *image, uintptr_t address) {
    int protection = PROT_READ | PROT_WRITE;
    for (unsigned i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        uintptr_t start = image->map->l_addr + segment->p_vaddr;
        uintptr_t end = start + segment->p_memsz;
        if (segment->p_type == PT_GNU_RELRO && address >= (start & -(uintptr_t)PAGE_BYTES) &&
            address < (end & -(uintptr_t)PAGE_BYTES))
            return PROT_READ;
        if (segment->p_type == PT_LOAD && address >= start && address < end)
            protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                         (segment->p_flags & PF_X ? PROT_EXEC : 0);
    }
    return protection;
}

bool elf_image_is_executable(const struct elf_image *image, uintptr_t address) {
    return get_protection(image, address) & PROT_EXEC;
}

bool elf_image_is_writable(const struct elf_image *image, uintptr_t address) {
    return get_protection(image, address) & PROT_WRITE;
}

void patch_window_close(struct patch_window *window) {
    if (window->page)
        RAW_SYSCALL(mprotect, window->page, PAGE_BYTES, window->protection);
    window->page = 0;
}

bool elf_image_patch(const struct elf_image *image, struct patch_window *window, uintptr_t *word,
                     uintptr_t value) {
    uintptr_t page = (uintptr_t)word & -(uintptr_t)PAGE_BYTES;
    int protection = get_protection(image, (uintptr_t)word);
    if (image->segment_count == 0)
        return false;
    if (!(protection & PROT_WRITE) && page != window->page) {
        patch_window_close(window);
        if (RAW_SYSCALL(mprotect, page, PAGE_BYTES, protection | PROT_WRITE) != 0)
            return false;
        *window = (struct patch_window){page, protection};
    }
    *word = value;
    return true;
}
