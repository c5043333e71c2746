/* Reads .htap files: for any input, the data before the first corruption, and that offset. */
#pragma once
#include "shared/encoding/predictor.h"
#include "tool/trace/loaded_file.h"

struct extent {
    size_t begin, end;
};

struct trace;

struct section {
    struct trace *trace;
    struct section_header head;
    struct extent extent; /* its valid chunks */
    uint64_t end_ns;      /* including the sections that continue it */
    bool is_complete;     /* false only if it lacks the end chunk of its checkpoint */
    bool is_corrupt;      /* part of the file could not be read */

    /* Of a continuation: the time and the end of its checkpoint, and the offset in its link. */
    uint64_t checkpoint_ns, stream_offset;
    size_t checkpoint_end;
    struct section *next; /* the continuation that follows it, or NULL */

    /* Set by section_load. Its context ids are consecutive, from context_base + 1. */
    struct model *model;
    uint32_t process, thread_count, context_base, context_count;
    ARRAY(uint32_t) strings, threads;
};

struct trace {
    const struct loaded_file *file;
    unsigned version;
    /* A complete checkpoint hides the stream before it. A continuation is listed only if the
     * section before it is missing; otherwise it is that one's `next`. */
    ARRAY(struct section) sections;
    ARRAY(struct section *) continuations; /* all that are not listed */
    ARRAY(struct extent) linked;           /* the sections before `current`, oldest first */
    struct extent current;   /* the valid chunks of the part that the header points to */
    struct error corruption; /* the first, with its offset; or empty */
};

bool trace_recognize(const unsigned char *bytes, size_t length);
/* Validates every chunk, and finds the sections. Fails only for another format or a newer version.
 * `trace` must not move afterwards, and `file` must outlive it. */
bool trace_open(struct trace *trace, const struct loaded_file *file, struct error *error);
void trace_close(struct trace *trace);

/* Adds the definitions of the section, and of those that continue it, to `model`; nodes and
 * contexts only if `with_stacks`. */
void section_load(struct section *first, struct model *model, bool with_stacks);
/* Frees what section_load has allocated for this one section. */
void section_unload(struct section *section);
/* The total length of the section and those that continue it. */
size_t section_get_total_size(const struct section *section);

/* --- For loading a file that is being written. --- */

/* The checkpoint length in `header`; 0 for a stream, or for a checkpoint that ends the file. */
uint64_t trace_get_checkpoint_size(const unsigned char header[TRACE_HEADER_BYTES]);
/* The extent of the checkpoint that `header` points to, else of the stream, clamped to the file. */
struct extent trace_get_current_extent(const unsigned char *header, size_t file_bytes);

/* --- Chunks --- */

struct cursor {
    const unsigned char *next, *end;
};

struct chunk_reader {
    struct section *section;
    enum chunk_kind kind;
    uint64_t time_ns;
    struct cursor columns[CHUNK_COLUMNS];
    const char *parse_error; /* set by the first invalid value, which is read as 0 */

    /* Private. */
    size_t offset, next_offset, released;
    size_t end; /* if not 0, where to stop within the section */
    byte_array raw;
    struct libdeflate_decompressor *decompressor;
};

void chunk_reader_begin(struct chunk_reader *reader, struct section *section);
/* Moves to the next chunk whose kind has its bit in `kinds`. After a parse error, it instead
 * truncates the section at that chunk, and records the corruption. */
bool chunk_reader_advance(struct chunk_reader *reader, unsigned kinds);
void chunk_reader_end(struct chunk_reader *reader);
/* Sets the reader's columns to those of the chunk at `header`, which must have been validated. */
void chunk_reader_decompress(struct chunk_reader *reader, const unsigned char *header);
/* Only the first is kept. */
void trace_record_corruption(struct trace *trace, size_t offset, const char *parse_error);

static inline uint64_t chunk_reader_fail(struct chunk_reader *reader, const char *parse_error) {
    if (!reader->parse_error)
        reader->parse_error = parse_error;
    return 0;
}

static inline bool column_has_data(const struct chunk_reader *reader, size_t column) {
    return !reader->parse_error && reader->columns[column].next < reader->columns[column].end;
}

static inline uint64_t read_varint(struct chunk_reader *reader, size_t column) {
    struct cursor *cursor = &reader->columns[column];
    uint64_t number;
    return varint_decode(&cursor->next, cursor->end, &number)
               ? number
               : chunk_reader_fail(reader, "a varint is truncated or too long");
}

static inline uint64_t read_bounded(struct chunk_reader *reader, size_t column, uint64_t limit) {
    uint64_t number = read_varint(reader, column);
    return number < limit ? number : chunk_reader_fail(reader, "a number or an id is out of range");
}

static inline uint32_t read_uint32(struct chunk_reader *reader, size_t column) {
    return (uint32_t)read_bounded(reader, column, 1ULL << 32);
}

double read_real(struct chunk_reader *reader, size_t column, double limit);
struct memory_usage read_memory_usage(struct chunk_reader *reader, size_t column);
/* Returns NULL, with a parse error, if the column has fewer than `length` bytes left. */
const unsigned char *read_bytes(struct chunk_reader *reader, size_t column, size_t length);
/* Both return ids of the model. */
uint32_t read_string_id(struct chunk_reader *reader, size_t column);
uint32_t section_get_thread(const struct section *section, uint64_t thread);

/* --- Events --- */

struct event_reader {
    struct chunk_reader chunks;
    struct event_predictor predictor;
    uint64_t offset_ns; /* added to all times */
    unsigned kinds;     /* mask of chunk kinds; initially CHUNK_EVENTS and CHUNK_EXTRA */
    /* It may omit the blocks that are freed before `period.low` or allocated after `period.high`,
     * and then reorder the events within a tick. Initially unbounded. */
    struct range period;
    uint64_t first_omitted_ns; /* but it omits none that is allocated before this; initially 0 */

    /* Private. */
    struct section *first_section;
    size_t finished_bytes; /* of the sections before the current one */
    uint64_t partition_start_ns;
    enum { PARTITION_NEW, PARTITION_EVENTS, PARTITION_SUMMARY } partition_state;
};

/* Reads the section, and those that continue it, except for the checkpoints of continuations. */
void event_reader_begin(struct event_reader *reader, struct section *section, uint64_t offset_ns);
/* Reads only the live blocks of a checkpoint or continuation. */
void event_reader_begin_checkpoint(struct event_reader *reader, struct section *section,
                                   uint64_t offset_ns);
/* How many of section_get_total_size's bytes precede the current chunk. */
size_t event_reader_get_position(const struct event_reader *reader);
/* Reads at most `capacity` events, and returns their count: 0 at the end. Payloads are valid until
 * the next call. */
size_t event_reader_read(struct event_reader *reader, struct event *events, size_t capacity);
void event_reader_end(struct event_reader *reader);

/* The compact form of an event, for a consumer that ignores the thread and task of a block's
 * events. A positive `code` is the context id of a block that is allocated at the current time. */
enum { PACKED_FREE = 0, PACKED_TIME = -1, PACKED_OTHER = -2 };
struct packed_event {
    uint64_t value; /* a block's id, the new current time, or an index into `others` */
    int32_t code;
    uint32_t size;
};

/* For an allocation at `time_ns`, or a free, whose block has only a valid id. */
static inline struct block packed_event_get_block(const struct packed_event *event,
                                                  uint64_t time_ns) {
    return (struct block){event->value, event->size, time_ns, 0, (uint32_t)event->code};
}

struct packed_batch {
    ARRAY(struct packed_event) events;
    ARRAY(struct event) others; /* the events that have no compact form */
    byte_array payload;         /* of the last of them */
    size_t position;            /* event_reader_get_position at its end */
};

/* Replaces the contents of `batch` with about `capacity` events. Returns false at the end. */
bool event_reader_read_packed(struct event_reader *reader, struct packed_batch *batch,
                              size_t capacity);
void packed_batch_free(struct packed_batch *batch);

/* --- Checkpoints --- */

/* Reads the overview into a zeroed profile, which the caller releases with overview_free. */
void section_read_overview(struct section *section, struct profile *overview);
void overview_free(struct profile *overview);
void section_read_totals(struct section *section, stats_visitor *visit, void *user_data);
