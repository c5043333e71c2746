#include "live/heap_scan/block_index.h"

#include "runtime/base/arena.h"
#include "runtime/base/raw_syscall.h"

enum { LARGE_BLOCK_BYTES = 128 * 1024 };

static void mark_covered_words(struct block_index *index, uintptr_t start, uintptr_t end) {
    for (uintptr_t address = start; address < end; address = (address | (LINE_BYTES - 1)) + 1) {
        struct index_line **lines = &index->zones[address >> ZONE_BITS];
        if (!*lines)
            *lines = memory_allocate(ZONE_LINES * sizeof **lines);
        struct index_line *line = &(*lines)[address / LINE_BYTES % ZONE_LINES];
        if (!line->covered)
            line->preceding_block_count = index->count + (address != start);
        unsigned first_word = address / WORD_BYTES % 64;
        uint64_t word_count = (end - address + WORD_BYTES - 1) / WORD_BYTES;
        line->starts |= (uint64_t)(address == start) << first_word;
        line->covered |= (word_count >= 64 ? UINT64_MAX : ((uint64_t)1 << word_count) - 1)
                         << first_word;
    }
}

static void add_block(void *context, uintptr_t start, uint64_t size) {
    struct block_index *index = context;
    uintptr_t end = start + (size ? size : 1), limit = (uintptr_t)1 << ARCH_ADDRESS_BITS;
    end = end < limit ? end : limit;
    index->has_overlap |= start < index->high;
    index->has_adjacent_blocks |= start == index->high;
    if (size >= LARGE_BLOCK_BYTES)
        array_push(&index->large_blocks, (struct large_block){start, end, index->count});
    mark_covered_words(index, start, size >= LARGE_BLOCK_BYTES ? start + 1 : end);
    for (uintptr_t area = start >> AREA_BITS; area <= (end - 1) >> AREA_BITS; area++)
        index->has_blocks[area] = true;
    if (index->count++ == 0)
        index->low = start;
    index->high = end > index->high ? end : index->high;
}

bool block_index_build(struct block_index *index) {
    index->zones = arena_map(ZONE_COUNT * sizeof(struct index_line *));
    if (index->zones)
        shadow_visit_blocks(OWNER_APPLICATION, add_block, index);
    return index->zones != nullptr;
}

static const struct large_block *find_large_block(const struct block_index *index,
                                                  uintptr_t address) {
    for (size_t low = 0, high = index->large_blocks.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (address < index->large_blocks.items[middle].start)
            high = middle;
        else if (address >= index->large_blocks.items[middle].end)
            low = middle + 1;
        else
            return &index->large_blocks.items[middle];
    }
    return nullptr;
}

uint64_t block_index_find_large(const struct block_index *index, uintptr_t address) {
    const struct large_block *block = find_large_block(index, address);
    return block ? block->rank : NO_BLOCK;
}

uintptr_t block_index_find_start(const struct block_index *index, uintptr_t address) {
    const struct large_block *block = find_large_block(index, address);
    if (block)
        return block->start;
    for (address &= -(uintptr_t)WORD_BYTES;;
         address = (address & -(uintptr_t)LINE_BYTES) - WORD_BYTES) {
        uint64_t starts = block_index_get_line(index, address)->starts
                          << (63 - address / WORD_BYTES % 64);
        if (starts)
            return address - (uintptr_t)__builtin_clzll(starts) * WORD_BYTES;
    }
}

bool block_index_overlaps_page(const struct block_index *index, uintptr_t page) {
    const struct index_line *lines = block_index_get_line(index, page);
    for (size_t i = 0; lines && i < PAGE_BYTES / LINE_BYTES; i++)
        if (lines[i].covered)
            return true;
    return block_index_find_large(index, page) != NO_BLOCK;
}
