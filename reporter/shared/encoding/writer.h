/* Encodes one section of a trace as chunks, appended to memory. The section uses the ids of its
 * model, and describes that model's process 1. */
#pragma once
#include "shared/encoding/predictor.h"
#include "shared/pipeline/id_remapper.h"

/* Appends chunks to `out`. `deflate` is allocated for the first chunk that is large enough. */
struct chunk_compressor {
    byte_array *out;
    struct libdeflate_compressor *deflate;
    uint64_t written_bytes;
};

/* Appends the columns as one chunk, and empties them. */
void chunk_compressor_write(struct chunk_compressor *compressor, enum chunk_kind kind,
                            uint64_t time_ns, byte_array columns[CHUNK_COLUMNS]);
void chunk_compressor_free(struct chunk_compressor *compressor);
/* Stores FIXED_CHUNK_PREFIX_BYTES + `length` bytes at `chunk`. `length` is below 128. */
void trace_encode_fixed_chunk(enum chunk_kind kind, const void *fields, size_t length,
                              unsigned char *chunk);

static inline void write_varint(byte_array *column, uint64_t number) {
    array_reserve(column, column->count + VARINT_MAX_BYTES);
    column->count = (size_t)(varint_encode(column->items + column->count, number) - column->items);
}

/* A negative value is written as 0. */
void write_real(byte_array *column, double real);
void write_memory_usage(byte_array columns[CHUNK_COLUMNS], size_t column,
                        const struct memory_usage *usage);
void free_columns(byte_array columns[CHUNK_COLUMNS]);

/* `checkpoint_offset` is the offset of the file's latest complete checkpoint, or 0 for a stream.
 * `checkpoint_bytes` is its length, or 0 if it extends to the end of the file. */
void trace_encode_file_header(uint64_t checkpoint_offset, uint64_t checkpoint_bytes,
                              unsigned char header[TRACE_HEADER_BYTES]);

/* All private, but for `compressor.written_bytes` and `flushed_tag_count`. */
struct trace_writer {
    const struct model *model;
    struct chunk_compressor compressor;
    byte_array events[CHUNK_COLUMNS], totals[CHUNK_COLUMNS], scratch[CHUNK_COLUMNS];
    struct event_predictor predictor;
    enum chunk_kind event_chunk_kind; /* CHUNK_EVENTS or CHUNK_SUMMARY */
    uint64_t flushed_tag_count;       /* in chunks of CHUNK_EVENTS; about one per event */

    /* How many entries of each of the model's tables are written. */
    size_t strings, modules, frames, nodes, threads, contexts;
    uint64_t frame_offset;
    uint32_t last_stack, last_totals_context;
    struct process process;
    bool process_written;
    ARRAY(uint32_t) renamed_threads;
    struct node_predictor node_predictor;
};

void trace_writer_begin(struct trace_writer *writer, const struct model *model,
                        const struct section_header *header, byte_array *out);
/* A free needs only its id. Chunks are appended to `out` as they fill. */
void trace_writer_add_event(struct trace_writer *writer, const struct event *event);
void trace_writer_add_batch(struct trace_writer *writer, const struct block_batch *batch);
/* Writes the model's new entries, then the buffered totals and events. */
void trace_writer_flush(struct trace_writer *writer);
/* Flushes, and never reads the model again. Later events must refer only to its present entries. */
void trace_writer_detach_model(struct trace_writer *writer);
void trace_writer_free(struct trace_writer *writer);
/* Writes the model's new entries. */
void trace_writer_add_definitions(struct trace_writer *writer);

/* Follows the trace_writer_begin of a continuation. Whoever stores the section completes it. */
void trace_writer_add_link(struct trace_writer *writer, uint64_t stream_offset);
/* Adds the events of a partition, except those of the blocks that it both allocates and frees. */
typedef void summary_writer(struct trace_writer *writer, void *user_data);
/* Ends a partition. Unless `add_summary` is NULL or its events encode to more than `max_bytes`,
 * they are written too, and later events are encoded without reference to earlier ones. Returns the
 * bytes of that summary. */
size_t trace_writer_end_partition(struct trace_writer *writer, summary_writer *add_summary,
                                  void *user_data, size_t max_bytes);
/* Ends a partition with no summary, so that later events do not refer to earlier ones. */
void trace_writer_reset_predictor(struct trace_writer *writer);

/* A checkpoint is written in this order: its overview, the totals of each context, its live blocks
 * (by trace_writer_add_event, with time_ns set to the overview's end_ns), and its end. `remapper`
 * maps the string ids of the annotations, and may be NULL. */
void trace_writer_add_overview(struct trace_writer *writer, const struct profile *overview,
                               struct id_remapper *remapper);
void trace_writer_add_totals(struct trace_writer *writer, uint32_t context_id,
                             const struct allocation_stats *totals);
void trace_writer_end_checkpoint(struct trace_writer *writer);
/* Stores in the empty `out` a whole file, whose process `uid` has the totals of `removed`. */
void trace_write_removed(const struct tree_member *removed, uint64_t uid, byte_array *out);
/* Writes one event that refers to no model entry, as a chunk that follows a section. */
void trace_write_extra_event(const struct event *event, byte_array *out);
