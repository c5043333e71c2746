/* Decompresses the chunks of a section in order, and reads values from their columns. */
#include "tool/trace/reader.h"

#include <string.h>

void chunk_reader_begin(struct chunk_reader *reader, struct section *section) {
    size_t begin = section->extent.begin;
    *reader = (struct chunk_reader){.section = section, .next_offset = begin, .released = begin};
}

void chunk_reader_end(struct chunk_reader *reader) {
    libdeflate_free_decompressor(reader->decompressor);
    array_free(&reader->raw);
}

static bool inflate_body(struct chunk_reader *reader, struct cursor *body, size_t raw_bytes) {
    if (!reader->decompressor && !(reader->decompressor = libdeflate_alloc_decompressor()))
        return false;
    array_reserve(&reader->raw, raw_bytes + 1);
    struct cursor compressed = *body;
    *body = (struct cursor){reader->raw.items, reader->raw.items + raw_bytes};
    return libdeflate_deflate_decompress(
               reader->decompressor, compressed.next, (size_t)(compressed.end - compressed.next),
               reader->raw.items, raw_bytes, nullptr) == LIBDEFLATE_SUCCESS;
}

void chunk_reader_decompress(struct chunk_reader *reader, const unsigned char *header) {
    const unsigned char *bytes = header + CHUNK_HEADER_BYTES;
    struct cursor body = {bytes, bytes + read_fixed(header + 4, 4)};
    if (read_fixed(header + 2, 2) == COMPRESSION_DEFLATE &&
        !inflate_body(reader, &body, read_fixed(header + 8, 4))) {
        chunk_reader_fail(reader, "a chunk cannot be decompressed");
        return;
    }
    size_t lengths[EXTENSION_COLUMN];
    reader->columns[0] = body;
    for (size_t i = 0; i < EXTENSION_COLUMN; i++)
        lengths[i] = read_varint(reader, 0);
    body = reader->columns[0];
    for (size_t i = 0; i < EXTENSION_COLUMN; i++) {
        if (lengths[i] > (size_t)(body.end - body.next))
            lengths[i] = chunk_reader_fail(reader, "a column is longer than its chunk");
        reader->columns[i] = (struct cursor){body.next, body.next + lengths[i]};
        body.next += lengths[i];
    }
    reader->columns[EXTENSION_COLUMN] = body;
}

bool chunk_reader_advance(struct chunk_reader *reader, unsigned kinds) {
    struct section *section = reader->section;
    const struct loaded_file *file = section->trace->file;
    while (!reader->parse_error && reader->next_offset < section->extent.end &&
           reader->next_offset != reader->end) {
        const unsigned char *header = file->bytes + reader->next_offset;
        reader->offset = reader->next_offset;
        loaded_file_release(file, &reader->released, reader->offset);
        reader->next_offset += get_chunk_size(header);
        reader->kind = (enum chunk_kind)header[0];
        reader->time_ns = read_fixed(header + 12, 8);
        if (!(kinds >> reader->kind & 1))
            continue;
        chunk_reader_decompress(reader, header);
        if (!reader->parse_error)
            return true;
    }
    if (reader->parse_error) {
        trace_record_corruption(section->trace, reader->offset, reader->parse_error);
        section->is_corrupt = true;
        section->next = nullptr;
        /* The events before the error were delivered, so later replays must deliver them too. */
        section->extent.end = reader->kind == CHUNK_EVENTS ? reader->next_offset : reader->offset;
    }
    return false;
}

double read_real(struct chunk_reader *reader, size_t column, double limit) {
    uint64_t code = read_varint(reader, column);
    double real = (double)(code >> 2) / (code & 1 ? 256 : 1);
    if (code & 2) {
        uint64_t bits = read_varint(reader, column);
        memcpy(&real, &bits, sizeof real);
    }
    return real >= 0 && real < limit
               ? real
               : (double)chunk_reader_fail(reader, "a real number is out of range");
}

struct memory_usage read_memory_usage(struct chunk_reader *reader, size_t column) {
    struct memory_usage usage = {};
    usage.resident = read_varint(reader, column);
    usage.resident_files = read_varint(reader, column);
    usage.resident_profiler = read_varint(reader, column);
    usage.resident_mapped = read_varint(reader, column);
    if (column_has_data(reader, EXTENSION_COLUMN)) {
        usage.resident_heap = read_varint(reader, EXTENSION_COLUMN);
        usage.proportional = read_varint(reader, EXTENSION_COLUMN);
        usage.high_water = read_varint(reader, EXTENSION_COLUMN);
    }
    return usage;
}

const unsigned char *read_bytes(struct chunk_reader *reader, size_t column, size_t length) {
    struct cursor *cursor = &reader->columns[column];
    if (length > (size_t)(cursor->end - cursor->next))
        chunk_reader_fail(reader, "a string or payload is longer than its chunk");
    if (reader->parse_error)
        return nullptr;
    cursor->next += length;
    return cursor->next - length;
}

uint32_t read_string_id(struct chunk_reader *reader, size_t column) {
    return reader->section->strings
        .items[read_bounded(reader, column, reader->section->strings.count)];
}

uint32_t section_get_thread(const struct section *section, uint64_t thread) {
    return section->threads.items[thread ? thread - 1 : 0];
}
