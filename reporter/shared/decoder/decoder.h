/* Turns the records of a process's threads into events for a recorder, in order of time.
 *
 * The reporter thread decodes ring buffers with it, and the command decodes what a dead process
 * left in its journal. It makes no system call and takes no lock, so it is not thread-safe. */
#pragma once
#include "shared/decoder/clock.h"
#include "shared/decoder/mapping_table.h"
#include "shared/decoder/span_tracker.h"
#include "shared/decoder/stack_decoder.h"
#include "shared/recorder/recorder.h"

/* The state of one thread, on which its next records depend. */
struct thread_decoder {
    /* Set by the owner of the decoder. `channel` and `position` locate `input` in the journal. */
    struct record_range input;
    void *source;
    uint64_t channel, position;

    struct decoder *decoder;
    size_t index;         /* in decoder->threads */
    uint32_t tid, thread; /* `thread` is the model's id; 0 until THREAD_CHANGE_START */
    bool has_ended;
    uint64_t rate_bytes;
    enum mapping_kind last_unmapped;
    struct thread_stacks stacks;
    struct thread_spans spans;
};

/* What a decoder needs from its owner. */
struct decoder_callbacks {
    /* Sets thread->input to the next non-empty range. False if none is available yet. */
    bool (*refill_input)(struct thread_decoder *thread);
    /* Returns the frame of a call site in decoder->model. */
    uint32_t (*intern_call_site)(struct decoder *decoder, uint32_t call_site);
    /* Returns the first of SAMPLE_ID_RANGE unused sample ids. */
    uint64_t (*reserve_sample_ids)(struct decoder *decoder);
    /* If not NULL, called in place of recorder_record_event. */
    bool (*intercept_event)(const struct event *event);
};

struct merge_entry {
    uint64_t timestamp; /* of the thread's next record */
    struct thread_decoder *thread;
};

struct deferred_free {
    uint64_t id;
    uint32_t thread;
};

enum { BATCH_CAPACITY = 256 };

/* Before decoder_start, set `callbacks` and `clock`, and zero the other fields. */
struct decoder {
    struct decoder_callbacks callbacks;
    struct clock_calibration clock;
    struct recorder *recorder;
    struct model *model;
    uint32_t main_thread;  /* also the thread of events that concern the whole process */
    uint64_t time_ns;      /* of the last event */
    uint64_t change_count; /* increases whenever there have been events */
    ARRAY(struct thread_decoder *) threads;
    size_t idle_count; /* the first this many threads are idle: they have no input, and no stacks */
    struct mapping_table mappings;

    /* Private. */
    uint64_t next_tick_timestamp;
    struct stack_cache stack_cache;
    struct span_tracker span_tracker;
    ARRAY(struct merge_entry) merge_heap;
    ARRAY(struct deferred_free) deferred_frees;
    /* Decoded but not yet recorded. It is empty outside decoder_run. */
    uint64_t batch_task_id;
    size_t batch_count;
    struct block_change batch[BATCH_CAPACITY];
};

/* Takes ownership of `recorder`, whose model has the process and its main thread. */
void decoder_start(struct decoder *decoder, struct recorder *recorder, uint32_t main_thread);
void decoder_free(struct decoder *decoder);

struct thread_decoder *decoder_add_thread(struct decoder *decoder);
/* Emits the end of a thread that has exited and has no input left, and frees `thread`. */
void decoder_remove_thread(struct thread_decoder *thread);
/* Moves a thread that has no input left to the idle ones, or back. Either changes the indexes of
 * two threads. After the first, its next stack must not depend on an earlier one. */
void decoder_make_thread_idle(struct thread_decoder *thread);
void decoder_activate_thread(struct thread_decoder *thread);
static inline bool decoder_is_thread_idle(const struct thread_decoder *thread) {
    return thread->index < thread->decoder->idle_count;
}
void decoder_rename_thread(struct thread_decoder *thread, const char name[THREAD_NAME_BYTES]);

/* Decodes every thread's records whose timestamp is at most `cutoff`, and those above
 * `max_timestamp`: they come from a processor whose counter is ahead, and would block their ring.
 */
void decoder_run(struct decoder *decoder, uint64_t cutoff, uint64_t max_timestamp);
void decoder_advance_time(struct decoder *decoder, uint64_t timestamp);
/* Sets the time of `event` to the current one, and its thread to the main thread if it is 0, and
 * emits it. A copy would wait for the stores that have just filled it, and double a span's cost. */
void decoder_emit(struct decoder *decoder, struct event *event);

/* Calls recorder_compact. Returns whether decoder->model has been replaced. */
bool decoder_compact(struct decoder *decoder);
/* In a forked child, once the parent's records are decoded: removes the parent's threads, and
 * calls recorder_reset_after_fork. The child's main thread keeps the open spans of
 * `forking_thread`, if any. */
void decoder_fork(struct decoder *decoder, const struct process *process,
                  struct thread_decoder *forking_thread);

/* Saves or loads all state but the recorder's. Model ids must be those of the saved model. */
void decoder_serialize(struct decoder *decoder, struct serializer *serializer);
/* Whether `record`, from untrusted input, can safely be decoded as the next of `thread`. */
bool decoder_is_valid_record(const struct thread_decoder *thread, const struct record *record,
                             size_t available_bytes, size_t call_site_count);
