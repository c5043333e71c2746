#include "preload/builtin/executable_file.h"

#include "runtime/base/raw_syscall.h"

#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

/* Returns NULL unless the range is in the file, and aligned. */
static const void *get_range(const struct executable_file *file, uint64_t offset, uint64_t length,
                             size_t alignment) {
    return offset <= file->length && length <= file->length - offset && offset % alignment == 0
               ? file->bytes + offset
               : nullptr;
}

static bool read_headers(const struct elf_image *program, struct executable_file *file) {
    const Elf64_Ehdr *header = get_range(file, 0, sizeof *header, 1);
    size_t segment_bytes = program->segment_count * sizeof(Elf64_Phdr);
    const void *segments = header ? get_range(file, header->e_phoff, segment_bytes, 1) : nullptr;
    if (!segments || memcmp(segments, program->segments, segment_bytes) != 0)
        return false;
    file->section_count = header->e_shnum;
    file->sections = get_range(file, header->e_shoff, file->section_count * sizeof(Elf64_Shdr),
                               alignof(Elf64_Shdr));
    return file->sections && header->e_shstrndx < file->section_count;
}

static bool map_path(const char *path, const struct elf_image *program,
                     struct executable_file *file) {
    long fd = RAW_SYSCALL(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    long length = RAW_SYSCALL(lseek, fd, 0, SEEK_END);
    long address = length > 0 ? RAW_SYSCALL(mmap, 0, length, PROT_READ, MAP_PRIVATE, fd, 0) : -1;
    RAW_SYSCALL(close, fd);
    if (address < 0)
        return false;
    *file = (struct executable_file){(const unsigned char *)address, (size_t)length};
    if (read_headers(program, file))
        return true;
    executable_file_unmap(file);
    return false;
}

/* The second path is for a program that was started as an argument of the loader. */
bool executable_file_map(const struct elf_image *program, struct executable_file *file) {
    return map_path("/proc/self/exe", program, file) ||
           map_path((const char *)getauxval(AT_EXECFN), program, file);
}

void executable_file_unmap(struct executable_file *file) {
    RAW_SYSCALL(munmap, file->bytes, file->length);
    *file = (struct executable_file){};
}

/* A table with only the names of section `index`, or an empty one. */
static struct symbol_table get_names(const struct executable_file *file, size_t index) {
    if (index >= file->section_count)
        return (struct symbol_table){};
    const Elf64_Shdr *section = &file->sections[index];
    const char *names = get_range(file, section->sh_offset, section->sh_size, 1);
    return names && section->sh_size && !names[section->sh_size - 1]
               ? (struct symbol_table){.names = names, .names_bytes = section->sh_size}
               : (struct symbol_table){};
}

const Elf64_Shdr *executable_file_find_section(const struct executable_file *file,
                                               const char *name) {
    struct symbol_table table = get_names(file, ((const Elf64_Ehdr *)file->bytes)->e_shstrndx);
    for (size_t i = 0; i < file->section_count; i++)
        if (file->sections[i].sh_name < table.names_bytes &&
            strcmp(table.names + file->sections[i].sh_name, name) == 0)
            return &file->sections[i];
    return nullptr;
}

struct symbol_table executable_file_get_symbols(const struct executable_file *file, uint32_t type) {
    for (size_t i = 0; i < file->section_count; i++) {
        const Elf64_Shdr *section = &file->sections[i];
        if (section->sh_type != type)
            continue;
        struct symbol_table table = get_names(file, section->sh_link);
        table.symbols = get_range(file, section->sh_offset, section->sh_size, alignof(Elf64_Sym));
        table.count = table.symbols ? section->sh_size / sizeof(Elf64_Sym) : 0;
        return table;
    }
    return (struct symbol_table){};
}
