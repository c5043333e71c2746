/* Merges an interpreter's frames into a native stack. Each activation of its evaluation loop runs a
 * group of script frames, and keeps some object on the native stack. The group becomes the callee
 * of the native frame that contains that object, so no symbol is needed. */
#pragma once
#include "preload/unwind/language_runtime.h"
#include "preload/unwind/unwinder.h"

struct script_group {
    uintptr_t stack_address;
    size_t end_index; /* in `listed` */
};

/* One for each thread. Zeroed is empty. */
struct script_stack {
    /* The last merged stack, outermost first. `count` is 0 if the last stack was only native. */
    uint32_t *call_sites;
    uint32_t count;

    /* For list_frames. */
    bool has_module_frame;    /* false if the native stack was truncated before it reached one */
    bool is_called_by_loader; /* one of the two innermost native frames is the loader's */

    /* Private. The native stack is that of `unwinder`, or if that is NULL, a contiguous range. */
    const struct unwinder *unwinder;
    uintptr_t native_start, native_end;
    /* What list_frames has added, innermost first. */
    uint32_t *listed;
    struct script_group *groups;
    uint32_t listed_count, listed_limit, group_count;
    bool is_truncated;
    bool is_listed;           /* for the next script_stack_merge */
    uint32_t *buffer_ends[2]; /* `call_sites` is at the end of the first buffer */
};

/* For list_frames, which adds frames from the innermost outwards. Returns false, without adding
 * the frame, at the depth limit; the group must still be ended. Frames after the last group become
 * the outermost. */
bool script_stack_add_frame(struct script_stack *stack, uint32_t call_site);
/* Makes the frames added since the last group callees of the native frame with `stack_address`. */
void script_stack_end_group(struct script_stack *stack, uintptr_t stack_address);
/* Removes all frames that list_frames has added. */
void script_stack_discard_frames(struct script_stack *stack);
/* Whether `address` is in the calling thread's native stack. */
bool script_stack_contains_address(const struct script_stack *stack, uintptr_t address);

/* Whether a walk must be followed by script_stack_merge. */
static inline bool script_stack_is_needed(const struct script_stack *stack) {
    return atomic_load_explicit(&language_runtimes.interpreter, memory_order_relaxed) ||
           stack->count;
}

/* Call it after unwinder_walk, with its result. Returns how many outer entries are unchanged since
 * the last stack: of `call_sites`, or of unwinder->frames if `count` is now 0. */
uint32_t script_stack_merge(struct script_stack *stack, const struct unwinder *unwinder,
                            uint32_t shared_native_count);

/* For the stack id cache. Lists the script frames without a walk, if the native stack from `start`
 * to `end` has been merged before, without `is_called_by_loader`. Returns false if the interpreter
 * is detached. */
bool script_stack_list_frames(struct script_stack *stack, uintptr_t start, uintptr_t end);
/* Makes the next script_stack_merge use the frames that have just been listed. */
static inline void script_stack_keep_list(struct script_stack *stack) {
    stack->is_listed = true;
}
/* Returns `seed` combined with the last list, which with the native stack determines a merge. */
uint64_t script_stack_hash_list(const struct script_stack *stack, uint64_t seed);

/* `depth_limit` is that of the unwinder. */
void script_stack_free(struct script_stack *stack, uint32_t depth_limit);
