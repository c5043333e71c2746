/* Decodes a section's events: the inverse of write_events.c. */
#include "tool/trace/reader.h"

#include <sys/param.h>

static void enter_section(struct event_reader *reader, struct section *section) {
    chunk_reader_begin(&reader->chunks, section);
    if (section->head.kind == SECTION_CONTINUATION)
        reader->chunks.next_offset = section->checkpoint_end;
    array_free(&reader->predictor.contexts);
    predictor_reset(&reader->predictor);
    array_extend(&reader->predictor.contexts, (size_t)section->context_count + 1);
    reader->partition_start_ns = section->checkpoint_ns;
    reader->partition_state = PARTITION_NEW;
}

void event_reader_begin(struct event_reader *reader, struct section *section, uint64_t offset_ns) {
    *reader = (struct event_reader){.offset_ns = offset_ns,
                                    .kinds = 1U << CHUNK_EVENTS | 1U << CHUNK_EXTRA,
                                    .period = {0, UINT64_MAX},
                                    .first_section = section};
    enter_section(reader, section);
}

void event_reader_begin_checkpoint(struct event_reader *reader, struct section *section,
                                   uint64_t offset_ns) {
    event_reader_begin(reader, section, offset_ns);
    reader->kinds = 1U << CHUNK_EVENTS;
    reader->chunks.next_offset = section->extent.begin;
    reader->chunks.end = section->checkpoint_end;
}

size_t event_reader_get_position(const struct event_reader *reader) {
    size_t begin = reader->chunks.section->extent.begin;
    return reader->finished_bytes +
           (reader->chunks.offset > begin ? reader->chunks.offset - begin : 0);
}

void event_reader_end(struct event_reader *reader) {
    chunk_reader_end(&reader->chunks);
    array_free(&reader->predictor.contexts);
    array_free(&reader->predictor.threads);
}

static void read_fields(struct chunk_reader *chunks, struct event *event) {
    const struct section *section = chunks->section;
    event->kind = (enum event_kind)read_bounded(chunks, EVENT_FIELDS, EVENT_END + 1);
    switch (event->kind) {
    case EVENT_ALLOC:
    case EVENT_FREE:
        chunk_reader_fail(chunks, "an event has an unknown kind");
        break;
    case EVENT_PROMOTE:
        event->block = (struct block){.id = read_varint(chunks, EVENT_FIELDS)};
        break;
    case EVENT_USAGE:
        event->usage = read_memory_usage(chunks, EVENT_FIELDS);
        break;
    case EVENT_THREAD_NAME:
    case EVENT_MARK:
        event->text = read_string_id(chunks, EVENT_FIELDS);
        break;
    case EVENT_SNAPSHOT:
    case EVENT_LOSS:
        event->number = read_varint(chunks, EVENT_FIELDS);
        break;
    case EVENT_MISUSE:
        event->number = read_bounded(chunks, EVENT_FIELDS, MISUSE_COUNT);
        break;
    case EVENT_SPAN_BEGIN:
    case EVENT_SPAN_END:
        event->span.context_id = read_bounded(chunks, EVENT_FIELDS, section->context_count + 1);
        if (event->span.context_id == 0)
            chunk_reader_fail(chunks, "a span has no allocation context");
        event->span.context_id += section->context_base;
        event->span.self_ns = read_varint(chunks, EVENT_FIELDS);
        break;
    case EVENT_TASK:
        event->task.step =
            (enum task_transition)read_bounded(chunks, EVENT_FIELDS, TASK_FINISH + 1);
        event->task.id = read_varint(chunks, EVENT_FIELDS);
        event->task.parent_id = read_varint(chunks, EVENT_FIELDS);
        event->task.name = read_string_id(chunks, EVENT_FIELDS);
        break;
    case EVENT_GRAPH:
        event->payload.length = read_varint(chunks, EVENT_FIELDS);
        event->payload.bytes = read_bytes(chunks, EVENT_FIELDS, event->payload.length);
        break;
    case EVENT_END:
        event->end.termination_reason = read_bounded(chunks, EVENT_FIELDS, TERMINATION_UNKNOWN);
        event->end.detail = read_uint32(chunks, EVENT_FIELDS);
        if (event->end.termination_reason == TERMINATION_NONE && event->end.detail == 1)
            event->end = (typeof(event->end)){TERMINATION_UNKNOWN};
        break;
    default:
        break;
    }
}

/* A chunk's header holds the time of its last event, which bounds the others. */
static void advance_time(struct event_reader *reader, uint64_t count, uint64_t unit_ns) {
    struct event_predictor *predictor = &reader->predictor;
    __uint128_t time_ns = predictor->time_ns + (__uint128_t)count * unit_ns;
    if (time_ns > reader->chunks.time_ns)
        chunk_reader_fail(&reader->chunks, "an event is later than its chunk");
    else
        predictor->time_ns = predictor->allocation_time_ns = (uint64_t)time_ns;
}

static void read_allocation_time(struct event_reader *reader) {
    struct event_predictor *predictor = &reader->predictor;
    uint64_t code = read_varint(&reader->chunks, EVENT_TIMES);
    uint64_t allocation_time_ns =
        (predictor->last_explicit_time_ns / TICK_NS + zigzag_decode(code >> 1)) * TICK_NS +
        (code & 1 ? read_bounded(&reader->chunks, EVENT_TIMES, TICK_NS) : 0);
    bool is_ordered_time =
        reader->chunks.section->head.kind == SECTION_CHECKPOINT || reader->chunks.end;
    if ((is_ordered_time ? round_down_to_tick(allocation_time_ns) : allocation_time_ns) >
        predictor->time_ns)
        chunk_reader_fail(&reader->chunks, "a block's allocation time is later than its event");
    predictor->allocation_time_ns = predictor->last_explicit_time_ns = allocation_time_ns;
}

/* Applies a tag that is not an event, but sets the state for the following events. */
[[gnu::noinline]] static void apply_state_tag(struct event_reader *reader, unsigned tag) {
    struct chunk_reader *chunks = &reader->chunks;
    struct event_predictor *predictor = &reader->predictor;
    switch (tag) {
    case TAG_TICK:
        advance_time(reader, 1, TICK_NS);
        break;
    case TAG_TICKS:
    case TAG_NANOSECONDS:
        advance_time(reader, read_varint(chunks, EVENT_TIMES), tag == TAG_TICKS ? TICK_NS : 1);
        break;
    case TAG_THREAD:
        predictor_switch_thread(
            predictor, read_bounded(chunks, EVENT_FIELDS, chunks->section->thread_count + 1));
        break;
    case TAG_TASK:
        predictor->task_id = read_varint(chunks, EVENT_FIELDS);
        break;
    case TAG_NEXT_ID:
        predictor->current.next_id += zigzag_decode(read_varint(chunks, EVENT_IDS));
        break;
    case TAG_ALLOCATION_TIME:
        read_allocation_time(reader);
        break;
    case TAG_WEIGHT:
        predictor->weight_bytes = read_real(chunks, EVENT_FIELDS, 0x1p63);
        break;
    default:
        chunk_reader_fail(chunks, "an event has an unknown kind");
    }
}

/* Returns the block's context in the section, or 0 after a parse error. */
[[gnu::always_inline]] static inline uint32_t read_alloc(struct event_reader *reader,
                                                         struct thread_prediction *prediction,
                                                         unsigned tag, uint64_t *size) {
    struct chunk_reader *chunks = &reader->chunks;
    struct event_predictor *predictor = &reader->predictor;
    struct context_prediction *contexts = predictor->contexts.items;
    uint32_t *successors = contexts[prediction->context_id].successors;
    uint32_t context_id = successors[0];
    if (tag % 4 != FIRST_PREDICTION) {
        if (tag % 4 == EXPLICIT_VALUE)
            context_id = read_uint32(chunks, EVENT_CONTEXTS);
        else
            context_id =
                tag % 4 == SECOND_PREDICTION ? successors[1] : predictor->max_context_id + 1;
        push_prediction(successors, context_id);
        if (context_id > predictor->max_context_id)
            predictor->max_context_id = context_id;
        if (context_id >= predictor->contexts.count)
            context_id = 0;
    }
    if (context_id == 0)
        return chunk_reader_fail(chunks, "a block has an unknown allocation context");
    uint32_t *sizes = contexts[context_id].sizes;
    *size = sizes[0];
    if (tag / 4 != FIRST_PREDICTION) {
        *size = tag / 4 == EXPLICIT_VALUE ? read_bounded(chunks, EVENT_SIZES, QUANTITY_LIMIT)
                                          : sizes[1];
        push_prediction(sizes, (uint32_t)*size);
        if (chunks->parse_error)
            return 0;
    }
    return prediction->context_id = context_id;
}

static struct block make_block(const struct event_reader *reader, uint64_t id, uint64_t size,
                               uint32_t context_id) {
    return (struct block){id, size, reader->predictor.allocation_time_ns + reader->offset_ns,
                          reader->predictor.weight_bytes,
                          reader->chunks.section->context_base + context_id};
}

[[gnu::always_inline]] static inline uint64_t
read_freed_id(struct event_reader *reader, struct thread_prediction *prediction, unsigned tag) {
    if (tag >= TAG_FREE_RECENT && tag < TAG_FREE_NEAR)
        return prediction->next_id - 1 - (tag - TAG_FREE_RECENT);
    uint64_t id = 0;
    if (tag == TAG_FREE_FAR)
        id = prediction->cursors[0] + zigzag_decode(read_varint(&reader->chunks, EVENT_IDS));
    else
        id = (tag & 64 ? prediction->cursors[1] : prediction->cursors[0]) + tag % 64 - 32;
    if (tag / 64 != TAG_FREE_NEAR / 64)
        prediction->cursors[1] = prediction->cursors[0];
    return prediction->cursors[0] = id;
}

static bool is_block_tag(unsigned tag) {
    return tag < TAG_TICK || tag >= TAG_FREE_RECENT || tag == TAG_FREE_FAR;
}

static struct event make_event_template(const struct event_reader *reader) {
    return (struct event){.thread =
                              section_get_thread(reader->chunks.section, reader->predictor.thread),
                          .time_ns = reader->predictor.time_ns + reader->offset_ns,
                          .task_id = reader->predictor.task_id};
}

static size_t read_tags(struct event_reader *reader, struct event *events, size_t capacity) {
    struct chunk_reader *chunks = &reader->chunks;
    struct cursor tags = chunks->columns[EVENT_TAGS];
    struct event current = make_event_template(reader);
    struct event *event = events;
    struct thread_prediction prediction =
        reader->predictor.current; /* a copy can stay in registers */
    while (tags.next < tags.end && event < events + capacity && !chunks->parse_error) {
        unsigned tag = *tags.next++;
        event->thread = current.thread;
        event->time_ns = current.time_ns;
        event->task_id = current.task_id;
        if (tag < TAG_TICK) {
            event->kind = EVENT_ALLOC;
            uint64_t size = 0;
            uint32_t context_id = read_alloc(reader, &prediction, tag, &size);
            event->block = make_block(reader, prediction.next_id++, size, context_id);
        } else if (is_block_tag(tag)) {
            event->kind = EVENT_FREE;
            event->block.id = read_freed_id(reader, &prediction, tag);
        } else if (tag == TAG_OTHER) {
            read_fields(chunks, event);
        } else {
            reader->predictor.current = prediction;
            apply_state_tag(reader, tag);
            prediction = reader->predictor.current;
            current = make_event_template(reader);
            continue;
        }
        event += !chunks->parse_error;
    }
    chunks->columns[EVENT_TAGS] = tags;
    reader->predictor.current = prediction;
    return (size_t)(event - events);
}

static size_t read_extra(struct event_reader *reader, struct event *event) {
    if (reader->chunks.time_ns > reader->predictor.time_ns)
        advance_time(reader, reader->chunks.time_ns - reader->predictor.time_ns, 1);
    *event = make_event_template(reader);
    read_fields(&reader->chunks, event);
    reader->chunks.columns[EVENT_TAGS].next = reader->chunks.columns[EVENT_TAGS].end;
    return !reader->chunks.parse_error;
}

/* Whether the partition that starts at the next chunk has a summary, and lies outside the period.
 */
static bool can_use_summary(const struct event_reader *reader) {
    const struct section *section = reader->chunks.section;
    uint64_t start_ns = reader->partition_start_ns + reader->offset_ns;
    if (range_is_unbounded(reader->period) || start_ns < reader->first_omitted_ns)
        return false;
    bool has_summary = false;
    for (size_t offset = reader->chunks.next_offset; offset < section->extent.end;) {
        const unsigned char *header = section->trace->file->bytes + offset;
        uint64_t end_ns = read_fixed(header + 12, 8);
        /* The last event is never omitted, because it defines the end of an incomplete trace. */
        if (header[0] == CHUNK_PARTITION_END)
            return has_summary && end_ns < reader->first_section->end_ns &&
                   (end_ns + reader->offset_ns < reader->period.low ||
                    start_ns > reader->period.high);
        has_summary |= header[0] == CHUNK_SUMMARY;
        offset += get_chunk_size(header);
    }
    return false;
}

static bool advance_section(struct event_reader *reader) {
    struct section *section = reader->chunks.section;
    reader->first_section->is_corrupt |= section->is_corrupt;
    if (!section->next || reader->chunks.end)
        return false;
    reader->finished_bytes += section->extent.end - section->extent.begin;
    chunk_reader_end(&reader->chunks);
    enter_section(reader, section->next);
    return true;
}

/* Moves to the next chunk that has events. */
static bool advance_chunk(struct event_reader *reader) {
    struct chunk_reader *chunks = &reader->chunks;
    for (;;) {
        if (reader->partition_state == PARTITION_NEW) {
            bool uses_summary = can_use_summary(reader);
            reader->partition_state = uses_summary ? PARTITION_SUMMARY : PARTITION_EVENTS;
            if (uses_summary)
                predictor_reset(&reader->predictor);
        }
        unsigned kinds =
            reader->partition_state == PARTITION_SUMMARY ? 1U << CHUNK_SUMMARY : reader->kinds;
        if (!chunk_reader_advance(chunks, kinds | 1U << CHUNK_PARTITION_END)) {
            if (!advance_section(reader))
                return false;
        } else if (chunks->kind != CHUNK_PARTITION_END) {
            return true;
        } else {
            if (read_varint(chunks, 0))
                predictor_reset(&reader->predictor);
            reader->partition_start_ns = chunks->time_ns;
            reader->partition_state = PARTITION_NEW;
        }
    }
}

size_t event_reader_read(struct event_reader *reader, struct event *events, size_t capacity) {
    struct chunk_reader *chunks = &reader->chunks;
    size_t count = 0;
    while (count == 0) {
        if (column_has_data(chunks, EVENT_TAGS))
            count = read_tags(reader, events, capacity);
        else if (!advance_chunk(reader))
            break;
        else if (chunks->kind == CHUNK_EXTRA)
            count = read_extra(reader, events);
    }
    return count;
}

/* --- The compact form --- */

/* Returns the compact event that refers to `event`. */
[[gnu::noinline]] static struct packed_event add_other_event(struct packed_batch *batch,
                                                             const struct event *event) {
    array_push(&batch->others, *event);
    if (event->kind == EVENT_GRAPH) {
        byte_array_append(&batch->payload, event->payload.bytes, event->payload.length);
        array_last(&batch->others).payload.bytes = batch->payload.items;
    }
    return (struct packed_event){batch->others.count - 1, PACKED_OTHER};
}

[[gnu::noinline]] static struct packed_event
add_other_alloc(const struct event_reader *reader, struct packed_batch *batch, struct block block) {
    struct event event = make_event_template(reader);
    event.kind = EVENT_ALLOC;
    event.block = block;
    return add_other_event(batch, &event);
}

/* Decodes allocations and frees, up to any other tag or a parse error, or until `batch` is full. */
static void pack_blocks(struct event_reader *reader, struct packed_batch *batch, size_t capacity) {
    struct event_predictor *predictor = &reader->predictor;
    struct cursor *tags = &reader->chunks.columns[EVENT_TAGS];
    struct thread_prediction prediction = predictor->current;
    struct packed_event *event = batch->events.items + batch->events.count;
    const unsigned char *next = tags->next;
    const unsigned char *end =
        next + MIN((size_t)(tags->end - next), capacity - batch->events.count);
    uint32_t context_base = reader->chunks.section->context_base;
    /* A block has a compact form if its size is below this. */
    uint64_t size_limit =
        predictor->allocation_time_ns == predictor->time_ns && predictor->weight_bytes == 0
            ? UINT32_MAX
            : 0;
    for (; next < end; next++, event++) {
        unsigned tag = *next;
        if (tag < TAG_TICK) {
            uint64_t size = 0;
            uint32_t context_id = read_alloc(reader, &prediction, tag, &size);
            if (!context_id)
                break;
            uint64_t id = prediction.next_id++;
            if (size < size_limit)
                *event = (struct packed_event){id, (int32_t)(context_base + context_id), size};
            else
                *event = add_other_alloc(reader, batch, make_block(reader, id, size, context_id));
        } else if (is_block_tag(tag)) {
            *event = (struct packed_event){read_freed_id(reader, &prediction, tag), PACKED_FREE};
            if (tag == TAG_FREE_FAR && reader->chunks.parse_error)
                break;
        } else {
            break;
        }
    }
    tags->next = next;
    predictor->current = prediction;
    batch->events.count = (size_t)(event - batch->events.items);
}

bool event_reader_read_packed(struct event_reader *reader, struct packed_batch *batch,
                              size_t capacity) {
    struct chunk_reader *chunks = &reader->chunks;
    struct cursor *tags = &chunks->columns[EVENT_TAGS];
    batch->events.count = batch->others.count = batch->payload.count = 0;
    array_reserve(&batch->events, capacity + 1);
    uint64_t time_ns = UINT64_MAX;
    struct event event;
    while (batch->events.count < capacity && batch->payload.count == 0) {
        if (!column_has_data(chunks, EVENT_TAGS)) {
            if (!advance_chunk(reader))
                break;
            if (chunks->kind == CHUNK_EXTRA && read_extra(reader, &event))
                array_push(&batch->events, add_other_event(batch, &event));
        } else if (is_block_tag(*tags->next)) {
            if (time_ns != reader->predictor.time_ns) {
                time_ns = reader->predictor.time_ns;
                array_push(&batch->events,
                           (struct packed_event){time_ns + reader->offset_ns, PACKED_TIME});
            }
            pack_blocks(reader, batch, capacity + 1);
        } else if (*tags->next != TAG_OTHER) {
            apply_state_tag(reader, *tags->next++);
        } else if (read_tags(reader, &event, 1)) {
            array_push(&batch->events, add_other_event(batch, &event));
        }
    }
    batch->position = event_reader_get_position(reader);
    return batch->events.count > 0;
}

void packed_batch_free(struct packed_batch *batch) {
    array_free(&batch->events);
    array_free(&batch->others);
    array_free(&batch->payload);
}
