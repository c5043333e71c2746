#include "shared/core/array.h"

#include <stdckdint.h>
#include <stdint.h>
#include <string.h>

void *array_grow(void *items, size_t *capacity, size_t min_count, size_t item_bytes) {
    size_t new_capacity = *capacity + *capacity / 2 + 8;
    new_capacity = new_capacity > min_count ? new_capacity : min_count;
    size_t bytes = 0;
    if (ckd_mul(&bytes, new_capacity, item_bytes))
        bytes = PTRDIFF_MAX;
    items = memory_resize(items, bytes);
    *capacity = new_capacity; /* last, because memory_resize does not return on failure */
    return items;
}

void array_append_zeros(void *items, size_t *count, size_t min_count, size_t item_bytes) {
    memset((char *)items + *count * item_bytes, 0, (min_count - *count) * item_bytes);
    *count = min_count;
}

void byte_array_append(byte_array *bytes, const void *data, size_t length) {
    if (length == 0)
        return;
    array_reserve(bytes, bytes->count + length);
    memcpy(bytes->items + bytes->count, data, length);
    bytes->count += length;
}
