/* The file in which reference_unwinder.c counts libgcc's stacks, and which compare_stacks.c reads.
 */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

enum { REFERENCE_SLOT_COUNT = 1 << 23 };

/* Represents the missing outer frames of a truncated stack. No code is at this offset. */
enum { TRUNCATED_FRAME_OFFSET = 0 };

struct reference_slot {
    _Atomic uint64_t stack, count;
};

struct reference_stacks {
    _Atomic uint64_t allocation_count;
    struct reference_slot slots[REFERENCE_SLOT_COUNT];
};

/* Adds the next outer frame to the hash `stack`, which starts at 1 and is never 0. */
static inline uint64_t extend_stack_hash(uint64_t stack, uint64_t offset) {
    stack = (stack ^ offset) * 0x9e3779b97f4a7c15ULL;
    return (stack ^ stack >> 29) | 1;
}

static inline _Atomic uint64_t *find_stack_count(struct reference_stacks *reference,
                                                 uint64_t stack) {
    for (uint64_t position = stack >> 20;; position++) {
        struct reference_slot *slot = &reference->slots[position % REFERENCE_SLOT_COUNT];
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&slot->stack, &found, stack) || found == stack)
            return &slot->count;
    }
}
