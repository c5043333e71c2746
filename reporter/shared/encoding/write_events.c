/* Encodes a section's events: one tag each, and in the other columns the mispredicted values. */
#include "shared/encoding/writer.h"

enum { FULL_CHUNK_TAGS = 128 * 1024, FULL_FIELDS_BYTES = 256 * 1024, TAGS_PER_EVENT = 8 };

void trace_writer_begin(struct trace_writer *writer, const struct model *model,
                        const struct section_header *header, byte_array *out) {
    *writer = (struct trace_writer){
        .model = model, .compressor.out = out, .event_chunk_kind = CHUNK_EVENTS};
    writer->strings = writer->modules = writer->frames = 1;
    writer->nodes = writer->threads = writer->contexts = 1;
    write_varint(writer->scratch, header->kind);
    write_varint(writer->scratch, header->flags);
    write_varint(writer->scratch, header->capabilities);
    write_varint(writer->scratch, header->uid);
    if (header->kind == SECTION_CONTINUATION) {
        write_varint(writer->scratch, header->sequence_number);
        write_varint(writer->scratch, header->initial_thread_count);
    }
    chunk_compressor_write(&writer->compressor, CHUNK_SECTION, 0, writer->scratch);
}

void trace_writer_add_link(struct trace_writer *writer, uint64_t stream_offset) {
    struct section_link link = {stream_offset};
    byte_array_append(writer->scratch, &link, sizeof link);
    chunk_compressor_write(&writer->compressor, CHUNK_LINK, 0, writer->scratch);
}

void trace_writer_detach_model(struct trace_writer *writer) {
    trace_writer_flush(writer);
    writer->model = nullptr;
}

void trace_writer_flush(struct trace_writer *writer) {
    if (writer->model)
        trace_writer_add_definitions(writer);
    if (writer->totals[TOTAL_CONTEXTS].count > 0)
        chunk_compressor_write(&writer->compressor, CHUNK_TOTALS, 0, writer->totals);
    if (writer->event_chunk_kind == CHUNK_EVENTS)
        writer->flushed_tag_count += writer->events[EVENT_TAGS].count;
    if (writer->events[EVENT_TAGS].count > 0)
        chunk_compressor_write(&writer->compressor, writer->event_chunk_kind,
                               writer->predictor.time_ns, writer->events);
}

void trace_writer_free(struct trace_writer *writer) {
    chunk_compressor_free(&writer->compressor);
    free_columns(writer->events);
    free_columns(writer->totals);
    free_columns(writer->scratch);
    array_free(&writer->predictor.contexts);
    array_free(&writer->predictor.threads);
    array_free(&writer->node_predictor.callees);
    array_free(&writer->renamed_threads);
}

/* trace_writer_add_event has reserved capacity for all tags of one event. */
static void write_tag(struct trace_writer *writer, uint64_t tag) {
    byte_array *tags = &writer->events[EVENT_TAGS];
    tags->items[tags->count++] = (unsigned char)tag;
}

[[gnu::noinline]] static void write_tagged(struct trace_writer *writer, enum event_tag tag,
                                           size_t column, uint64_t number) {
    write_tag(writer, tag);
    write_varint(&writer->events[column], number);
}

[[gnu::noinline]] static void prepare_event(struct trace_writer *writer, uint64_t time_ns,
                                            uint32_t thread, uint64_t task_id) {
    struct event_predictor *predictor = &writer->predictor;
    byte_array *tags = &writer->events[EVENT_TAGS];
    if (tags->count >= FULL_CHUNK_TAGS)
        trace_writer_flush(writer);
    array_reserve(tags, tags->count + TAGS_PER_EVENT);
    if (time_ns > predictor->time_ns) {
        uint64_t elapsed_ns = time_ns - predictor->time_ns;
        if (elapsed_ns == TICK_NS)
            write_tag(writer, TAG_TICK);
        else if (elapsed_ns % TICK_NS == 0)
            write_tagged(writer, TAG_TICKS, EVENT_TIMES, elapsed_ns / TICK_NS);
        else
            write_tagged(writer, TAG_NANOSECONDS, EVENT_TIMES, elapsed_ns);
        predictor->time_ns = predictor->allocation_time_ns = time_ns;
    }
    if (thread != predictor->thread) {
        write_tagged(writer, TAG_THREAD, EVENT_FIELDS, thread);
        predictor_switch_thread(predictor, thread);
    }
    if (task_id != predictor->task_id) {
        write_tagged(writer, TAG_TASK, EVENT_FIELDS, task_id);
        predictor->task_id = task_id;
    }
}

[[gnu::noinline]] static void prepare_alloc(struct trace_writer *writer, struct block block) {
    struct event_predictor *predictor = &writer->predictor;
    array_extend(&predictor->contexts, (size_t)block.context_id + 1);
    if (block.id != predictor->current.next_id)
        write_tagged(writer, TAG_NEXT_ID, EVENT_IDS,
                     zigzag_encode(block.id - predictor->current.next_id));
    predictor->current.next_id = block.id;
    if (block.allocation_time_ns != predictor->allocation_time_ns) {
        uint64_t ticks =
            block.allocation_time_ns / TICK_NS - predictor->last_explicit_time_ns / TICK_NS;
        uint64_t remainder_ns = block.allocation_time_ns % TICK_NS;
        write_tagged(writer, TAG_ALLOCATION_TIME, EVENT_TIMES,
                     zigzag_encode(ticks) << 1 | (remainder_ns != 0));
        if (remainder_ns)
            write_varint(&writer->events[EVENT_TIMES], remainder_ns);
        predictor->allocation_time_ns = predictor->last_explicit_time_ns = block.allocation_time_ns;
    }
    if (block.weight_bytes != predictor->weight_bytes) {
        write_tag(writer, TAG_WEIGHT);
        write_real(&writer->events[EVENT_FIELDS], block.weight_bytes);
        predictor->weight_bytes = block.weight_bytes;
    }
}

/* These two write the mispredicted values and return the tag. `thread` stands for
 * writer->predictor.current, so that a loop can keep it in registers. */
HOT_PATH_INLINE static unsigned encode_alloc(struct trace_writer *writer,
                                             struct thread_prediction *thread, uint32_t context_id,
                                             uint64_t size) {
    struct event_predictor *predictor = &writer->predictor;
    uint32_t *successors = predictor->contexts.items[thread->context_id].successors;
    uint32_t *sizes = predictor->contexts.items[context_id].sizes;
    unsigned context_code = FIRST_PREDICTION;
    if (context_id != successors[0]) {
        if (context_id == successors[1]) {
            context_code = SECOND_PREDICTION;
        } else if (context_id == predictor->max_context_id + 1) {
            context_code = NEW_CONTEXT;
        } else {
            context_code = EXPLICIT_VALUE;
            write_varint(&writer->events[EVENT_CONTEXTS], context_id);
        }
        push_prediction(successors, context_id);
        if (context_id > predictor->max_context_id)
            predictor->max_context_id = context_id;
    }
    unsigned size_code = FIRST_PREDICTION;
    if (size != sizes[0]) {
        size_code = size == sizes[1] ? SECOND_PREDICTION : EXPLICIT_VALUE;
        if (size_code == EXPLICIT_VALUE)
            write_varint(&writer->events[EVENT_SIZES], size);
        push_prediction(sizes, (uint32_t)size);
    }
    thread->context_id = context_id;
    thread->next_id++;
    return TAG_ALLOC + 4 * size_code + context_code;
}

HOT_PATH_INLINE static unsigned encode_free(struct trace_writer *writer,
                                            struct thread_prediction *thread, uint64_t id) {
    uint64_t distance = thread->next_id - 1 - id;
    if (distance < 64)
        return TAG_FREE_RECENT + (unsigned)distance;
    uint64_t first = thread->cursors[0], second = thread->cursors[1];
    thread->cursors[0] = id;
    if (id - first + 32 < 64)
        return TAG_FREE_NEAR + (unsigned)(id - first + 32);
    thread->cursors[1] = first;
    if (id - second + 32 < 64)
        return TAG_FREE_NEAR + 64 + (unsigned)(id - second + 32);
    write_varint(&writer->events[EVENT_IDS], zigzag_encode(id - first));
    return TAG_FREE_FAR;
}

HOT_PATH_INLINE static void write_alloc(struct trace_writer *writer, const struct block *block) {
    struct event_predictor *predictor = &writer->predictor;
    if (block->id != predictor->current.next_id ||
        block->allocation_time_ns != predictor->allocation_time_ns ||
        block->weight_bytes != predictor->weight_bytes ||
        block->context_id >= predictor->contexts.count)
        prepare_alloc(writer, *block);
    write_tag(writer, encode_alloc(writer, &predictor->current, block->context_id, block->size));
}

static void write_fields(byte_array columns[CHUNK_COLUMNS], const struct event *event) {
    byte_array *fields = &columns[EVENT_FIELDS];
    write_varint(fields, event->kind);
    switch (event->kind) {
    case EVENT_PROMOTE:
        write_varint(fields, event->block.id);
        break;
    case EVENT_USAGE:
        write_memory_usage(columns, EVENT_FIELDS, &event->usage);
        break;
    case EVENT_THREAD_NAME:
    case EVENT_MARK:
        write_varint(fields, event->text);
        break;
    case EVENT_SNAPSHOT:
    case EVENT_MISUSE:
    case EVENT_LOSS:
        write_varint(fields, event->number);
        break;
    case EVENT_SPAN_BEGIN:
    case EVENT_SPAN_END:
        write_varint(fields, event->span.context_id);
        write_varint(fields, event->span.self_ns);
        break;
    case EVENT_TASK:
        write_varint(fields, event->task.step);
        write_varint(fields, event->task.id);
        write_varint(fields, event->task.parent_id);
        write_varint(fields, event->task.name);
        break;
    case EVENT_GRAPH:
        write_varint(fields, event->payload.length);
        byte_array_append(fields, event->payload.bytes, event->payload.length);
        break;
    case EVENT_END: {
        bool is_unknown = event->end.termination_reason == TERMINATION_UNKNOWN;
        write_varint(fields, is_unknown ? TERMINATION_NONE : event->end.termination_reason);
        write_varint(fields, is_unknown ? 1 : event->end.detail);
        break;
    }
    default:
        break;
    }
}

/* A graph event gets its own chunk, so that a reader can find it without decoding other events. */
[[gnu::noinline]] static void write_other_event(struct trace_writer *writer,
                                                const struct event *event) {
    if (event->kind == EVENT_GRAPH) {
        trace_writer_flush(writer);
        write_fields(writer->events, event);
        chunk_compressor_write(&writer->compressor, CHUNK_EXTRA, writer->predictor.time_ns,
                               writer->events);
        return;
    }
    write_tag(writer, TAG_OTHER);
    write_fields(writer->events, event);
    if (event->kind == EVENT_THREAD_NAME)
        array_push(&writer->renamed_threads, event->thread);
    if (writer->events[EVENT_FIELDS].count >= FULL_FIELDS_BYTES)
        trace_writer_flush(writer);
}

HOT_PATH_INLINE void trace_writer_add_event(struct trace_writer *writer,
                                            const struct event *event) {
    const struct event_predictor *predictor = &writer->predictor;
    const byte_array *tags = &writer->events[EVENT_TAGS];
    if (event->time_ns != predictor->time_ns || event->thread != predictor->thread ||
        event->task_id != predictor->task_id || tags->count + TAGS_PER_EVENT > tags->capacity)
        prepare_event(writer, event->time_ns, event->thread, event->task_id);
    if (event->kind == EVENT_ALLOC)
        write_alloc(writer, &event->block);
    else if (event->kind == EVENT_FREE)
        write_tag(writer, encode_free(writer, &writer->predictor.current, event->block.id));
    else
        write_other_event(writer, event);
}

/* Writes changes from `change` on, while each needs only its own tag. Returns the first other. */
[[gnu::noinline]] static const struct block_change *
write_plain_changes(struct trace_writer *writer, const struct block_change *change,
                    const struct block_change *end) {
    struct event_predictor *predictor = &writer->predictor;
    byte_array *tags = &writer->events[EVENT_TAGS];
    if ((size_t)(end - change) > tags->capacity - tags->count)
        end = change + (tags->capacity - tags->count);
    struct thread_prediction thread = predictor->current;
    unsigned char *tag = tags->items + tags->count;
    for (; change < end && change->thread == predictor->thread; change++) {
        if (!change->context_id)
            *tag++ = (unsigned char)encode_free(writer, &thread, change->id);
        else if (change->id == thread.next_id && change->context_id < predictor->contexts.count)
            *tag++ = (unsigned char)encode_alloc(writer, &thread, change->context_id, change->size);
        else
            break;
    }
    tags->count = (size_t)(tag - tags->items);
    predictor->current = thread;
    return change;
}

void trace_writer_add_batch(struct trace_writer *writer, const struct block_batch *batch) {
    const struct event_predictor *predictor = &writer->predictor;
    for (const struct block_change *change = batch->begin; change < batch->end;) {
        struct event event = batch_get_event(batch, change++);
        trace_writer_add_event(writer, &event);
        if (change < batch->end && change->thread == event.thread &&
            predictor->allocation_time_ns == batch->time_ns && predictor->weight_bytes == 0)
            change = write_plain_changes(writer, change, batch->end);
    }
}

/* Returns the bytes written: 0 if there would be more than `max_bytes`. */
static size_t write_summary(struct trace_writer *writer, summary_writer *add_summary,
                            void *user_data, size_t max_bytes) {
    struct chunk_compressor *compressor = &writer->compressor;
    size_t begin = compressor->out->count;
    struct event_predictor predictor = writer->predictor;
    writer->predictor = (struct event_predictor){};
    writer->event_chunk_kind = CHUNK_SUMMARY;
    add_summary(writer, user_data);
    /* The chunk may be empty: it also states that the partition has a summary. */
    chunk_compressor_write(compressor, CHUNK_SUMMARY, writer->predictor.time_ns, writer->events);
    writer->event_chunk_kind = CHUNK_EVENTS;
    writer->renamed_threads.count = 0;
    array_free(&writer->predictor.contexts);
    array_free(&writer->predictor.threads);
    writer->predictor = predictor;
    size_t bytes = compressor->out->count - begin;
    if (bytes <= max_bytes)
        return bytes;
    compressor->out->count = begin;
    compressor->written_bytes -= bytes;
    return 0;
}

static void write_partition_end(struct trace_writer *writer, bool resets_predictor) {
    write_varint(writer->scratch, resets_predictor);
    chunk_compressor_write(&writer->compressor, CHUNK_PARTITION_END, writer->predictor.time_ns,
                           writer->scratch);
    if (resets_predictor)
        predictor_reset(&writer->predictor);
}

size_t trace_writer_end_partition(struct trace_writer *writer, summary_writer *add_summary,
                                  void *user_data, size_t max_bytes) {
    trace_writer_flush(writer);
    size_t summary_bytes =
        add_summary ? write_summary(writer, add_summary, user_data, max_bytes) : 0;
    write_partition_end(writer, summary_bytes > 0);
    return summary_bytes;
}

void trace_writer_reset_predictor(struct trace_writer *writer) {
    trace_writer_flush(writer);
    write_partition_end(writer, true);
}

void trace_write_extra_event(const struct event *event, byte_array *out) {
    struct chunk_compressor compressor = {.out = out};
    byte_array columns[CHUNK_COLUMNS] = {{}};
    write_fields(columns, event);
    chunk_compressor_write(&compressor, CHUNK_EXTRA, event->time_ns, columns);
    chunk_compressor_free(&compressor);
    free_columns(columns);
}
