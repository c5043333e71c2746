#include "preload/languages/v8_positions.h"

#include "preload/unwind/script_frames.h"

/* A digit for each opcode: its size with one-byte operands, and how many a prefix widens. */
static const char bytecode_sizes[] =
    "11111234556212111112444222232221112333424224442444344353344454533333333333334333"
    "33333333322221122224554565345556445534444443312221154124143423333311142222222222"
    "4222222222222442352511112112454412211111111111111111";
static const char scalable_operand_counts[] =
    "00000123423101000001333111121110000222313113331333133242233333322222222222222222"
    "22222222211110011113443454234423224421111112201110022012022212222200031111111111"
    "3111111111111331241400001001343301000000000000000000";

struct v8_byte_reader v8_open_byte_array(struct v8_object array) {
    if (!array.address || array.type != v8.type_byte_array)
        return (struct v8_byte_reader){};
    const uint8_t *bytes = (const uint8_t *)array.address + v8.array_data;
    return (struct v8_byte_reader){bytes, bytes + v8_load_smi(array.address, v8.array_length)};
}

static inline uint64_t read_varint(struct v8_byte_reader *reader) {
    uint64_t value = 0;
    for (unsigned shift = 0; reader->next < reader->end && shift < 64; shift += 7) {
        value |= (uint64_t)(*reader->next & 127) << shift;
        if (*reader->next++ < 128)
            break;
    }
    return value;
}

/* The entries of `table` are differences of a code offset, with two flags, and of a position. In
 * machine code, slow paths and deoptimization exits follow the last entry, and have none. */
static v8_position find_position(struct v8_object table, int64_t code_offset,
                                 bool is_machine_code) {
    struct v8_byte_reader reader = v8_open_byte_array(table);
    v8_position position = 0;
    for (int64_t entry_offset = -1; reader.next < reader.end;) {
        if ((entry_offset += (int64_t)(read_varint(&reader) >> 2)) > code_offset)
            return position;
        uint64_t difference = read_varint(&reader);
        position += difference >> 1 ^ -(difference & 1);
    }
    return is_machine_code ? 0 : position;
}

/* Hashing `table` is far cheaper than decoding it, so the frame cache also holds each half of the
 * result, plus 1. */
v8_position v8_find_optimized_position(struct v8_object table, int64_t code_offset) {
    enum { HALF_BITS = 23, HALF_MASK = (1 << HALF_BITS) - 1 };
    struct v8_byte_reader reader = v8_open_byte_array(table);
    uint64_t low_key = script_hash_bytes((uint64_t)code_offset << 32, reader.next,
                                         (size_t)(reader.end - reader.next));
    uint64_t high_key = script_hash_words(low_key, 0, 0);
    uint64_t low = script_frames_find_cached(low_key), high = script_frames_find_cached(high_key);
    if (low && high)
        return (high - 1) << HALF_BITS | (low - 1);
    v8_position position = find_position(table, code_offset, true);
    script_frames_cache(low_key, (position & HALF_MASK) + 1);
    script_frames_cache(high_key, (uint32_t)(position >> HALF_BITS) + 1);
    return position;
}

/* Returns the size of the bytecode at `bytes`, with its prefix, or 0 for an unknown opcode. */
static size_t get_bytecode_size(const uint8_t *bytes) {
    enum { PREFIX_COUNT = 4 }; /* for 2 and 4 bytes, and the debugger's variants of them */
    bool has_prefix = bytes[0] < PREFIX_COUNT;
    size_t opcode = bytes[has_prefix], added_bytes = has_prefix ? (2U << bytes[0] % 2) - 1 : 0;
    return opcode >= sizeof bytecode_sizes - 1
               ? 0
               : has_prefix + (size_t)(bytecode_sizes[opcode] - '0') +
                     added_bytes * (size_t)(scalable_operand_counts[opcode] - '0');
}

/* `table` has the size of the prologue, then that of each bytecode's machine code. Returns the
 * offset of the bytecode that makes the call which returns to `return_offset`, -1 for the prologue,
 * or INT64_MIN if `table` and `bytecode` do not end together. */
static int64_t find_baseline_bytecode(struct v8_object table, struct v8_object bytecode,
                                      uint64_t return_offset) {
    struct v8_byte_reader reader = v8_open_byte_array(table);
    const uint8_t *bytes = (const uint8_t *)bytecode.address + v8.bytecode_data;
    int64_t length = v8_load_smi(bytecode.address, v8.array_length), offset = 0, result = -1;
    for (uint64_t start = read_varint(&reader); reader.next < reader.end && offset < length;
         start += read_varint(&reader)) {
        if (start < return_offset)
            result = offset;
        offset += (int64_t)get_bytecode_size(bytes + offset);
    }
    return reader.next == reader.end && offset == length ? result : INT64_MIN;
}

int32_t v8_find_source_offset(const struct v8_location *location) {
    if (location->kind <= LOCATION_SOURCE)
        return location->kind == LOCATION_SOURCE ? (int32_t)location->offset : -1;
    int64_t offset = location->offset;
    if (location->kind == LOCATION_BASELINE)
        offset = find_baseline_bytecode(location->table, location->bytecode, (uint64_t)offset);
    return v8_get_source_offset(
        find_position(v8_read_field(location->bytecode, V8_BYTECODE_POSITIONS), offset, false));
}
