/* Finds and parses the entries of an .eh_frame section: a frame description entry (FDE) for each
 * function, and the common information entries (CIE) that they refer to. */
#pragma once
#include "runtime/elf/elf_image.h"

#include <stddef.h>
#include <stdint.h>

/* A read past `end` returns 0 and sets `has_failed`. */
struct dwarf_reader {
    const unsigned char *next, *end;
    bool has_failed;
};

struct code_range {
    uintptr_t start, end;
};

/* An FDE, merged with its CIE. */
struct frame_description {
    struct code_range code;
    struct dwarf_reader initial_instructions, instructions;
    uint64_t code_alignment, return_column;
    int64_t data_alignment;
    unsigned char pointer_encoding;
    bool is_signal_frame;
};

/* The address of the last FDE that starts at or below `address`, or 0. `module` may be NULL. */
uintptr_t eh_frame_find_fde(const struct elf_image *module, uintptr_t address);
/* Returns false if the FDE is invalid or not readable. `module` is NULL for generated code. */
bool eh_frame_parse_fde(const struct elf_image *module, uintptr_t fde,
                        struct frame_description *description);

/* Little-endian integers of `byte_count` bytes, which is 1 to 8. */
uint64_t dwarf_read_unsigned(struct dwarf_reader *reader, size_t byte_count);
int64_t dwarf_read_signed(struct dwarf_reader *reader, size_t byte_count);
uint64_t dwarf_read_uleb128(struct dwarf_reader *reader);
int64_t dwarf_read_sleb128(struct dwarf_reader *reader);
/* `encoding` is a DW_EH_PE_* value. */
uintptr_t dwarf_read_pointer(struct dwarf_reader *reader, unsigned encoding);
/* Skips a ULEB128 length and that many bytes, and returns a reader of those bytes. */
struct dwarf_reader dwarf_read_block(struct dwarf_reader *reader);

static inline bool dwarf_has_input(const struct dwarf_reader *reader) {
    return reader->next < reader->end && !reader->has_failed;
}
