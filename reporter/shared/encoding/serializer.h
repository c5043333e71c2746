/* Symmetric serialization: one function describes a structure, and both saves and loads it.
 *
 *     SERIALIZE(serializer, thread->rate_bytes);
 *     SERIALIZE_COUNT(serializer, &thread->frames);
 *
 * Loaded bytes are untrusted. After the first invalid value `failed` is set, and all values are 0.
 */
#pragma once
#include "shared/core/array.h"

#include <stdint.h>

struct serializer {
    byte_array *output;              /* NULL when loading */
    const unsigned char *next, *end; /* the input, when loading */
    bool failed;
};

static inline bool serializer_is_loading(const struct serializer *serializer) {
    return !serializer->output;
}

/* Saves and returns `value`, or loads and returns a value that is at most `max_value`. */
uint64_t serialize_number(struct serializer *serializer, uint64_t value, uint64_t max_value);
/* Like serialize_number, for a count of items that each take at least one byte. */
size_t serialize_count(struct serializer *serializer, size_t count);
/* For a finite value. */
void serialize_real(struct serializer *serializer, double *value);
void serialize_memory(struct serializer *serializer, void *memory, size_t length);
void serialize_bytes(struct serializer *serializer, byte_array *bytes);

#define SERIALIZE_AT_MOST(serializer, field, max_value) \
    ((field) = (typeof(field))serialize_number(serializer, field, max_value))
#define SERIALIZE(serializer, field) SERIALIZE_AT_MOST(serializer, field, UINT64_MAX)

/* Serializes the length of an ARRAY. Loading extends the array with zeroed items. */
#define SERIALIZE_COUNT(serializer, array)                                 \
    do {                                                                   \
        size_t item_count = serialize_count((serializer), (array)->count); \
        array_extend(array, item_count);                                   \
    } while (0)

void serializer_append_checksum(byte_array *bytes);
/* Returns a serializer that loads `bytes`; it has failed if their checksum is wrong. */
struct serializer serializer_open_checked(const byte_array *bytes);
