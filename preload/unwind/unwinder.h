/* Walks a thread's stack with cached rules, only as far as it differs from the previous stack. */
#pragma once
#include "preload/unwind/call_site_cache.h"
#include "runtime/arch/arch.h"

struct walked_frame {
    uintptr_t ip, sp;
    struct call_site site;
};

/* One for each thread. */
struct unwinder {
    /* The previous stack, outermost first. Frame 0 is a sentinel, whose call site is
     * CALL_SITE_TRUNCATED or CALL_SITE_NONE. */
    struct walked_frame *frames;
    uint32_t count, depth_limit, generation;
    uint32_t shareable_generation; /* differs from `generation` if no frame may be shared */
    struct walked_frame *scratch;
    uintptr_t readable_start, readable_words; /* stack pages known to be mapped */
    uintptr_t own_stack_start;                /* its lowest page that has been probed, or 0 */
    struct unwind_registers interrupted;      /* the last frame that a signal interrupted */
    uintptr_t signal_context;                 /* the address of that signal's ucontext_t */
};

/* The size of the `buffer` that unwinder_init needs. */
size_t unwinder_get_buffer_size(uint32_t depth_limit);
void unwinder_init(struct unwinder *unwinder, uint32_t depth_limit, void *buffer);
/* Replaces `frames` with the current stack. Returns how many entries, from index 0, are unchanged.
 */
uint32_t unwinder_walk(struct unwinder *unwinder, const struct unwind_registers *start);
/* Reads an aligned word of a stack. Returns false if it is not readable. */
bool unwinder_read_word(struct unwinder *unwinder, uintptr_t address, uintptr_t *value);
/* Makes the next walk share no frames. Call it if the previous stack was not recorded. */
void unwinder_invalidate(struct unwinder *unwinder);
