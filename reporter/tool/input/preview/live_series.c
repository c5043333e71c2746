#include "tool/input/preview/live_series.h"

#include <string.h>
#include <sys/param.h>

/* The events between two instants, for each context that an instant scans and for each change that
 * it stores. They limit the series to a small share of a replay's time, and to 0.3 bytes per event.
 */
enum { EVENTS_PER_CONTEXT = 8, EVENTS_PER_CHANGE = 128 };

void live_series_add_instant(struct live_series *series, const struct aggregator *aggregator,
                             uint64_t time_ns, uint64_t position, uint64_t end_ns) {
    size_t previous_count = series->changes.count, context_count = aggregator->rows.count;
    array_extend(&series->last_bytes, context_count);
    for (uint32_t id = 1; id < context_count; id++) {
        double bytes = aggregator_get_running_bytes(aggregator, HISTOGRAM_BUCKETS + (size_t)id);
        if (bytes == series->last_bytes.items[id])
            continue;
        series->last_bytes.items[id] = bytes;
        /* Its `live` includes the blocks of a process that has ended. */
        struct allocation_stats stats = {};
        if (bytes > 0)
            aggregator_get_stats(aggregator, id, &stats);
        array_push(&series->changes, (struct live_change){id, stats.live});
    }
    array_push(&series->instants, (struct live_instant){time_ns, series->changes.count});
    series->due_ns = time_ns + end_ns / TIMELINE_POINTS;
    series->due_position = position + EVENTS_PER_CONTEXT * context_count +
                           EVENTS_PER_CHANGE * (series->changes.count - previous_count);
}

void live_series_free(struct live_series *series) {
    array_free(&series->instants);
    array_free(&series->changes);
    array_free(&series->last_bytes);
    *series = (struct live_series){};
}

enum context_role { ROLE_REJECTED, ROLE_HEAP, ROLE_MAPPED, ROLE_COUNT };

struct preview_builder {
    const struct live_series *series;
    const struct profile *unfiltered;
    struct aggregator *aggregator;
    size_t context_count;
    unsigned char *roles;  /* by context id */
    struct estimate *live; /* by context id, after the first `change_count` changes */
    size_t change_count;
    double total_bytes[ROLE_COUNT];
};

static void apply_changes(struct preview_builder *builder, size_t change_count) {
    for (; builder->change_count < change_count; builder->change_count++) {
        const struct live_change *change = &builder->series->changes.items[builder->change_count];
        struct estimate *live = &builder->live[change->context_id];
        builder->total_bytes[builder->roles[change->context_id]] +=
            change->live.bytes - live->bytes;
        *live = change->live;
    }
}

/* Sets the roles, and returns the accepted part of the unfiltered peak. */
static double classify_contexts(struct preview_builder *builder, struct filter *filter) {
    double peak_bytes = 0;
    for (uint32_t id = 1; id < builder->context_count; id++) {
        struct allocation_stats stats;
        if (!filter_accepts_context(filter, id))
            continue;
        if (profile_get_stats(builder->unfiltered, id, &stats)) {
            builder->roles[id] = ROLE_HEAP;
            peak_bytes += stats.peak.bytes;
        } else if (profile_get_mapped_stats(builder->unfiltered, id, &stats)) {
            builder->roles[id] = ROLE_MAPPED;
        }
    }
    return peak_bytes;
}

/* Fills the timeline. Returns the earliest instant with the most bytes, or NULL if none has more
 * than `*peak_bytes`, which it updates. */
static const struct live_instant *build_timeline(struct preview_builder *builder,
                                                 double *peak_bytes) {
    const struct live_instant *instant = builder->series->instants.items, *highest = nullptr;
    const struct live_instant *end = instant + builder->series->instants.count;
    const double *total_bytes = builder->total_bytes;
    for (size_t step = 0; step < builder->unfiltered->timeline.count; step++) {
        const struct timeline_point *limit = &builder->unfiltered->timeline.items[step];
        struct timeline_point point = {limit->time_ns, total_bytes[ROLE_HEAP],
                                       total_bytes[ROLE_MAPPED], limit->usage};
        for (; instant < end && instant->time_ns < point.time_ns; instant++) {
            apply_changes(builder, instant->change_count);
            timeline_point_merge_max(&point, &(struct timeline_point){0, total_bytes[ROLE_HEAP],
                                                                      total_bytes[ROLE_MAPPED]});
            if (total_bytes[ROLE_HEAP] > *peak_bytes) {
                *peak_bytes = total_bytes[ROLE_HEAP];
                highest = instant;
            }
        }
        point.live_bytes = MIN(point.live_bytes, limit->live_bytes);
        array_push(&builder->aggregator->checkpoint_points, point);
    }
    return highest;
}

/* If `peak` is NULL, each context keeps its part of the unfiltered peak. */
static void copy_totals(struct preview_builder *builder, const struct live_instant *peak) {
    const struct aggregator *unfiltered = (const struct aggregator *)builder->unfiltered;
    memset(builder->live, 0, builder->context_count * sizeof *builder->live);
    builder->change_count = 0;
    apply_changes(builder, peak ? peak->change_count : 0);
    for (uint32_t id = 1; id < builder->context_count; id++) {
        struct allocation_stats stats;
        if (builder->roles[id] == ROLE_REJECTED || !aggregator_get_stats(unfiltered, id, &stats))
            continue;
        if (peak && builder->roles[id] == ROLE_HEAP)
            stats.peak = builder->live[id];
        aggregator_add_totals(builder->aggregator, id, &stats, ~0U);
        if (stats.live.samples == 0)
            continue;
        struct extra_counters *extras =
            aggregator_get_extra(builder->aggregator, HISTOGRAM_BUCKETS + (size_t)id);
        extras->unfreed = stats.live;
        extras->resident = stats.resident;
        extras->pinned = stats.pinned;
    }
}

/* Copies the values that no filter by stack or thread changes. */
static void copy_overview(struct profile *preview, const struct profile *unfiltered) {
    preview->capabilities = unfiltered->capabilities;
    preview->complete = unfiltered->complete;
    preview->has_graph = unfiltered->has_graph;
    preview->lost_events = unfiltered->lost_events;
    memcpy(preview->misuses, unfiltered->misuses, sizeof preview->misuses);
    preview->start_ns = unfiltered->start_ns;
    preview->end_ns = unfiltered->end_ns;
    for (size_t i = 0; i < unfiltered->annotations.count; i++)
        array_push(&preview->annotations, unfiltered->annotations.items[i]);
    preview->annotations_dropped = unfiltered->annotations_dropped;
    preview->defects = unfiltered->defects;
    preview->running_count = unfiltered->running_count;
    preview->exited_count = unfiltered->exited_count;
    preview->has_resident_bytes = unfiltered->has_resident_bytes;
    preview->has_pinned_bytes = unfiltered->has_pinned_bytes;
    array_extend(&preview->residents, unfiltered->residents.count);
}

struct profile *live_series_build_preview(const struct live_series *series,
                                          const struct profile *unfiltered, struct filter *filter) {
    size_t context_count = unfiltered->model->contexts.count;
    struct aggregator *aggregator = aggregator_new(unfiltered->model, false);
    struct preview_builder builder = {series,
                                      unfiltered,
                                      aggregator,
                                      context_count,
                                      memory_allocate(context_count),
                                      memory_allocate(context_count * sizeof(struct estimate))};
    double peak_bytes = classify_contexts(&builder, filter);
    const struct live_instant *peak = build_timeline(&builder, &peak_bytes);
    copy_totals(&builder, peak);
    memory_free(builder.roles);
    memory_free(builder.live);

    aggregator->heap.peak_bytes = peak_bytes;
    aggregator->heap.peak_ns = peak ? peak->time_ns : unfiltered->peak_ns;
    aggregator->mapped.peak_ns = unfiltered->mapped_peak_ns;
    copy_overview(&aggregator->profile, unfiltered);
    struct profile *preview = aggregator_get_profile(aggregator);
    preview->is_preview = true;
    return preview;
}
