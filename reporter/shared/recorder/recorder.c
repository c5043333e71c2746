/* The recorder's event input, its stream and its checkpoints. */
#include "shared/recorder/recorder_private.h"

/* Size limits of the model and its totals. A stream has the higher one: compaction ends it. */
enum { LIVE_CAP_BYTES = 128 << 20, STREAM_CAP_BYTES = 1 << 30 };
/* A checkpoint with fewer pages of live blocks is encoded about as fast as a full ring is drained.
 */
enum { MIN_DEFERRED_PAGES = 256 };

struct recorder *recorder_new(const struct query *query) {
    struct recorder *recorder = memory_allocate(sizeof *recorder);
    recorder->live_cap_bytes = LIVE_CAP_BYTES;
    recorder->stream_cap_bytes = STREAM_CAP_BYTES;
    live_aggregator_init(&recorder->live_aggregator, model_new(), query);
    return recorder;
}

void recorder_free(struct recorder *recorder) {
    if (!recorder)
        return;
    if (recorder->encoding)
        trace_writer_free(&recorder->stream);
    recorder_discard_summary(recorder);
    live_aggregator_free(&recorder->live_aggregator);
    model_free(recorder->live_aggregator.model);
    memory_free(recorder);
}

struct model *recorder_get_model(struct recorder *recorder) {
    return recorder->live_aggregator.model;
}

static inline bool has_freed_older_block(const struct recorder *recorder) {
    return recorder->live_aggregator.freed_allocation_ns < recorder->index.crossing_limit_ns;
}

bool recorder_record_event(struct recorder *recorder, const struct event *event) {
    if (!live_aggregator_record_event(&recorder->live_aggregator, event))
        return false;
    /* An exited thread leaves its contexts in the model; a mark or a rename, one string. */
    recorder->stale_entries += event->kind == EVENT_THREAD_END
                                   ? 64
                                   : event->kind == EVENT_MARK || event->kind == EVENT_THREAD_NAME;
    if (event->kind > EVENT_FREE || (event->kind == EVENT_FREE && has_freed_older_block(recorder)))
        recorder_add_to_summary(recorder, event);
    if (recorder->encoding)
        trace_writer_add_event(&recorder->stream, event);
    return true;
}

[[gnu::noinline]] static void add_change_to_summary(struct recorder *recorder,
                                                    const struct block_batch *batch,
                                                    const struct block_change *change) {
    struct event event = batch_get_event(batch, change);
    recorder_add_to_summary(recorder, &event);
}

[[gnu::noinline]] const struct block_change *
recorder_record_batch(struct recorder *recorder, const struct block_batch *batch) {
    struct live_aggregator *live = &recorder->live_aggregator;
    live_aggregator_advance_time(live, batch->time_ns);
    live_blocks_prefetch(&live->blocks, batch);
    const struct block_change *change = batch->begin;
    for (const struct block_change *end = batch->end; change < end; change++) {
        if (change->context_id) {
            struct block block = {change->id, change->size, .context_id = change->context_id};
            if (!live_aggregator_record_alloc(live, &block, false))
                break;
        } else if (!live_aggregator_record_free(live, change->id, false)) {
            break;
        } else if (has_freed_older_block(recorder)) {
            add_change_to_summary(recorder, batch, change);
        }
    }
    if (recorder->encoding)
        trace_writer_add_batch(
            &recorder->stream,
            &(struct block_batch){batch->time_ns, batch->task_id, batch->begin, change});
    return change;
}

uint64_t recorder_get_live_bytes(const struct recorder *recorder) {
    const struct aggregator *aggregator = recorder->live_aggregator.aggregator;
    double bytes = aggregator->heap.live_bytes + aggregator->mapped.live_bytes;
    return bytes > 0 ? (uint64_t)bytes : 0;
}

uint64_t recorder_get_heap_bytes(const struct recorder *recorder) {
    double bytes = recorder->live_aggregator.aggregator->heap.live_bytes;
    return bytes > 0 ? (uint64_t)bytes : 0;
}

bool recorder_find_block(struct recorder *recorder, uint64_t id, struct block *block) {
    if (!live_blocks_find(&recorder->live_aggregator.blocks, id, block))
        return false;
    block->allocation_time_ns = round_down_to_tick(block->allocation_time_ns);
    return true;
}

size_t recorder_count_live_blocks(const struct recorder *recorder) {
    return live_blocks_count(&recorder->live_aggregator.blocks);
}

struct live_summary recorder_get_summary(struct recorder *recorder) {
    return live_aggregator_get_summary(&recorder->live_aggregator);
}

struct member_totals recorder_get_member_totals(struct recorder *recorder) {
    struct live_totals totals = live_aggregator_get_totals(&recorder->live_aggregator);
    const struct allocation_stats *total = &totals.aggregator->profile.total;
    struct member_totals member_totals = {total->allocated, total->short_lived};
    live_totals_free(&totals);
    return member_totals;
}

/* --- The stream --- */

static void stream_live_block(void *user_data, struct block *block) {
    struct recorder *recorder = user_data;
    struct event event = {
        .kind = EVENT_ALLOC,
        .thread = recorder->live_aggregator.model->contexts.items[block->context_id].thread,
        .time_ns = recorder->live_aggregator.now_ns,
        .block = *block};
    if (recorder->streaming)
        event.block.allocation_time_ns = round_down_to_tick(block->allocation_time_ns);
    trace_writer_add_event(&recorder->stream, &event);
}

static void start_encoding(struct recorder *recorder, bool streaming, byte_array *out) {
    const struct model *model = recorder->live_aggregator.model;
    recorder_stop_stream(recorder);
    struct section_header header = {SECTION_STREAM, 0, NATIVE_CAPABILITIES,
                                    model->processes.items[1].uid};
    trace_writer_begin(&recorder->stream, model, &header, out);
    recorder->encoding = true;
    recorder->streaming = streaming;
    recorder->sequence_number = 0;
    live_blocks_for_each(&recorder->live_aggregator.blocks, stream_live_block, recorder);
}

void recorder_start_stream(struct recorder *recorder, byte_array *out) {
    start_encoding(recorder, true, out);
    /* A reader must never skip the inherited blocks, so their partition has no summary. */
    if (recorder->stream.flushed_tag_count + recorder->stream.events[EVENT_TAGS].count > 0)
        trace_writer_end_partition(&recorder->stream, nullptr, nullptr, 0);
    recorder_start_partition(recorder);
}

void recorder_resume_stream(struct recorder *recorder, byte_array *out) {
    /* Encoding the definitions again restores the state on which later ones depend. */
    size_t length = out->count;
    trace_writer_begin(&recorder->stream, recorder->live_aggregator.model,
                       &(struct section_header){}, out);
    trace_writer_add_definitions(&recorder->stream);
    out->count = length;
    trace_writer_reset_predictor(&recorder->stream);
    recorder->encoding = recorder->streaming = true;
}

void recorder_start_log(struct recorder *recorder, struct serializer *totals, byte_array *out) {
    start_encoding(recorder, false, out);
    recorder_serialize_totals(recorder, totals);
}

void recorder_restore_block(struct recorder *recorder, const struct block *block) {
    live_blocks_add(&recorder->live_aggregator.blocks, block);
}

bool recorder_has_filter(const struct recorder *recorder) {
    return recorder->live_aggregator.query != nullptr;
}

bool recorder_is_encoding(const struct recorder *recorder) {
    return recorder->encoding;
}

void recorder_flush(struct recorder *recorder) {
    if (recorder->encoding)
        trace_writer_flush(&recorder->stream);
}

void recorder_stop_stream(struct recorder *recorder) {
    recorder_flush(recorder);
    if (recorder->encoding)
        trace_writer_free(&recorder->stream);
    recorder->encoding = recorder->streaming = false;
    recorder_discard_summary(recorder);
    recorder->index = (struct stream_index){};
}

bool recorder_is_streaming(const struct recorder *recorder) {
    return recorder->streaming;
}

/* --- Checkpoints --- */

struct checkpoint_writer {
    struct trace_writer writer;
    struct id_remapper remapper; /* with a filter: keeps rejected stacks out of the file */
    const struct profile *overview;
};

static uint32_t get_output_context(struct checkpoint_writer *checkpoint, uint32_t context_id) {
    return checkpoint->remapper.to ? remap_context(&checkpoint->remapper, context_id) : context_id;
}

/* Only in such a tick does the order of an allocation matter. */
static bool has_peak_or_annotation(const struct profile *overview, uint64_t tick_ns) {
    size_t index = FIND_LOWER_BOUND(overview->annotations.items, overview->annotations.count,
                                    time_ns, tick_ns);
    return round_down_to_tick(overview->peak_ns) == tick_ns ||
           (index < overview->annotations.count &&
            round_down_to_tick(overview->annotations.items[index].time_ns) == tick_ns);
}

static void write_unfreed_block(void *user_data, struct block *block) {
    struct checkpoint_writer *checkpoint = user_data;
    block->context_id = get_output_context(checkpoint, block->context_id);
    uint64_t tick_ns = round_down_to_tick(block->allocation_time_ns);
    if (tick_ns != block->allocation_time_ns &&
        !has_peak_or_annotation(checkpoint->overview, tick_ns))
        block->allocation_time_ns = tick_ns;
    struct event event = {
        .kind = EVENT_ALLOC, .time_ns = checkpoint->overview->end_ns, .block = *block};
    trace_writer_add_event(&checkpoint->writer, &event);
}

/* All that the rest of a checkpoint depends on. */
struct pending_checkpoint {
    struct checkpoint_writer checkpoint;
    struct live_block_view *blocks;
    struct profile overview; /* only its times and annotations */
    struct event end;
    bool has_end;
};

static void write_checkpoint_end(struct checkpoint_writer *checkpoint, const struct event *end) {
    trace_writer_end_checkpoint(&checkpoint->writer);
    if (end)
        trace_write_extra_event(end, checkpoint->writer.compressor.out);
    trace_writer_free(&checkpoint->writer);
    model_free(checkpoint->remapper.to);
    remapper_free(&checkpoint->remapper);
}

static struct pending_checkpoint *defer_blocks(struct recorder *recorder,
                                               struct checkpoint_writer *checkpoint,
                                               const struct event *end) {
    struct pending_checkpoint *pending = memory_allocate(sizeof *pending);
    const struct profile *overview = checkpoint->overview;
    pending->overview.end_ns = overview->end_ns;
    pending->overview.peak_ns = overview->peak_ns;
    for (size_t i = 0; i < overview->annotations.count; i++)
        array_push(&pending->overview.annotations, overview->annotations.items[i]);
    trace_writer_detach_model(&checkpoint->writer);
    pending->checkpoint = *checkpoint;
    pending->checkpoint.overview = &pending->overview;
    pending->has_end = end != nullptr;
    pending->end = end ? *end : (struct event){};
    pending->blocks = live_blocks_open_view(&recorder->live_aggregator.blocks);
    return pending;
}

struct pending_checkpoint *recorder_begin_checkpoint(struct recorder *recorder,
                                                     const struct event *end, byte_array *out) {
    struct live_aggregator *live = &recorder->live_aggregator;
    const struct model *model = live->model;
    /* A snapshot is later than the last event, and lifetimes in it extend to that time. */
    if (end && end->time_ns > live->now_ns)
        live_aggregator_record_event(live, end);
    struct live_totals totals = live_aggregator_get_totals(live);
    struct checkpoint_writer checkpoint = {.overview = &totals.aggregator->profile};
    if (live->query) {
        remapper_start(&checkpoint.remapper, model, &model->processes.items[1]);
        remap_thread(&checkpoint.remapper, model->threads.count > 1);
    }
    struct section_header header = {SECTION_CHECKPOINT, totals.flags | recorder->section_flags,
                                    checkpoint.overview->capabilities,
                                    model->processes.items[1].uid};
    trace_writer_begin(&checkpoint.writer, live->query ? checkpoint.remapper.to : model, &header,
                       out);
    trace_writer_add_overview(&checkpoint.writer, checkpoint.overview,
                              live->query ? &checkpoint.remapper : nullptr);
    for (uint32_t context_id = 1; context_id < model->contexts.count; context_id++) {
        struct allocation_stats stats;
        if (aggregator_get_stats(totals.aggregator, context_id, &stats))
            trace_writer_add_totals(&checkpoint.writer, get_output_context(&checkpoint, context_id),
                                    &stats);
    }
    /* A filter's result for a block depends on state that later events change. */
    struct pending_checkpoint *pending = nullptr;
    if (!live->query && !live->blocks.has_view && live->blocks.old_count >= MIN_DEFERRED_PAGES) {
        pending = defer_blocks(recorder, &checkpoint, end);
    } else {
        live_aggregator_for_each_unfreed(live, write_unfreed_block, &checkpoint);
        write_checkpoint_end(&checkpoint, end);
    }
    live_totals_free(&totals);
    return pending;
}

void recorder_encode_checkpoint(struct pending_checkpoint *pending) {
    live_blocks_visit_view(pending->blocks, write_unfreed_block, &pending->checkpoint);
    write_checkpoint_end(&pending->checkpoint, pending->has_end ? &pending->end : nullptr);
}

void recorder_end_checkpoint(struct recorder *recorder, struct pending_checkpoint *pending) {
    live_blocks_close_view(&recorder->live_aggregator.blocks, pending->blocks);
    array_free(&pending->overview.annotations);
    memory_free(pending);
}

bool recorder_is_writing_checkpoint(const struct recorder *recorder) {
    return recorder->live_aggregator.blocks.has_view;
}

void recorder_write_checkpoint(struct recorder *recorder, const struct event *end,
                               byte_array *out) {
    struct pending_checkpoint *pending = recorder_begin_checkpoint(recorder, end, out);
    if (!pending)
        return;
    recorder_encode_checkpoint(pending);
    recorder_end_checkpoint(recorder, pending);
}

/* --- Continuations --- */

/* A reader counts a continuation's live blocks as allocations, so its totals exclude them. */
struct continuation_writer {
    struct checkpoint_writer checkpoint;
    struct profile overview;
};

static void write_continued_block(void *user_data, struct block *block) {
    struct continuation_writer *continuation = user_data;
    const struct allocation_context *context =
        &continuation->overview.model->contexts.items[block->context_id];
    struct estimate weight = estimate_block(block, context);
    if (!context->flags && context->source != SOURCE_MMAP)
        estimate_subtract(
            &continuation->overview.by_size[get_histogram_bucket(block->size)].allocated, &weight);
    write_unfreed_block(&continuation->checkpoint, block);
}

void recorder_continue_stream(struct recorder *recorder, uint64_t stream_offset, byte_array *out) {
    struct live_aggregator *live = &recorder->live_aggregator;
    const struct model *model = live->model;
    recorder_stop_stream(recorder);
    struct aggregator *aggregator = live_aggregator_get_totals(live).aggregator;
    struct continuation_writer *continuation = memory_allocate(sizeof *continuation);
    continuation->overview = aggregator->profile;
    continuation->checkpoint.overview = &continuation->overview;
    struct trace_writer *writer = &continuation->checkpoint.writer;
    struct section_header header = {
        SECTION_CONTINUATION,        recorder->section_flags,
        NATIVE_CAPABILITIES,         model->processes.items[1].uid,
        ++recorder->sequence_number, (uint32_t)model->threads.count - 1};
    trace_writer_begin(writer, model, &header, out);
    trace_writer_add_link(writer, stream_offset);
    for (uint32_t context_id = 1; context_id < model->contexts.count; context_id++) {
        struct allocation_stats stats;
        if (!aggregator_get_stats(aggregator, context_id, &stats))
            continue;
        if (!model->contexts.items[context_id].flags)
            estimate_subtract(&stats.allocated, &stats.live);
        trace_writer_add_totals(writer, context_id, &stats);
    }
    live_blocks_for_each(&live->blocks, write_continued_block, continuation);
    trace_writer_add_overview(writer, &continuation->overview, nullptr);
    trace_writer_end_checkpoint(writer);
    recorder->stream = *writer;
    recorder->encoding = recorder->streaming = true;
    memory_free(continuation);
    recorder_start_partition(recorder);
}

void recorder_write_file_header(byte_array *out) {
    unsigned char header[TRACE_HEADER_BYTES];
    trace_encode_file_header(TRACE_HEADER_BYTES, 0, header);
    byte_array_append(out, header, sizeof header);
}

void recorder_write_file(struct recorder *recorder, const struct event *end, byte_array *out) {
    recorder_write_file_header(out);
    recorder_write_checkpoint(recorder, end, out);
}
