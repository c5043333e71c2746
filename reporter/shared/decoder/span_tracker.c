/* Time is charged to one span at a time: the innermost of the context that a thread is running. So
 * no time counts twice, and a task's spans gain none while the task is suspended. */
#include "shared/decoder/decoder.h"

#include <string.h>

enum { SPAN_DEPTH_LIMIT = 256, INITIAL_BUCKET_COUNT = 64 };

struct open_span {
    uint64_t self_timestamps;
    uint32_t name_start, name_length; /* in span_context.names */
    uint32_t node;
    uint32_t context, context_thread; /* a cached allocation context, unless the thread is 0 */
};

struct span_context {
    uint64_t task_id, parent_task_id; /* 0 for a thread's own context */
    struct span_context *next;        /* in its bucket */
    struct thread_decoder *running_thread;
    uint64_t charged_timestamp; /* time up to here has been charged */
    /* The task's name, then the open spans' names. Kept as bytes, since they outlive models. */
    byte_array names;
    uint32_t name_length;
    /* Entries past `depth` are the spans that were last open, which are likely to recur. */
    ARRAY(struct open_span) spans;
    size_t depth, excess_depth;
    uint32_t model_generation, name; /* `name` and the nodes are ids in that generation's model */
};

static inline void emit_event(const struct thread_decoder *thread, struct event *event) {
    event->thread = thread->thread;
    event->task_id = thread->spans.task_id;
    decoder_emit(thread->decoder, event);
}

static void emit_misuse(const struct thread_decoder *thread, enum misuse misuse) {
    emit_event(thread, &(struct event){EVENT_MISUSE, .number = misuse});
}

/* --- Contexts --- */

static uint32_t get_innermost_node(const struct span_context *context, size_t depth) {
    return depth ? context->spans.items[depth - 1].node : 0;
}

static void intern_span(struct model *model, struct span_context *context, size_t level) {
    struct open_span *span = &context->spans.items[level];
    uint32_t name = model_intern_bytes(model, (const char *)context->names.items + span->name_start,
                                       span->name_length);
    span->node = model_intern_node(model, get_innermost_node(context, level),
                                   model_intern_span_frame(model, name));
    span->context_thread = 0;
}

static void refresh_model_ids(const struct decoder *decoder, struct span_context *context) {
    if (context->model_generation == decoder->span_tracker.model_generation)
        return;
    context->model_generation = decoder->span_tracker.model_generation;
    context->name = model_intern_bytes(decoder->model, (const char *)context->names.items,
                                       context->name_length);
    context->spans.count = context->depth;
    for (size_t level = 0; level < context->depth; level++)
        intern_span(decoder->model, context, level);
}

static struct span_context *create_context(const struct span_tracker *tracker, const char *name,
                                           size_t name_length) {
    struct span_context *context = memory_allocate(sizeof *context);
    array_reserve(&context->names, name_length + 1);
    byte_array_append(&context->names, name, name_length);
    context->name_length = (uint32_t)name_length;
    /* There may be millions of tasks, so the capacity starts below an ARRAY's default. */
    context->spans.items = memory_allocate(2 * sizeof(struct open_span));
    context->spans.capacity = 2;
    context->model_generation = tracker->model_generation - 1;
    return context;
}

void span_context_free(struct span_context *context) {
    if (!context)
        return;
    array_free(&context->names);
    array_free(&context->spans);
    memory_free(context);
}

static void charge_time(struct span_context *context, uint64_t timestamp) {
    if (timestamp <= context->charged_timestamp)
        return;
    if (context->depth > 0)
        context->spans.items[context->depth - 1].self_timestamps +=
            timestamp - context->charged_timestamp;
    context->charged_timestamp = timestamp;
}

static void update_thread_spans(struct thread_decoder *thread) {
    struct span_context *context = thread->spans.active_context;
    refresh_model_ids(thread->decoder, context);
    thread->spans.task_id = context->task_id;
    thread->spans.task_name = context->name;
    thread->spans.node = get_innermost_node(context, context->depth);
}

static void activate_context(struct thread_decoder *thread, struct span_context *context,
                             uint64_t timestamp) {
    if (thread->spans.active_context) {
        charge_time(thread->spans.active_context, timestamp);
        thread->spans.active_context->running_thread = nullptr;
    }
    thread->spans.active_context = context;
    context->running_thread = thread;
    context->charged_timestamp = timestamp;
    update_thread_spans(thread);
}

/* --- Spans --- */

/* `span` is the thread's innermost open span. */
static inline uint32_t get_allocation_context(const struct thread_decoder *thread,
                                              struct open_span *span) {
    if (span->context_thread != thread->thread) {
        span->context_thread = thread->thread;
        span->context = stack_decoder_get_span_context(thread);
    }
    return span->context;
}

static void begin_span(struct thread_decoder *thread, const struct text_record *record) {
    struct span_context *context = thread->spans.active_context;
    if (context->depth == SPAN_DEPTH_LIMIT) {
        context->excess_depth++;
        emit_misuse(thread, MISUSE_BAD_STATE);
        return;
    }
    size_t level = context->depth++;
    size_t start = context->names.count, length = record->head.text_length;
    if (level < context->spans.count && context->spans.items[level].name_length == length &&
        memcmp(context->names.items + start, record->characters, length) == 0) {
        context->names.count += length;
        context->spans.items[level].self_timestamps = 0;
    } else {
        byte_array_append(&context->names, record->characters, length);
        context->spans.count = level;
        array_push(&context->spans, (struct open_span){0, (uint32_t)start, (uint32_t)length});
        intern_span(thread->decoder->model, context, level);
    }
    struct open_span *span = &context->spans.items[level];
    thread->spans.node = span->node;
    emit_event(thread,
               &(struct event){EVENT_SPAN_BEGIN, .span = {get_allocation_context(thread, span)}});
}

static inline void end_span(struct thread_decoder *thread) {
    struct span_context *context = thread->spans.active_context;
    struct open_span *span = &context->spans.items[--context->depth];
    uint64_t self_ns = clock_get_duration_ns(&thread->decoder->clock, span->self_timestamps);
    emit_event(thread, &(struct event){EVENT_SPAN_END,
                                       .span = {get_allocation_context(thread, span), self_ns}});
    context->names.count = span->name_start;
    thread->spans.node = get_innermost_node(context, context->depth);
}

static void end_all_spans(struct thread_decoder *thread) {
    while (thread->spans.active_context->depth > 0)
        end_span(thread);
}

/* --- Tasks --- */

/* Returns the link that points to the task, or the NULL link at which it would be added. */
static struct span_context **find_task_link(struct span_tracker *tracker, uint64_t task_id) {
    array_extend(&tracker->buckets, INITIAL_BUCKET_COUNT);
    struct span_context **link =
        &tracker->buckets.items[hash_integer(task_id) & (tracker->buckets.count - 1)];
    while (*link && (*link)->task_id != task_id)
        link = &(*link)->next;
    return link;
}

static void link_task(struct span_tracker *tracker, struct span_context *task) {
    struct span_context **link = find_task_link(tracker, task->task_id);
    task->next = *link;
    *link = task;
}

static void add_task(struct span_tracker *tracker, struct span_context *task) {
    link_task(tracker, task);
    size_t old_count = tracker->buckets.count;
    if (++tracker->task_count <= old_count)
        return;
    array_extend(&tracker->buckets, 2 * old_count);
    for (size_t i = 0; i < old_count; i++) {
        task = tracker->buckets.items[i];
        tracker->buckets.items[i] = nullptr;
        for (struct span_context *next; task; task = next) {
            next = task->next;
            link_task(tracker, task);
        }
    }
}

static void emit_task_step(const struct thread_decoder *thread, struct span_context *task,
                           enum task_transition step) {
    refresh_model_ids(thread->decoder, task);
    emit_event(thread, &(struct event){EVENT_TASK, .task = {task->task_id, task->parent_task_id,
                                                            task->name, step}});
}

[[gnu::noinline]] static void create_task(struct thread_decoder *thread,
                                          const struct task_record *record) {
    struct span_tracker *tracker = &thread->decoder->span_tracker;
    struct span_context *task = create_context(tracker, record->name, record->head.text_length);
    task->task_id = record->id;
    task->parent_task_id = record->parent_id;
    add_task(tracker, task);
    emit_task_step(thread, task, TASK_CREATE);
}

static void suspend_task(struct thread_decoder *thread, enum task_transition step,
                         uint64_t timestamp) {
    if (thread->spans.active_context == thread->spans.own_context)
        return;
    emit_task_step(thread, thread->spans.active_context, step);
    activate_context(thread, thread->spans.own_context, timestamp);
}

static void finish_task(struct thread_decoder *thread, struct span_context *task,
                        uint64_t timestamp) {
    struct span_tracker *tracker = &thread->decoder->span_tracker;
    struct span_context *active = thread->spans.active_context;
    activate_context(thread, task, timestamp);
    end_all_spans(thread);
    emit_task_step(thread, task, TASK_FINISH);
    activate_context(thread, active == task ? thread->spans.own_context : active, timestamp);
    *find_task_link(tracker, task->task_id) = task->next;
    tracker->task_count--;
    span_context_free(task);
}

[[gnu::noinline]] static void step_task(struct thread_decoder *thread,
                                        const struct task_record *record) {
    enum task_transition step = record->head.detail;
    uint64_t timestamp = record->head.timestamp;
    struct span_context *task = *find_task_link(&thread->decoder->span_tracker, record->id);
    if (step == TASK_YIELD || step == TASK_BLOCK) {
        if (!thread->spans.task_id)
            emit_misuse(thread, MISUSE_UNMATCHED_END);
        suspend_task(thread, step, timestamp);
        return;
    }
    if (step == TASK_RESUME)
        suspend_task(thread, TASK_YIELD, timestamp);
    bool runs_elsewhere = task && task->running_thread && task->running_thread != thread;
    if (!task || runs_elsewhere)
        emit_misuse(thread, record->id ? MISUSE_BAD_STATE : MISUSE_NULL);
    if (runs_elsewhere)
        suspend_task(task->running_thread, TASK_YIELD, timestamp);
    if (task && step == TASK_FINISH) {
        finish_task(thread, task, timestamp);
    } else if (task) {
        activate_context(thread, task, timestamp);
        emit_task_step(thread, task, TASK_RESUME);
    }
}

/* --- Threads --- */

void span_tracker_decode_record(struct thread_decoder *thread, const struct record *record) {
    if (!thread->spans.own_context) {
        thread->spans.own_context = create_context(&thread->decoder->span_tracker, "", 0);
        activate_context(thread, thread->spans.own_context, record->timestamp);
    }
    struct span_context *context = thread->spans.active_context;
    charge_time(context, record->timestamp);
    if (record->kind == RECORD_SPAN_BEGIN) {
        begin_span(thread, (const struct text_record *)record);
    } else if (record->kind == RECORD_SPAN_END) {
        if (context->excess_depth > 0)
            context->excess_depth--;
        else if (context->depth > 0)
            end_span(thread);
        else
            emit_misuse(thread, MISUSE_UNMATCHED_END);
    } else if (record->kind == RECORD_MARK) {
        const char *label = ((const struct text_record *)record)->characters;
        uint32_t label_id = model_intern_bytes(thread->decoder->model, label, record->text_length);
        emit_event(thread, &(struct event){EVENT_MARK, .text = label_id});
    } else if (record->kind == RECORD_MISUSE) {
        emit_misuse(thread, record->detail);
    } else if (record->detail == TASK_CREATE) {
        create_task(thread, (const struct task_record *)record);
    } else {
        step_task(thread, (const struct task_record *)record);
    }
}

void span_tracker_start_thread(struct thread_decoder *thread) {
    struct decoder *decoder = thread->decoder;
    struct span_tracker *tracker = &decoder->span_tracker;
    if (!tracker->inherited_context || thread->thread != decoder->main_thread ||
        thread->spans.own_context)
        return;
    thread->spans.own_context = tracker->inherited_context;
    tracker->inherited_context = nullptr;
    activate_context(thread, thread->spans.own_context, decoder->clock.start_timestamp);
    struct span_context *task = *find_task_link(tracker, tracker->inherited_task_id);
    if (task && !task->running_thread)
        activate_context(thread, task, decoder->clock.start_timestamp);
}

void span_tracker_end_thread(struct thread_decoder *thread) {
    if (!thread->spans.own_context)
        return;
    suspend_task(thread, TASK_YIELD, thread->spans.active_context->charged_timestamp);
    end_all_spans(thread);
}

/* The time before a fork belongs to the parent. */
static void clear_self_times(struct span_context *context) {
    for (size_t level = 0; level < context->depth; level++)
        context->spans.items[level].self_timestamps = 0;
}

void span_tracker_inherit_spans(struct thread_decoder *forking_thread) {
    struct span_tracker *tracker = &forking_thread->decoder->span_tracker;
    struct thread_spans *spans = &forking_thread->spans;
    if (!spans->own_context)
        return;
    tracker->inherited_context = spans->own_context;
    tracker->inherited_task_id = spans->task_id;
    spans->active_context->running_thread = nullptr;
    clear_self_times(spans->active_context);
    clear_self_times(spans->own_context);
    *spans = (struct thread_spans){};
}

void span_tracker_switch_model(struct decoder *decoder) {
    decoder->span_tracker.model_generation++;
    for (size_t i = 0; i < decoder->threads.count; i++)
        if (decoder->threads.items[i]->spans.active_context)
            update_thread_spans(decoder->threads.items[i]);
}

/* --- The journal --- */

/* Returns `context`, which may be NULL, or the context that it loads. */
static struct span_context *serialize_context(const struct span_tracker *tracker,
                                              struct span_context *context,
                                              struct serializer *serializer) {
    if (!serialize_number(serializer, context != nullptr, 1))
        return nullptr;
    context = context ? context : create_context(tracker, "", 0);
    SERIALIZE(serializer, context->task_id);
    SERIALIZE(serializer, context->parent_task_id);
    SERIALIZE(serializer, context->charged_timestamp);
    SERIALIZE(serializer, context->excess_depth);
    serialize_bytes(serializer, &context->names);
    size_t offset = SERIALIZE_AT_MOST(serializer, context->name_length, context->names.count);
    SERIALIZE_AT_MOST(serializer, context->depth, SPAN_DEPTH_LIMIT);
    array_extend(&context->spans, context->depth);
    for (size_t level = 0; level < context->depth; level++) {
        struct open_span *span = &context->spans.items[level];
        span->name_start = (uint32_t)offset;
        offset += SERIALIZE_AT_MOST(serializer, span->name_length, context->names.count - offset);
        SERIALIZE(serializer, span->self_timestamps);
    }
    serializer->failed |= offset != context->names.count;
    return context;
}

void span_tracker_serialize(struct span_tracker *tracker, struct serializer *serializer) {
    for (size_t i = 0; i < tracker->buckets.count; i++)
        for (struct span_context *task = tracker->buckets.items[i]; task; task = task->next)
            serialize_context(tracker, task, serializer);
    /* Saving writes the NULL that ends the list here; loading reads the tasks up to it. */
    for (struct span_context *task; (task = serialize_context(tracker, nullptr, serializer));)
        add_task(tracker, task);
    tracker->inherited_context = serialize_context(tracker, tracker->inherited_context, serializer);
    SERIALIZE(serializer, tracker->inherited_task_id);
}

void span_tracker_serialize_thread(struct thread_decoder *thread, struct serializer *serializer) {
    struct span_tracker *tracker = &thread->decoder->span_tracker;
    struct thread_spans *spans = &thread->spans;
    spans->own_context = serialize_context(tracker, spans->own_context, serializer);
    SERIALIZE(serializer, spans->task_id);
    if (!serializer_is_loading(serializer) || !spans->own_context)
        return;
    struct span_context *task = spans->task_id ? *find_task_link(tracker, spans->task_id) : nullptr;
    spans->active_context = task && !task->running_thread ? task : spans->own_context;
    spans->active_context->running_thread = thread;
}

void span_tracker_free(struct span_tracker *tracker) {
    for (size_t i = 0; i < tracker->buckets.count; i++) {
        for (struct span_context *task = tracker->buckets.items[i], *next; task; task = next) {
            next = task->next;
            span_context_free(task);
        }
    }
    array_free(&tracker->buckets);
    span_context_free(tracker->inherited_context);
}
