/* A lock-free queue of records from one thread to one reader at a time: a channel of the journal,
 * whose segments return to the pool once their records are no longer needed for recovery. No record
 * crosses the end of a segment. */
#pragma once
#include "runtime/arch/arch.h"
#include "runtime/buffers/journal.h"
#include "shared/decoder/record.h"

enum { CACHE_LINE_BYTES = 64 };

struct ring {
    /* Modified by the writer. */
    struct channel channel;
    unsigned char *limit; /* of the writable part of the newest segment */
    uint32_t filled_segment_count;

    /* Modified by the reader. */
    alignas(CACHE_LINE_BYTES) const struct journal_segment *read_segment;
    const struct journal_segment *visible_segment;
    const unsigned char *visible_end;
    uint32_t read_segment_count;
    _Atomic uint32_t released_segment_count;
};

/* Opens a zeroed ring, or continues one after ring_detach_segments. False if there is no memory. */
bool ring_open(struct ring *ring);
/* While the writer cannot run: moves the ring's segments to the result, for channel_close. */
struct channel ring_detach_segments(struct ring *ring);

/* Writer: space for a record, or NULL if ring_extend is needed. */
static inline void *ring_reserve(struct ring *ring, size_t bytes) {
    struct journal_segment *segment =
        atomic_load_explicit(&ring->channel.newest, memory_order_relaxed);
    unsigned char *start = atomic_load_explicit(&segment->end, memory_order_relaxed);
    return start + bytes <= ring->limit ? start : nullptr;
}

/* Writer: publishes `record`; this is not a journal commit. */
static inline void ring_commit(struct ring *ring, struct record *record) {
    /* The following cache lines were last accessed by the reader, so they are in its cache. */
    ARCH_PREFETCH_FOR_WRITE(record, 8 * CACHE_LINE_BYTES);
    struct journal_segment *segment =
        atomic_load_explicit(&ring->channel.newest, memory_order_relaxed);
    atomic_store_explicit(&segment->end, (unsigned char *)record + record->bytes,
                          ORDER_COMMIT_RECORD);
}

/* Writer: whether a record of `bytes` needs another segment. */
bool ring_needs_segment(const struct ring *ring, size_t bytes);
/* Writer: makes ring_reserve succeed for `bytes`. False if there is no memory. */
bool ring_extend(struct ring *ring, size_t bytes);
/* Writer: the number of full segments that have not been released. */
uint32_t ring_get_backlog(const struct ring *ring);

/* Reader: makes visible what has been committed so far. */
void ring_refresh(struct ring *ring);
/* Reader: given the end of what has been consumed (NULL at first), sets `range` to the next visible
 * records. False, with an empty range, if there are none. */
bool ring_read(struct ring *ring, struct record_range *range);
/* Reader: the position in the channel of `range`, which ring_read has set. */
uint64_t ring_get_position(const struct ring *ring, const struct record_range *range);
/* Reader: frees the segments before the one that ring_read is in. */
void ring_release(struct ring *ring);
