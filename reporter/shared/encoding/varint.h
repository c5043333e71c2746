/* Variable-length integers, for the trace and the graph encodings: unsigned LEB128, and the zigzag
 * mapping that keeps small signed differences short. */
#pragma once
#include <stdint.h>

enum { VARINT_MAX_BYTES = 10 };

/* Writes at most VARINT_MAX_BYTES at `output`, and returns the end of what it wrote. */
static inline unsigned char *varint_encode(unsigned char *output, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        *output++ = (unsigned char)(value | 0x80);
    *output++ = (unsigned char)value;
    return output;
}

/* Reads one integer and advances `*next`. False if it is truncated at `end`, or too long. */
static inline bool varint_decode(const unsigned char **next, const unsigned char *end,
                                 uint64_t *value) {
    *value = 0;
    for (unsigned shift = 0; shift < 64 && *next < end; shift += 7) {
        unsigned char byte = *(*next)++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* Maps the two's complement differences 0, -1, 1, -2, ... to 0, 1, 2, 3, ... */
static inline uint64_t zigzag_encode(uint64_t difference) {
    return difference << 1 ^ -(difference >> 63);
}

static inline uint64_t zigzag_decode(uint64_t code) {
    return code >> 1 ^ -(code & 1);
}

static inline uint64_t delta_encode(uint64_t value, uint64_t base) {
    return zigzag_encode(value - base);
}

static inline uint64_t delta_decode(uint64_t code, uint64_t base) {
    return base + zigzag_decode(code);
}
