#include "tool/symbols/elf_file.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static void format_build_id(char hex[BUILD_ID_BYTES], const unsigned char *bytes, ssize_t length) {
    hex[0] = '\0';
    if (2 * length < BUILD_ID_BYTES)
        for (ssize_t i = 0; i < length; i++)
            snprintf(hex + 2 * i, 3, "%02x", bytes[i]);
}

/* DWARF 5 replaced .gnu_debugaltlink with .debug_sup, which both files have. Its fields are a
 * version, whether this is the alt file, that file's path, and the length and bytes of its id. */
static const char *read_debug_sup(const struct elf_file *file, bool is_alt_file,
                                  char build_id[BUILD_ID_BYTES]) {
    enum { FLAG_OFFSET = 2, PATH_OFFSET = 3 };
    Elf_Data *data = elf_getdata(elf_file_find_section(file, ".debug_sup"), nullptr);
    const unsigned char *bytes = data ? data->d_buf : nullptr;
    if (!bytes || data->d_size <= PATH_OFFSET || bytes[FLAG_OFFSET] != is_alt_file)
        return nullptr;
    const unsigned char *path_end = memchr(bytes + PATH_OFFSET, 0, data->d_size - PATH_OFFSET);
    ptrdiff_t id_bytes = path_end ? bytes + data->d_size - path_end - 2 : 0;
    if (id_bytes <= 0)
        return nullptr;
    format_build_id(build_id, path_end + 2, id_bytes);
    return (const char *)bytes + PATH_OFFSET;
}

static bool validate_and_read_build_id(struct elf_file *file) {
    if (elf_kind(file->elf) != ELF_K_ELF) {
        elf_file_detach(file);
        elf_file_close(file);
        errno = ENOEXEC;
        return false;
    }
    const void *bytes = nullptr;
    ssize_t length = dwelf_elf_gnu_build_id(file->elf, &bytes);
    format_build_id(file->build_id, bytes, length);
    if (length <= 0)
        read_debug_sup(file, true, file->build_id);
    return true;
}

/* The size test also excludes the files of /proc, some of which block on read. */
static bool could_be_elf(const struct stat *status) {
    errno = ENOEXEC;
    return S_ISREG(status->st_mode) && status->st_size >= (off_t)sizeof(Elf64_Ehdr);
}

bool elf_file_open(struct elf_file *file, const char *path) {
    *file = (struct elf_file){.descriptor = -1};
    struct stat status;
    if (stat(path, &status) != 0 || !could_be_elf(&status))
        return false;
    file->descriptor = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file->descriptor < 0)
        return false;
    /* Bypasses libc, because faketime would shift the modification time. */
    if (syscall(SYS_fstat, file->descriptor, &status) == 0 && could_be_elf(&status)) {
        file->file_bytes = (uint64_t)status.st_size;
        file->modified_ns =
            (uint64_t)status.st_mtim.tv_sec * 1000000000 + (uint64_t)status.st_mtim.tv_nsec;
        elf_version(EV_CURRENT);
        file->elf = elf_begin(file->descriptor, ELF_C_READ_MMAP, nullptr);
    }
    return validate_and_read_build_id(file);
}

bool elf_file_open_memory(struct elf_file *file, void *bytes, size_t length) {
    elf_version(EV_CURRENT);
    *file = (struct elf_file){.elf = elf_memory(bytes, length), .descriptor = -1};
    return validate_and_read_build_id(file);
}

bool elf_file_open_vdso(struct elf_file *file) {
    Elf64_Ehdr *header = (Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    return elf_file_open_memory(
        file, header, header ? header->e_shoff + (size_t)header->e_shnum * header->e_shentsize : 0);
}

void elf_file_detach(struct elf_file *file) {
    if (file->descriptor < 0)
        return;
    elf_cntl(file->elf, ELF_C_FDDONE);
    close(file->descriptor);
    file->descriptor = -1;
}

void elf_file_close(struct elf_file *file) {
    if (file->elf)
        elf_file_detach(file);
    elf_end(file->elf);
    file->elf = nullptr;
    for (size_t i = 0; i < file->buffers.count; i++)
        free(file->buffers.items[i]);
    array_free(&file->buffers);
}

const char *elf_file_get_section_name(const struct elf_file *file, Elf_Scn *section) {
    size_t name_table;
    GElf_Shdr header;
    const char *name = nullptr;
    if (elf_getshdrstrndx(file->elf, &name_table) == 0 && gelf_getshdr(section, &header))
        name = elf_strptr(file->elf, name_table, header.sh_name);
    return name && *name ? name : "?";
}

Elf_Scn *elf_file_find_next_section(const struct elf_file *file, Elf_Scn *previous,
                                    const char *name) {
    for (Elf_Scn *section = previous; (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || header.sh_type == SHT_NOBITS)
            continue;
        const char *found = elf_file_get_section_name(file, section);
        if (found[0] == '.' && strcmp(found + (found[1] == 'z' ? 2 : 1), name + 1) == 0)
            return section;
    }
    return nullptr;
}

Elf_Scn *elf_file_find_section(const struct elf_file *file, const char *name) {
    return elf_file_find_next_section(file, nullptr, name);
}

uint32_t elf_file_compute_crc(const struct elf_file *file) {
    size_t length = 0;
    const char *bytes = elf_rawfile(file->elf, &length);
    return libdeflate_crc32(0, bytes, length);
}

const char *elf_file_get_altlink(const struct elf_file *file, char build_id[BUILD_ID_BYTES]) {
    Elf_Data *data = elf_getdata(elf_file_find_section(file, ".gnu_debugaltlink"), nullptr);
    const unsigned char *end = data && data->d_buf ? memchr(data->d_buf, 0, data->d_size) : nullptr;
    if (!end)
        return read_debug_sup(file, false, build_id);
    format_build_id(build_id, end + 1, (const unsigned char *)data->d_buf + data->d_size - end - 1);
    return data->d_buf;
}
