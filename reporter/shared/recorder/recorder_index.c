/* The time index of a stream. The events are divided into partitions, and each partition ends with
 * a summary: its events, except those of the blocks that it both allocates and frees. A query about
 * another period rejects all such blocks, so the reader decodes the summary instead. */
#include "shared/recorder/recorder_private.h"

enum {
    /* A partition has at least this many tags, and this fraction of its section so far. */
    MIN_PARTITION_TAGS = 1024 * 1024,
    SECTION_DIVISOR = 128,
    /* The minimum doubles up to this often, if too many blocks outlive a partition. */
    MAX_DOUBLING_COUNT = 2,
    /* Ending a partition takes time for each context, and for each page of live blocks. */
    TAGS_PER_CONTEXT = 8,
    TAGS_PER_PAGE = 16,

    /* A summary is omitted unless it is this much shorter than its partition. */
    TAGS_PER_SUMMARY_EVENT = 16,
    MAX_SUMMARY_EVENTS = 256 * 1024,
    /* Summaries may add this size to a section, this fraction of it, and a byte per this many tags.
     */
    BASE_SUMMARY_BYTES = 4096,
    SECTION_BYTES_PER_SUMMARY_BYTE = 16,
    TAGS_PER_SUMMARY_BYTE = 128,
};

/* The context id of an entry whose id is an index in `other_events`. */
constexpr uint32_t OTHER_EVENT = UINT32_MAX;

static uint64_t get_partition_tag_count(const struct recorder *recorder) {
    return recorder->stream.flushed_tag_count - recorder->index.start_tag_count;
}

static uint64_t get_min_tag_count(const struct recorder *recorder) {
    return (uint64_t)MIN_PARTITION_TAGS << recorder->index.doubling_count;
}

void recorder_start_partition(struct recorder *recorder) {
    struct stream_index *index = &recorder->index;
    recorder_discard_summary(recorder);
    index->start_tag_count = recorder->stream.flushed_tag_count;
    index->start_block_count = recorder_count_live_blocks(recorder);
    index->start_ordered_ns = recorder->live_aggregator.ordered_ns;
    /* Blocks with exactly that time may be on either side. A reader ignores an allocation that it
     * has seen, and the free of a block that it has not. */
    index->crossing_limit_ns = index->start_ordered_ns + 1;
}

void recorder_discard_summary(struct recorder *recorder) {
    array_free(&recorder->index.entries);
    array_free(&recorder->index.allocations);
    array_free(&recorder->index.other_events);
    recorder->index.crossing_limit_ns = 0;
}

static size_t get_max_summary_length(const struct recorder *recorder) {
    uint64_t tag_count = get_partition_tag_count(recorder);
    uint64_t min_tag_count = get_min_tag_count(recorder);
    size_t length =
        (tag_count > min_tag_count ? tag_count : min_tag_count) / TAGS_PER_SUMMARY_EVENT;
    return length < MAX_SUMMARY_EVENTS ? length : MAX_SUMMARY_EVENTS;
}

static void add_entry(struct recorder *recorder, summary_entries *entries,
                      const struct event *event) {
    struct stream_index *index = &recorder->index;
    if (!index->crossing_limit_ns)
        return;
    /* The meaning of a graph or an end event depends on the events that follow it. */
    if (event->kind == EVENT_GRAPH || event->kind == EVENT_END ||
        index->entries.count + index->allocations.count >= get_max_summary_length(recorder)) {
        recorder_discard_summary(recorder);
        return;
    }
    const struct block *block = &event->block;
    struct block_change change = {block->id, block->size, block->context_id, event->thread};
    if (event->kind == EVENT_FREE && !event->task_id) {
        change.context_id = 0;
    } else if (event->kind != EVENT_ALLOC || block->weight_bytes > 0) {
        change = (struct block_change){index->other_events.count, .context_id = OTHER_EVENT};
        array_push(&index->other_events, *event);
    }
    array_push(entries, (struct summary_entry){event->time_ns, change});
}

[[gnu::noinline]] void recorder_add_to_summary(struct recorder *recorder,
                                               const struct event *event) {
    add_entry(recorder, &recorder->index.entries, event);
}

static void add_unfreed_block(void *user_data, struct block *block) {
    struct recorder *recorder = user_data;
    if (block->allocation_time_ns < recorder->index.start_ordered_ns)
        return;
    struct event event = {EVENT_ALLOC,
                          recorder->live_aggregator.model->contexts.items[block->context_id].thread,
                          round_down_to_tick(block->allocation_time_ns), .block = *block};
    event.block.allocation_time_ns = event.time_ns;
    add_entry(recorder, &recorder->index.allocations, &event);
}

static size_t find_run_end(const summary_entries *events, size_t index) {
    while (++index < events->count &&
           events->items[index - 1].time_ns <= events->items[index].time_ns)
        continue;
    return index < events->count ? index : events->count;
}

/* A natural merge sort, because qsort may call malloc and is not stable. */
static void sort_by_time(summary_entries *events) {
    summary_entries merged = {};
    while (find_run_end(events, 0) < events->count) {
        array_reserve(&merged, events->count);
        for (merged.count = 0; merged.count < events->count;) {
            size_t left = merged.count, middle = find_run_end(events, left);
            size_t right = middle, end = find_run_end(events, middle);
            while (merged.count < end) {
                bool takes_left =
                    right == end ||
                    (left < middle && events->items[left].time_ns <= events->items[right].time_ns);
                merged.items[merged.count++] = events->items[takes_left ? left++ : right++];
            }
        }
        summary_entries unsorted = *events;
        *events = merged;
        merged = unsorted;
    }
    array_free(&merged);
}

static void write_summary(struct trace_writer *writer, void *user_data) {
    struct stream_index *index = user_data;
    const summary_entries *entries = &index->entries, *allocations = &index->allocations;
    sort_by_time(&index->allocations);
    for (size_t i = 0, j = 0; i < entries->count || j < allocations->count;) {
        bool takes_entry =
            j == allocations->count ||
            (i < entries->count && entries->items[i].time_ns <= allocations->items[j].time_ns);
        const struct summary_entry *entry =
            takes_entry ? &entries->items[i++] : &allocations->items[j++];
        struct event event =
            entry->change.context_id == OTHER_EVENT
                ? index->other_events.items[entry->change.id]
                : batch_get_event(&(struct block_batch){entry->time_ns}, &entry->change);
        trace_writer_add_event(writer, &event);
    }
}

void recorder_end_partition(struct recorder *recorder) {
    struct stream_index *index = &recorder->index;
    struct trace_writer *stream = &recorder->stream;
    trace_writer_flush(stream);
    /* While the heap only grows, a longer partition would have no shorter summary. */
    bool frees_older_blocks =
        !index->crossing_limit_ns ||
        index->entries.count > get_partition_tag_count(recorder) / TAGS_PER_SUMMARY_EVENT / 16;
    /* The summary would gain at least one allocation for each block by which the heap has grown. */
    if (recorder_count_live_blocks(recorder) + index->entries.count >
        index->start_block_count + get_max_summary_length(recorder))
        recorder_discard_summary(recorder);
    if (index->crossing_limit_ns)
        live_blocks_for_each_recent(&recorder->live_aggregator.blocks, index->start_ordered_ns,
                                    add_unfreed_block, recorder);
    uint64_t budget_bytes = BASE_SUMMARY_BYTES +
                            stream->compressor.written_bytes / SECTION_BYTES_PER_SUMMARY_BYTE +
                            stream->flushed_tag_count / TAGS_PER_SUMMARY_BYTE;
    /* After a summary, the predictor learns each context again, for about a byte. */
    uint64_t spent_bytes = index->spent_bytes + stream->predictor.contexts.count;
    bool may_fit = index->crossing_limit_ns && spent_bytes < budget_bytes;
    size_t summary_bytes = trace_writer_end_partition(stream, may_fit ? write_summary : nullptr,
                                                      index, budget_bytes - spent_bytes);
    if (summary_bytes > 0)
        index->spent_bytes = spent_bytes + summary_bytes;
    else if (frees_older_blocks && index->doubling_count < MAX_DOUBLING_COUNT)
        index->doubling_count++;
    recorder_start_partition(recorder);
}

void recorder_end_partition_if_due(struct recorder *recorder) {
    const struct live_aggregator *live = &recorder->live_aggregator;
    uint64_t tag_count = get_partition_tag_count(recorder);
    if (recorder->streaming && tag_count >= get_min_tag_count(recorder) &&
        tag_count >= recorder->stream.flushed_tag_count / SECTION_DIVISOR &&
        tag_count >= live->model->contexts.count * TAGS_PER_CONTEXT &&
        tag_count >= live->blocks.old_count * TAGS_PER_PAGE)
        recorder_end_partition(recorder);
}
