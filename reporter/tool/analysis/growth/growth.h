/* Decides from a profile's live_history whether a site is still growing (docs/services.md). */
#pragma once
#include "shared/core/units.h"
#include "shared/pipeline/profile.h"

/* The sums of a site's rows in the two tables of a live_history. */
struct site_history {
    struct history_row measured, unfreed;
};

/* What the profile's timeline says about the whole heap, at the times of `history.unfreed`. */
struct heap_history {
    struct history_row freed_later; /* bounds the bytes that were then live and are since freed */
    double late_gain_bytes;         /* over the second half of the run; infinite if unknown */
};

/* For `mapped` sites, which are not part of the heap, every value is unknown. */
struct heap_history growth_summarize_heap(const struct profile *profile, bool mapped);
/* Adds the rows with `key` of the profile's history to `history`. */
void growth_add_rows(struct site_history *history, const struct profile *profile, size_t key);
/* Returns the site's recent growth in bytes per second, or 0 if it is not growing. */
double growth_compute_rate(const struct profile *profile, const struct heap_history *heap,
                           const struct site_history *history,
                           const struct allocation_stats *stats);
/* "+8.0 MiB/s"; a slow rate is per hour. */
struct formatted_value growth_format_rate(double bytes_per_second);
