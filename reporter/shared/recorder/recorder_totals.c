/* Saves and loads all that a recorder holds besides its model and its live blocks. */
#include "shared/recorder/recorder_private.h"

static void serialize_estimate(struct estimate *estimate, struct serializer *serializer) {
    serialize_real(serializer, &estimate->bytes);
    serialize_real(serializer, &estimate->count);
    serialize_real(serializer, &estimate->variance);
    SERIALIZE_AT_MOST(serializer, estimate->samples, 1ULL << 56);
}

static void serialize_exact_sum(exact_sum *sum, struct serializer *serializer) {
    SERIALIZE(serializer, (*sum)[0]);
    SERIALIZE(serializer, (*sum)[1]);
}

static void serialize_usage(struct memory_usage *usage, struct serializer *serializer) {
    SERIALIZE(serializer, usage->resident);
    SERIALIZE(serializer, usage->resident_files);
    SERIALIZE(serializer, usage->resident_profiler);
    SERIALIZE(serializer, usage->resident_mapped);
    SERIALIZE(serializer, usage->resident_heap);
    SERIALIZE(serializer, usage->proportional);
    SERIALIZE(serializer, usage->high_water);
}

static void serialize_peak_counter(struct peak_counter *counter, struct serializer *serializer) {
    serialize_real(serializer, &counter->live_bytes);
    serialize_real(serializer, &counter->peak_bytes);
    serialize_real(serializer, &counter->step_max_bytes);
    SERIALIZE(serializer, counter->peak_ns);
    SERIALIZE(serializer, counter->epoch);
}

static void serialize_row(struct aggregator *aggregator, struct counter_row *row,
                          struct serializer *serializer) {
    SERIALIZE(serializer, row->epoch);
    exact_sum *sums[] = {&row->allocated, &row->freed[0], &row->freed[1], &row->peak};
    for (size_t i = 0; i < COUNT_OF(sums); i++)
        serialize_exact_sum(sums[i], serializer);
    if (!serialize_number(serializer, row->estimate != 0, 1))
        return;
    struct estimated_counters *counters = row->estimate
                                              ? &aggregator->estimates.items[row->estimate - 1]
                                              : aggregator_get_estimated(aggregator, row, 0);
    SERIALIZE(serializer, counters->epoch);
    serialize_estimate(&counters->allocated, serializer);
    serialize_estimate(&counters->short_lived, serializer);
    serialize_estimate(&counters->live, serializer);
    serialize_estimate(&counters->peak, serializer);
}

static void serialize_contexts(struct aggregator *aggregator, struct serializer *serializer) {
    size_t count = serialize_number(serializer, aggregator->rows.count,
                                    aggregator->profile.model->contexts.count);
    for (uint32_t id = 1; id < count; id++) {
        if (!serialize_number(serializer,
                              id < aggregator->rows.count && aggregator->rows.items[id].kind, 1))
            continue;
        serialize_row(aggregator, aggregator_get_row(aggregator, id), serializer);
        size_t key = HISTOGRAM_BUCKETS + (size_t)id;
        if (!serialize_number(serializer,
                              key < aggregator->extra_ids.count && aggregator->extra_ids.items[key],
                              1))
            continue;
        struct extra_counters *extra = aggregator_get_extra(aggregator, key);
        SERIALIZE(serializer, extra->span_count);
        SERIALIZE(serializer, extra->span_self_ns);
    }
}

static void serialize_timeline(struct aggregator *aggregator, struct serializer *serializer) {
    SERIALIZE_AT_MOST(serializer, aggregator->step_ns, TIME_LIMIT_NS / TIMELINE_POINTS);
    SERIALIZE_COUNT(serializer, &aggregator->points);
    serializer->failed |= aggregator->step_ns == 0 || aggregator->points.count > TIMELINE_POINTS;
    aggregator->step_end_ns = aggregator->points.count * aggregator->step_ns;
    for (size_t i = 0; i < aggregator->points.count; i++) {
        struct timeline_point *point = &aggregator->points.items[i];
        serialize_real(serializer, &point->live_bytes);
        serialize_real(serializer, &point->mapped_bytes);
        serialize_usage(&point->usage, serializer);
    }
}

static void serialize_profile(struct profile *profile, struct serializer *serializer) {
    SERIALIZE(serializer, profile->lost_events);
    for (size_t i = 0; i < MISUSE_COUNT; i++)
        SERIALIZE(serializer, profile->misuses[i]);
    serialize_usage(&profile->usage_at_max_resident, serializer);
    SERIALIZE(serializer, profile->max_resident_ns);
    serialize_real(serializer, &profile->live_bytes_at_max_resident);
    serialize_real(serializer, &profile->mapped_bytes_at_max_resident);
    SERIALIZE(serializer, profile->annotations_dropped);
    SERIALIZE_COUNT(serializer, &profile->annotations);
    serializer->failed |= profile->annotations.count > ANNOTATION_LIMIT;
    for (size_t i = 0; i < profile->annotations.count; i++) {
        struct timeline_annotation *annotation = &profile->annotations.items[i];
        annotation->process = 1;
        SERIALIZE(serializer, annotation->time_ns);
        SERIALIZE_AT_MOST(serializer, annotation->text, profile->model->strings.count - 1);
        SERIALIZE(serializer, annotation->snapshot);
    }
}

static void serialize_aggregator(struct aggregator *aggregator, struct serializer *serializer) {
    serialize_profile(&aggregator->profile, serializer);
    serialize_peak_counter(&aggregator->heap, serializer);
    serialize_peak_counter(&aggregator->mapped, serializer);
    serialize_usage(&aggregator->usage, serializer);
    array_extend(&aggregator->processes, 2);
    aggregator->processes.items[1].usage = aggregator->usage;
    serialize_timeline(aggregator, serializer);
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        serialize_row(aggregator, &aggregator->sizes[i], serializer);
        serialize_exact_sum(&aggregator->exact_lifetimes[i], serializer);
        serialize_estimate(&aggregator->estimated_lifetimes[i], serializer);
    }
    serialize_contexts(aggregator, serializer);
}

static void serialize_filter_state(struct live_aggregator *live, struct serializer *serializer) {
    for (size_t i = 0; i < live->query->bounds.count; i++)
        SERIALIZE(serializer, live->bound_ordered_ns[i]);
    filter_set_bound_positions(&live->filter, live->bound_ordered_ns);
    serialize_peak_counter(&live->unfiltered, serializer);
    SERIALIZE_COUNT(serializer, &live->freed_since_peak);
    for (size_t i = 0; i < live->freed_since_peak.count; i++) {
        struct freed_block *freed = &live->freed_since_peak.items[i];
        SERIALIZE(serializer, freed->time_ns);
        SERIALIZE(serializer, freed->block.size);
        SERIALIZE(serializer, freed->block.allocation_time_ns);
        SERIALIZE_AT_MOST(serializer, freed->block.context_id, live->model->contexts.count - 1);
    }
    SERIALIZE_COUNT(serializer, &live->thread_results);
    serialize_memory(serializer, live->thread_results.items, live->thread_results.count);
    if (SERIALIZE(serializer, live->thread_result_changed)) {
        profile_free((struct profile *)live->all_threads);
        live->all_threads = nullptr;
    }
    if (live->all_threads)
        serialize_aggregator(live->all_threads, serializer);
}

uint64_t recorder_serialize_totals(struct recorder *recorder, struct serializer *serializer) {
    struct live_aggregator *live = &recorder->live_aggregator;
    SERIALIZE(serializer, recorder->section_flags);
    SERIALIZE_AT_MOST(serializer, live->now_ns, TIME_LIMIT_NS / 2);
    SERIALIZE_AT_MOST(serializer, live->ordered_ns, live->now_ns + TICK_NS - 1);
    SERIALIZE_AT_MOST(serializer, live->peak_ordered_ns, live->ordered_ns);
    serialize_aggregator(live->aggregator, serializer);
    if (live->query)
        serialize_filter_state(live, serializer);
    uint64_t live_block_count = live_blocks_count(&live->blocks);
    return SERIALIZE(serializer, live_block_count);
}
