/* Counts the resident bytes of the sampled blocks and of the program's own mappings. */
#pragma once
#include "live/resident/address_space.h"

struct block_residency {
    bool has_mappings, has_heap; /* which of the values below were counted */
    uint64_t mapped_bytes;       /* without shared memory */
    double heap_bytes;           /* an estimate, from the samples */
    uint64_t live_bytes;         /* the estimated size of the heap at that time */
};

/* Counts the heap only if `regions` is not NULL. If `encoder` is not NULL, adds a record for each
 * block that is not wholly resident. On the reporter thread, without the session lock. */
struct block_residency block_residency_count(struct page_reader *reader,
                                             const address_regions *regions,
                                             struct resident_encoder *encoder);
void block_residency_after_fork(void);
/* After a detach: frees its memory. */
void block_residency_release(void);
