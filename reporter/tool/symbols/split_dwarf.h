/* Split DWARF (-gsplit-dwarf): the binary has a skeleton of each compilation unit, with its address
 * ranges and lines. The functions are in a split unit, in a .dwo file or a .dwp package.
 *
 * libdw's own support is not used. It reads packages only from 0.191, searches only the build
 * directory and that of the binary, and blocks on a FIFO. Instead, each split unit is passed to
 * libdw as an ELF file in memory, whose sections refer to the unit's parts of the real ones. */
#pragma once
#include "tool/symbols/elf_sections.h"
#include "tool/symbols/locator.h"

struct split_unit {
    Dwarf_Die root;
    /* Private. */
    Dwarf *dwarf;
    Elf *elf;
    Dwarf_Addr base_address;
    struct byte_span range_lists;
};

/* The split units of one build, and their open files. */
struct split_dwarf;

struct split_dwarf *split_dwarf_new(struct locator *locator, const struct build_files *build);
void split_dwarf_free(struct split_dwarf *split);

/* Returns the name of the .dwo file if `unit` is a skeleton, else NULL. */
const char *split_dwarf_get_file_name(Dwarf_Die *unit);
/* Returns the split unit with the id of `skeleton`, which is valid as long as `split`; or NULL. */
struct split_unit *split_dwarf_find_unit(struct split_dwarf *split, Dwarf_Die *skeleton,
                                         struct error *error);

/* dwarf_ranges for an `entry` of `unit`. It applies the base address, which is in the skeleton. */
ptrdiff_t split_unit_read_range(const struct split_unit *unit, Dwarf_Die *entry, ptrdiff_t offset,
                                Dwarf_Addr *base, Dwarf_Addr *start, Dwarf_Addr *end);
