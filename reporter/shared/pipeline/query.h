/* The parsed filter and view options. One table and one parser serve every command that reads
 * traces, the viewer, HEAPTAP_FILTER and the C API. */
#pragma once
#include "shared/core/array.h"
#include "shared/core/error.h"

#include <stdint.h>

/* Both limits are inclusive. `low > high` selects nothing. */
struct range {
    uint64_t low, high;
};

static inline bool range_contains(struct range range, uint64_t value) {
    return value >= range.low && value <= range.high;
}

static inline void range_intersect(struct range *range, struct range other) {
    range->low = other.low > range->low ? other.low : range->low;
    range->high = other.high < range->high ? other.high : range->high;
}

static inline bool range_is_unbounded(struct range range) {
    return range.low == 0 && range.high == UINT64_MAX;
}

typedef ARRAY(char *) name_list; /* patterns: see name_pattern.h */

enum { QUERY_REQUIRED_LIMIT = 62 }; /* of --require and --span together */

enum metric {
    METRIC_LIVE_BYTES,
    METRIC_LIVE_COUNT,
    METRIC_PEAK_BYTES,
    METRIC_PEAK_COUNT,
    METRIC_ALLOCATED_BYTES,
    METRIC_ALLOCATED_COUNT,
    METRIC_SPAN_TIME,
    METRIC_RESIDENT_BYTES,
    METRIC_PINNED_BYTES,
    METRIC_COUNT
};
enum collapse { COLLAPSE_NONE, COLLAPSE_DIRECT, COLLAPSE_ALL };
enum frame_selection { FRAMES_ALL, FRAMES_NATIVE, FRAMES_SCRIPT, FRAME_SELECTION_COUNT };
enum reach { REACH_ANY, REACH_LOST, REACH_REACHABLE };
enum time_point {
    TIME_POINT_NONE,
    TIME_POINT_TIME,
    TIME_POINT_PEAK,
    TIME_POINT_END,
    TIME_POINT_MARK
};

/* A limit at a mark or the peak. It compares event positions, so it is exact within a tick. */
enum bound_side { ALLOCATED_AFTER = 1, ALLOCATED_BEFORE = 2, FREED_AFTER = 4, FREED_BEFORE = 8 };
struct bound {
    char *mark; /* the first mark with this text; NULL for the unfiltered peak */
    unsigned sides;
};

/* Change one through query_set_option only. */
struct query {
    struct range allocated_ns, freed_ns, lifetime_ns, size_bytes;
    bool never_freed;
    struct range live_through_ns; /* from the earliest --live-at TIME to the latest, if any */
    ARRAY(struct bound) bounds;
    /* The last --live-at, for display: its effect is in the fields above. */
    enum time_point live_at;
    uint64_t live_at_ns;
    name_list require, forbid, threads, processes, spans;
    unsigned sources; /* bits by enum source; 0 is the default: all, with mmap kept apart */
    enum reach reach;
    byte_array string, full_string; /* private: see query_get_string */

    /* Views: they change how stacks are shown, never which blocks count. */
    name_list hide;
    enum metric metric;
    bool has_explicit_metric, has_explicit_collapse, has_explicit_frames;
    enum collapse collapse;
    enum frame_selection frames;
};

struct query_option {
    const char *name;     /* "allocated" */
    const char *argument; /* "RANGE" */
    const char *help;
    bool (*parse)(struct query *, const char *value, struct error *);
    const char *choices; /* for completion and help: "none direct all", or NULL */
};

extern const struct query_option query_options[];
extern const size_t query_option_count;
extern const char *const metric_names[METRIC_COUNT];
extern const char *const frame_selection_names[FRAME_SELECTION_COUNT];

void query_init(struct query *query);
void query_free(struct query *query);
/* Applies one option; `name` has no dashes. An error quotes `value` and gives a valid example. */
bool query_set_option(struct query *query, const char *name, const char *value,
                      struct error *error);
/* Applies options written as on a command line, with a shell's quoting. */
bool query_parse_string(struct query *query, const char *text, struct error *error);
/* Initializes `query` and parses `text`. Rejects options that a running process cannot apply. */
bool query_parse_live(struct query *query, const char *text, struct error *error);
/* Whether it can drop any block. */
bool query_has_filters(const struct query *query);
/* Whether applying it needs function names. */
bool query_needs_symbols(const struct query *query);
/* Whether a block's result depends on when, or whether, it is freed. */
bool query_needs_frees(const struct query *query);
/* Whether two blocks of one context can have different results. */
bool query_needs_blocks(const struct query *query);
/* Every block that it accepts is allocated by `high`, and is not freed before `low`, which may be
 * the greater of the two. Marks and the peak are ignored. */
struct range query_get_period(const struct query *query);
bool query_refers_to_peak(const struct query *query);
/* The filters, without the views, as query_parse_string takes them; "" if there are none. */
const char *query_get_string(const struct query *query);
/* The same with the views. A process records this, and the reader applies the views. */
const char *query_get_full_string(const struct query *query);
/* Adds the views of `recorded`. Except for --hide, an explicit one in `query` takes precedence. */
void query_merge_views(struct query *query, const struct query *recorded);

/* Shared by query.c and query_string.c. */
const struct query_option *query_find_option(const char *name, struct error *error);
void query_append_to_string(byte_array *string, const char *name, const char *value);
