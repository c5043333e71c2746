#include "shared/encoding/serializer.h"

#include "shared/encoding/varint.h"

#include <libdeflate.h>
#include <string.h>

uint64_t serialize_number(struct serializer *serializer, uint64_t value, uint64_t max_value) {
    if (serializer->output) {
        byte_array *output = serializer->output;
        array_reserve(output, output->count + VARINT_MAX_BYTES);
        output->count =
            (size_t)(varint_encode(output->items + output->count, value) - output->items);
        return value;
    }
    serializer->failed = serializer->failed ||
                         !varint_decode(&serializer->next, serializer->end, &value) ||
                         value > max_value;
    return serializer->failed ? 0 : value;
}

size_t serialize_count(struct serializer *serializer, size_t count) {
    count = serialize_number(serializer, count, UINT64_MAX);
    if (!serializer->output && count > (size_t)(serializer->end - serializer->next))
        serializer->failed = true;
    return serializer->failed ? 0 : count;
}

void serialize_real(struct serializer *serializer, double *value) {
    /* Round values end in zero bytes, which a varint omits once the bytes are swapped. */
    uint64_t bits = 0;
    memcpy(&bits, value, sizeof bits);
    bits = __builtin_bswap64(serialize_number(serializer, __builtin_bswap64(bits), UINT64_MAX));
    memcpy(value, &bits, sizeof bits);
    if (!__builtin_isfinite(*value)) {
        serializer->failed = true;
        *value = 0;
    }
}

void serialize_memory(struct serializer *serializer, void *memory, size_t length) {
    if (serializer->output) {
        byte_array_append(serializer->output, memory, length);
        return;
    }
    serializer->failed |= length > (size_t)(serializer->end - serializer->next);
    if (serializer->failed || length == 0)
        return;
    memcpy(memory, serializer->next, length);
    serializer->next += length;
}

void serialize_bytes(struct serializer *serializer, byte_array *bytes) {
    bytes->count = serializer->output ? bytes->count : 0;
    SERIALIZE_COUNT(serializer, bytes);
    serialize_memory(serializer, bytes->items, bytes->count);
}

void serializer_append_checksum(byte_array *bytes) {
    uint32_t checksum = libdeflate_crc32(0, bytes->items, bytes->count);
    byte_array_append(bytes, &checksum, sizeof checksum);
}

struct serializer serializer_open_checked(const byte_array *bytes) {
    uint32_t checksum = 0;
    if (bytes->count < sizeof checksum)
        return (struct serializer){.failed = true};
    size_t length = bytes->count - sizeof checksum;
    memcpy(&checksum, bytes->items + length, sizeof checksum);
    return (struct serializer){nullptr, bytes->items, bytes->items + length,
                               checksum != libdeflate_crc32(0, bytes->items, length)};
}
