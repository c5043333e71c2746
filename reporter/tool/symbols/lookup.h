/* The addresses to symbolize in one module, and the result for each. The symbol tables and the
 * DWARF are traversed once, with a binary search in the sorted addresses. */
#pragma once
#include "shared/core/error.h"
#include "shared/core/model.h"

#include <elfutils/libdw.h>

struct lookup {
    uint64_t address;
    uint32_t frame;
    /* From debug information. */
    uint32_t first_location, location_count; /* outermost first */
    const char *linkage_name;                /* of the outermost function; may be NULL */
    bool lacks_split_unit;
    /* From symbol tables: the best symbol whose range contains `address`. */
    const char *symbol;      /* NULL if there is none */
    const char *symbol_file; /* the source file of a static function, or NULL */
    uint64_t symbol_bytes;
    unsigned symbol_penalty;
};

typedef ARRAY(struct location) location_array;

/* Returns the index of the first of the sorted `lookups` at or above `address`. */
static inline size_t lookup_find_lower_bound(const struct lookup *lookups, size_t count,
                                             uint64_t address) {
    return FIND_LOWER_BOUND(lookups, count, address, address);
}

struct split_dwarf;

/* Appends to `locations`, and interns their strings in `model`. Returns false, with the cause and
 * the remedy in `error`, if some results are incomplete. With `split` NULL, it opens no file. */
bool lookup_in_dwarf(Dwarf *dwarf, struct split_dwarf *split, struct lookup *lookups, size_t count,
                     struct model *model, location_array *locations, struct error *error);
/* `elf` may be NULL. Call it after lookup_in_dwarf, whose `linkage_name` selects among aliases. */
void lookup_in_symbols(Elf *elf, struct lookup *lookups, size_t count);
/* Like lookup_in_dwarf, for the lookups without a location that are in Go code. `elf` may be NULL.
 */
void lookup_in_go_table(Elf *elf, struct lookup *lookups, size_t count, struct model *model,
                        location_array *locations);
