/* Opens ELF files whose paths come from an untrusted trace, and reads their build ids. */
#pragma once
#include "shared/core/array.h"

#include <elfutils/libdw.h>
#include <gelf.h>

/* Hex digits and a NUL for the longest build id that is accepted. */
enum { BUILD_ID_BYTES = 2 * 64 + 1 };

struct elf_file {
    Elf *elf;
    int descriptor; /* -1 once detached */
    uint64_t file_bytes, modified_ns;
    char build_id[BUILD_ID_BYTES]; /* "" if it has none */
    ARRAY(void *) buffers;         /* decompressed data, from malloc; freed on closing */
};

/* Opens only a regular ELF file, never a FIFO or a device. Sets errno on failure. */
bool elf_file_open(struct elf_file *file, const char *path);
/* `bytes` must outlive `file`. */
bool elf_file_open_memory(struct elf_file *file, void *bytes, size_t length);
/* Opens the vDSO of the calling process. */
bool elf_file_open_vdso(struct elf_file *file);
/* Closes the descriptor. The contents stay mapped. */
void elf_file_detach(struct elf_file *file);
/* Also accepts a zeroed file. */
void elf_file_close(struct elf_file *file);

/* Returns the section if it has contents, else NULL. ".debug_info" also matches ".zdebug_info". */
Elf_Scn *elf_file_find_section(const struct elf_file *file, const char *name);
/* The same, among the sections after `previous`, which may be NULL. */
Elf_Scn *elf_file_find_next_section(const struct elf_file *file, Elf_Scn *previous,
                                    const char *name);
/* Returns "?" if the name is unreadable. */
const char *elf_file_get_section_name(const struct elf_file *file, Elf_Scn *section);
/* The checksum by which .gnu_debuglink identifies a file. */
uint32_t elf_file_compute_crc(const struct elf_file *file);
/* Returns the path and `build_id` of the alt file, to which dwz moved shared DWARF; or NULL. */
const char *elf_file_get_altlink(const struct elf_file *file, char build_id[BUILD_ID_BYTES]);
