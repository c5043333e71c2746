/* The results of a resident memory scan (docs/resident-memory.md). Each `*_bytes` is resident,
 * except `swap_bytes` and those of blocks. */
#pragma once
#include "shared/core/array.h"
#include "shared/core/event.h"

enum allocator_kind {
    ALLOCATOR_UNKNOWN,
    ALLOCATOR_GLIBC,
    ALLOCATOR_JEMALLOC,
    ALLOCATOR_TCMALLOC,
    ALLOCATOR_MIMALLOC,
    ALLOCATOR_KIND_COUNT
};

/* What a scan measured. Records of anything else are to be ignored. */
enum resident_scan_flag {
    SCAN_HAS_REGIONS = 1,
    SCAN_HAS_BLOCKS = 2,
    SCAN_HAS_RECLAIMABLE = 4,
    SCAN_HAS_PINNED = 8,
    SCAN_HAS_PINNING_BLOCKS = 16,
};

struct resident_summary {
    uint64_t flags, allocator;
    uint64_t stack_bytes, static_bytes, shared_bytes, swap_bytes;
};

struct resident_arena {
    uint64_t index, reclaimable_bytes, pinned_bytes;
    /* Only for glibc: */
    uint64_t used_bytes;      /* chunks in use, with their headers */
    uint64_t top_bytes;       /* whole free pages at its top, which malloc_trim does not release */
    uint64_t trimmable_bytes; /* those that a fixed M_TRIM_THRESHOLD would have released */
    uint64_t top_block_bytes; /* the usable size of the highest block, which the top cannot pass */
};

/* The blocks, sampled or not, that pin free memory and have a size in a range. */
struct resident_size_class {
    uint64_t min_size, max_size, block_count, block_bytes, pinned_bytes;
};

/* Sampled blocks of one size and context, and the free bytes that they are estimated to pin. */
struct pinning_samples {
    uint64_t size;
    double pinned_bytes;
    uint32_t context_id;
};

/* One process at its end or snapshot. */
struct process_resident {
    uint64_t time_ns;
    struct memory_usage usage; /* zero if --process excludes it */
    double live_bytes, mapped_bytes;
    struct resident_summary summary; /* zero without a scan */
    ARRAY(struct resident_arena) arenas;
    ARRAY(struct resident_size_class) size_classes;
    ARRAY(struct pinning_samples) pinning_samples;
};
