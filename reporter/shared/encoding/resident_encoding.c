#include "shared/encoding/resident_encoding.h"

#include "shared/encoding/writer.h"

#include <string.h>

enum { FULL_CHUNK_BYTES = 256 * 1024 };

void resident_encoder_add(struct resident_encoder *encoder, enum resident_record_kind kind,
                          const void *fields, size_t bytes) {
    write_varint(&encoder->records, kind);
    write_varint(&encoder->records, bytes / sizeof(uint64_t));
    for (size_t offset = 0; offset < bytes; offset += sizeof(uint64_t)) {
        uint64_t field;
        memcpy(&field, (const char *)fields + offset, sizeof field);
        write_varint(&encoder->records, field);
    }
    if (encoder->records.count >= FULL_CHUNK_BYTES)
        resident_encoder_flush(encoder);
}

void resident_encoder_flush(struct resident_encoder *encoder) {
    if (encoder->records.count == 0)
        return;
    struct chunk_compressor compressor = {.out = &encoder->chunks};
    byte_array columns[CHUNK_COLUMNS] = {[EXTENSION_COLUMN] = encoder->records};
    chunk_compressor_write(&compressor, CHUNK_TOTALS, 0, columns);
    chunk_compressor_free(&compressor);
    encoder->records.count = 0;
}

void resident_encoder_free(struct resident_encoder *encoder) {
    array_free(&encoder->records);
    array_free(&encoder->chunks);
}
