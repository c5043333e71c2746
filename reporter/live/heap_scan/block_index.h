/* Maps an address to the rank (position in address order) of the block that contains it.
 *
 * Small blocks are bitmaps, which need 1/20 of the heap's size and one load for a lookup. Large
 * blocks may be mostly untouched, so they are in a sorted array. For the scanner process, under
 * run_with_oom_handler. */
#pragma once
#include "live/heap_scan/shadow_map.h"
#include "shared/core/array.h"

constexpr uint64_t NO_BLOCK = UINT64_MAX;
enum { WORD_BYTES = 8, LINE_BYTES = 64 * WORD_BYTES, ZONE_LINES = (1 << ZONE_BITS) / LINE_BYTES };

enum { AREA_BITS = 32 };

struct index_line {
    uint64_t starts, covered; /* a bit for each word */
    uint64_t preceding_block_count;
};

struct large_block {
    uintptr_t start, end;
    uint64_t rank;
};

struct block_index {
    uintptr_t low, high; /* bounds of all blocks */
    uint64_t count;
    bool has_overlap; /* implies that a free was not recorded */
    bool has_adjacent_blocks;
    struct index_line **zones;
    ARRAY(struct large_block) large_blocks;
    /* For each 4 GiB: a block overlaps it. Most words are not pointers, yet many lie between a brk
     * heap and the mappings. This rejects them without a cache miss in `zones`. */
    bool has_blocks[1 << (ARCH_ADDRESS_BITS - AREA_BITS)];
};

/* Fills a zeroed `index` from the shadow map. Returns false if out of memory. */
bool block_index_build(struct block_index *index);
uint64_t block_index_find_large(const struct block_index *index, uintptr_t address);
/* The start of the block that contains `address`, which must exist. */
uintptr_t block_index_find_start(const struct block_index *index, uintptr_t address);
/* Whether any block overlaps the page at address `page`. */
bool block_index_overlaps_page(const struct block_index *index, uintptr_t page);

static inline const struct index_line *block_index_get_line(const struct block_index *index,
                                                            uintptr_t address) {
    const struct index_line *lines = index->zones[address >> ZONE_BITS];
    return lines ? &lines[address / LINE_BYTES % ZONE_LINES] : nullptr;
}

/* `address` may be any value. A block of size 0 contains its start address. */
static inline uint64_t block_index_find(const struct block_index *index, uintptr_t address) {
    if (address - index->low >= index->high - index->low ||
        !index->has_blocks[address >> AREA_BITS])
        return NO_BLOCK;
    const struct index_line *line = block_index_get_line(index, address);
    unsigned word = address / WORD_BYTES % 64;
    if (!line || !(line->covered >> word & 1))
        return block_index_find_large(index, address);
    return line->preceding_block_count +
           (uint64_t)__builtin_popcountll(line->starts << (63 - word)) - 1;
}
