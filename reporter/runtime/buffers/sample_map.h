/* Maps the addresses of sampled blocks to their sample ids, without locks.
 *
 * A directory indexed by address leads to one region for each 16 KiB of address space. So the map
 * is never resized, and has the locality of the heap. The free of an unsampled block reads only one
 * byte of the sample filter.
 *
 * Thread-safe, but not reentrant from a signal handler. Only the thread that owns a block may
 * insert or remove its address. A zeroed map is empty. */
#pragma once
#include "runtime/arch/arch.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SAMPLE_CELL_SHIFT = 9,
    SAMPLE_REGION_SHIFT = 14,
    SAMPLE_LEAF_SHIFT = 30,
    SAMPLE_REGIONS_PER_LEAF = 1 << (SAMPLE_LEAF_SHIFT - SAMPLE_REGION_SHIFT),
    SAMPLE_LEAF_COUNT = 1 << (ARCH_ADDRESS_BITS - SAMPLE_LEAF_SHIFT),
    SAMPLE_FILTER_BYTES = 1 << (32 - SAMPLE_CELL_SHIFT),
    SAMPLE_COUNT_SATURATED = UINT8_MAX, /* a count that has reached it never changes */
};

struct sample_map {
    _Atomic(struct sample_region *) leaves[SAMPLE_LEAF_COUNT]; /* arrays of regions */
    /* Nearly every block is sampled: fine tables are used at once, and the filter only grows. */
    bool dense;

    _Atomic(struct table_block *) blocks;
    _Atomic size_t table_bytes;     /* the size of `blocks` */
    struct table_block *old_blocks; /* not NULL during a compaction */
    size_t next_region;             /* of the compaction */
};

/* The blocks of malloc and the other allocation functions. */
extern struct sample_map sampled_blocks;
/* The blocks of heaptap_track_alloc. It holds unsampled ones too, so that a free of an unknown
 * block is detected at any rate. */
extern struct sample_map custom_blocks;

/* The sample filter: for each 512-byte cell of address space, modulo 4 GiB, the number of entries
 * in sampled_blocks, or more. It is static, so that it is valid before any initialization. */
[[gnu::visibility("hidden")]] extern _Atomic uint8_t sample_filter[SAMPLE_FILTER_BYTES];

static inline _Atomic uint8_t *sample_filter_get_count(uintptr_t address) {
    return &sample_filter[(uint32_t)address >> SAMPLE_CELL_SHIFT];
}

/* False only if sampled_blocks lacks `address`. A relaxed load suffices: the application's own
 * synchronization orders a block's allocation, which increments the count, before its free. */
static inline bool sample_filter_may_contain(uintptr_t address) {
    return arch_load_relaxed_byte(sample_filter_get_count(address));
}

/* Makes sample_filter_may_contain true for `address` from now on. */
static inline void sample_filter_saturate(uintptr_t address) {
    _Atomic uint8_t *count = sample_filter_get_count(address);
    if (atomic_load_explicit(count, memory_order_relaxed) != SAMPLE_COUNT_SATURATED)
        atomic_store_explicit(count, SAMPLE_COUNT_SATURATED, memory_order_relaxed);
}

/* Call it before the first insertion into sampled_blocks. */
void sample_map_start(bool is_dense);

/* `id` is nonzero and below 2^48. Returns the id that it replaces, whose free was not seen; 0 if
 * there was none; or `id` itself if memory is exhausted. */
uint64_t sample_map_insert(struct sample_map *map, uintptr_t address, uint64_t id);
/* Both return the id at `address`, or 0. */
uint64_t sample_map_remove(struct sample_map *map, uintptr_t address);
uint64_t sample_map_find(struct sample_map *map, uintptr_t address);
/* Calls `visit` for each entry from `start` to `end`, roughly in address order, until it returns
 * false. Any thread may call; an entry that changes meanwhile may be missed. */
bool sample_map_visit(struct sample_map *map, uintptr_t start, uintptr_t end,
                      bool (*visit)(void *context, uintptr_t address, uint64_t id), void *context);

/* A compaction copies the entries to new tables, and frees the old ones. It has one step for each
 * 8 MiB of address space in use. During these two calls, no other thread may use the map, except
 * for sample_filter_may_contain. The second returns false if memory is exhausted. */
void sample_map_begin_compaction(struct sample_map *map);
bool sample_map_run_compaction_step(struct sample_map *map);
/* Call it before each step. If there is none left, ends the compaction and returns false. */
bool sample_map_find_compaction_step(struct sample_map *map);

/* Removes all entries and frees their memory, under the same condition as a compaction. */
void sample_map_clear(struct sample_map *map);
