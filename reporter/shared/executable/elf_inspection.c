#include "shared/executable/elf_inspection.h"

#include "shared/core/array.h"

#include <elf.h>
#include <string.h>
#include <sys/syscall.h>

#ifdef __aarch64__
enum { OWN_ELF_MACHINE = EM_AARCH64 };
#else
enum { OWN_ELF_MACHINE = EM_X86_64 };
#endif

/* The oldest glibc that the library loads on. Its loader and every later one define this version.
 */
#define REQUIRED_GLIBC_VERSION "GLIBC_2.35"

/* The limits bound the stack, and the work on a corrupt file. */
enum { SEGMENT_LIMIT = 12, LIBRARY_LIMIT = 16, CHAIN_LIMIT = 256, LOADER_STRING_LIMIT = 64 * 1024 };

struct elf_layout {
    struct file_window *file;
    struct {
        uint64_t address, offset;
    } segments[SEGMENT_LIMIT];
    size_t segment_count, library_count;
    uint64_t strings, string_bytes, symbols, hash_table, flags; /* tables are file offsets, or 0 */
    uint32_t library_names[LIBRARY_LIMIT];
};

/* Returns how many bytes at `offset` are in the window, refilling it if fewer than `length`. */
static size_t fill_window(struct file_window *file, uint64_t offset, size_t length) {
    if (offset < file->offset || offset - file->offset > file->length ||
        length > file->length - (offset - file->offset)) {
        long result = file->invoke_syscall(SYS_pread64, file->fd, (long)file->bytes,
                                           sizeof file->bytes, (long)offset, 0, 0);
        file->offset = offset;
        file->length = result > 0 ? (size_t)result : 0;
    }
    return file->length - (offset - file->offset);
}

const char *file_window_read(struct file_window *file, uint64_t offset, size_t length) {
    return fill_window(file, offset, length) >= length ? file->bytes + (offset - file->offset)
                                                       : nullptr;
}

static bool copy_bytes(struct file_window *file, uint64_t offset, void *output, size_t length) {
    const char *bytes = file_window_read(file, offset, length);
    return bytes && memcpy(output, bytes, length);
}
#define READ_VALUE(file, offset, value) copy_bytes(file, offset, value, sizeof *(value))

/* Truncates the string to fit `capacity`. */
static void read_string(struct file_window *file, uint64_t offset, char *output, size_t capacity) {
    size_t available = fill_window(file, offset, capacity - 1);
    size_t length = available < capacity ? available : capacity - 1;
    output[copy_bytes(file, offset, output, length) ? length : 0] = '\0';
}

/* Loadable segments are sorted by address. */
static uint64_t find_file_offset(const struct elf_layout *layout, uint64_t address) {
    for (size_t i = layout->segment_count; i-- > 0;)
        if (address >= layout->segments[i].address)
            return address - layout->segments[i].address + layout->segments[i].offset;
    return 0;
}

static void read_dynamic_section(struct elf_layout *layout, const Elf64_Phdr *segment) {
    Elf64_Dyn entry;
    for (uint64_t offset = 0;
         offset < segment->p_filesz &&
         READ_VALUE(layout->file, segment->p_offset + offset, &entry) && entry.d_tag != DT_NULL;
         offset += sizeof entry) {
        uint64_t value = entry.d_un.d_val;
        if (entry.d_tag == DT_NEEDED && layout->library_count < LIBRARY_LIMIT)
            layout->library_names[layout->library_count++] = (uint32_t)value;
        else if (entry.d_tag == DT_STRTAB)
            layout->strings = find_file_offset(layout, value);
        else if (entry.d_tag == DT_SYMTAB)
            layout->symbols = find_file_offset(layout, value);
        else if (entry.d_tag == DT_GNU_HASH)
            layout->hash_table = find_file_offset(layout, value);
        else if (entry.d_tag == DT_STRSZ)
            layout->string_bytes = value;
        else if (entry.d_tag == DT_FLAGS_1)
            layout->flags = value;
    }
}

/* Compares hashes only: the caller asks for several names. */
static bool defines_symbol(const struct elf_layout *layout, const char *name) {
    struct {
        uint32_t bucket_count, first_index, filter_words, filter_shift;
    } header;
    if (!layout->hash_table || !READ_VALUE(layout->file, layout->hash_table, &header) ||
        header.bucket_count == 0)
        return false;
    uint32_t hash = 5381, index = 0, link = 0;
    for (; *name; name++)
        hash = hash * 33 + (unsigned char)*name;
    uint64_t buckets = layout->hash_table + sizeof header + header.filter_words * sizeof(uint64_t);
    uint64_t chains = buckets + header.bucket_count * sizeof index;
    READ_VALUE(layout->file, buckets + hash % header.bucket_count * sizeof index, &index);
    for (int step = 0; index != 0 && !(link & 1) && step < CHAIN_LIMIT; step++, index++) {
        Elf64_Sym symbol;
        if (!READ_VALUE(layout->file, chains + (index - header.first_index) * sizeof link, &link))
            break;
        if ((link | 1) == (hash | 1))
            return READ_VALUE(layout->file, layout->symbols + index * sizeof symbol, &symbol) &&
                   symbol.st_shndx != SHN_UNDEF;
    }
    return false;
}

bool elf_names_sanitizer(const char *text) {
    static const char *const names[] = {"libasan.so",        "libtsan.so",       "liblsan.so",
                                        "libhwasan.so",      "libclang_rt.asan", "libclang_rt.tsan",
                                        "libclang_rt.hwasan"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strstr(text, names[i]))
            return true;
    return false;
}

static bool has_sanitizer(const struct elf_layout *layout) {
    /* GCC's static runtimes export none of their own symbols, only their interceptors. These three
     * are in every runtime, and no mere allocator defines them all. */
    if (defines_symbol(layout, "pthread_join") && defines_symbol(layout, "_exit") &&
        defines_symbol(layout, "malloc"))
        return true;
    for (size_t i = 0; i < layout->library_count; i++) {
        char name[24];
        read_string(layout->file, layout->strings + layout->library_names[i], name, sizeof name);
        if (elf_names_sanitizer(name))
            return true;
    }
    return false;
}

/* Version names are in the string table, which for glibc's loader is about 1 KiB. */
static enum untraced_cause check_loader_version(const struct elf_layout *layout) {
    enum { STEP_BYTES = 512 };
    enum untraced_cause cause = UNTRACED_MUSL;
    for (uint64_t offset = 0; offset < layout->string_bytes && offset < LOADER_STRING_LIMIT;
         offset += STEP_BYTES) {
        uint64_t start = layout->strings + offset;
        size_t length =
            fill_window(layout->file, start, STEP_BYTES + sizeof REQUIRED_GLIBC_VERSION);
        const char *strings = file_window_read(layout->file, start, length);
        if (memmem(strings, length, REQUIRED_GLIBC_VERSION, sizeof REQUIRED_GLIBC_VERSION))
            return UNTRACED_NONE;
        if (memmem(strings, length, "GLIBC_", strlen("GLIBC_")))
            cause = UNTRACED_OLD_GLIBC;
    }
    return cause;
}

void elf_inspect(struct file_window *file, struct elf_info *info) {
    *info = (struct elf_info){};
    Elf64_Ehdr header;
    if (!READ_VALUE(file, 0, &header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return;
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != OWN_ELF_MACHINE) {
        info->cause =
            header.e_ident[EI_CLASS] == ELFCLASS32 ? UNTRACED_32_BIT : UNTRACED_ARCHITECTURE;
        return;
    }
    struct elf_layout layout = {file};
    Elf64_Phdr segment, dynamic = {};
    uint64_t loader_offset = 0;
    for (size_t i = 0; i < header.e_phnum; i++) {
        if (!READ_VALUE(file, header.e_phoff + i * sizeof segment, &segment))
            return;
        if (segment.p_type == PT_LOAD && layout.segment_count < SEGMENT_LIMIT) {
            layout.segments[layout.segment_count].address = segment.p_vaddr;
            layout.segments[layout.segment_count++].offset = segment.p_offset;
        } else if (segment.p_type == PT_DYNAMIC) {
            dynamic = segment;
        } else if (segment.p_type == PT_INTERP) {
            loader_offset = segment.p_offset;
        }
    }
    if (loader_offset)
        read_string(file, loader_offset, info->loader_path, sizeof info->loader_path);
    read_dynamic_section(&layout, &dynamic);
    info->is_loader = !loader_offset && header.e_type == ET_DYN && !(layout.flags & DF_1_PIE) &&
                      layout.string_bytes > 1;
    if (info->is_loader)
        info->cause = check_loader_version(&layout);
    else if (!loader_offset)
        info->cause = UNTRACED_STATIC;
    else if (has_sanitizer(&layout))
        info->cause = UNTRACED_SANITIZER;
}
