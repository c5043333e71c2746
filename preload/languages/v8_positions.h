/* Converts an offset in V8's bytecode or machine code to a position in the source. */
#pragma once
#include "preload/languages/v8_layout.h"

struct v8_byte_reader {
    const uint8_t *next, *end;
};

/* V8's SourcePosition. Both parts are stored plus 1, so 0 is an unknown position. */
typedef uint64_t v8_position;

static inline int32_t v8_get_source_offset(v8_position position) {
    return (int32_t)(position >> 1 & 0x3fffffff) - 1;
}

static inline int32_t v8_get_inlining_index(v8_position position) {
    return (int32_t)(position >> 31 & 0xffff) - 1;
}

/* Where a function is executing, before the costly conversion to a line. */
struct v8_location {
    enum { LOCATION_UNKNOWN, LOCATION_SOURCE, LOCATION_BYTECODE, LOCATION_BASELINE } kind;
    int64_t offset;                   /* in the source, the bytecode or the machine code */
    struct v8_object bytecode, table; /* `table` maps baseline code to bytecode */
};

/* The reader is empty if `array` is not a byte array. */
struct v8_byte_reader v8_open_byte_array(struct v8_object array);
/* `table` is the position table of optimized code. */
v8_position v8_find_optimized_position(struct v8_object table, int64_t code_offset);
/* Returns -1 if it is unknown. */
int32_t v8_find_source_offset(const struct v8_location *location);
