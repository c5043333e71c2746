/* A resident memory scan (docs/trace-format.md): records in the extension column of otherwise empty
 * totals chunks, which follow a section's end event. */
#pragma once
#include "shared/pipeline/resident_profile.h"

/* A record is its kind, its number of fields, and the fields: those of its struct. */
enum resident_record_kind {
    RESIDENT_RECORD_SUMMARY, /* the last record */
    RESIDENT_RECORD_ARENA,
    RESIDENT_RECORD_SIZE_CLASS,
    RESIDENT_RECORD_ABSENT, /* resident_block: its bytes that are not resident */
    RESIDENT_RECORD_PINNED, /* resident_block: its share of the free bytes on its pages */
};

/* Several records of one kind for one id add up. */
struct resident_block {
    uint64_t id, bytes;
};

/* Zeroed is empty. */
struct resident_encoder {
    byte_array records; /* not yet in a chunk */
    byte_array chunks;
};

/* `fields` is the struct of that `kind`. */
void resident_encoder_add(struct resident_encoder *encoder, enum resident_record_kind kind,
                          const void *fields, size_t bytes);
/* Moves the remaining records to `chunks`. */
void resident_encoder_flush(struct resident_encoder *encoder);
void resident_encoder_free(struct resident_encoder *encoder);
