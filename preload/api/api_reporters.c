#include "preload/api/api_reporters.h"

#include "live/symbolizer/symbolizer_client.h"
#include "runtime/base/arena.h"
#include "runtime/base/diagnostics.h"
#include "shared/core/estimate.h"
#include "shared/encoding/dump_line.h"
#include "shared/pipeline/id_remapper.h"

constexpr uint64_t REPORTER_MAGIC = 0x72656874726f7065ULL;

enum { MAX_NESTING_DEPTH = 64 };

/* The `event` that these sinks receive is the first member of this struct. */
struct delivery {
    struct event event;
    struct model *model;
    struct dispatch_progress *progress;
    struct heaptap_event public_event;
};

struct heaptap_reporter {
    struct sink sink;
    /* Arena blocks this small stay mapped, so this field can identify a freed reporter. */
    _Atomic uint64_t magic;
    _Atomic unsigned reference_count;
    unsigned nesting_depth;
    heaptap_reporter *next[2];
    /* Called after each batch, before its model is freed. May be NULL. */
    void (*on_batch_end)(heaptap_reporter *, const struct dispatch_progress *);
    union {
        struct {
            heaptap_callback *callback;
            heaptap_predicate *predicate;
            void *context;
        };
        struct {
            enum heaptap_event_kind first, last;
        } kinds;
        struct {
            FILE *stream;
            struct dump_writer writer;
        } print;
        struct {
            struct event_batch buffered;
            struct id_remapper translator;
            uint64_t lost_count;
        } delayed;
    };
};

void event_batch_free(struct event_batch *batch) {
    model_free(batch->model);
    batch->model = nullptr;
    array_free(&batch->events);
}

/* --- Events of the public API --- */

static const char *get_innermost_span(const struct model *model, uint32_t origin) {
    for (uint32_t node = model->contexts.items[origin].stack; node;
         node = model->nodes.items[node].parent) {
        const struct frame *frame = &model->frames.items[model->nodes.items[node].frame];
        if (frame->kind == FRAME_SPAN)
            return model_get_string(model, (uint32_t)frame->offset);
    }
    return "";
}

bool api_reporter_accepts_kind(enum event_kind kind) {
    return kind != EVENT_USAGE && kind != EVENT_END;
}

static struct heaptap_event to_public_event(const struct model *model, const struct event *event) {
    static const enum heaptap_event_kind kinds[] = {
        [EVENT_ALLOC] = HEAPTAP_ALLOC,
        [EVENT_FREE] = HEAPTAP_FREE,
        [EVENT_THREAD_START] = HEAPTAP_THREAD_START,
        [EVENT_THREAD_NAME] = HEAPTAP_THREAD_NAME,
        [EVENT_THREAD_END] = HEAPTAP_THREAD_END,
        [EVENT_MARK] = HEAPTAP_MARK,
        [EVENT_SNAPSHOT] = HEAPTAP_SNAPSHOT,
        [EVENT_SPAN_BEGIN] = HEAPTAP_SPAN_BEGIN,
        [EVENT_SPAN_END] = HEAPTAP_SPAN_END,
        [EVENT_TASK] = HEAPTAP_TASK_CREATE,
        [EVENT_MISUSE] = HEAPTAP_MISUSE,
        [EVENT_LOSS] = HEAPTAP_LOSS,
    };
    static_assert((int)HEAPTAP_MMAP == SOURCE_MMAP &&
                      HEAPTAP_TASK_FINISH - HEAPTAP_TASK_CREATE == TASK_FINISH,
                  "the public enums follow the pipeline's");
    const struct thread *thread = &model->threads.items[event->thread];
    struct heaptap_event public_event = {kinds[event->kind], thread->tid, event->time_ns,
                                         event->task_id, ""};
    switch (event->kind) {
    case EVENT_ALLOC:
    case EVENT_FREE: {
        const struct allocation_context *origin = &model->contexts.items[event->block.context_id];
        public_event.text = get_innermost_span(model, event->block.context_id);
        public_event.id = event->block.id;
        public_event.size = event->block.size;
        public_event.weight_bytes = (uint64_t)(estimate_block(&event->block, origin).bytes + 0.5);
        public_event.source = (enum heaptap_source)origin->source;
        break;
    }
    case EVENT_SPAN_BEGIN:
    case EVENT_SPAN_END:
        public_event.text = get_innermost_span(model, event->span.context_id);
        public_event.number = event->span.self_ns;
        break;
    case EVENT_TASK:
        public_event.kind += event->task.step;
        public_event.text = model_get_string(model, event->task.name);
        public_event.id = event->task.id;
        public_event.number = event->task.parent_id;
        break;
    case EVENT_MARK:
    case EVENT_THREAD_NAME:
        public_event.text = model_get_string(model, event->text);
        break;
    case EVENT_THREAD_START:
    case EVENT_THREAD_END:
        public_event.text = model_get_string(model, thread->name);
        break;
    case EVENT_MISUSE:
        public_event.text = misuse_names[event->number];
        break;
    default:
        public_event.number = event->number;
    }
    return public_event;
}

/* --- The sinks --- */

static bool may_call_application(const struct dispatch_progress *progress) {
    return progress->generation > progress->cancelled_generation;
}

#define UNPACK(sink, event)                                  \
    heaptap_reporter *reporter = (heaptap_reporter *)(sink); \
    const struct delivery *delivery = (const struct delivery *)(event)

static void invoke_callback(struct sink *sink, const struct event *event) {
    UNPACK(sink, event);
    if (may_call_application(delivery->progress))
        reporter->callback(&delivery->public_event, reporter->context);
}

static void filter_by_predicate(struct sink *sink, const struct event *event) {
    UNPACK(sink, event);
    if (may_call_application(delivery->progress) &&
        reporter->predicate(&delivery->public_event, reporter->context))
        sink_accept(&reporter->next[0]->sink, event);
}

static void filter_by_kind(struct sink *sink, const struct event *event) {
    UNPACK(sink, event);
    enum heaptap_event_kind kind = delivery->public_event.kind;
    if ((kind >= reporter->kinds.first && kind <= reporter->kinds.last) || kind == HEAPTAP_LOSS)
        sink_accept(&reporter->next[0]->sink, event);
}

static void copy_to_both(struct sink *sink, const struct event *event) {
    const heaptap_reporter *reporter = (heaptap_reporter *)sink;
    sink_accept(&reporter->next[0]->sink, event);
    sink_accept(&reporter->next[1]->sink, event);
}

static void print_event(struct sink *sink, const struct event *event) {
    UNPACK(sink, event);
    struct dump_writer *writer = &reporter->print.writer;
    if (!writer->model) {
        writer->model = delivery->model;
        writer->model->resolver = symbolizer_client_get_resolver();
        model_resolve_frames(writer->model);
    }
    dump_format_line(writer, event);
    if (may_call_application(delivery->progress))
        fwrite(writer->line.items, 1, writer->line.count, reporter->print.stream);
}

static void flush_printed_batch(heaptap_reporter *reporter,
                                const struct dispatch_progress *progress) {
    if (reporter->print.writer.model && may_call_application(progress))
        fflush(reporter->print.stream);
    dump_writer_free(&reporter->print.writer);
    reporter->print.writer = (struct dump_writer){};
}

static void buffer_event(struct sink *sink, const struct event *event) {
    UNPACK(sink, event);
    struct event_batch *buffered = &reporter->delayed.buffered;
    struct id_remapper *translator = &reporter->delayed.translator;
    if (buffered->events.count == MAX_BACKLOG_EVENTS) {
        reporter->delayed.lost_count += event->kind == EVENT_LOSS ? event->number : 1;
        return;
    }
    if (!buffered->model) {
        remapper_start(translator, delivery->model, &delivery->model->processes.items[1]);
        buffered->model = translator->to;
    }
    translator->from = delivery->model;
    translator->to = buffered->model;
    array_push(&buffered->events, remap_standalone_event(translator, event));
}

static void reset_buffer_remapper(heaptap_reporter *reporter, const struct dispatch_progress *) {
    remapper_free(&reporter->delayed.translator);
    reporter->delayed.translator = (struct id_remapper){};
}

static void end_batch(heaptap_reporter *reporter, const struct dispatch_progress *progress) {
    if (reporter->on_batch_end)
        reporter->on_batch_end(reporter, progress);
    for (size_t i = 0; i < COUNT_OF(reporter->next) && reporter->next[i]; i++)
        end_batch(reporter->next[i], progress);
}

struct batch_delivery {
    heaptap_reporter *reporter;
    const struct event_batch *batch;
    struct dispatch_progress *progress;
    uint64_t lost_count; /* reported after the batch's events */
};

static void deliver_event(const struct batch_delivery *target, const struct event *event) {
    struct model *model = target->batch->model;
    struct delivery delivery = {*event, model, target->progress, to_public_event(model, event)};
    sink_accept(&target->reporter->sink, &delivery.event);
    _Atomic uint64_t *count = &target->progress->delivered_count;
    atomic_store_explicit(count, *count + 1, memory_order_relaxed);
}

static void deliver_events(void *argument) {
    const struct batch_delivery *target = argument;
    const struct event *events = target->batch->events.items;
    size_t count = target->batch->events.count;
    for (size_t i = 0; i < count && may_call_application(target->progress); i++)
        deliver_event(target, &events[i]);
    if (target->lost_count > 0 && may_call_application(target->progress))
        deliver_event(target,
                      &(struct event){EVENT_LOSS, events[count - 1].thread,
                                      events[count - 1].time_ns, .number = target->lost_count});
}

static void deliver_and_end_batch(struct batch_delivery target) {
    if (!run_with_oom_handler(deliver_events, &target))
        diagnostics_queue("cannot allocate memory for the program's reporter",
                          "; it misses some events");
    end_batch(target.reporter, target.progress);
}

void api_reporter_deliver_batch(heaptap_reporter *reporter, const struct event_batch *batch,
                                struct dispatch_progress *progress) {
    deliver_and_end_batch((struct batch_delivery){reporter, batch, progress});
}

void api_reporter_deliver_delayed(heaptap_reporter *delayed, struct dispatch_progress *progress) {
    deliver_and_end_batch((struct batch_delivery){delayed->next[0], &delayed->delayed.buffered,
                                                  progress, delayed->delayed.lost_count});
    delayed->delayed.lost_count = 0;
    event_batch_free(&delayed->delayed.buffered);
}

/* --- Construction and destruction --- */

bool api_reporter_is_delayed(const heaptap_reporter *reporter) {
    return reporter->sink.accept == buffer_event;
}

static bool validate_reporter(const heaptap_reporter *reporter) {
    if (reporter && reporter->magic == REPORTER_MAGIC)
        return true;
    api_record_misuse(reporter ? MISUSE_BAD_STATE : MISUSE_NULL);
    return false;
}

bool api_reporter_retain(heaptap_reporter *reporter) {
    if (!validate_reporter(reporter))
        return false;
    reporter->reference_count++;
    return true;
}

void api_reporter_release(heaptap_reporter *reporter) {
    if (reporter)
        reporter->reference_count--;
}

/* `has_arguments`: no required argument other than a reporter is NULL. */
static heaptap_reporter *create_reporter(const heaptap_reporter *prototype, size_t next_count,
                                         bool has_arguments) {
    if (!api_is_tracing())
        return nullptr;
    unsigned nesting_depth = 0;
    for (size_t i = 0; i < next_count; i++) {
        if (!validate_reporter(prototype->next[i]))
            return nullptr;
        nesting_depth = prototype->next[i]->nesting_depth >= nesting_depth
                            ? prototype->next[i]->nesting_depth + 1
                            : nesting_depth;
    }
    if (!has_arguments || nesting_depth > MAX_NESTING_DEPTH) {
        api_record_misuse(has_arguments ? MISUSE_BAD_STATE : MISUSE_NULL);
        return nullptr;
    }
    heaptap_reporter *reporter = arena_allocate(sizeof *reporter);
    if (!reporter)
        return nullptr;
    *reporter = *prototype;
    reporter->nesting_depth = nesting_depth;
    reporter->magic = REPORTER_MAGIC;
    for (size_t i = 0; i < next_count; i++)
        reporter->next[i]->reference_count++;
    return reporter;
}

heaptap_reporter *api_reporter_new_callback(heaptap_callback *callback, void *context) {
    return create_reporter(
        &(heaptap_reporter){{invoke_callback}, .callback = callback, .context = context}, 0,
        callback != nullptr);
}

heaptap_reporter *api_reporter_new_print(FILE *stream) {
    heaptap_reporter *reporter = create_reporter(
        &(heaptap_reporter){{print_event}, .on_batch_end = flush_printed_batch, .print = {stream}},
        0, stream);
    /* Without names, frames are printed as modules and offsets. */
    if (reporter)
        symbolizer_client_start(&(struct error){});
    return reporter;
}

heaptap_reporter *api_reporter_new_keep(heaptap_predicate *predicate, void *context,
                                        heaptap_reporter *next) {
    return create_reporter(
        &(heaptap_reporter){
            {filter_by_predicate}, .next = {next}, .predicate = predicate, .context = context},
        1, predicate != nullptr);
}

heaptap_reporter *api_reporter_new_only(enum heaptap_event_kind first, enum heaptap_event_kind last,
                                        heaptap_reporter *next) {
    return create_reporter(
        &(heaptap_reporter){{filter_by_kind}, .next = {next}, .kinds = {first, last}}, 1, true);
}

heaptap_reporter *api_reporter_new_tee(heaptap_reporter *first, heaptap_reporter *second) {
    return create_reporter(&(heaptap_reporter){{copy_to_both}, .next = {first, second}}, 2, true);
}

heaptap_reporter *api_reporter_new_delayed(heaptap_reporter *next) {
    return create_reporter(
        &(heaptap_reporter){
            {buffer_event}, .next = {next}, .on_batch_end = reset_buffer_remapper, .delayed = {}},
        1, true);
}

void api_reporter_free(heaptap_reporter *reporter) {
    if (!reporter || !validate_reporter(reporter))
        return;
    if (reporter->reference_count > 0) {
        api_record_misuse(MISUSE_BAD_STATE);
        return;
    }
    reporter->magic = 0;
    if (api_reporter_is_delayed(reporter))
        event_batch_free(&reporter->delayed.buffered);
    api_reporter_release(reporter->next[0]);
    api_reporter_release(reporter->next[1]);
    arena_free(reporter, sizeof *reporter);
}
