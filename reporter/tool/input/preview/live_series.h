/* The live bytes of each context at a few hundred instants of an unfiltered replay. From them, a
 * filter by stack or thread gets a preview of its profile without another replay. */
#pragma once
#include "shared/pipeline/aggregator.h"
#include "shared/pipeline/filter.h"

struct live_change {
    uint32_t context_id;
    struct estimate live;
};

struct live_instant {
    uint64_t time_ns;
    size_t change_count; /* up to and including this instant */
};

/* Initially zero. */
struct live_series {
    ARRAY(struct live_instant) instants;
    ARRAY(struct live_change) changes;

    /* During the replay. */
    uint64_t due_ns, due_position;
    ARRAY(double) last_bytes; /* by context id */
};

void live_series_add_instant(struct live_series *series, const struct aggregator *aggregator,
                             uint64_t time_ns, uint64_t position, uint64_t end_ns);

/* Call it often between events. `position` and `end_ns` are those of struct replay. */
static inline void live_series_update(struct live_series *series,
                                      const struct aggregator *aggregator, uint64_t time_ns,
                                      uint64_t position, uint64_t end_ns) {
    if (time_ns >= series->due_ns && position >= series->due_position)
        live_series_add_instant(series, aggregator, time_ns, position, end_ns);
}

void live_series_free(struct live_series *series);

/* Returns a profile with `is_preview` of the contexts that `filter` accepts. `unfiltered` must be
 * the result of the replay that filled `series`. */
struct profile *live_series_build_preview(const struct live_series *series,
                                          const struct profile *unfiltered, struct filter *filter);
