/* Divides the resident set size (RSS) into parts, at its highest and at the end or snapshot. */
#pragma once
#include "shared/pipeline/profile.h"

enum resident_part {
    PART_HEAP,
    /* The slack, from here to PART_OTHER_SLACK: */
    PART_RECLAIMABLE,
    PART_ARENA_TOPS,
    PART_PINNED,
    PART_STACKS,
    PART_STATIC,
    PART_OTHER_SLACK,
    PART_MAPPINGS,
    PART_FILES,
    PART_SHARED, /* in PART_FILES unless it is measured */
    PART_PROFILER,
    PART_COUNT
};

/* In bytes. `parts` add up to `total`. */
struct resident_breakdown {
    double total; /* 0 if unknown */
    double parts[PART_COUNT];
    unsigned measured_parts; /* a bit for each; the others are 0 */
    double proportional;     /* the PSS of several processes; otherwise 0 */
    double swapped;          /* not part of `total` */
    double live, mapped;     /* the requested bytes, which include pages that were never touched */
    bool is_heap_counted;    /* otherwise PART_HEAP is an upper bound */
    bool is_sum;             /* over several processes */
    uint64_t time_ns;        /* 0 if unknown */
};

struct resident_breakdowns {
    struct resident_breakdown highest, last;
    bool is_snapshot;
    bool is_last_highest; /* `highest` is a copy of `last` */
};

/* Returns false if RSS was never sampled, or if a filter excludes part of the heap. */
bool resident_compute_breakdowns(const struct profile *profile, const struct query *query,
                                 struct resident_breakdowns *breakdowns);
/* One sample, with only the parts that each sample has. */
struct resident_breakdown resident_divide_point(const struct timeline_point *point);
/* The most RSS without heaptap's own memory, also between samples; 0 if unknown. For several
 * processes, it is their highest sampled sum or the high-water mark of one. */
double resident_find_peak(const struct profile *profile);

static inline bool resident_has_part(const struct resident_breakdown *breakdown,
                                     enum resident_part part) {
    return breakdown->measured_parts >> part & 1;
}

double resident_get_slack(const struct resident_breakdown *breakdown);
/* Merges the parts that are not in the mask `measured_parts` into those that contain them. */
void resident_restrict_parts(struct resident_breakdown *breakdown, unsigned measured_parts);
/* After an attach, PART_OTHER_SLACK also has the blocks that were allocated before it. */
#define RESIDENT_ATTACHED_SLACK_NAME "memory from before the attach, and slack"
/* "pinned free memory" */
const char *resident_get_part_name(enum resident_part part);

/* The breakdowns that a diff by `query` compares, with the same parts. False if one is unknown. */
bool resident_compare(const struct profile *old_profile, const struct profile *new_profile,
                      const struct query *query, struct resident_breakdown *before,
                      struct resident_breakdown *after);
/* Whether the change is larger than that between two runs of one program. */
bool resident_is_change_notable(const struct resident_breakdown *before,
                                const struct resident_breakdown *after);
/* Returns the part with the largest change outside the mask `excluded_parts`, or PART_COUNT if none
 * exceeds 1% of the total change. */
enum resident_part resident_find_largest_change(const struct resident_breakdown *before,
                                                const struct resident_breakdown *after,
                                                unsigned excluded_parts);
