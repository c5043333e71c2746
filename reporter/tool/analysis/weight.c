#include "tool/analysis/weight.h"

#include <math.h>
#include <stdio.h>

struct weight weight_from_count(const struct estimate *estimate) {
    if (estimate->variance <= 0 || estimate->samples <= 0)
        return (struct weight){estimate->count, 0};
    /* A sample that represents w blocks adds w(w - 1) to the variance. Only sums are stored, so use
     * the larger of two approximations, both exact if all blocks have the same size. */
    double blocks_per_byte = estimate->count / estimate->bytes;
    double scaled = estimate->variance * blocks_per_byte * blocks_per_byte;
    double uniform = estimate->count * (estimate->count / (double)estimate->samples - 1);
    return (struct weight){estimate->count, fmax(scaled, uniform)};
}

struct weight weight_from_stats(const struct allocation_stats *stats, enum metric metric) {
    const struct estimate *estimate = stats_get_estimate(stats, metric);
    if (!estimate)
        return (struct weight){stats_get_value(stats, metric), 0};
    return metric_counts_blocks(metric) ? weight_from_count(estimate) : weight_from_bytes(estimate);
}

context_weights weight_list_by_context(const struct profile *profile, enum metric metric) {
    size_t count = profile->model->contexts.count;
    /* Few contexts have live blocks, so most pages of this array are never touched. */
    context_weights weights = {memory_allocate(count * sizeof(struct weight)), count, count};
    struct allocation_stats stats;
    for (uint32_t context_id = 1; context_id < count; context_id++)
        if (profile_get_stats(profile, context_id, &stats) && stats_get_value(&stats, metric) != 0)
            weights.items[context_id] = weight_from_stats(&stats, metric);
    return weights;
}

double weight_get_margin(struct weight weight) {
    return estimate_get_error_bytes(&(struct estimate){.variance = weight.variance});
}

struct formatted_value weight_format_value(double value, enum metric metric) {
    if (metric != METRIC_SPAN_TIME)
        return metric_counts_blocks(metric) ? format_count(value) : format_size(value);
    struct formatted_value label;
    snprintf(label.text, sizeof label.text, "%s%.30s", value < 0 ? "-" : "",
             format_duration((uint64_t)fmin(fabs(value), 0x1p63)).text);
    return label;
}

struct formatted_value weight_format_margin(struct weight weight) {
    struct formatted_value label = {""};
    double error = weight_get_margin(weight);
    if (error > 0 && weight.value != 0) {
        double percent = fmin(100 * error / fabs(weight.value), 999);
        snprintf(label.text, sizeof label.text, "±%.*f%%", percent < 0.95 ? 1 : 0,
                 fmax(percent, 0.1));
    }
    return label;
}

struct formatted_value weight_format_estimate(struct weight weight, enum metric metric) {
    struct formatted_value label, error = weight_format_margin(weight);
    snprintf(label.text, sizeof label.text, "%.28s%s%.10s",
             weight_format_value(weight.value, metric).text, *error.text ? " " : "", error.text);
    return label;
}

struct formatted_value weight_format_percent(double part, double total) {
    struct formatted_value label = {"<1%"};
    double percent = total > 0 ? fmin(100 * part / total, 999999) : 0;
    if (percent >= 99.5 && part < total)
        return (struct formatted_value){">99%"};
    if (percent >= 0.5 || part <= 0)
        snprintf(label.text, sizeof label.text, "%.0f%%", percent);
    return label;
}

const char *weight_get_metric_title(enum metric metric) {
    static const char *const titles[METRIC_COUNT] = {
        [METRIC_LIVE_BYTES] = "live bytes",
        [METRIC_LIVE_COUNT] = "live blocks",
        [METRIC_PEAK_BYTES] = "peak bytes",
        [METRIC_PEAK_COUNT] = "peak blocks",
        [METRIC_ALLOCATED_BYTES] = "allocated bytes",
        [METRIC_ALLOCATED_COUNT] = "allocations",
        [METRIC_SPAN_TIME] = "span time",
        [METRIC_RESIDENT_BYTES] = "resident bytes",
        [METRIC_PINNED_BYTES] = "pinned bytes",
    };
    return titles[metric];
}
