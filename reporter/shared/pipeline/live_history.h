/* Live bytes at a few times of a run, from which the command detects growth. */
#pragma once
#include "shared/core/array.h"

#include <stdint.h>

enum { HISTORY_POINTS = 16 };

struct history_row {
    double bytes[HISTORY_POINTS];
};

/* A row's key is a size class, or HISTOGRAM_BUCKETS + a context id. */
struct history_table {
    uint64_t times_ns[HISTORY_POINTS]; /* denser toward the last, which is the end of the run */
    ARRAY(uint32_t) row_ids;           /* by key: 1 + an index into `rows`, or 0 */
    ARRAY(struct history_row) rows;
};

struct live_history {
    /* The bytes that were live at each time, from events or from a series of snapshots. */
    struct history_table measured;
    bool covers_run; /* the first time of `measured` is early in the run */
    /* The unfreed bytes that were allocated since the previous time. */
    struct history_table unfreed;
    struct history_row unfreed_total; /* the same for all processes, without mappings */
    bool selects_by_time;             /* a filter does, so the history is not that of the heap */
};

static inline void live_history_free(struct live_history *history) {
    array_free(&history->measured.row_ids);
    array_free(&history->measured.rows);
    array_free(&history->unfreed.row_ids);
    array_free(&history->unfreed.rows);
}
