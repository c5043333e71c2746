/* Reads the sections of an ELF file, whatever their compression, and passes them to libdw. */
#pragma once
#include "shared/core/error.h"
#include "tool/symbols/elf_file.h"

struct byte_span {
    const unsigned char *bytes;
    size_t length;
};

/* Decompresses `section` of `file` once. `contents` is empty if `section` is NULL, and is valid
 * until `file` is closed. */
bool elf_sections_read(struct elf_file *file, Elf_Scn *section, struct byte_span *contents,
                       struct error *error);

/* Makes libelf and libdw read `contents`, which must outlive `section`, instead of the file. */
bool elf_sections_replace(Elf_Scn *section, struct byte_span contents);

/* Opens the MiniDebugInfo of `file`: an xz-compressed ELF file with a symbol table, in the section
 * .gnu_debugdata. Succeeds with `mini_debug` zeroed if there is no such section. */
bool elf_sections_open_mini_debug(struct elf_file *file, struct elf_file *mini_debug,
                                  struct error *error);

/* Call it once, after elf_file_get_altlink. It stops libdw from searching for the alt file. */
Dwarf *elf_sections_open_dwarf(struct elf_file *file, struct error *error);
