/* Samples the process's RSS, and its parts in the live heap, in heaptap's own memory and in the
 * program's mappings. On the reporter thread, under run_with_oom_handler. */
#pragma once
#include "live/resident/address_space.h"
#include "shared/core/event.h"

/* What /proc/PID/status adds to statm, in bytes. */
struct memory_status {
    uint64_t high_water, shared, swapped;
};

void memory_usage_open(void);
/* Whether the calling thread is the one that called memory_usage_open. */
bool memory_usage_is_open(void);
/* Emits EVENT_USAGE if the values have changed. Pages are counted again after a large change. */
void memory_usage_record(const struct memory_status *status);
const struct memory_usage *memory_usage_get_last(void);

/* Returns a reader for one measurement, which the caller closes. */
struct page_reader memory_usage_open_reader(uint64_t cost_limit_ns);
/* Counts all pages now, and emits EVENT_USAGE. Fills `summary`, apart from the allocator's values,
 * and adds the records of blocks to `encoder`. */
void memory_usage_measure(struct page_reader *reader, struct resident_summary *summary,
                          struct resident_encoder *encoder);

/* On the thread that forks: the two processes now share pages. */
void memory_usage_after_fork_in_parent(void);
void memory_usage_after_fork(void);
/* After a detach: frees its memory. */
void memory_usage_release(void);
/* Whether the process is under 100 ms old, with `live_bytes` under 4 MiB above those inherited. */
bool memory_usage_is_brief(uint64_t live_bytes);
