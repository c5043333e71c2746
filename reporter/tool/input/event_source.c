#include "tool/input/event_source.h"

#include "tool/input/snapshot_series.h"

#include <stdlib.h>

/* A shorter stream takes less time than starting a thread. */
enum { PACKED_BATCH_CAPACITY = 512, BATCHES_BEFORE_THREAD = 64 };

static int compare_allocation_times(const void *left, const void *right) {
    const struct block *first = left;
    const struct block *second = right;
    if (first->allocation_time_ns != second->allocation_time_ns)
        return first->allocation_time_ns < second->allocation_time_ns ? -1 : 1;
    return (first->id > second->id) - (first->id < second->id);
}

static void sort_blocks(struct event_source *source) {
    const struct profile *overview = source->overview;
    uint64_t peak_ordered_ns = overview->peak_ns + source->checkpoint->offset_ns;
    for (size_t count;
         (count = event_reader_read(&source->reader, source->batch, EVENT_BATCH_CAPACITY));)
        for (size_t i = 0; i < count; i++)
            if (source->batch[i].kind == EVENT_ALLOC) {
                array_push(&source->blocks, source->batch[i].block);
                source->events_to_peak +=
                    source->batch[i].block.allocation_time_ns <= peak_ordered_ns;
            }
    for (size_t i = 0; i < overview->annotations.count; i++)
        source->events_to_peak += overview->annotations.items[i].time_ns < overview->peak_ns;
    if (source->blocks.count > 0)
        qsort(source->blocks.items, source->blocks.count, sizeof *source->blocks.items,
              compare_allocation_times);
    source->phase = PHASE_MERGE;
}

static void add_substitute_block(void *user_data, const struct block *block) {
    struct event_source *source = user_data;
    array_push(&source->blocks, *block);
    /* The snapshot may be later than the time that it stands for. */
    if (block->allocation_time_ns > source->checkpoint->substitute_ns)
        array_last(&source->blocks).allocation_time_ns = source->checkpoint->substitute_ns;
}

static void load_substitute(struct event_source *source) {
    const struct process_input *input = source->checkpoint;
    if (input_was_running_at(input, input->substitute_ns))
        series_read_blocks(input, input->substitute, add_substitute_block, source);
    if (source->blocks.count > 0)
        qsort(source->blocks.items, source->blocks.count, sizeof *source->blocks.items,
              compare_allocation_times);
    source->phase = PHASE_MERGE;
}

static void begin_stream(struct event_source *source, const struct process_input *input) {
    event_reader_begin(&source->reader, input->section, input->offset_ns);
    source->reader.period = source->period;
    /* A block that a child inherited outlives its free in this process. */
    source->reader.first_omitted_ns = input->last_fork_ns;
    source->phase = PHASE_STREAM;
}

/* A thread records corruption in the trace, so no other process may be read from that. */
static bool has_one_process(const struct trace *trace) {
    size_t count = 0;
    for (size_t i = 0; i < trace->sections.count && count < 2; i++)
        count += trace->sections.items[i].head.kind != SECTION_SYMBOLS;
    return count == 1;
}

void event_source_open(struct event_source *source, const struct process_input *input,
                       bool in_order, struct range period) {
    *source = (struct event_source){.period = period};
    if (has_one_process(&input->file->trace))
        source->batches_to_thread = BATCHES_BEFORE_THREAD;
    if (!input_is_checkpoint(input) && !input_is_rotated(input)) {
        begin_stream(source, input);
        return;
    }
    source->checkpoint = input;
    source->overview = memory_allocate(sizeof *source->overview);
    section_read_overview(input->section, source->overview);
    event_reader_begin_checkpoint(&source->reader, input->section, input->offset_ns);
    source->phase = PHASE_BLOCKS;
    if (input->substitute)
        load_substitute(source);
    else if (in_order)
        sort_blocks(source);
}

void event_source_close(struct event_source *source) {
    read_ahead_stop(source->read_ahead);
    packed_batch_free(&source->packed);
    event_reader_end(&source->reader);
    if (source->overview)
        overview_free(source->overview);
    memory_free(source->overview);
    array_free(&source->blocks);
}

static struct event make_alloc_event(const struct event_source *source, struct block block) {
    block.allocation_time_ns = round_down_to_tick(block.allocation_time_ns);
    uint32_t thread = source->checkpoint->section->model->contexts.items[block.context_id].thread;
    return (struct event){EVENT_ALLOC, thread, block.allocation_time_ns, .block = block};
}

static uint64_t get_checkpoint_time(const struct event_source *source) {
    return source->checkpoint->offset_ns + source->checkpoint->section->checkpoint_ns;
}

static size_t read_blocks(struct event_source *source) {
    size_t event_count = 0;
    for (size_t count; !event_count && (count = event_reader_read(&source->reader, source->batch,
                                                                  EVENT_BATCH_CAPACITY));)
        for (size_t i = 0; i < count; i++)
            if (source->batch[i].kind == EVENT_ALLOC) {
                source->batch[event_count] = make_alloc_event(source, source->batch[i].block);
                source->batch[event_count++].time_ns = get_checkpoint_time(source);
            }
    return event_count;
}

static size_t merge_blocks_and_annotations(struct event_source *source) {
    const struct process_input *checkpoint = source->checkpoint;
    size_t count = 0;
    for (; count < EVENT_BATCH_CAPACITY; count++) {
        const struct timeline_annotation *annotation =
            source->next_annotation < source->overview->annotations.count
                ? &source->overview->annotations.items[source->next_annotation]
                : nullptr;
        if (source->next_block < source->blocks.count &&
            (!annotation || source->blocks.items[source->next_block].allocation_time_ns <=
                                annotation->time_ns + checkpoint->offset_ns)) {
            source->batch[count] =
                make_alloc_event(source, source->blocks.items[source->next_block++]);
            continue;
        }
        if (!annotation)
            break;
        struct event *event = &source->batch[count];
        *event = (struct event){annotation->snapshot ? EVENT_SNAPSHOT : EVENT_MARK,
                                section_get_thread(checkpoint->section, 0),
                                round_down_to_tick(annotation->time_ns) + checkpoint->offset_ns,
                                .number = annotation->snapshot};
        if (!annotation->snapshot)
            event->text = annotation->text;
        source->next_annotation++;
    }
    return count;
}

/* The rest of a rotated input's checkpoint, after the annotations. */
static size_t read_rotated_checkpoint(struct event_source *source) {
    size_t count = source->checkpoint->substitute ? 0 : read_blocks(source);
    if (count)
        return count;
    const struct profile *overview = source->overview;
    uint32_t thread = section_get_thread(source->checkpoint->section, 0);
    uint64_t time_ns = get_checkpoint_time(source);
    if (overview->lost_events > 0)
        source->batch[count++] =
            (struct event){EVENT_LOSS, thread, time_ns, .number = overview->lost_events};
    if (overview->last_usage.resident > 0)
        source->batch[count++] =
            (struct event){EVENT_USAGE, thread, time_ns, .usage = overview->last_usage};
    source->phase = PHASE_EXTRAS;
    return count;
}

static bool has_substitute(const struct event_source *source) {
    return source->checkpoint && source->checkpoint->substitute;
}

/* A substitute's blocks stay live, so the stream then contributes only its other events. */
static size_t read_stream(struct event_source *source) {
    size_t kept_count = 0;
    for (size_t count; !kept_count && (count = event_reader_read(&source->reader, source->batch,
                                                                 EVENT_BATCH_CAPACITY));) {
        if (!has_substitute(source))
            return count;
        for (size_t i = 0; i < count; i++)
            if (source->batch[i].kind > EVENT_PROMOTE)
                source->batch[kept_count++] = source->batch[i];
    }
    return kept_count;
}

static size_t read_rotated(struct event_source *source) {
    size_t count = 0;
    if (source->phase != PHASE_EXTRAS && ((count = merge_blocks_and_annotations(source)) ||
                                          (count = read_rotated_checkpoint(source))))
        return count;
    event_reader_end(&source->reader);
    begin_stream(source, source->checkpoint);
    return read_stream(source);
}

size_t event_source_read(struct event_source *source) {
    const struct process_input *checkpoint = source->checkpoint;
    if (source->phase == PHASE_STREAM)
        return read_stream(source);
    if (input_is_rotated(checkpoint))
        return read_rotated(source);
    size_t count = 0;
    if (source->phase == PHASE_BLOCKS && (count = read_blocks(source)))
        return count;
    if (source->phase != PHASE_EXTRAS) {
        source->phase = PHASE_MERGE;
        if ((count = merge_blocks_and_annotations(source)))
            return count;
        source->phase = PHASE_EXTRAS;
        event_reader_end(&source->reader);
        event_reader_begin(&source->reader, checkpoint->section, checkpoint->offset_ns);
        source->reader.kinds = 1U << CHUNK_EXTRA;
        source->batch[0] = (struct event){EVENT_LOSS, section_get_thread(checkpoint->section, 0),
                                          .number = source->overview->lost_events};
        count = source->overview->lost_events > 0;
    }
    count = count ? count : event_reader_read(&source->reader, source->batch, 1);
    source->batch[0].time_ns = checkpoint->offset_ns + checkpoint->section->end_ns;
    return count;
}

bool event_source_can_pack(const struct event_source *source) {
    return source->phase == PHASE_STREAM && !has_substitute(source);
}

const struct packed_batch *event_source_read_packed(struct event_source *source,
                                                    size_t *spare_thread_count) {
    if (*spare_thread_count > 0 && source->batches_to_thread > 0 &&
        --source->batches_to_thread == 0 &&
        (source->read_ahead = read_ahead_start(&source->reader)))
        --*spare_thread_count;
    if (!source->read_ahead)
        return event_reader_read_packed(&source->reader, &source->packed, PACKED_BATCH_CAPACITY)
                   ? &source->packed
                   : nullptr;
    const struct packed_batch *batch = read_ahead_get_batch(source->read_ahead);
    if (!batch) {
        read_ahead_stop(source->read_ahead);
        source->read_ahead = nullptr;
        ++*spare_thread_count;
    }
    return batch;
}
