/* Extracts qualified function names and source paths from DWARF. */
#pragma once
#include "shared/core/model.h"

#include <elfutils/libdw.h>

struct dwarf_cache_entry {
    const void *key; /* libdw's address of the DWARF entry or of the path */
    uint32_t string_id;
    uint32_t first_child, child_count; /* range in `children`; empty until it is needed */
};

/* Caches results for one model and one Dwarf. Zero-initialize all fields except `model`. */
struct dwarf_names {
    struct model *model;
    ARRAY(struct dwarf_cache_entry) cache;
    ARRAY(void *) children;
    struct hash_index index;
};

void dwarf_names_free(struct dwarf_names *names);

/* dwarf_attr_integrate, which also works after `dwz -5`. `attribute` is the buffer for the result.
 */
Dwarf_Attribute *dwarf_names_find_attribute(Dwarf_Die *entry, unsigned name,
                                            Dwarf_Attribute *attribute);
/* Returns the declaration of `function`, which may be a definition or an inlined instance. */
Dwarf_Die dwarf_names_get_declaration(Dwarf_Die *function);
/* Returns the name of the ELF symbol of `function`, or NULL. */
const char *dwarf_names_get_linkage(Dwarf_Die *function);
/* Returns a string id, or 0. `is_scoped`: the language has namespaces or classes. */
uint32_t dwarf_names_intern_function(struct dwarf_names *names, Dwarf_Die *function,
                                     bool is_scoped);
/* Returns the string id of `path`, resolved in the compilation directory of `unit`; 0 for NULL. */
uint32_t dwarf_names_intern_path(struct dwarf_names *names, Dwarf_Die *unit, const char *path);
