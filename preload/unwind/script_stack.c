#include "preload/unwind/script_stack.h"

#include "preload/unwind/script_frames.h"
#include "runtime/base/arena.h"
#include "runtime/elf/real_functions.h"
#include "shared/core/event.h"
#include "shared/decoder/journal_format.h"
#include "shared/decoder/record.h"

#include <string.h>

/* The depth limit applies to script and native frames separately, but one segment must hold all. */
enum { SCRIPT_DEPTH_LIMIT = DEPTH_LIMIT - 64 };
static_assert(sizeof(struct block_record) +
                  (DEPTH_LIMIT + SCRIPT_DEPTH_LIMIT + 2) * sizeof(uint32_t) <=
              sizeof((struct journal_segment){}.data));

static bool is_native_stack_truncated(const struct unwinder *unwinder) {
    return unwinder->frames[0].site.id == CALL_SITE_TRUNCATED;
}

/* --- Listing --- */

HOT_PATH_INLINE bool script_stack_add_frame(struct script_stack *stack, uint32_t call_site) {
    if (stack->listed_count == stack->listed_limit) {
        stack->is_truncated = true;
        return false;
    }
    stack->listed[stack->listed_count++] = call_site;
    return true;
}

/* An empty group is replaced by the next, so there is at most one more group than frames. */
HOT_PATH_INLINE void script_stack_end_group(struct script_stack *stack, uintptr_t stack_address) {
    struct script_group *groups = stack->groups;
    uint32_t count = stack->group_count;
    if (count > 0 && groups[count - 1].end_index == (count > 1 ? groups[count - 2].end_index : 0))
        count--;
    groups[count] = (struct script_group){stack_address, stack->listed_count};
    stack->group_count = count + 1;
}

void script_stack_discard_frames(struct script_stack *stack) {
    stack->listed_count = stack->group_count = 0;
    stack->is_truncated = false;
}

HOT_PATH_INLINE bool script_stack_contains_address(const struct script_stack *stack,
                                                   uintptr_t address) {
    if (!stack->unwinder)
        return address >= stack->native_start && address < stack->native_end;
    const struct walked_frame *frames = stack->unwinder->frames;
    for (uint32_t i = stack->unwinder->count - 1; i > 1; i--)
        if (address >= frames[i].sp && address < frames[i - 1].sp)
            return true;
    /* A thread's stack ends at its thread pointer. The main thread's is above all others. */
    uintptr_t thread_pointer = (uintptr_t)__builtin_thread_pointer();
    return is_native_stack_truncated(stack->unwinder) && address >= frames[1].sp &&
           (address < thread_pointer || frames[1].sp > thread_pointer);
}

HOT_PATH_INLINE bool script_stack_list_frames(struct script_stack *stack, uintptr_t start,
                                              uintptr_t end) {
    const struct attached_runtime *interpreter = language_runtimes.interpreter;
    const struct language_runtime *runtime = interpreter ? interpreter->runtime : nullptr;
    if (!runtime)
        return false;
    stack->has_module_frame = true;
    stack->is_called_by_loader = false;
    stack->unwinder = nullptr;
    stack->native_start = start;
    stack->native_end = end;
    script_stack_discard_frames(stack);
    runtime->list_frames(stack);
    return true;
}

HOT_PATH_INLINE uint64_t script_stack_hash_list(const struct script_stack *stack, uint64_t seed) {
    uint64_t hash = seed + stack->is_truncated;
    for (uint32_t i = 0; i < stack->group_count; i++)
        hash = script_hash_words(hash, stack->groups[i].stack_address, stack->groups[i].end_index);
    return script_hash_bytes(hash, stack->listed, stack->listed_count * sizeof *stack->listed);
}

/* --- Merging --- */

/* Returns the index of the innermost frame in `module`, or 0. Sets `*is_in_handler` if a signal
 * frame precedes it. */
static uint32_t find_module_frame(const struct unwinder *unwinder, const struct elf_image *module,
                                  bool *is_in_handler) {
    uint32_t index = unwinder->count - 1;
    for (; index > 0 && !elf_image_contains(module, unwinder->frames[index].ip); index--)
        *is_in_handler |= rule_is_signal_frame(unwinder->frames[index].site.rule);
    return index;
}

static bool is_called_by_loader(const struct unwinder *unwinder) {
    for (uint32_t i = unwinder->count - 1; i > 0 && i + 2 >= unwinder->count; i--)
        if (elf_image_contains(&known_images.loader, unwinder->frames[i].ip))
            return true;
    return false;
}

/* Of each buffer for a merged stack. */
static size_t get_capacity(uint32_t depth_limit) {
    return 2 * (size_t)depth_limit + 1;
}

/* All four arrays are one allocation, which starts with `groups`. */
static size_t get_allocation_bytes(uint32_t depth_limit) {
    return (depth_limit + 1) * sizeof(struct script_group) +
           (depth_limit + 2 * get_capacity(depth_limit)) * sizeof(uint32_t);
}

static bool allocate_arrays(struct script_stack *stack, uint32_t depth_limit) {
    if (!stack->groups && (stack->groups = arena_allocate(get_allocation_bytes(depth_limit)))) {
        stack->listed = (uint32_t *)(stack->groups + depth_limit + 1);
        stack->listed_limit = depth_limit < SCRIPT_DEPTH_LIMIT ? depth_limit : SCRIPT_DEPTH_LIMIT;
        stack->buffer_ends[0] = stack->listed + depth_limit + get_capacity(depth_limit);
        stack->buffer_ends[1] = stack->buffer_ends[0] + get_capacity(depth_limit);
    }
    return stack->groups != nullptr;
}

void script_stack_free(struct script_stack *stack, uint32_t depth_limit) {
    if (stack->groups)
        arena_free(stack->groups, get_allocation_bytes(depth_limit));
    *stack = (struct script_stack){};
}

/* Returns false if the walked stack gets no script frames. */
static bool list_frames_after_walk(struct script_stack *stack, const struct unwinder *unwinder) {
    const struct attached_runtime *interpreter = language_runtimes.interpreter;
    const struct language_runtime *runtime = interpreter ? interpreter->runtime : nullptr;
    bool is_in_handler = false;
    stack->has_module_frame =
        runtime && find_module_frame(unwinder, &interpreter->module, &is_in_handler) > 0;
    /* A signal may interrupt the interpreter while its list of frames is inconsistent. */
    if (!runtime || is_in_handler ||
        !(stack->has_module_frame || is_native_stack_truncated(unwinder)) ||
        !allocate_arrays(stack, unwinder->depth_limit))
        return false;
    stack->is_called_by_loader = is_called_by_loader(unwinder);
    stack->unwinder = unwinder;
    script_stack_discard_frames(stack);
    runtime->list_frames(stack);
    return true;
}

/* Writes the listed and the native frames backwards from `output`, and returns the outermost. */
static uint32_t *interleave_frames(const struct script_stack *stack,
                                   const struct unwinder *unwinder, uint32_t *output) {
    const struct walked_frame *frames = unwinder->frames, *native = frames + unwinder->count - 1;
    /* A frame extends to its caller's stack pointer. The
     * outermost frame's extent is unknown, and in a truncated stack it is probably not the
     * evaluation loop's. */
    bool is_native_truncated = is_native_stack_truncated(unwinder);
    const uint32_t *listed = stack->listed;
    for (const struct script_group *group = stack->groups;
         group < stack->groups + stack->group_count; group++) {
        while (native > frames + 1 && native[-1].sp <= group->stack_address)
            *--output = (native--)->site.id;
        if (native == frames + 1 && is_native_truncated)
            *--output = (native--)->site.id;
        while (listed < stack->listed + group->end_index)
            *--output = *listed++;
    }
    for (bool is_truncated = stack->is_truncated; !is_truncated && native > frames;)
        *--output = (native--)->site.id;
    for (const uint32_t *end = stack->listed + stack->listed_count; listed < end;)
        *--output = *listed++;
    *--output = stack->is_truncated ? CALL_SITE_TRUNCATED : frames[0].site.id;
    return output;
}

/* Replaces `call_sites`, and returns the length of the prefix that is unchanged. */
static uint32_t store_call_sites(struct script_stack *stack, const struct unwinder *unwinder) {
    enum { STRIDE = 4 };
    uint32_t *end = stack->buffer_ends[1], *call_sites = interleave_frames(stack, unwinder, end);
    const uint32_t *previous = stack->call_sites;
    size_t count = (size_t)(end - call_sites), shared_count = 0;
    size_t limit = count < stack->count ? count : stack->count;
    while (shared_count + STRIDE <= limit &&
           memcmp(call_sites + shared_count, previous + shared_count, STRIDE * sizeof *end) == 0)
        shared_count += STRIDE;
    while (shared_count < limit && call_sites[shared_count] == previous[shared_count])
        shared_count++;
    stack->buffer_ends[1] = stack->buffer_ends[0];
    stack->buffer_ends[0] = end;
    stack->call_sites = call_sites;
    stack->count = (uint32_t)count;
    return (uint32_t)shared_count;
}

[[gnu::noinline]] uint32_t script_stack_merge(struct script_stack *stack,
                                              const struct unwinder *unwinder,
                                              uint32_t shared_native_count) {
    bool is_listed = stack->is_listed || list_frames_after_walk(stack, unwinder);
    stack->is_listed = false;
    if (is_listed)
        return store_call_sites(stack, unwinder);
    bool was_merged = stack->count > 0;
    stack->count = 0;
    return was_merged ? 0 : shared_native_count;
}
