/* The state of `heaptap top`: recent snapshots of a process, and the user's drill-down path. */
#pragma once
#include "tool/analysis/rates.h"
#include "tool/control/remote.h"
#include "tool/input/input.h"

#define TOP_ORDER_CHOICES "live growth allocation blocks"
extern const char *const top_order_names[RATE_ORDER_COUNT];

/* One snapshot of the process, or of each process of the tree. */
struct top_snapshot {
    size_t missing_count; /* descendants that are running, but did not respond */
    struct inputs *inputs;
    struct profile *profile;
    struct sites *sites;
};

/* The caller sets the fields up to `order`, and zeroes the rest. */
struct top {
    const struct query *query;
    struct input_options input_options;
    const char *grouping_name; /* NULL for the default */
    pid_t pid;
    bool with_children;
    uint64_t delay_ns;
    enum rate_order order;

    /* Rates are measured from `base` to `current`. `next_base` will replace `base`. */
    struct top_snapshot *current, *base, *next_base;
    double max_replacement_bytes; /* replacement_compute_max_gain from `base` to `current` */
    /* The rows that the user has drilled down through, outermost first. */
    name_list path_keys, path_labels;
};

/* Takes a new snapshot. Sets `error` unless it returns REMOTE_OK. */
enum remote_status top_refresh(struct top *top, struct error *error);
void top_free(struct top *top);

/* Returns the rows under the drill-down path, valid until the next refresh; free with
 * array_free. */
rate_rows top_build_rows(const struct top *top);
void top_descend(struct top *top, const struct rate_row *row);
/* Returns false if the drill-down path is already empty. */
bool top_ascend(struct top *top);
