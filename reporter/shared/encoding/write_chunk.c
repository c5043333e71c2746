/* The framing of a trace: the file header, and compressed, checksummed chunks. */
#include "shared/encoding/writer.h"

#include <string.h>

/* For a smaller chunk, initializing the compressor costs more than it saves. */
enum { MIN_COMPRESSED_BYTES = 256, FASTEST_LEVEL = 1 };
enum { LENGTHS_BYTES = CHUNK_COLUMNS * VARINT_MAX_BYTES };

static void write_fixed(unsigned char *bytes, uint64_t number, size_t length) {
    for (size_t i = 0; i < length; i++)
        bytes[i] = (unsigned char)(number >> 8 * i);
}

void trace_encode_file_header(uint64_t checkpoint_offset, uint64_t checkpoint_bytes,
                              unsigned char header[TRACE_HEADER_BYTES]) {
    memcpy(header, TRACE_MAGIC, TRACE_MAGIC_BYTES);
    write_fixed(header + 8, TRACE_VERSION, 4);
    write_fixed(header + 12, checkpoint_offset, 8);
    write_fixed(header + 20, checkpoint_bytes, 8);
    write_fixed(header + 28, libdeflate_crc32(0, header, 28), 4);
}

void write_real(byte_array *column, double real) {
    real = real > 0 ? real : 0;
    if (real < 0x1p54 && (double)(int64_t)(real * 256) == real * 256) {
        uint64_t scaled = (uint64_t)(int64_t)(real * 256);
        write_varint(column, scaled % 256 ? scaled << 2 | 1 : scaled / 256 << 2);
        return;
    }
    uint64_t bits = 0;
    memcpy(&bits, &real, sizeof bits);
    write_varint(column, 2);
    write_varint(column, bits);
}

void write_memory_usage(byte_array columns[CHUNK_COLUMNS], size_t column,
                        const struct memory_usage *usage) {
    write_varint(&columns[column], usage->resident);
    write_varint(&columns[column], usage->resident_files);
    write_varint(&columns[column], usage->resident_profiler);
    write_varint(&columns[column], usage->resident_mapped);
    write_varint(&columns[EXTENSION_COLUMN], usage->resident_heap);
    write_varint(&columns[EXTENSION_COLUMN], usage->proportional);
    write_varint(&columns[EXTENSION_COLUMN], usage->high_water);
}

void free_columns(byte_array columns[CHUNK_COLUMNS]) {
    for (size_t i = 0; i < CHUNK_COLUMNS; i++)
        array_free(&columns[i]);
}

static void *allocate_uninitialized(size_t bytes) {
    return memory_resize(nullptr, bytes);
}

void chunk_compressor_free(struct chunk_compressor *compressor) {
    libdeflate_free_compressor(compressor->deflate);
    compressor->deflate = nullptr;
}

/* Compresses the last `raw_bytes` of the output, if that shrinks them. Uses the spare capacity. */
static void compress_tail(struct chunk_compressor *compressor, size_t raw_bytes) {
    unsigned char *end = compressor->out->items + compressor->out->count;
    size_t compressed_bytes = libdeflate_deflate_compress(compressor->deflate, end - raw_bytes,
                                                          raw_bytes, end, raw_bytes - 1);
    if (compressed_bytes == 0)
        return;
    memcpy(end - raw_bytes, end, compressed_bytes);
    compressor->out->count -= raw_bytes - compressed_bytes;
}

/* The body follows `header` already. */
static void encode_chunk_header(unsigned char *header, enum chunk_kind kind, size_t stored_bytes,
                                size_t raw_bytes, uint64_t time_ns) {
    write_fixed(header, kind, 2);
    write_fixed(header + 2, stored_bytes < raw_bytes ? COMPRESSION_DEFLATE : COMPRESSION_NONE, 2);
    write_fixed(header + 4, stored_bytes, 4);
    write_fixed(header + 8, raw_bytes, 4);
    write_fixed(header + 12, time_ns, 8);
    write_fixed(header + CHUNK_CHECKED_BYTES, compute_chunk_checksum(header, stored_bytes), 4);
}

void trace_encode_fixed_chunk(enum chunk_kind kind, const void *fields, size_t length,
                              unsigned char *chunk) {
    size_t body_bytes = FIXED_CHUNK_PREFIX_BYTES - CHUNK_HEADER_BYTES + length;
    write_fixed(chunk + CHUNK_HEADER_BYTES, length, body_bytes - length); /* the column lengths */
    memcpy(chunk + FIXED_CHUNK_PREFIX_BYTES, fields, length);
    encode_chunk_header(chunk, kind, body_bytes, body_bytes, 0);
}

void chunk_compressor_write(struct chunk_compressor *compressor, enum chunk_kind kind,
                            uint64_t time_ns, byte_array columns[CHUNK_COLUMNS]) {
    size_t column_bytes = 0;
    for (size_t i = 0; i < CHUNK_COLUMNS; i++)
        column_bytes += columns[i].count;
    /* Allocates everything first, so that running out of memory leaves no partial chunk. */
    bool compresses = column_bytes >= MIN_COMPRESSED_BYTES;
    if (compresses && !compressor->deflate) {
        libdeflate_set_memory_allocator(allocate_uninitialized, memory_free);
        compressor->deflate = libdeflate_alloc_compressor(FASTEST_LEVEL);
    }
    byte_array *out = compressor->out;
    size_t body_offset = out->count + CHUNK_HEADER_BYTES;
    array_reserve(out, body_offset + 2 * (column_bytes + LENGTHS_BYTES));

    out->count = body_offset;
    for (size_t i = 0; i < EXTENSION_COLUMN; i++)
        write_varint(out, columns[i].count);
    for (size_t i = 0; i < CHUNK_COLUMNS; i++) {
        byte_array_append(out, columns[i].items, columns[i].count);
        columns[i].count = 0;
    }
    size_t raw_bytes = out->count - body_offset;
    if (compresses)
        compress_tail(compressor, raw_bytes);
    size_t stored_bytes = out->count - body_offset;
    encode_chunk_header(out->items + body_offset - CHUNK_HEADER_BYTES, kind, stored_bytes,
                        raw_bytes, time_ns);
    compressor->written_bytes += CHUNK_HEADER_BYTES + stored_bytes;
}
