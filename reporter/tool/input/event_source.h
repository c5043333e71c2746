/* Reads the events of one process in batches, from a stream, a checkpoint, or the latter and then
 * the former. */
#pragma once
#include "tool/input/process_inputs.h"
#include "tool/trace/read_ahead.h"

enum { EVENT_BATCH_CAPACITY = 128 };

struct event_source {
    struct event batch[EVENT_BATCH_CAPACITY];
    struct event_reader reader;
    struct range period;

    /* For event_source_read_packed. */
    struct packed_batch packed;
    size_t batches_to_thread; /* until it tries to start a thread; 0 if it must not */
    struct read_ahead *read_ahead;

    /* For a checkpoint. Its events are live blocks and annotations, then losses, graph and end. For
     * a rotated input, its memory usage and the stream follow the losses. */
    const struct process_input *checkpoint;
    struct profile *overview;
    enum { PHASE_STREAM, PHASE_BLOCKS, PHASE_MERGE, PHASE_EXTRAS } phase;
    ARRAY(struct block) blocks; /* sorted by ordered time; only if `in_order` */
    size_t next_block, next_annotation;
    size_t events_to_peak; /* the number of events up to and including the peak */
};

/* Unless `in_order`, all blocks of a checkpoint get one time, which avoids sorting them: that of
 * the checkpoint if a stream follows, else the start of the process. For `period`, see
 * event_reader. */
void event_source_open(struct event_source *source, const struct process_input *input,
                       bool in_order, struct range period);
/* Fills `batch`, and returns the number of events: 0 at the end. */
size_t event_source_read(struct event_source *source);
/* Whether event_source_read_packed can read the remaining events. */
bool event_source_can_pack(const struct event_source *source);
/* Returns the next batch, or NULL at the end. A long stream is decoded by another thread, for which
 * this decrements `*spare_thread_count` unless it is 0, and increments it at the end. */
const struct packed_batch *event_source_read_packed(struct event_source *source,
                                                    size_t *spare_thread_count);
void event_source_close(struct event_source *source);
