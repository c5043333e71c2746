/* The result of the pipeline: the blocks that passed the filter, aggregated by context. Reports,
 * exports and the viewer read only this and the model. */
#pragma once
#include "shared/core/estimate.h"
#include "shared/core/model.h"
#include "shared/pipeline/live_history.h"
#include "shared/pipeline/query.h"
#include "shared/pipeline/resident_profile.h"

/* A block that is freed within SHORT_LIVED_NS is short-lived. */
enum {
    SHORT_LIVED_NS = 1000 * 1000,
    HISTOGRAM_BUCKETS = 64,
    TIMELINE_POINTS = 512,
    ANNOTATION_LIMIT = 1024
};

struct allocation_stats {
    struct estimate allocated;
    struct estimate live; /* at the end; with several processes, at the end of each */
    struct estimate peak; /* live when the total first reached its peak */
    struct estimate short_lived;
    double growth_bytes_per_second;   /* only for a site that is still growing; not additive */
    struct estimate resident, pinned; /* of the blocks in `live` */
    uint64_t span_count, span_self_ns;
};

typedef void stats_visitor(void *user_data, uint32_t context_id, const struct allocation_stats *);

void stats_add(struct allocation_stats *sum, const struct allocation_stats *part);
bool metric_counts_blocks(enum metric metric);
static inline bool metric_needs_resident_scan(enum metric metric) {
    return metric == METRIC_RESIDENT_BYTES || metric == METRIC_PINNED_BYTES;
}
/* The value that `metric` selects, and the estimate that contains it (NULL for span time). */
double stats_get_value(const struct allocation_stats *stats, enum metric metric);
const struct estimate *stats_get_estimate(const struct allocation_stats *stats, enum metric metric);

/* What the inputs record. A query that needs a missing capability is an error, not zeros. */
enum input_capability {
    CAPABILITY_TIMES = 1,
    CAPABILITY_COUNTS = 2,
    CAPABILITY_SIZES = 4,
    CAPABILITY_PEAK = 8,
    CAPABILITY_EVENTS = 16, /* individual freed blocks; a checkpoint has only their totals */
    CAPABILITY_STACKS = 32,
    CAPABILITY_CLASSES = 64,
    CAPABILITY_THREADS = 128,
    /* Allocation totals. Lost only when a filter needs the freed blocks of a checkpoint. */
    CAPABILITY_ALLOCATED = 256,
};

enum {
    NATIVE_CAPABILITIES = CAPABILITY_TIMES | CAPABILITY_COUNTS | CAPABILITY_SIZES |
                          CAPABILITY_PEAK | CAPABILITY_EVENTS | CAPABILITY_STACKS |
                          CAPABILITY_THREADS | CAPABILITY_ALLOCATED
};

/* How a section's content was produced. The trace format stores these bits. */
enum section_flag {
    SECTION_FILTERED = 1,
    SECTION_MAPPED_IN_TOTAL = 2, /* its filter selected source mmap */
    /* Only in a checkpoint: */
    SECTION_UNFREED_ONLY = 4,    /* only its live blocks passed its filter */
    SECTION_MERGED_STACKS = 8,   /* rarely used stacks were merged into "[cold stacks]" */
    SECTION_MERGED_THREADS = 16, /* exited threads were merged by name, and lost their ids */
    SECTION_MERGED_NAMES = 32,   /* some exited threads also lost their names */
    SECTION_NO_TIMELINE = 64,
};

struct timeline_point {
    uint64_t time_ns;    /* the end of its step */
    double live_bytes;   /* the maximum during the step, of the blocks that passed the filter */
    double mapped_bytes; /* the same for source mmap */
    struct memory_usage usage; /* summed over processes; zero if unknown */
};

struct timeline_annotation {
    uint64_t time_ns;
    uint32_t process;
    uint32_t text;     /* string id of a mark; 0 for a snapshot */
    uint64_t snapshot; /* its number */
};

struct input_defects;

/* The peak of one process, as if it were read alone. */
struct process_peak {
    struct estimate peak;
    bool is_known; /* false if --process excludes it, or its trace cannot determine it */
};

struct profile {
    struct model *model; /* not owned */
    unsigned capabilities;
    const char *limitation; /* why a capability is missing, with the remedy; or NULL */
    bool complete;          /* every input has its end record */
    bool has_graph;
    uint64_t lost_events, misuses[MISUSE_COUNT];
    uint64_t start_ns; /* Unix time of time 0: the start of the earliest process */
    uint64_t end_ns, peak_ns, mapped_peak_ns;
    /* If a size limit dropped the oldest events: the time from which none is missing. Else 0. */
    uint64_t events_since_ns;
    bool omits_dropped_blocks; /* the filter may accept blocks that were freed before that */

    struct allocation_stats total;
    struct allocation_stats
        mapped; /* source mmap, with its own peak, unless --source put it in `total` */
    /* Bucket i holds 2^(i-1) <= value < 2^i: by size in bytes, and by lifetime in ns. */
    struct allocation_stats by_size[HISTOGRAM_BUCKETS];
    struct estimate by_lifetime[HISTOGRAM_BUCKETS];
    ARRAY(struct timeline_point) timeline; /* even steps, at most TIMELINE_POINTS; may be empty */
    ARRAY(struct timeline_annotation)
    annotations; /* if dropped: the earliest and the latest */
    bool annotations_dropped;
    ARRAY(struct process_peak) process_peaks;  /* by process id; empty in a traced process */
    struct memory_usage usage_at_max_resident; /* with the two values below, explains RSS */
    double live_bytes_at_max_resident, mapped_bytes_at_max_resident;
    uint64_t max_resident_ns;       /* the time of that sample; 0 if unknown */
    struct memory_usage last_usage; /* in a traced process or a checkpoint's overview */

    /* Only in a profile of input files. */
    const struct input_defects *defects; /* not owned */
    /* The peak is only the highest of some instants, from which the timeline is estimated too. It
     * has no histograms, history or RSS. The other totals are exact. */
    bool is_preview;
    struct live_history history;
    /* If a selected process is running, `live` counts only those that are. The blocks that the
     * others had at their ends are here. */
    size_t running_count, exited_count;
    struct estimate exited_live;
    bool has_series; /* --live-at TIME is answered from the nearest snapshots */
    /* The earliest and latest time of the snapshots that it used; `high` is 0 if it used none. */
    struct range snapshot_times_ns;
    ARRAY(struct process_resident) residents;  /* by process id */
    bool has_resident_bytes, has_pinned_bytes; /* whether those metrics were measured */
    /* The blocks that --require rejected, although their stacks are truncated. `peak` is an upper
     * bound on their contribution to any peak. */
    struct allocation_stats rejected_truncated;
    /* The blocks with truncated stacks that --forbid kept. `peak` is their part of the peak. */
    struct allocation_stats kept_truncated;
};

/* The totals of a running process. `peak` is zero if its filter makes the peak unknown. */
struct live_summary {
    struct estimate allocated, live, peak;
    uint64_t lost_events;
};

/* Fills `stats` for one context of the model. False if it contributes nothing to `total`. */
bool profile_get_stats(const struct profile *profile, uint32_t context_id,
                       struct allocation_stats *stats);
/* The same for the blocks that count in `mapped`. */
bool profile_get_mapped_stats(const struct profile *profile, uint32_t context_id,
                              struct allocation_stats *stats);
/* Returns the own peak of `process`, or NULL if it is unknown. */
const struct estimate *profile_get_process_peak(const struct profile *profile, uint32_t process);
/* False, with the reason and a remedy, if the inputs lack a capability that `metric` needs. */
bool profile_supports_metric(const struct profile *profile, enum metric metric,
                             struct error *error);
void profile_free(struct profile *profile);
