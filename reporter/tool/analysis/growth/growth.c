#include "tool/analysis/growth/growth.h"

#include <math.h>
#include <stdio.h>

enum {
    LAST_POINT = HISTORY_POINTS - 1,
    LATEST_WINDOW_START = LAST_POINT - 5, /* the shortest window is 7% of the run */
    MIN_SAMPLES = 8,
    MIN_RATE_SAMPLES = 25, /* for a rate with a standard error of 20% */
};

/* A site's live bytes at each time, and their running maximum: only a new maximum is growth. */
struct curve {
    const uint64_t *times_ns;
    struct history_row live, maximum;
    const struct allocation_stats *stats;
    const struct profile *corroboration; /* if not NULL, its timeline must show the gain too */
};

static struct curve make_curve(const struct history_table *table, const struct history_row *live,
                               const struct allocation_stats *stats) {
    struct curve curve = {table->times_ns, *live, *live, stats};
    for (size_t i = 1; i < HISTORY_POINTS; i++)
        curve.maximum.bytes[i] = fmax(curve.maximum.bytes[i - 1], live->bytes[i]);
    return curve;
}

static double get_window_ns(const struct curve *curve, size_t start) {
    return (double)(curve->times_ns[LAST_POINT] - curve->times_ns[start]);
}

/* Interpolates the maximum at `fraction` of the window from point `start` to the end. */
static double interpolate_maximum(const struct curve *curve, size_t start, double fraction) {
    double age_ns = get_window_ns(curve, start) * (1 - fraction);
    size_t point = start;
    while (point < LAST_POINT && get_window_ns(curve, point + 1) >= age_ns)
        point++;
    const double *maximum = &curve->maximum.bytes[point];
    if (point == LAST_POINT)
        return maximum[0];
    double weight = (get_window_ns(curve, point) - age_ns) /
                    (get_window_ns(curve, point) - get_window_ns(curve, point + 1));
    return maximum[0] + weight * (maximum[1] - maximum[0]);
}

/* Whether three of the window's four quarters, including the last, have a share of the gain. That
 * excludes a warm-up that has ended, and a single step. */
static bool is_gain_spread(const struct curve *curve, size_t start, double gain_bytes) {
    int quarter_count = 0;
    bool has_share = false;
    for (int i = 0; i < 4; i++) {
        has_share = interpolate_maximum(curve, start, (i + 1) / 4.0) -
                        interpolate_maximum(curve, start, i / 4.0) >=
                    gain_bytes / 12;
        quarter_count += has_share;
    }
    return has_share && quarter_count >= 3;
}

/* Whether the gain is unlikely to be the fluctuation of a steady working set. */
static bool is_gain_significant(const struct curve *curve, size_t start, double gain_bytes) {
    const double *live = curve->live.bytes, *maximum = curve->maximum.bytes;
    int rise_count = 0;
    bool is_monotonic = true;
    for (size_t i = start + 1; i < HISTORY_POINTS; i++) {
        rise_count += maximum[i] > maximum[i - 1];
        is_monotonic &= live[i] >= live[i - 1];
    }
    const struct estimate *now = &curve->stats->live, *allocated = &curve->stats->allocated;
    /* The fewer the new maxima, the larger the gain must be. */
    double min_share = rise_count >= 10 || allocated->samples == now->samples ? 0
                       : rise_count >= 6                                      ? 0.125
                                                                              : 0.5;
    if (rise_count < 3)
        return false;
    if (is_monotonic && gain_bytes >= min_share * live[LAST_POINT])
        return true;
    /* Four standard deviations, if the number of live samples has a Poisson distribution. */
    double sample_bytes = fmax(now->variance / now->bytes, now->bytes / (double)now->samples);
    return gain_bytes > 4 * sqrt((live[LAST_POINT] + maximum[start]) * sample_bytes);
}

/* The lowest value of the timeline's steps that overlap a period; infinite if there is none. */
static double find_lowest_live_bytes(const struct profile *profile, uint64_t from_ns,
                                     uint64_t to_ns) {
    double bytes = INFINITY;
    for (size_t i = 0; i < profile->timeline.count; i++) {
        const struct timeline_point *point = &profile->timeline.items[i];
        if (point->time_ns > from_ns)
            bytes = fmin(bytes, point->live_bytes);
        if (point->time_ns > to_ns)
            break;
    }
    return bytes;
}

/* The points can catch a periodic batch at ever later phases. The timeline has no such aliasing, so
 * its troughs must rise too, and the site must not have been larger at the peak. */
static bool is_gain_in_timeline(const struct curve *curve, size_t start, double gain_bytes) {
    uint64_t start_ns = curve->times_ns[start],
             quarter_ns = (uint64_t)get_window_ns(curve, start) / 4;
    const struct profile *profile = curve->corroboration;
    if (profile && profile->peak_ns >= curve->times_ns[0] &&
        curve->stats->peak.bytes > curve->live.bytes[LAST_POINT] + gain_bytes / 4)
        return false;
    return !profile ||
           find_lowest_live_bytes(profile, start_ns + 3 * quarter_ns,
                                  start_ns + 4 * quarter_ns - 1) >=
               find_lowest_live_bytes(profile, start_ns + quarter_ns, start_ns + 3 * quarter_ns) +
                   gain_bytes / 4;
}

/* The rate over the window's last quarter, or over more if that has too few samples. */
static double get_recent_rate(const struct curve *curve, size_t start) {
    const struct estimate *now = &curve->stats->live;
    for (double fraction = 0.25;; fraction *= 2) {
        double gain_bytes =
            curve->maximum.bytes[LAST_POINT] - interpolate_maximum(curve, start, 1 - fraction);
        if (fraction == 1 || gain_bytes >= MIN_RATE_SAMPLES * now->variance / now->bytes)
            return gain_bytes * 1e9 / (fraction * get_window_ns(curve, start));
    }
}

/* Returns the rate in the longest window that has growth and starts by point `last_start`, or 0. */
static double find_growth(const struct curve *curve, size_t last_start) {
    const double *maximum = curve->maximum.bytes;
    double final_bytes = curve->live.bytes[LAST_POINT];
    for (size_t start = 0; start <= last_start && get_window_ns(curve, start) > 0; start++) {
        double gain_bytes = final_bytes - maximum[start];
        if (gain_bytes <= 0 || maximum[LAST_POINT] - final_bytes > gain_bytes / 4)
            return 0;
        if (is_gain_spread(curve, start, gain_bytes) &&
            is_gain_significant(curve, start, gain_bytes) &&
            is_gain_in_timeline(curve, start, gain_bytes)) {
            while (maximum[start + 1] == maximum[start])
                start++;
            return get_window_ns(curve, start) > 0 ? get_recent_rate(curve, start) : 0;
        }
    }
    return 0;
}

/* Without the freed blocks, a site's earlier live bytes are known only within bounds. */
static double infer_growth(const struct profile *profile, const struct heap_history *heap,
                           const struct curve *lower) {
    const struct allocation_stats *stats = lower->stats;
    double freed_bytes = profile->capabilities & CAPABILITY_ALLOCATED
                             ? fmax(stats->allocated.bytes - stats->live.bytes, 0)
                             : INFINITY;
    struct history_row upper;
    double final_bytes = lower->live.bytes[LAST_POINT];
    if (final_bytes <= 0)
        return 0;
    for (size_t i = 0; i < HISTORY_POINTS; i++)
        upper.bytes[i] =
            fmin(lower->live.bytes[i] + fmin(freed_bytes, heap->freed_later.bytes[i]), final_bytes);
    upper.bytes[LAST_POINT] = final_bytes;
    struct curve curve = make_curve(&profile->history.unfreed, &upper, stats);
    double rate = profile->history.selects_by_time ? 0 : find_growth(&curve, LATEST_WINDOW_START);
    if (rate > 0 || stats->live.samples < MIN_SAMPLES)
        return rate;
    /* Unfreed blocks of every age are a leak, or a cache with random eviction in a steady heap. */
    if (find_growth(lower, 0) <= 0)
        return 0;
    /* The last quarter also has the site's working set, so the rate is that of the two before. */
    rate = 2 * (interpolate_maximum(lower, 0, 0.75) - interpolate_maximum(lower, 0, 0.25)) /
           get_window_ns(lower, 0);
    return heap->late_gain_bytes >= rate * get_window_ns(lower, 0) / 4 ? rate * 1e9 : 0;
}

double growth_compute_rate(const struct profile *profile, const struct heap_history *heap,
                           const struct site_history *history,
                           const struct allocation_stats *stats) {
    if (stats->live.bytes <= 0 ||
        (stats->live.samples < MIN_SAMPLES && stats->allocated.samples < MIN_SAMPLES))
        return 0;
    struct history_row unfreed = history->unfreed;
    for (size_t i = 1; i < HISTORY_POINTS; i++)
        unfreed.bytes[i] += unfreed.bytes[i - 1];
    struct curve lower = make_curve(&profile->history.unfreed, &unfreed, stats);
    struct curve measured = make_curve(&profile->history.measured, &history->measured, stats);
    /* A site that frees most of its blocks, and keeps no old ones, may be running batches. */
    if (isfinite(heap->late_gain_bytes) && stats->allocated.bytes > 2 * stats->live.bytes &&
        find_growth(&lower, 0) <= 0)
        measured.corroboration = profile;
    double rate = find_growth(&measured, LATEST_WINDOW_START);
    bool is_measured = profile->history.covers_run &&
                       history->measured.bytes[LAST_POINT] >= unfreed.bytes[LAST_POINT] / 2;
    return rate > 0 || is_measured ? rate : infer_growth(profile, heap, &lower);
}

static void add_row(struct history_row *sum, const struct history_table *table, size_t key) {
    if (key >= table->row_ids.count || !table->row_ids.items[key])
        return;
    for (size_t i = 0; i < HISTORY_POINTS; i++)
        sum->bytes[i] += table->rows.items[table->row_ids.items[key] - 1].bytes[i];
}

void growth_add_rows(struct site_history *history, const struct profile *profile, size_t key) {
    add_row(&history->measured, &profile->history.measured, key);
    add_row(&history->unfreed, &profile->history.unfreed, key);
}

struct heap_history growth_summarize_heap(const struct profile *profile, bool mapped) {
    const uint64_t *times_ns = profile->history.unfreed.times_ns;
    struct heap_history heap = {.late_gain_bytes = INFINITY};
    double unfreed_bytes = 0;
    for (size_t i = 0; i < HISTORY_POINTS; i++) {
        unfreed_bytes += profile->history.unfreed_total.bytes[i];
        heap.freed_later.bytes[i] =
            mapped ? INFINITY
                   : fmax(find_lowest_live_bytes(profile, times_ns[i], times_ns[i]) - unfreed_bytes,
                          0);
    }
    /* Minima over periods, because a step of the timeline has its highest value. */
    double middle_bytes = find_lowest_live_bytes(profile, times_ns[2], times_ns[4]);
    double late_bytes = find_lowest_live_bytes(profile, times_ns[7], times_ns[LAST_POINT - 1]);
    if (!mapped && isfinite(middle_bytes) && isfinite(late_bytes))
        heap.late_gain_bytes = late_bytes - middle_bytes;
    return heap;
}

struct formatted_value growth_format_rate(double bytes_per_second) {
    bool is_slow = bytes_per_second < 100;
    struct formatted_value label;
    snprintf(label.text, sizeof label.text, "+%.30s/%s",
             format_size(bytes_per_second * (is_slow ? 3600 : 1)).text, is_slow ? "h" : "s");
    return label;
}
