/* Turns the C API's records into events. Spans belong to a span context: a task's, or a thread's
 * own while it runs no task. */
#pragma once
#include "shared/decoder/record.h"
#include "shared/encoding/serializer.h"

struct decoder;
struct thread_decoder;

/* Zeroed until the thread's first record of the C API. */
struct thread_spans {
    struct span_context *active_context, *own_context;
    uint32_t node; /* the stack of the open spans, with which each of the thread's stacks starts */
    uint32_t task_name;
    uint64_t task_id;
};

/* Private. Zeroed is empty. */
struct span_tracker {
    ARRAY(struct span_context *) buckets; /* tasks by id; chained, since they are removed */
    size_t task_count;
    uint32_t model_generation;
    /* In a forked child: the spans and task that its main thread inherits at its first record. */
    struct span_context *inherited_context;
    uint64_t inherited_task_id;
};

void span_tracker_decode_record(struct thread_decoder *thread, const struct record *record);
void span_tracker_start_thread(struct thread_decoder *thread);
void span_tracker_end_thread(struct thread_decoder *thread);
/* In a forked child: moves the spans and task of `forking_thread` to the child's main thread. */
void span_tracker_inherit_spans(struct thread_decoder *forking_thread);
/* After decoder->model has been replaced. */
void span_tracker_switch_model(struct decoder *decoder);

/* Serializes the tasks; span_tracker_serialize_thread must follow for each thread. */
void span_tracker_serialize(struct span_tracker *tracker, struct serializer *serializer);
void span_tracker_serialize_thread(struct thread_decoder *thread, struct serializer *serializer);
void span_tracker_free(struct span_tracker *tracker);
/* `context` may be NULL. */
void span_context_free(struct span_context *context);
