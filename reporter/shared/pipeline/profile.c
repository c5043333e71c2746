/* Accessors of a profile, which is the first member of its aggregator. */
#include "shared/pipeline/aggregator.h"

void stats_add(struct allocation_stats *sum, const struct allocation_stats *part) {
    estimate_add(&sum->allocated, &part->allocated);
    estimate_add(&sum->live, &part->live);
    estimate_add(&sum->peak, &part->peak);
    estimate_add(&sum->short_lived, &part->short_lived);
    estimate_add(&sum->resident, &part->resident);
    estimate_add(&sum->pinned, &part->pinned);
    sum->span_count += part->span_count;
    sum->span_self_ns += part->span_self_ns;
}

const struct estimate *stats_get_estimate(const struct allocation_stats *stats,
                                          enum metric metric) {
    if (metric == METRIC_SPAN_TIME)
        return nullptr;
    if (metric_needs_resident_scan(metric))
        return metric == METRIC_RESIDENT_BYTES ? &stats->resident : &stats->pinned;
    if (metric == METRIC_LIVE_BYTES || metric == METRIC_LIVE_COUNT)
        return &stats->live;
    return metric == METRIC_PEAK_BYTES || metric == METRIC_PEAK_COUNT ? &stats->peak
                                                                      : &stats->allocated;
}

bool metric_counts_blocks(enum metric metric) {
    return metric == METRIC_LIVE_COUNT || metric == METRIC_PEAK_COUNT ||
           metric == METRIC_ALLOCATED_COUNT;
}

double stats_get_value(const struct allocation_stats *stats, enum metric metric) {
    if (metric == METRIC_SPAN_TIME)
        return (double)stats->span_self_ns;
    const struct estimate *estimate = stats_get_estimate(stats, metric);
    return metric_counts_blocks(metric) ? estimate->count : estimate->bytes;
}

static bool get_stats_in_total(const struct profile *profile, uint32_t context_id, bool mapped,
                               struct allocation_stats *stats) {
    const struct aggregator *aggregator = (const struct aggregator *)profile;
    bool in_other_total = context_id < aggregator->rows.count &&
                          !(aggregator->rows.items[context_id].kind & ROW_MAPPED) == mapped;
    return aggregator_get_stats(aggregator, in_other_total ? 0 : context_id, stats);
}

bool profile_get_stats(const struct profile *profile, uint32_t context_id,
                       struct allocation_stats *stats) {
    return get_stats_in_total(profile, context_id, false, stats);
}

bool profile_get_mapped_stats(const struct profile *profile, uint32_t context_id,
                              struct allocation_stats *stats) {
    return get_stats_in_total(profile, context_id, true, stats);
}

bool profile_supports_metric(const struct profile *profile, enum metric metric,
                             struct error *error) {
    const struct estimate *estimate = stats_get_estimate(&profile->total, metric);
    const char *reason = profile->limitation;
    if (metric_counts_blocks(metric) && !(profile->capabilities & CAPABILITY_COUNTS))
        return error_set(error,
                         "the input has weights but no counts of blocks; use a bytes metric");
    if (metric_needs_resident_scan(metric) && !profile->has_resident_bytes)
        return error_set(error, "resident pages are counted only at a snapshot or at the exit of a "
                                "process that is not brief, and the input lacks that count; use "
                                "`heaptap snapshot`, or select a process with --process");
    if (metric == METRIC_PINNED_BYTES && !profile->has_pinned_bytes)
        return error_set(error,
                         "pinned bytes are attributed only for glibc's malloc, at a snapshot "
                         "or at an exit with much slack; use `heaptap snapshot`");
    if (!estimate && !(profile->capabilities & CAPABILITY_TIMES))
        return error_set(error, "the input has no times, and so no spans; use a bytes metric");
    if (estimate == &profile->total.peak && !(profile->capabilities & CAPABILITY_PEAK))
        return error_set(error, "the peak is not known: %s",
                         reason ? reason : "the input does not record it; use --metric live-bytes");
    if (estimate == &profile->total.allocated && !(profile->capabilities & CAPABILITY_ALLOCATED))
        return error_set(error, "the allocation totals are not known: %s",
                         reason ? reason : "the input does not record it; use --metric live-bytes");
    return true;
}

const struct estimate *profile_get_process_peak(const struct profile *profile, uint32_t process) {
    return process < profile->process_peaks.count && profile->process_peaks.items[process].is_known
               ? &profile->process_peaks.items[process].peak
               : nullptr;
}

void profile_free(struct profile *profile) {
    struct aggregator *aggregator = (struct aggregator *)profile;
    if (!aggregator)
        return;
    array_free(&profile->timeline);
    array_free(&profile->annotations);
    array_free(&profile->process_peaks);
    live_history_free(&profile->history);
    for (size_t i = 0; i < profile->residents.count; i++) {
        array_free(&profile->residents.items[i].arenas);
        array_free(&profile->residents.items[i].size_classes);
        array_free(&profile->residents.items[i].pinning_samples);
    }
    array_free(&profile->residents);
    array_free(&aggregator->rows);
    array_free(&aggregator->estimates);
    array_free(&aggregator->extras);
    array_free(&aggregator->extra_ids);
    array_free(&aggregator->processes);
    array_free(&aggregator->points);
    array_free(&aggregator->checkpoint_points);
    memory_free(aggregator);
}
