/* Builds a profile from events in one pass, in memory proportional to the number of contexts.
 *
 * The peak by context needs no copying: each new peak starts an epoch, and a row saves its live
 * counters as its peak before its first change in an epoch. */
#pragma once
#include "shared/pipeline/profile.h"

enum row_flag {
    ROW_INITIALIZED = 1,
    ROW_ESTIMATED = 2, /* its blocks are weighted, and counted in its `estimate` */
    ROW_MAPPED = 4,
    ROW_UNCOUNTED = 8,   /* its blocks are live, but were allocated elsewhere */
    ROW_HAS_TOTALS = 16, /* from a checkpoint: totals are given, and blocks only add to `unfreed` */
};

/* Bytes and a count of blocks, which one instruction adds. */
typedef uint64_t exact_sum [[gnu::vector_size(16), gnu::aligned(8)]];

/* The counters of a context or a size class. They may wrap: live is allocated minus freed. */
struct counter_row {
    uint32_t epoch;
    uint32_t kind : 5, estimate : 27;    /* enum row_flag; 1 + an index into `estimates`, or 0 */
    exact_sum allocated, freed[2], peak; /* freed[1] counts the short-lived blocks */
};

struct estimated_counters {
    struct estimate allocated, short_lived, live, peak;
    uint32_t epoch;
};

/* Counters that few rows need. */
struct extra_counters {
    struct estimate unfreed, resident, pinned;
    uint64_t span_count, span_self_ns;
};

/* A recent result of estimate_sampled_block. */
struct cached_weight {
    uint64_t size, rate_bytes;
    struct estimate weight;
};

enum { WEIGHT_CACHE_BITS = 6 };

/* The live bytes of the heap or the mappings, with their peak and the maximum in this step. */
struct peak_counter {
    double live_bytes, peak_bytes, step_max_bytes;
    uint64_t peak_ns;
    uint32_t epoch;
};

struct aggregated_process {
    struct memory_usage usage;
    bool has_totals;
};

/* Embed one as the first member. `expire` runs before the first event at or after `due_ns` is
 * counted, and must advance `due_ns`. */
struct aggregator_timer {
    void (*expire)(struct aggregator_timer *, uint64_t time_ns);
    uint64_t due_ns;
};

/* Private, but for `profile`, `timer` and `heap`. */
struct aggregator {
    struct profile profile;
    struct aggregator_timer *timer; /* may be NULL */
    bool mapped_in_total;
    struct peak_counter heap, mapped;
    uint64_t step_ns, step_end_ns;
    struct memory_usage usage;
    ARRAY(struct counter_row) rows; /* by context id */
    struct counter_row sizes[HISTOGRAM_BUCKETS];
    exact_sum exact_lifetimes[HISTOGRAM_BUCKETS];
    struct estimate estimated_lifetimes[HISTOGRAM_BUCKETS];
    ARRAY(struct estimated_counters) estimates;
    struct cached_weight weights[1 << WEIGHT_CACHE_BITS];
    ARRAY(struct extra_counters) extras;
    ARRAY(uint32_t) extra_ids; /* by size class, or by HISTOGRAM_BUCKETS + context id */
    ARRAY(struct aggregated_process) processes;
    ARRAY(struct timeline_point) points;            /* from events; the last is incomplete */
    ARRAY(struct timeline_point) checkpoint_points; /* from checkpoints */
};

/* The caller frees it with profile_free(&aggregator->profile). */
struct aggregator *aggregator_new(struct model *model, bool mapped_in_total);
/* Records any event other than an allocation or a free. */
void aggregator_record_event(struct aggregator *aggregator, const struct event *event);
/* The fast path of aggregator_record_event for EVENT_SPAN_END. */
void aggregator_record_span(struct aggregator *aggregator, const struct event *end);
/* Counts `block` as live at the end, and subtracts it from the running total. */
void aggregator_record_unfreed(struct aggregator *aggregator, const struct block *block);
/* Only subtracts `block` from the running total. */
void aggregator_discard_block(struct aggregator *aggregator, const struct block *block);
/* The running total of a size class, or of the context `key` - HISTOGRAM_BUCKETS. */
double aggregator_get_running_bytes(const struct aggregator *aggregator, size_t key);
/* Subtracts the memory usage of a process that has ended. */
void aggregator_end_process(struct aggregator *aggregator, uint32_t process);
/* Counts the lifetime of a freed block, but leaves the block in the running total. */
void aggregator_record_lifetime(struct aggregator *aggregator, const struct block *block,
                                uint64_t time_ns);
/* Zeroes the peak values of a finished aggregator, for inputs that cannot determine them. */
void aggregator_clear_peak(struct aggregator *aggregator);
/* Brings the profile up to date. More events may follow. */
struct profile *aggregator_get_profile(struct aggregator *aggregator);

/* --- Precomputed totals: aggregator_totals.c --- */

/* Declares that `process` comes with totals, so its blocks count only as unfreed. Call it first. */
void aggregator_expect_totals(struct aggregator *aggregator, uint32_t process);
/* Adds a checkpoint's values that are not per context, except annotations and lost events; its time
 * 0 is `offset_ns`. Returns a mask of its peaks that are the highest so far: 1 for the heap, 2 for
 * the mappings. Such a peak is the run's peak only if no other process ran concurrently. */
unsigned aggregator_add_overview(struct aggregator *aggregator, const struct profile *overview,
                                 uint64_t offset_ns, uint64_t run_end_ns);
/* Adds a context's allocated, short-lived and span totals, and its peak if `peaks` has it. */
void aggregator_add_totals(struct aggregator *aggregator, uint32_t context_id,
                           const struct allocation_stats *totals, unsigned peaks);
/* Returns a context's new id, or 0 to omit it. */
typedef uint32_t context_mapper(void *user_data, uint32_t context_id);
/* Copies the aggregator for another model. */
struct aggregator *aggregator_copy(const struct aggregator *aggregator, struct model *model,
                                   context_mapper *remap, void *user_data);
/* A context's statistics, whether it counts as heap or as mapped. False if they are all zero. */
bool aggregator_get_stats(const struct aggregator *aggregator, uint32_t context_id,
                          struct allocation_stats *stats);

/* --- Blocks. Times must not decrease. --- */

/* For the aggregator's source files and the inline functions below. */
struct counter_row *aggregator_get_row(struct aggregator *aggregator, uint32_t context_id);
struct estimated_counters *aggregator_get_estimated(struct aggregator *aggregator,
                                                    struct counter_row *row, uint32_t epoch);
struct extra_counters *aggregator_get_extra(struct aggregator *aggregator, size_t key);
void aggregator_advance_timeline(struct aggregator *aggregator, uint64_t time_ns);
/* These take values, so that the caller's block stays in registers. */
bool aggregator_alloc_slow_path(struct aggregator *aggregator, uint32_t context_id, uint64_t size,
                                double weight_bytes, uint64_t time_ns);
void aggregator_free_slow_path(struct aggregator *aggregator, uint32_t context_id, uint64_t size,
                               double weight_bytes, uint64_t lifetime_ns);

/* Uses the exponent of a double, because counting leading zeros is slow on some processors. */
static inline unsigned get_histogram_bucket(uint64_t value) {
    union {
        double real;
        uint64_t bits;
    } number = {(double)(int64_t)value + 0.5};
    return (unsigned)((number.bits >> 52) - 1022) % HISTOGRAM_BUCKETS;
}

static inline void aggregator_advance_time(struct aggregator *aggregator, uint64_t time_ns) {
    if (__builtin_expect(time_ns >= aggregator->step_end_ns, 0))
        aggregator_advance_timeline(aggregator, time_ns);
}

static inline exact_sum row_get_live(const struct counter_row *row) {
    return row->allocated - row->freed[0] - row->freed[1];
}

static inline struct counter_row *row_enter_epoch(struct counter_row *row, uint32_t epoch) {
    if (__builtin_expect(row->epoch != epoch, 0)) {
        row->epoch = epoch;
        row->peak = row_get_live(row);
    }
    return row;
}

/* Adds to the allocated, short-lived and live values independently. */
static inline void row_add(struct counter_row *row, exact_sum allocated, exact_sum short_lived,
                           exact_sum live) {
    row->allocated += allocated;
    row->freed[1] += short_lived;
    row->freed[0] += allocated - short_lived - live;
}

/* Returns whether `bytes` is a new peak. */
static inline bool peak_counter_raise(struct peak_counter *counter, double bytes,
                                      uint64_t time_ns) {
    if (bytes <= counter->peak_bytes)
        return false;
    counter->peak_bytes = bytes;
    counter->peak_ns = time_ns;
    counter->epoch++;
    return true;
}

/* Likewise. The maximum of a step is never above the peak. */
static inline bool peak_counter_add(struct peak_counter *counter, double bytes, uint64_t time_ns) {
    bytes = counter->live_bytes += bytes;
    if (bytes <= counter->step_max_bytes)
        return false;
    counter->step_max_bytes = bytes;
    return peak_counter_raise(counter, bytes, time_ns);
}

static inline bool aggregator_has_fast_path(const struct aggregator *aggregator,
                                            uint32_t context_id) {
    return __builtin_expect(context_id < aggregator->rows.count &&
                                aggregator->rows.items[context_id].kind == ROW_INITIALIZED,
                            1);
}

/* These two follow aggregator_advance_time. The first returns whether the heap has a new peak.
 * Without `with_histograms` they are much faster, but leave the profile's histograms invalid,
 * except for the `allocated` of `by_size`. */
HOT_PATH_INLINE static bool aggregator_count_alloc(struct aggregator *aggregator,
                                                   const struct block *block, uint64_t time_ns,
                                                   bool with_histograms) {
    uint64_t size = block->size;
    if (!aggregator_has_fast_path(aggregator, block->context_id))
        return aggregator_alloc_slow_path(aggregator, block->context_id, size, block->weight_bytes,
                                          time_ns);
    exact_sum delta = {size, 1};
    uint32_t epoch = aggregator->heap.epoch;
    row_enter_epoch(&aggregator->rows.items[block->context_id], epoch)->allocated += delta;
    struct counter_row *size_row = &aggregator->sizes[get_histogram_bucket(size)];
    (with_histograms ? row_enter_epoch(size_row, epoch) : size_row)->allocated += delta;
    return peak_counter_add(&aggregator->heap, (double)(int64_t)size, time_ns);
}

HOT_PATH_INLINE static void aggregator_count_free(struct aggregator *aggregator,
                                                  const struct block *block, uint64_t lifetime_ns,
                                                  bool with_histograms) {
    uint64_t size = block->size;
    if (!aggregator_has_fast_path(aggregator, block->context_id)) {
        aggregator_free_slow_path(aggregator, block->context_id, size, block->weight_bytes,
                                  lifetime_ns);
        return;
    }
    exact_sum delta = {size, 1};
    uint32_t epoch = aggregator->heap.epoch;
    bool is_short = lifetime_ns <= SHORT_LIVED_NS;
    row_enter_epoch(&aggregator->rows.items[block->context_id], epoch)->freed[is_short] += delta;
    aggregator->heap.live_bytes -= (double)(int64_t)size;
    if (!with_histograms)
        return;
    row_enter_epoch(&aggregator->sizes[get_histogram_bucket(size)], epoch)->freed[is_short] +=
        delta;
    aggregator->exact_lifetimes[get_histogram_bucket(lifetime_ns)] += delta;
}

HOT_PATH_INLINE static bool aggregator_record_alloc(struct aggregator *aggregator,
                                                    const struct block *block, uint64_t time_ns) {
    aggregator_advance_time(aggregator, time_ns);
    return aggregator_count_alloc(aggregator, block, time_ns, true);
}

HOT_PATH_INLINE static void aggregator_record_free(struct aggregator *aggregator,
                                                   const struct block *block, uint64_t time_ns) {
    aggregator_advance_time(aggregator, time_ns);
    aggregator_count_free(aggregator, block, time_ns - block->allocation_time_ns, true);
}

static inline void memory_usage_add(struct memory_usage *sum, const struct memory_usage *part,
                                    int sign) {
    sum->resident += (uint64_t)sign * part->resident;
    sum->resident_files += (uint64_t)sign * part->resident_files;
    sum->resident_profiler += (uint64_t)sign * part->resident_profiler;
    sum->resident_mapped += (uint64_t)sign * part->resident_mapped;
    sum->resident_heap += (uint64_t)sign * part->resident_heap;
    sum->proportional += (uint64_t)sign * part->proportional;
    /* Processes reach their maxima at different times. */
    if (part->high_water > sum->high_water)
        sum->high_water = part->high_water;
}

/* Keeps the sample that best explains RSS. RSS seldom shrinks, so its maximum is often at the end,
 * after everything was freed. A nearly equal sample with more live bytes is preferred. */
static inline void profile_update_resident_sample(struct profile *profile,
                                                  const struct memory_usage *usage,
                                                  double live_bytes, double mapped_bytes,
                                                  uint64_t time_ns) {
    double resident[] = {(double)profile->usage_at_max_resident.resident, (double)usage->resident};
    double live[] = {profile->live_bytes_at_max_resident, live_bytes};
    for (size_t i = 0; i < 2; i++)
        resident[i] += (live[i] < resident[i] ? live[i] : resident[i]) / 64;
    if (resident[1] > resident[0]) {
        profile->usage_at_max_resident = *usage;
        profile->max_resident_ns = round_down_to_tick(time_ns);
        profile->live_bytes_at_max_resident = live_bytes;
        profile->mapped_bytes_at_max_resident = mapped_bytes;
    }
}

/* Sets each value of `point` to the maximum of itself and that of `other`. */
static inline void timeline_point_merge_max(struct timeline_point *point,
                                            const struct timeline_point *other) {
    if (other->live_bytes > point->live_bytes)
        point->live_bytes = other->live_bytes;
    if (other->mapped_bytes > point->mapped_bytes)
        point->mapped_bytes = other->mapped_bytes;
    if (other->usage.resident > point->usage.resident)
        point->usage = other->usage;
}
