/* The program's own anonymous mappings. Each writable one is a block of source mmap. Those that are
 * only reserved are tracked too, since mprotect may make them writable. */
#pragma once
#include "shared/encoding/serializer.h"

struct decoder;

enum mapping_kind { MAPPING_NONE, MAPPING_RESERVED, MAPPING_WRITABLE };

/* The addresses that a call changed, when it did so, and on which thread. */
struct mapping_range {
    uint64_t start, end, timestamp;
    uint32_t thread;
};

/* Private. Zeroed is empty. */
struct mapping_table {
    struct mapping_node *root;
    size_t count;
    uint64_t next_id;
};

/* Replaces whatever was mapped in `range`. With `context` 0 the range is only reserved. */
void mapping_table_add(struct decoder *decoder, const struct mapping_range *range,
                       uint32_t context);
/* Unmaps `range`, except mappings newer than its timestamp. Returns the highest kind removed. */
enum mapping_kind mapping_table_remove(struct decoder *decoder, const struct mapping_range *range);
/* Converts the reserved parts of `range` to blocks of `context`. If `context` is 0, converts its
 * blocks to reserved ranges. */
void mapping_table_protect(struct decoder *decoder, const struct mapping_range *range,
                           uint32_t context);
/* Finds the first writable mapping that ends after `address`. Returns its end, or 0. */
uint64_t mapping_table_find_writable(const struct mapping_table *table, uint64_t address,
                                     uint64_t *start, uint64_t *id);
void mapping_table_serialize(struct mapping_table *table, struct serializer *serializer);
void mapping_table_free(struct mapping_table *table);
