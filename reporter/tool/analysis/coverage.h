/* What a result may be missing, and why. Warnings, the JSON key "coverage", the comments in exports
 * and the exit status 2 of `check` and `leaks` are all derived from this one list of gaps. */
#pragma once
#include "shared/pipeline/profile.h"

#include <jansson.h>
#include <math.h>

enum gap_kind {
    GAP_UNTRACED_ALLOCATOR, /* an allocator or entry point that was not intercepted */
    GAP_UNTRACED_PROCESS,
    GAP_BEFORE_ATTACH, /* blocks that were allocated before heaptap attached */
    GAP_INCOMPLETE_TRACE,
    GAP_LOST_EVENTS,
    GAP_DROPPED_HISTORY,      /* events or processes that HEAPTAP_MAX_SIZE dropped */
    GAP_SKIPPED_INPUT,        /* unreadable lines, packets or files */
    GAP_STALE_INPUT,          /* a later run was meant to replace the input */
    GAP_UNEXPLAINED_RESIDENT, /* anonymous RSS that nothing recorded accounts for */
    GAP_MISSING_GRAPH,
    GAP_INCOMPLETE_GRAPH,
    /* Blocks that a filter or suppression could not evaluate: */
    GAP_UNSAMPLED_BLOCKS,
    GAP_UNNAMED_FRAMES,
    GAP_TRUNCATED_STACKS,
    GAP_MISSING_SCRIPT_FRAMES,
    GAP_UNMATCHED_NAME, /* a name in a filter matches nothing; affects no quantity */
    GAP_KIND_COUNT
};

/* The quantities that a gap can distort, as bits. */
enum quantity {
    QUANTITY_LIVE = 1,
    QUANTITY_PEAK = 2,
    QUANTITY_ALLOCATED = 4,
    QUANTITY_LEAKED = 8,
    QUANTITY_RESIDENT = 16,
    QUANTITIES_HEAP = QUANTITY_LIVE | QUANTITY_PEAK | QUANTITY_ALLOCATED | QUANTITY_LEAKED,
    QUANTITIES_ALL = QUANTITIES_HEAP | QUANTITY_RESIDENT,
};

struct coverage_gap {
    enum gap_kind kind;
    uint32_t process;           /* 0 if it concerns no single recorded process */
    unsigned too_low, too_high; /* the quantities that may be wrong in each direction */
    /* Upper bounds on the error, in bytes at any one time and in blocks; 0 if none is known. */
    double max_bytes, max_count;
    double max_live_bytes; /* a tighter bound for QUANTITY_LIVE, or 0 */
    /* Full sentences. `message` contains names from the trace: escape it before printing. */
    const char *remedy; /* a string literal, or NULL */
    char message[400];
    double max_allocated_bytes; /* the bound for QUANTITY_ALLOCATED, or 0 */
    bool is_expected;           /* it affects gates and is in JSON, but is not a warning */
};

struct coverage {
    const struct model *model;
    ARRAY(struct coverage_gap) gaps;
};

/* Returns the gaps of `profile`, which was built with `query`; those of a process that --process
 * excludes are omitted. Graphs are not examined. The caller frees it with coverage_free. */
struct coverage coverage_compute(const struct profile *profile, const struct query *query);
/* The same for the baseline of a comparison, which is expected to be from an earlier run. */
struct coverage coverage_compute_baseline(const struct profile *profile, const struct query *query);
void coverage_free(struct coverage *coverage);
/* Appends `gap`, with the formatted message. */
[[gnu::format(printf, 3, 4)]] void
coverage_add_gap(struct coverage *coverage, struct coverage_gap gap, const char *format, ...);
/* Records that `process` has no graph, unless that is expected (it was replaced by exec), `query`
 * excludes it, or another gap already covers it. Call it after a replay. */
void coverage_add_missing_graph(struct coverage *coverage, const struct query *query,
                                uint32_t process);

/* Adds the gaps of the names in `query`. coverage_compute calls it. */
void coverage_add_filter_gaps(struct coverage *coverage, const struct profile *profile,
                              const struct query *query);

/* A limit that a gate applies: it fails if `value` > `limit`. */
struct gate_limit {
    enum quantity quantity;
    bool counts_blocks; /* otherwise the unit is bytes */
    double value, limit;
};
enum quantity coverage_get_quantity(enum metric metric);
/* Returns a gap that could raise `value` above `limit`, alone or with the other gaps: the gate is
 * then inconclusive, and exits with 2. NULL if there is none, or if the limit is already exceeded.
 */
const struct coverage_gap *coverage_find_decisive_gap(const struct coverage *coverage,
                                                      struct gate_limit limit);
/* The same for a limit on `growth` (0.1 for 10%) from `base` to `current`, which the recorded
 * values pass by `headroom`. */
const struct coverage_gap *coverage_find_decisive_growth_gap(const struct coverage *base,
                                                             const struct coverage *current,
                                                             enum metric metric, double growth,
                                                             double headroom);
/* Returns a gap of `base` for blocks from before an attach, if the limit on `growth` might pass
 * with those blocks. The recorded values exceed it by `excess`, not counting possible replacement.
 */
const struct coverage_gap *coverage_find_baseline_attach_gap(const struct coverage *base,
                                                             enum metric metric, double growth,
                                                             double excess);
/* Returns the gap of the blocks that --forbid could not evaluate, if they can account for all of
 * `excess`, the amount by which a limit is exceeded. Otherwise NULL: the failure is conclusive. */
const struct coverage_gap *coverage_find_excess_gap(const struct coverage *coverage,
                                                    enum quantity quantity, bool counts_blocks,
                                                    double excess);
/* Returns the largest amount by which the gaps can make `quantity` too low, or too high: 0 if no
 * gap affects it, and INFINITY if one has no bound. */
double coverage_get_max_error(const struct coverage *coverage, enum quantity quantity,
                              bool counts_blocks, bool too_high);

/* Returns the value of the key "coverage": {"complete", "gaps"}. The caller owns it. */
json_t *coverage_to_json(const struct coverage *coverage);
/* The same for a comparison: each gap also has "input", which is "old" or "new". */
json_t *coverage_pair_to_json(const struct coverage *before, const struct coverage *after);

/* The gaps as text: message and remedy, with a long run of one kind abbreviated. */
struct coverage_warning {
    enum gap_kind kind;
    char text[512]; /* contains names from the trace: escape it before printing */
};
typedef ARRAY(struct coverage_warning) coverage_warning_list;
/* The caller frees either list with array_free. Exporters call the second. */
coverage_warning_list coverage_format_warnings(const struct coverage *coverage);
coverage_warning_list coverage_list_warnings(const struct profile *profile,
                                             const struct query *query);
