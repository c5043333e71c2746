/* The recorder's state, shared by its source files. */
#pragma once
#include "shared/encoding/writer.h"
#include "shared/pipeline/live_aggregator.h"
#include "shared/recorder/recorder.h"

/* An event of a summary, in less than half the memory. */
struct summary_entry {
    uint64_t time_ns;
    struct block_change change;
};
typedef ARRAY(struct summary_entry) summary_entries;

/* The time index of the current section: see recorder_index.c. */
struct stream_index {
    /* Of the current partition. Its summary is `entries` merged with `allocations`. */
    summary_entries entries, allocations;
    ARRAY(struct event) other_events;
    uint64_t start_ordered_ns, start_tag_count, start_block_count;
    /* A free belongs in the summary if the block's ordered allocation time is below this. It is 0
     * if the partition gets no summary. */
    uint64_t crossing_limit_ns;

    uint64_t spent_bytes;    /* what the summaries so far have added to the section */
    unsigned doubling_count; /* of the minimum length of a partition */
};

struct recorder {
    struct live_aggregator live_aggregator;
    bool encoding;  /* `stream` is in use */
    bool streaming; /* for the trace, rather than for the journal's log */
    struct trace_writer stream;
    struct stream_index index;
    uint64_t sequence_number; /* of the stream's current section */

    size_t live_cap_bytes, stream_cap_bytes;
    size_t retained_bytes;  /* table size after the last merge of cold stacks */
    size_t compacted_bytes; /* table size after the last compaction */
    size_t stale_entries;   /* entries since then from exited threads, marks and renames */
    unsigned section_flags; /* enum section_flag: what compactions have merged */
};

/* recorder_index.c */
void recorder_start_partition(struct recorder *recorder);
void recorder_add_to_summary(struct recorder *recorder, const struct event *event);
void recorder_discard_summary(struct recorder *recorder);
