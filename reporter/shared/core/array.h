/* Growable arrays. A zeroed ARRAY is empty. Growing one moves its items; if the allocation fails
 * (see memory.h), the array is unchanged. */
#pragma once
#include "shared/core/memory.h"

#include <stddef.h>

#define ARRAY(type)      \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

#define COUNT_OF(table) (sizeof(table) / sizeof((table)[0]))

#define array_last(array) ((array)->items[(array)->count - 1])

/* Ensures a capacity of `min_count` items. The added capacity is not initialized. */
#define array_reserve(array, min_count)                                                        \
    ((size_t)(min_count) > (array)->capacity                                                   \
         ? (void)((array)->items = array_grow((array)->items, &(array)->capacity, (min_count), \
                                              sizeof(typeof(*(array)->items))))                \
         : (void)0)

/* Appends a value, which must not be read from the same array. The count changes last, because
 * evaluating the value may allocate, and so may not return. */
#define array_push(array, ...)                                                               \
    (array_reserve(array, (array)->count + 1), (array)->items[(array)->count] = __VA_ARGS__, \
     (void)(array)->count++)

/* Appends zeroed items until there are at least `min_count`: for tables indexed by an id. */
#define array_extend(array, min_count)                                       \
    ((size_t)(min_count) > (array)->count                                    \
         ? (array_reserve(array, min_count),                                 \
            array_append_zeros((array)->items, &(array)->count, (min_count), \
                               sizeof(typeof(*(array)->items))))             \
         : (void)0)

#define array_free(array)                                   \
    (memory_free((array)->items), (array)->items = nullptr, \
     (void)((array)->count = (array)->capacity = 0))

/* The index of the first of `count` items whose `field` is at least `key`, or `count`. The items
 * must be sorted by that field. */
#define FIND_LOWER_BOUND(items, count, field, key)    \
    ({                                                \
        size_t low_ = 0;                              \
        for (size_t high_ = (count); low_ < high_;) { \
            size_t middle_ = (low_ + high_) / 2;      \
            if ((items)[middle_].field < (key))       \
                low_ = middle_ + 1;                   \
            else                                      \
                high_ = middle_;                      \
        }                                             \
        low_;                                         \
    })

typedef ARRAY(unsigned char) byte_array;
void byte_array_append(byte_array *bytes, const void *data, size_t length);

/* For the macros above. */
[[gnu::returns_nonnull]] void *array_grow(void *items, size_t *capacity, size_t min_count,
                                          size_t item_bytes);
void array_append_zeros(void *items, size_t *count, size_t min_count, size_t item_bytes);
