/* Finds the pointers in a range of memory.
 *
 * An aligned word that holds an address inside a block is an ordinary pointer. One that is tagged,
 * unaligned or one past the end is ambiguous: other data has that form more often by chance. */
#pragma once
#include "live/heap_scan/block_index.h"

/* A tag is in the bits above the address, or in 16 bits below it. NaN boxing may leave only 47
 * bits for the address. */
enum { BOXED_ADDRESS_BITS = 47, LOW_TAG_BITS = 16 };

struct pointer_target {
    uint64_t rank; /* or NO_BLOCK */
    bool is_ambiguous;
};

/* The last word that was read, for a pointer that spans two adjacent ranges. Zero-initialize it. */
struct word_cursor {
    uintptr_t end, word;
};

/* `slot` is the address of the aligned word in which the pointer ends. */
typedef void pointer_visitor(uintptr_t slot, uintptr_t word, uint64_t target, bool is_ambiguous);

/* For an address that was extracted from other bits. Small integers resemble the heap addresses of
 * a position-dependent executable, so below 4 GiB only the first word of a block matches. */
static inline uint64_t pointer_resolve_extracted(const struct block_index *index,
                                                 uintptr_t address) {
    uint64_t rank = block_index_find(index, address);
    return rank != NO_BLOCK && address <= UINT32_MAX &&
                   block_index_find(index, address - WORD_BYTES) == rank
               ? NO_BLOCK
               : rank;
}

/* Whether `address`, which is in the last word of a block or directly after it, is past its end. */
static inline bool pointer_is_past_end(const struct block_index *index, uintptr_t address) {
    uintptr_t start = block_index_find_start(index, address - 1);
    return address - start >= shadow_get_size(start);
}

static inline struct pointer_target pointer_resolve_word(const struct block_index *index,
                                                         uintptr_t word) {
    /* The processor ignores such a tag, and an allocator may put one on every pointer. */
    if (arch_strip_pointer_tag(word) != word &&
        (block_index_find(index, arch_strip_pointer_tag(word)) != NO_BLOCK ||
         block_index_find(index, arch_strip_pointer_tag(word) - 1) != NO_BLOCK))
        word = arch_strip_pointer_tag(word);
    if (word >> ARCH_ADDRESS_BITS) {
        uint64_t rank = pointer_resolve_extracted(index, word & ((1ULL << ARCH_ADDRESS_BITS) - 1));
        if (rank == NO_BLOCK && (int)BOXED_ADDRESS_BITS < ARCH_ADDRESS_BITS)
            rank = pointer_resolve_extracted(index, word & ((1ULL << BOXED_ADDRESS_BITS) - 1));
        if (rank == NO_BLOCK)
            rank = pointer_resolve_extracted(index, word >> LOW_TAG_BITS);
        return (struct pointer_target){rank, true};
    }
    uint64_t rank = block_index_find(index, word);
    if (rank == NO_BLOCK)
        return (struct pointer_target){block_index_find(index, word - 1), true};
    /* The index is accurate only to a word. */
    return (struct pointer_target){rank, word % WORD_BYTES &&
                                             block_index_find(index, word + WORD_BYTES) != rank &&
                                             pointer_is_past_end(index, word)};
}

/* If the allocator leaves no space between blocks, the start of one is the end of another. Treating
 * it as both would hide many leaks, so that is done only for the result of `new T[0]`: the end of a
 * block that consists of an array cookie with a count of 0. Returns that block, or NO_BLOCK. */
static inline uint64_t pointer_find_empty_array(const struct block_index *index, uintptr_t address,
                                                uint64_t rank) {
    if (!index->has_adjacent_blocks || address % WORD_BYTES)
        return NO_BLOCK;
    uint64_t previous = block_index_find(index, address - WORD_BYTES);
    bool is_cookie = previous != NO_BLOCK && previous != rank &&
                     block_index_find(index, address - 2 * WORD_BYTES) != previous &&
                     shadow_get_size(address - WORD_BYTES) == WORD_BYTES &&
                     *(const uintptr_t *)(address - WORD_BYTES) == 0;
    return is_cookie ? previous : NO_BLOCK;
}

/* Calls `visit` for each pointer from `start` to `end`. */
[[gnu::always_inline]] static inline void pointer_search_range(const struct block_index *index,
                                                               struct word_cursor *cursor,
                                                               uintptr_t start, uintptr_t end,
                                                               pointer_visitor *visit) {
    if (start >= end)
        return;
    uintptr_t previous = cursor->end == start ? cursor->word : 0;
    for (uintptr_t slot = start & -(uintptr_t)WORD_BYTES; slot < end; slot += WORD_BYTES) {
        uintptr_t word = *(const uintptr_t *)slot;
        if (!(word | previous))
            continue;
        size_t byte_count = end - slot < WORD_BYTES ? end - slot : WORD_BYTES;
        struct pointer_target target = {NO_BLOCK};
        if (byte_count == WORD_BYTES && slot >= start)
            target = pointer_resolve_word(index, word);
        if (target.rank != NO_BLOCK)
            visit(slot, word, target.rank, target.is_ambiguous);
        if (target.rank != NO_BLOCK && !target.is_ambiguous) {
            uint64_t empty_array = pointer_find_empty_array(index, word, target.rank);
            if (empty_array != NO_BLOCK)
                visit(slot, word, empty_array, true);
            /* No other pointer overlaps this one. */
            previous = 0;
            continue;
        }
#pragma GCC unroll 7
        for (size_t offset = 1; offset < WORD_BYTES; offset++) {
            uintptr_t address =
                arch_strip_pointer_tag(previous >> 8 * offset | word << (64 - 8 * offset));
            if (address - index->low >= index->high - index->low || offset > byte_count)
                continue;
            uint64_t rank = pointer_resolve_extracted(index, address);
            if (rank != NO_BLOCK)
                visit(slot, word, rank, true);
        }
        previous = word;
    }
    *cursor = (struct word_cursor){end, previous};
}
