/* The two operations that move a recorder to a new model: compaction, and the reset after fork. */
#include "shared/recorder/recorder_private.h"

enum {
    STALE_ENTRY_LIMIT = 4096,
    MIN_STREAM_GROWTH_BYTES = 1024 * 1024,
    TYPICAL_PAGE_BYTES = 256, /* of live blocks */
    /* A context's counters and predictions, which are outside the model. */
    CONTEXT_EXTRA_BYTES = sizeof(struct counter_row) + sizeof(struct context_prediction),
    /* The assumed cost of a retained context, with its nodes and their index entries. */
    HOT_CONTEXT_BYTES = 512,
};

static size_t get_table_size(const struct recorder *recorder) {
    const struct live_aggregator *live = &recorder->live_aggregator;
    return model_get_memory_size(live->model) + live->model->contexts.count * CONTEXT_EXTRA_BYTES +
           live->aggregator->estimates.count * sizeof(struct estimated_counters);
}

struct compaction {
    struct recorder *recorder;
    struct id_remapper remapper;
    unsigned min_score;     /* contexts with a lower retention score are merged */
    size_t remaining_slots; /* for contexts whose score equals min_score */
};

/* The logarithm of the context's fraction of the totals that reports show. */
static unsigned get_retention_score(const struct aggregator *aggregator, uint32_t context_id) {
    struct allocation_stats stats;
    aggregator_get_stats(aggregator, context_id, &stats);
    const struct allocation_stats *total = &aggregator->profile.total;
    double fraction = stats.allocated.bytes / (total->allocated.bytes + 1) +
                      stats.allocated.count / (total->allocated.count + 1) +
                      stats.peak.bytes / (total->peak.bytes + 1) +
                      (double)stats.span_self_ns / ((double)total->span_self_ns + 1);
    return get_histogram_bucket((uint64_t)((fraction < 4 ? fraction : 4) * 0x1p56));
}

static struct aggregator *get_all_threads_aggregator(const struct live_aggregator *live) {
    return live->all_threads ? live->all_threads : live->aggregator;
}

static void set_retention_threshold(struct compaction *compaction, size_t slot_count) {
    const struct live_aggregator *live = &compaction->recorder->live_aggregator;
    struct aggregator *aggregator = get_all_threads_aggregator(live);
    aggregator_get_profile(aggregator);
    size_t counts[HISTOGRAM_BUCKETS] = {};
    for (uint32_t context_id = 1; context_id < live->model->contexts.count; context_id++)
        counts[get_retention_score(aggregator, context_id)]++;
    unsigned score = HISTOGRAM_BUCKETS - 1;
    for (; score > 0 && counts[score] <= slot_count; score--)
        slot_count -= counts[score];
    compaction->min_score = score;
    compaction->remaining_slots = slot_count;
}

static bool should_retain(struct compaction *compaction, uint32_t context_id) {
    unsigned score = get_retention_score(
        get_all_threads_aggregator(&compaction->recorder->live_aggregator), context_id);
    if (score != compaction->min_score || compaction->remaining_slots == 0)
        return score > compaction->min_score;
    compaction->remaining_slots--;
    return true;
}

static uint32_t retain_or_merge(void *user_data, uint32_t context_id) {
    struct compaction *compaction = user_data;
    struct id_remapper *remapper = &compaction->remapper;
    if (remapper_find_context(remapper, context_id) || should_retain(compaction, context_id))
        return remap_context(remapper, context_id);
    compaction->recorder->section_flags |= SECTION_MERGED_STACKS;
    struct model *to = remapper->to;
    struct location label = {.function = model_intern_string(to, "[cold stacks]")};
    struct allocation_context cold = remapper->from->contexts.items[context_id];
    cold.stack = model_intern_node(to, 0, model_intern_named_frame(to, &label, 1));
    cold.thread = remap_thread(remapper, cold.thread);
    cold.task = cold.class_name = cold.value = 0;
    return remap_context_to(remapper, context_id, &cold);
}

static bool is_selected_by_id(const struct query *query, uint32_t tid) {
    for (size_t i = 0; query && i < query->threads.count; i++)
        if (pattern_matches_id(query->threads.items[i], tid))
            return true;
    return false;
}

/* Merges exited threads by name. A program that numbers its thread names would still grow the
 * table, so names beyond NAME_LIMIT are merged into one, unless --thread matches them. */
static void merge_exited_threads(struct compaction *compaction, const uint32_t *running,
                                 size_t running_count) {
    enum { NAME_LIMIT = 1024 };
    struct id_remapper *remapper = &compaction->remapper;
    const struct query *query = compaction->recorder->live_aggregator.query;
    const struct model *from = remapper->from;
    bool *is_running = memory_allocate(from->threads.count * sizeof *is_running);
    uint32_t *by_name = memory_allocate(from->strings.count * sizeof *by_name);
    uint32_t unnamed = 0;
    size_t name_count = 0;
    remap_thread(remapper, from->threads.count > 1);
    for (size_t i = 0; i < running_count; i++)
        is_running[running[i]] = true;
    for (uint32_t thread = 2; thread < from->threads.count; thread++) {
        struct thread entry = from->threads.items[thread];
        if (is_running[thread] || is_selected_by_id(query, entry.tid))
            continue;
        bool keeps_name =
            by_name[entry.name] || name_count < NAME_LIMIT ||
            (query && query->threads.count && filter_accepts_thread(query, from, thread));
        uint32_t *merged = keeps_name ? &by_name[entry.name] : &unnamed;
        if (!*merged) {
            name_count++;
            uint32_t name = keeps_name ? remap_string(remapper, entry.name) : 0;
            *merged = model_add_thread(remapper->to, &(struct thread){1, 0, name});
        }
        remap_thread_to(remapper, thread, *merged);
        compaction->recorder->section_flags |=
            SECTION_MERGED_THREADS | (keeps_name ? 0 : SECTION_MERGED_NAMES);
    }
    memory_free(is_running);
    memory_free(by_name);
}

static bool is_full(const struct recorder *recorder) {
    size_t cap_bytes = recorder->streaming ? recorder->stream_cap_bytes : recorder->live_cap_bytes;
    size_t bytes = get_table_size(recorder);
    return bytes > cap_bytes && bytes > 2 * recorder->retained_bytes;
}

bool recorder_is_compaction_due(const struct recorder *recorder) {
    size_t bytes = get_table_size(recorder);
    /* A compaction takes time proportional to total_bytes. Waiting for growth by 1/32 of that makes
     * the amortized cost of each stale entry constant. */
    size_t total_bytes = bytes + recorder->live_aggregator.blocks.old_count * TYPICAL_PAGE_BYTES;
    /* A stream must also start a new section, which repeats the model and the live blocks. */
    size_t min_growth_bytes =
        recorder->streaming ? MIN_STREAM_GROWTH_BYTES + total_bytes / 4 : total_bytes / 32;
    return !recorder_is_writing_checkpoint(recorder) &&
           (is_full(recorder) || (recorder->stale_entries >= STALE_ENTRY_LIMIT &&
                                  bytes > recorder->compacted_bytes + min_growth_bytes));
}

bool recorder_compact(struct recorder *recorder, uint32_t *threads, size_t thread_count) {
    if (!recorder_is_compaction_due(recorder))
        return false;
    struct live_aggregator *live = &recorder->live_aggregator;
    struct model *old_model = live->model;
    bool full = is_full(recorder);
    recorder_stop_stream(recorder);
    struct compaction compaction = {.recorder = recorder, .remaining_slots = SIZE_MAX};
    remapper_start(&compaction.remapper, old_model, &old_model->processes.items[1]);
    merge_exited_threads(&compaction, threads, thread_count);
    if (full)
        set_retention_threshold(&compaction, recorder->live_cap_bytes / 4 / HOT_CONTEXT_BYTES);
    live_aggregator_remap(live, &compaction.remapper, retain_or_merge, &compaction);
    for (size_t i = 0; i < thread_count; i++)
        threads[i] = remap_thread(&compaction.remapper, threads[i]);
    remapper_free(&compaction.remapper);
    model_free(old_model);
    recorder->stale_entries = 0;
    recorder->compacted_bytes = get_table_size(recorder);
    if (full)
        recorder->retained_bytes = recorder->compacted_bytes;
    return true;
}

struct fork_state {
    struct live_aggregator *child;
    struct id_remapper remapper;
    uint32_t thread;
};

static void inherit_block(void *user_data, struct block *block) {
    struct fork_state *state = user_data;
    struct id_remapper *remapper = &state->remapper;
    struct event event = {.kind = EVENT_ALLOC, .thread = state->thread, .block = *block};
    event.block.allocation_time_ns = 0;
    event.block.context_id = remapper_find_context(remapper, block->context_id);
    if (!event.block.context_id) {
        struct allocation_context context = remapper->from->contexts.items[block->context_id];
        context.stack = remap_stack(remapper, context.stack);
        context.thread = state->thread;
        context.task = remap_string(remapper, context.task);
        context.class_name = context.value = 0;
        context.flags |= CONTEXT_INHERITED;
        event.block.context_id = remap_context_to(remapper, block->context_id, &context);
    }
    live_aggregator_record_event(state->child, &event);
}

uint32_t recorder_reset_after_fork(struct recorder *recorder, const struct process *process,
                                   uint32_t tid) {
    recorder_stop_stream(recorder);
    recorder->retained_bytes = recorder->compacted_bytes = 0;
    recorder->stale_entries = recorder->section_flags = 0;
    struct live_aggregator parent = recorder->live_aggregator;
    struct fork_state state = {.child = &recorder->live_aggregator};
    remapper_start(&state.remapper, parent.model, process);
    state.thread = model_add_thread(state.remapper.to, &(struct thread){1, tid, 0});
    live_aggregator_init(&recorder->live_aggregator, state.remapper.to, parent.query);
    live_blocks_for_each(&parent.blocks, inherit_block, &state);
    remapper_free(&state.remapper);
    live_aggregator_free(&parent);
    model_free(parent.model);
    return state.thread;
}
