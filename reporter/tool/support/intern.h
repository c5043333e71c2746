/* Interning of formatted strings in a model, and of fixed-size items in an ARRAY. */
#pragma once
#include "shared/core/model.h"

#include <string.h>

/* Returns the string id of the formatted text. */
[[gnu::format(printf, 2, 3)]] uint32_t intern_format(struct model *model, const char *format, ...);

/* Returns 1 + the index in `array` of the item whose first `key_bytes` equal those of `*item`.
 * Appends a copy of `*item` if there is none. The key must have no padding bytes. */
#define intern_item(array, index, hash, item, key_bytes)                                        \
    (array_reserve(array, (array)->count + 1),                                                  \
     intern_reserved_item((array)->items, &(array)->count, sizeof *(array)->items, index, hash, \
                          item, key_bytes))

static inline uint32_t intern_reserved_item(void *items, size_t *count, size_t item_bytes,
                                            struct hash_index *index, uint32_t hash,
                                            const void *item, size_t key_bytes) {
    struct hash_probe probe = hash_index_probe(index, hash);
    for (uint32_t id; (id = hash_index_find_next(index, &probe));)
        if (memcmp((char *)items + (id - 1) * item_bytes, item, key_bytes) == 0)
            return id;
    memcpy((char *)items + (*count)++ * item_bytes, item, item_bytes);
    hash_index_add(index, &probe, (uint32_t)*count);
    return (uint32_t)*count;
}
