#include "shared/encoding/graph_encoding.h"

#include <string.h>

enum { STRING_BYTES = 4096 };

static void write_number(struct graph_encoder *encoder, uint64_t number) {
    unsigned char *end = varint_encode(encoder->bytes + encoder->length, number);
    encoder->length = (size_t)(end - encoder->bytes);
}

static void write_string(struct graph_encoder *encoder, const char *string) {
    size_t length = strnlen(string, STRING_BYTES);
    write_number(encoder, length);
    memcpy(encoder->bytes + encoder->length, string, length);
    encoder->length += length;
}

/* Writes the position into the space reserved before the header. */
static void emit_chunk(struct graph_encoder *encoder, unsigned char *bytes, size_t end) {
    unsigned char position[VARINT_MAX_BYTES];
    size_t length = (size_t)(varint_encode(position, encoder->position++) - position);
    unsigned char *chunk = memcpy(bytes + VARINT_MAX_BYTES - length, position, length);
    encoder->emit(encoder, chunk, end - VARINT_MAX_BYTES + length);
}

/* A chunk that has only a header is not emitted. */
static void flush_chunk(struct graph_encoder *encoder) {
    if (encoder->length > encoder->header_end)
        emit_chunk(encoder, encoder->bytes, encoder->length);
    encoder->length = encoder->header_end;
    encoder->last_value = encoder->last_target = 0;
}

static void start_chunk(struct graph_encoder *encoder, enum graph_chunk_kind kind) {
    flush_chunk(encoder);
    encoder->length = VARINT_MAX_BYTES;
    write_number(encoder, kind);
    encoder->header_end = encoder->length;
}

/* A record is at most three varints. */
static void reserve_record(struct graph_encoder *encoder) {
    if (encoder->length > GRAPH_CHUNK_BYTES - 3 * VARINT_MAX_BYTES)
        flush_chunk(encoder);
}

void graph_encoder_begin(struct graph_encoder *encoder) {
    encoder->position = encoder->block_count = 0;
    start_chunk(encoder, GRAPH_CHUNK_BEGIN);
    write_number(encoder, GRAPH_VERSION);
    flush_chunk(encoder);
}

void graph_encoder_start_globals(struct graph_encoder *encoder, const struct graph_module *module) {
    start_chunk(encoder, GRAPH_CHUNK_GLOBALS);
    write_string(encoder, module->path);
    write_string(encoder, module->build_id);
    write_number(encoder, module->file_bytes);
    write_number(encoder, module->modified_ns);
    encoder->header_end = encoder->length;
}

void graph_encoder_add_global(struct graph_encoder *encoder, uint64_t elf_address,
                              uint64_t target) {
    reserve_record(encoder);
    write_number(encoder, elf_address - encoder->last_value);
    write_number(encoder, target);
    encoder->last_value = elf_address;
}

void graph_encoder_start_root(struct graph_encoder *encoder, enum root_kind kind, uint32_t tid,
                              const char *name) {
    start_chunk(encoder, GRAPH_CHUNK_ROOT);
    write_number(encoder, kind);
    write_number(encoder, tid);
    write_string(encoder, name);
    encoder->header_end = encoder->length;
}

void graph_encoder_add_root_edge(struct graph_encoder *encoder, uint64_t target) {
    reserve_record(encoder);
    write_number(encoder, target);
}

void graph_encoder_start_blocks(struct graph_encoder *encoder) {
    start_chunk(encoder, GRAPH_CHUNK_BLOCKS);
}

void graph_encoder_add_block(struct graph_encoder *encoder, uint64_t size, uint64_t sample_id) {
    reserve_record(encoder);
    encoder->block_count++;
    write_number(encoder, size << TOKEN_BITS | TOKEN_BLOCK);
    if (sample_id == 0)
        return;
    /* An id may need all 64 bits, so it follows its token. */
    write_number(encoder, TOKEN_SAMPLE);
    write_number(encoder, delta_encode(sample_id, encoder->last_value));
    encoder->last_value = sample_id;
}

/* A list node points near itself; array elements and type pointers, near the previous target. */
void graph_encoder_add_edge(struct graph_encoder *encoder, uint64_t target) {
    reserve_record(encoder);
    uint64_t from_block = delta_encode(target, encoder->block_count - 1);
    uint64_t from_last = delta_encode(target, encoder->last_target);
    write_number(encoder, from_block <= from_last ? from_block << TOKEN_BITS | TOKEN_EDGE
                                                  : from_last << TOKEN_BITS | TOKEN_NEARBY_EDGE);
    encoder->last_target = target;
}

static void flush_extension(struct graph_encoder *encoder) {
    if (encoder->extension_length > 0)
        emit_chunk(encoder, encoder->extension_bytes, encoder->extension_length);
    encoder->extension_length = encoder->last_source = 0;
}

void graph_encoder_add_ambiguous_edge(struct graph_encoder *encoder, uint64_t target) {
    if (encoder->extension_length > GRAPH_EXTENSION_BYTES - 2 * VARINT_MAX_BYTES)
        flush_extension(encoder);
    unsigned char *next = encoder->extension_bytes + encoder->extension_length;
    if (encoder->extension_length == 0) {
        next = varint_encode(next + VARINT_MAX_BYTES, GRAPH_CHUNK_EXTENSION);
        next = varint_encode(next, GRAPH_EXTENSION_AMBIGUOUS_EDGES);
    }
    next = varint_encode(next, encoder->block_count - encoder->last_source);
    next = varint_encode(next, delta_encode(target, encoder->block_count));
    encoder->last_source = encoder->block_count;
    encoder->extension_length = (size_t)(next - encoder->extension_bytes);
}

void graph_encoder_end(struct graph_encoder *encoder, enum incomplete_reason reason) {
    flush_extension(encoder);
    start_chunk(encoder, GRAPH_CHUNK_END);
    write_number(encoder, reason);
    flush_chunk(encoder);
}
