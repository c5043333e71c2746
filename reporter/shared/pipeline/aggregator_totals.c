/* The aggregator's totals: reading them as a profile, and adding precomputed ones. */
#include "shared/pipeline/aggregator.h"

#include <string.h>

static const struct peak_counter *get_peak_counter(const struct aggregator *aggregator,
                                                   const struct counter_row *row) {
    return row->kind & ROW_MAPPED ? &aggregator->mapped : &aggregator->heap;
}

static struct estimate to_estimate(exact_sum sum) {
    return (struct estimate){(double)sum[0], (double)sum[1], 0, (int64_t)sum[1]};
}

static exact_sum to_exact_sum(const struct estimate *estimate) {
    return (exact_sum){(uint64_t)estimate->bytes, (uint64_t)estimate->samples};
}

static void get_row_stats(const struct aggregator *aggregator, const struct counter_row *row,
                          size_t key, struct allocation_stats *stats) {
    uint32_t epoch = get_peak_counter(aggregator, row)->epoch;
    /* Field by field: for an initializer, GCC clears the struct with a slow string instruction. */
    stats->allocated = to_estimate(row->allocated);
    stats->live = to_estimate(row_get_live(row));
    stats->peak = to_estimate(row->epoch == epoch ? row->peak : row_get_live(row));
    stats->short_lived = to_estimate(row->freed[1]);
    stats->growth_bytes_per_second = 0;
    stats->resident = stats->pinned = (struct estimate){};
    stats->span_count = stats->span_self_ns = 0;
    if (row->estimate) {
        const struct estimated_counters *estimate = &aggregator->estimates.items[row->estimate - 1];
        estimate_add(&stats->allocated, &estimate->allocated);
        estimate_add(&stats->live, &estimate->live);
        estimate_add(&stats->short_lived, &estimate->short_lived);
        estimate_add(&stats->peak, estimate->epoch == epoch ? &estimate->peak : &estimate->live);
    }
    if (key < aggregator->extra_ids.count && aggregator->extra_ids.items[key]) {
        const struct extra_counters *extras =
            &aggregator->extras.items[aggregator->extra_ids.items[key] - 1];
        estimate_add(&stats->live, &extras->unfreed);
        stats->resident = extras->resident;
        stats->pinned = extras->pinned;
        stats->span_count = extras->span_count;
        stats->span_self_ns = extras->span_self_ns;
    }
}

bool aggregator_get_stats(const struct aggregator *aggregator, uint32_t context_id,
                          struct allocation_stats *stats) {
    if (context_id >= aggregator->rows.count || !aggregator->rows.items[context_id].kind) {
        *stats = (struct allocation_stats){};
        return false;
    }
    get_row_stats(aggregator, &aggregator->rows.items[context_id],
                  HISTOGRAM_BUCKETS + (size_t)context_id, stats);
    return stats->allocated.samples || stats->live.samples || stats->peak.samples ||
           stats->span_count;
}

double aggregator_get_running_bytes(const struct aggregator *aggregator, size_t key) {
    const struct counter_row *row = key < HISTOGRAM_BUCKETS
                                        ? &aggregator->sizes[key]
                                        : &aggregator->rows.items[key - HISTOGRAM_BUCKETS];
    return (double)(int64_t)row_get_live(row)[0] +
           (row->estimate ? aggregator->estimates.items[row->estimate - 1].live.bytes : 0);
}

/* The running totals are zero by now, so a new epoch gives every row a peak of zero. */
void aggregator_clear_peak(struct aggregator *aggregator) {
    aggregator->heap.epoch++;
    aggregator->mapped.epoch++;
    aggregator->heap.peak_ns = aggregator->mapped.peak_ns = 0;
}

static void add_point(struct timeline_point *sum, const struct timeline_point *part) {
    sum->live_bytes += part->live_bytes;
    sum->mapped_bytes += part->mapped_bytes;
    memory_usage_add(&sum->usage, &part->usage, 1);
}

static void fill_timeline(struct aggregator *aggregator) {
    struct profile *profile = &aggregator->profile;
    profile->timeline.count = 0;
    array_reserve(&profile->timeline, aggregator->points.count);
    for (size_t i = 0; i < aggregator->points.count; i++) {
        struct timeline_point point = aggregator->points.items[i];
        point.time_ns = (i + 1) * aggregator->step_ns;
        if (i + 1 == aggregator->points.count) {
            point.live_bytes = aggregator->heap.step_max_bytes;
            point.mapped_bytes = aggregator->mapped.step_max_bytes;
        }
        if (i < aggregator->checkpoint_points.count)
            add_point(&point, &aggregator->checkpoint_points.items[i]);
        /* The sum of two processes in one step can exceed the peak if they did not overlap. */
        if (profile->capabilities & CAPABILITY_PEAK &&
            point.live_bytes > aggregator->heap.peak_bytes)
            point.live_bytes = aggregator->heap.peak_bytes;
        array_push(&profile->timeline, point);
    }
}

struct profile *aggregator_get_profile(struct aggregator *aggregator) {
    struct profile *profile = &aggregator->profile;
    aggregator_advance_time(aggregator, profile->end_ns);
    profile->total = profile->mapped = (struct allocation_stats){};
    for (uint32_t id = 1; id < aggregator->rows.count; id++) {
        struct allocation_stats stats;
        bool mapped = aggregator->rows.items[id].kind & ROW_MAPPED;
        if (aggregator_get_stats(aggregator, id, &stats))
            stats_add(mapped ? &profile->mapped : &profile->total, &stats);
    }
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        get_row_stats(aggregator, &aggregator->sizes[i], i, &profile->by_size[i]);
        profile->by_lifetime[i] = to_estimate(aggregator->exact_lifetimes[i]);
        estimate_add(&profile->by_lifetime[i], &aggregator->estimated_lifetimes[i]);
    }
    profile->peak_ns = aggregator->heap.peak_ns;
    profile->mapped_peak_ns = aggregator->mapped.peak_ns;
    profile->last_usage = aggregator->usage;
    fill_timeline(aggregator);
    return profile;
}

void aggregator_expect_totals(struct aggregator *aggregator, uint32_t process) {
    array_extend(&aggregator->processes, (size_t)process + 1);
    aggregator->processes.items[process].has_totals = true;
}

/* Live values go to the counters, exact or estimated, from which the row's frees will subtract. */
static void add_to_row(struct aggregator *aggregator, struct counter_row *row,
                       const struct allocation_stats *totals) {
    uint32_t epoch = get_peak_counter(aggregator, row)->epoch;
    if (row->kind && !(row->kind & ROW_ESTIMATED)) {
        row_enter_epoch(row, epoch)->peak += to_exact_sum(&totals->peak);
        row_add(row, to_exact_sum(&totals->allocated), to_exact_sum(&totals->short_lived),
                to_exact_sum(&totals->live));
        return;
    }
    struct estimated_counters *estimate = aggregator_get_estimated(aggregator, row, epoch);
    estimate_add(&estimate->allocated, &totals->allocated);
    estimate_add(&estimate->short_lived, &totals->short_lived);
    estimate_add(&estimate->live, &totals->live);
    estimate_add(&estimate->peak, &totals->peak);
}

static void add_to_context(struct aggregator *aggregator, uint32_t context_id,
                           const struct allocation_stats *totals) {
    add_to_row(aggregator, aggregator_get_row(aggregator, context_id), totals);
    if (totals->span_count) {
        struct extra_counters *extras =
            aggregator_get_extra(aggregator, HISTOGRAM_BUCKETS + (size_t)context_id);
        extras->span_count += totals->span_count;
        extras->span_self_ns += totals->span_self_ns;
    }
}

static struct allocation_stats exclude_live(const struct allocation_stats *totals, bool with_peak) {
    struct allocation_stats part = *totals;
    part.live = (struct estimate){};
    if (!with_peak)
        part.peak = part.live;
    return part;
}

void aggregator_add_totals(struct aggregator *aggregator, uint32_t context_id,
                           const struct allocation_stats *totals, unsigned peaks) {
    bool mapped = aggregator_get_row(aggregator, context_id)->kind & ROW_MAPPED;
    struct allocation_stats part = exclude_live(totals, peaks & (mapped ? 2 : 1));
    add_to_context(aggregator, context_id, &part);
}

/* In the step that contains both a process's checkpoint and its next events, their maxima must not
 * be summed. The aggregator's time has passed `time_ns`. */
static void raise_point(struct aggregator *aggregator, uint64_t time_ns,
                        const struct timeline_point *maximum) {
    aggregator_advance_timeline(aggregator, aggregator->step_end_ns - 1);
    timeline_point_merge_max(&aggregator->points.items[time_ns / aggregator->step_ns], maximum);
    aggregator->heap.step_max_bytes = array_last(&aggregator->points).live_bytes;
    aggregator->mapped.step_max_bytes = array_last(&aggregator->points).mapped_bytes;
}

/* A checkpoint's steps are never longer than those of the run, which contains it. */
static void add_timeline(struct aggregator *aggregator, const struct profile *overview,
                         uint64_t offset_ns, uint64_t run_end_ns) {
    uint64_t step_ns = TICK_NS;
    while (run_end_ns / step_ns >= TIMELINE_POINTS)
        step_ns *= 2;
    array_extend(&aggregator->checkpoint_points, TIMELINE_POINTS);
    const struct timeline_point *points = overview->timeline.items;
    size_t first = 0;
    for (size_t i = offset_ns / step_ns; i < TIMELINE_POINTS; i++) {
        struct timeline_point maximum = {};
        while (first < overview->timeline.count && points[first].time_ns + offset_ns <= i * step_ns)
            first++;
        for (size_t next = first; next < overview->timeline.count; next++) {
            timeline_point_merge_max(&maximum, &points[next]);
            if (points[next].time_ns + offset_ns >= (i + 1) * step_ns)
                break;
        }
        uint64_t checkpoint_ns = offset_ns + overview->end_ns;
        if (overview->events_since_ns && i >= checkpoint_ns / step_ns)
            raise_point(aggregator, checkpoint_ns, &maximum);
        else
            add_point(&aggregator->checkpoint_points.items[i], &maximum);
    }
}

/* Of equal peaks the earliest counts, and a checkpoint is added after the events that follow it. */
static bool add_peak(struct peak_counter *counter, double bytes, uint64_t time_ns) {
    if (bytes > 0 && bytes == counter->peak_bytes && time_ns < counter->peak_ns)
        counter->peak_bytes = 0;
    return peak_counter_raise(counter, bytes, time_ns);
}

unsigned aggregator_add_overview(struct aggregator *aggregator, const struct profile *overview,
                                 uint64_t offset_ns, uint64_t run_end_ns) {
    struct profile *profile = &aggregator->profile;
    bool heap =
        add_peak(&aggregator->heap, overview->total.peak.bytes, overview->peak_ns + offset_ns);
    bool mapped = add_peak(&aggregator->mapped, overview->mapped.peak.bytes,
                           overview->mapped_peak_ns + offset_ns);
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        struct allocation_stats part = exclude_live(&overview->by_size[i], heap);
        add_to_row(aggregator, &aggregator->sizes[i], &part);
        estimate_add(&aggregator->estimated_lifetimes[i], &overview->by_lifetime[i]);
    }
    for (size_t i = 0; i < MISUSE_COUNT; i++)
        profile->misuses[i] += overview->misuses[i];
    profile->annotations_dropped |= overview->annotations_dropped;
    profile_update_resident_sample(
        profile, &overview->usage_at_max_resident, overview->live_bytes_at_max_resident,
        overview->mapped_bytes_at_max_resident,
        overview->max_resident_ns ? overview->max_resident_ns + offset_ns : 0);
    add_timeline(aggregator, overview, offset_ns, run_end_ns);
    return (heap ? 1 : 0) | (mapped ? 2 : 0);
}

/* Turns a shallow copy of an array into a deep one. */
#define array_unshare(array)             \
    ((array)->capacity = (array)->count, \
     (array)->items = duplicate((array)->items, (array)->count * sizeof *(array)->items))

static void *duplicate(const void *items, size_t bytes) {
    return bytes ? memcpy(memory_allocate(bytes), items, bytes) : nullptr;
}

struct aggregator *aggregator_copy(const struct aggregator *aggregator, struct model *model,
                                   context_mapper *remap, void *user_data) {
    struct aggregator *copy = duplicate(aggregator, sizeof *aggregator);
    copy->profile.model = model;
    copy->profile.timeline.count = copy->rows.count = copy->estimates.count = 0;
    copy->extras.count = copy->extra_ids.count = 0;
    array_unshare(&copy->profile.timeline);
    array_unshare(&copy->profile.annotations);
    array_unshare(&copy->rows);
    array_unshare(&copy->estimates);
    array_unshare(&copy->extras);
    array_unshare(&copy->extra_ids);
    array_unshare(&copy->processes);
    array_unshare(&copy->points);
    array_unshare(&copy->checkpoint_points);
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        if (aggregator->sizes[i].estimate) {
            array_push(&copy->estimates,
                       aggregator->estimates.items[aggregator->sizes[i].estimate - 1]);
            copy->sizes[i].estimate = copy->estimates.count;
        }
    for (uint32_t id = 1; id < aggregator->rows.count; id++) {
        struct allocation_stats stats;
        uint32_t new_id = aggregator_get_stats(aggregator, id, &stats) ? remap(user_data, id) : 0;
        if (new_id)
            add_to_context(copy, new_id, &stats);
    }
    return copy;
}
