#include "shared/pipeline/live_aggregator.h"

#include <string.h>

void live_aggregator_init(struct live_aggregator *live, struct model *model,
                          const struct query *query) {
    query = query && query_has_filters(query) ? query : nullptr;
    *live = (struct live_aggregator){.model = model, .query = query};
    live_blocks_init(&live->blocks);
    if (query) {
        filter_init(&live->filter, query, model);
        live->filter.any_thread = true;
        live->is_deferred = query_needs_frees(query);
        live->selects_one_instant = query->never_freed || query->live_at != TIME_POINT_NONE;
        live->bound_ordered_ns = memory_allocate(query->bounds.count * sizeof(uint64_t));
        live->tracks_peak = query_refers_to_peak(query);
        for (size_t i = 0; i < query->bounds.count; i++)
            live->bound_ordered_ns[i] = UINT64_MAX;
        filter_set_bound_positions(&live->filter, live->bound_ordered_ns);
        if (query->threads.count > 0)
            live->all_threads = aggregator_new(model, live->filter.mapped_in_total);
    }
    live->aggregator = aggregator_new(model, live->filter.mapped_in_total);
}

void live_aggregator_free(struct live_aggregator *live) {
    live_blocks_free(&live->blocks);
    profile_free((struct profile *)live->aggregator);
    profile_free((struct profile *)live->all_threads);
    filter_free(&live->filter);
    memory_free(live->bound_ordered_ns);
    array_free(&live->freed_since_peak);
    array_free(&live->thread_results);
}

/* Returns the current ordered time and advances it, so that later events have a greater one. */
static uint64_t take_ordered_time(struct live_aggregator *live) {
    uint64_t ordered_ns = live->ordered_ns;
    live->ordered_ns += ordered_ns - live->now_ns < TICK_NS - 1;
    return ordered_ns;
}

static struct block round_block_time(const struct block *ordered) {
    struct block block = *ordered;
    block.allocation_time_ns = round_down_to_tick(block.allocation_time_ns);
    return block;
}

/* --- Filtering --- */

static bool accepts_thread(struct live_aggregator *live, uint32_t context_id) {
    if (live->query->threads.count == 0)
        return true;
    uint32_t thread = live->model->contexts.items[context_id].thread;
    array_extend(&live->thread_results, (size_t)thread + 1);
    uint8_t *result = &live->thread_results.items[thread];
    if (!*result)
        *result = filter_accepts_thread(live->query, live->model, thread) ? FILTER_RESULT_PASS
                                                                          : FILTER_RESULT_DROP;
    return *result == FILTER_RESULT_PASS;
}

static void rename_thread(struct live_aggregator *live, uint32_t thread) {
    if (thread >= live->thread_results.count || !live->thread_results.items[thread])
        return;
    bool was_accepted = live->thread_results.items[thread] == FILTER_RESULT_PASS;
    bool accepted = filter_accepts_thread(live->query, live->model, thread);
    live->thread_results.items[thread] = accepted ? FILTER_RESULT_PASS : FILTER_RESULT_DROP;
    if (accepted != was_accepted && live->all_threads) {
        profile_free(&live->aggregator->profile);
        live->aggregator = live->all_threads;
        live->all_threads = nullptr;
        live->thread_result_changed = true;
    }
}

static bool belongs_in_aggregator(struct live_aggregator *live, uint32_t context_id) {
    return live->thread_result_changed || accepts_thread(live, context_id);
}

/* `mark` is NULL for a new peak, which replaces the last; only the first mark of a name counts. */
static void set_bound(struct live_aggregator *live, const char *mark, uint64_t ordered_ns) {
    for (size_t i = 0; i < live->query->bounds.count; i++) {
        const char *bound_mark = live->query->bounds.items[i].mark;
        if (mark ? bound_mark && live->bound_ordered_ns[i] == UINT64_MAX &&
                       strcmp(bound_mark, mark) == 0
                 : !bound_mark)
            live->bound_ordered_ns[i] = ordered_ns;
    }
    filter_set_bound_positions(&live->filter, live->bound_ordered_ns);
}

/* If the query selects blocks that were live at one instant, frees do not lower the running total,
 * so that its maximum is the total at that instant. */
static void count_deferred_block(const struct live_aggregator *live, struct aggregator *aggregator,
                                 const struct freed_block *record, bool is_freed,
                                 uint64_t *peak_ordered_ns) {
    struct block block = round_block_time(&record->block);
    double before = aggregator->heap.live_bytes;
    aggregator_record_alloc(aggregator, &block, live->now_ns);
    if (aggregator->heap.live_bytes > before && record->block.allocation_time_ns > *peak_ordered_ns)
        *peak_ordered_ns = record->block.allocation_time_ns;
    if (is_freed && live->selects_one_instant)
        aggregator_record_lifetime(aggregator, &block, record->time_ns);
    else if (is_freed)
        aggregator_record_free(aggregator, &block, record->time_ns);
}

[[gnu::noinline]] static void filter_allocated_block(struct live_aggregator *live,
                                                     struct block allocated) {
    struct block block = round_block_time(&allocated);
    /* Evaluates even a deferred block now, while the module that allocated it is still loaded. */
    if (filter_accepts_allocation(&live->filter, &block, allocated.allocation_time_ns) &&
        !live->is_deferred) {
        if (live->all_threads)
            aggregator_record_alloc(live->all_threads, &block, live->now_ns);
        if (belongs_in_aggregator(live, block.context_id) &&
            aggregator_record_alloc(live->aggregator, &block, live->now_ns))
            live->peak_ordered_ns = take_ordered_time(live);
    }
    if (!live->tracks_peak)
        return;
    if (peak_counter_add(&live->unfiltered, estimate_heap_bytes(live->model, &block),
                         live->now_ns)) {
        live->freed_since_peak.count = 0;
        set_bound(live, nullptr, take_ordered_time(live));
    }
}

[[gnu::noinline]] static void filter_freed_block(struct live_aggregator *live, struct block freed) {
    struct block block = round_block_time(&freed);
    struct freed_block record = {freed, live->now_ns};
    if (live->tracks_peak)
        live->unfiltered.live_bytes -= estimate_heap_bytes(live->model, &block);
    if (!filter_accepts_allocation(&live->filter, &block, freed.allocation_time_ns) ||
        !filter_accepts_free(&live->filter, &block, live->now_ns, live->ordered_ns))
        return;
    if (live->tracks_peak) {
        array_push(&live->freed_since_peak, record);
        return;
    }
    struct aggregator *aggregators[] = {
        belongs_in_aggregator(live, block.context_id) ? live->aggregator : nullptr,
        live->all_threads};
    uint64_t ignored = 0;
    for (size_t i = 0; i < COUNT_OF(aggregators); i++)
        if (aggregators[i] && live->is_deferred)
            count_deferred_block(live, aggregators[i], &record, true,
                                 i ? &ignored : &live->peak_ordered_ns);
        else if (aggregators[i])
            aggregator_record_free(aggregators[i], &block, live->now_ns);
}

/* --- Events --- */

[[gnu::noinline]] static void record_other_event(struct live_aggregator *live,
                                                 const struct event *event) {
    struct event ordered = *event;
    ordered.time_ns = event->kind == EVENT_MARK ? take_ordered_time(live) : live->ordered_ns;
    if (live->query && event->kind == EVENT_MARK)
        set_bound(live, model_get_string(live->model, event->text), ordered.time_ns);
    if (live->query && event->kind == EVENT_THREAD_NAME)
        rename_thread(live, event->thread);
    bool filtered = live->query && event->kind == EVENT_SPAN_END;
    if (filtered && !filter_accepts_context(&live->filter, event->span.context_id))
        return;
    if (live->all_threads)
        aggregator_record_event(live->all_threads, &ordered);
    if (!filtered || belongs_in_aggregator(live, event->span.context_id))
        aggregator_record_event(live->aggregator, &ordered);
}

void live_aggregator_advance_time(struct live_aggregator *live, uint64_t time_ns) {
    if (time_ns > live->now_ns)
        live->now_ns = live->ordered_ns = time_ns;
    aggregator_advance_time(live->aggregator, live->now_ns);
}

HOT_PATH_INLINE bool live_aggregator_record_alloc(struct live_aggregator *live,
                                                  const struct block *allocated, bool has_query) {
    struct block block = {allocated->id, allocated->size, live->ordered_ns, allocated->weight_bytes,
                          allocated->context_id};
    if (!live_blocks_add(&live->blocks, &block))
        return false;
    if (has_query)
        filter_allocated_block(live, block);
    else if (aggregator_count_alloc(live->aggregator, &block, live->now_ns, true))
        live->peak_ordered_ns = take_ordered_time(live);
    return true;
}

HOT_PATH_INLINE bool live_aggregator_record_free(struct live_aggregator *live, uint64_t id,
                                                 bool has_query) {
    struct block block;
    if (!live_blocks_remove(&live->blocks, id, &block))
        return false;
    live->freed_allocation_ns = block.allocation_time_ns;
    if (has_query)
        filter_freed_block(live, block);
    else if (block.allocation_time_ns >= live->now_ns) /* most blocks: a constant lifetime */
        aggregator_count_free(live->aggregator, &block, 0, true);
    else
        aggregator_count_free(live->aggregator, &block,
                              live->now_ns - round_down_to_tick(block.allocation_time_ns), true);
    return true;
}

bool live_aggregator_record_event(struct live_aggregator *live, const struct event *event) {
    live_aggregator_advance_time(live, event->time_ns);
    if (event->kind == EVENT_ALLOC)
        return live_aggregator_record_alloc(live, &event->block, live->query);
    if (event->kind == EVENT_FREE)
        return live_aggregator_record_free(live, event->block.id, live->query);
    if (event->kind == EVENT_SPAN_END && !live->query)
        aggregator_record_span(live->aggregator, event);
    else if (event->kind != EVENT_SPAN_BEGIN)
        record_other_event(live, event);
    return true;
}

/* --- Results --- */

struct unfreed_visitor {
    struct live_aggregator *live;
    live_block_visitor *visit;
    void *user_data;
};

static void visit_if_accepted(void *user_data, struct block *ordered) {
    const struct unfreed_visitor *visitor = user_data;
    struct live_aggregator *live = visitor->live;
    struct block block = round_block_time(ordered);
    struct block copy = *ordered;
    if (!live->query ||
        (filter_accepts_allocation(&live->filter, &block, ordered->allocation_time_ns) &&
         filter_accepts_unfreed(&live->filter, &block, live->now_ns, live->ordered_ns) &&
         accepts_thread(live, block.context_id)))
        visitor->visit(visitor->user_data, &copy);
}

void live_aggregator_for_each_unfreed(struct live_aggregator *live, live_block_visitor *visit,
                                      void *user_data) {
    live_blocks_for_each(&live->blocks, visit_if_accepted,
                         &(struct unfreed_visitor){live, visit, user_data});
}

struct deferred_totals {
    struct live_aggregator *live;
    struct aggregator *aggregator;
    uint64_t peak_ordered_ns;
};

static uint32_t keep_if_thread_accepted(void *live, uint32_t context_id) {
    return accepts_thread(live, context_id) ? context_id : 0;
}

static void count_unfreed_block(void *user_data, struct block *ordered) {
    struct deferred_totals *deferred = user_data;
    count_deferred_block(deferred->live, deferred->aggregator, &(struct freed_block){*ordered, 0},
                         false, &deferred->peak_ordered_ns);
}

struct live_totals live_aggregator_get_totals(struct live_aggregator *live) {
    struct deferred_totals deferred = {live, live->aggregator, live->peak_ordered_ns};
    struct live_totals totals = {.owned = live->is_deferred || live->thread_result_changed};
    unsigned capabilities = NATIVE_CAPABILITIES & ~CAPABILITY_EVENTS;
    if (totals.owned) {
        deferred.aggregator =
            aggregator_copy(live->aggregator, live->model, keep_if_thread_accepted, live);
        totals.flags |= SECTION_NO_TIMELINE;
    }
    for (size_t i = 0; i < live->freed_since_peak.count; i++)
        if (accepts_thread(live, live->freed_since_peak.items[i].block.context_id))
            count_deferred_block(live, deferred.aggregator, &live->freed_since_peak.items[i], true,
                                 &deferred.peak_ordered_ns);
    if (live->is_deferred)
        live_aggregator_for_each_unfreed(live, count_unfreed_block, &deferred);
    if (live->thread_result_changed)
        capabilities &= ~(CAPABILITY_PEAK | CAPABILITY_SIZES);
    if (live->is_deferred && !live->selects_one_instant)
        capabilities &= ~CAPABILITY_PEAK;
    if (live->query)
        totals.flags |= SECTION_FILTERED | (live->query->never_freed ? SECTION_UNFREED_ONLY : 0) |
                        (live->filter.mapped_in_total ? SECTION_MAPPED_IN_TOTAL : 0);
    totals.aggregator = deferred.aggregator;
    totals.aggregator->profile.capabilities = capabilities;
    totals.aggregator->profile.end_ns = live->now_ns;
    aggregator_get_profile(totals.aggregator)->peak_ns = deferred.peak_ordered_ns;
    return totals;
}

void live_totals_free(struct live_totals *totals) {
    if (totals->owned)
        profile_free(&totals->aggregator->profile);
}

struct summary_builder {
    const struct live_aggregator *live;
    struct live_summary summary;
};

static void add_to_summary(void *user_data, struct block *block) {
    struct summary_builder *builder = user_data;
    const struct allocation_context *context =
        &builder->live->model->contexts.items[block->context_id];
    struct estimate estimate = estimate_block(block, context);
    if (context->source != SOURCE_MMAP || builder->live->filter.mapped_in_total)
        estimate_add(&builder->summary.live, &estimate);
}

struct live_summary live_aggregator_get_summary(struct live_aggregator *live) {
    struct live_totals totals = live_aggregator_get_totals(live);
    const struct profile *profile = &totals.aggregator->profile;
    struct summary_builder builder = {
        live, {profile->total.allocated, .lost_events = profile->lost_events}};
    if (profile->capabilities & CAPABILITY_PEAK)
        builder.summary.peak = profile->total.peak;
    live_totals_free(&totals);
    live_aggregator_for_each_unfreed(live, add_to_summary, &builder);
    return builder.summary;
}

/* --- Another model --- */

static void remap_block(void *remapper, struct block *block) {
    block->context_id = remap_context(remapper, block->context_id);
}

void live_aggregator_remap(struct live_aggregator *live, struct id_remapper *remapper,
                           context_mapper *remap_totals, void *user_data) {
    live_blocks_for_each(&live->blocks, remap_block, remapper);
    for (size_t i = 0; i < live->freed_since_peak.count; i++)
        remap_block(remapper, &live->freed_since_peak.items[i].block);
    struct aggregator **aggregators[] = {&live->aggregator, &live->all_threads};
    for (size_t i = 0; i < COUNT_OF(aggregators) && *aggregators[i]; i++) {
        struct aggregator *copy =
            aggregator_copy(*aggregators[i], remapper->to, remap_totals, user_data);
        struct timeline_annotation *annotations = copy->profile.annotations.items;
        for (size_t j = 0; j < copy->profile.annotations.count; j++)
            annotations[j].text = remap_string(remapper, annotations[j].text);
        profile_free(&(*aggregators[i])->profile);
        *aggregators[i] = copy;
    }
    live->model = remapper->to;
    if (!live->query)
        return;
    filter_set_model(&live->filter, live->model);
    live->thread_results.count = 0;
    for (uint32_t context_id = 1; context_id < live->model->contexts.count; context_id++)
        accepts_thread(live, context_id);
}
