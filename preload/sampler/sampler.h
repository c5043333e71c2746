/* Decides which allocations are recorded (docs/sampling.md), and follows them to their free. */
#pragma once
#include "preload/sampler/thread_context.h"
#include "runtime/buffers/sample_map.h"

/* Aligns a hook that is little more than the tests below, so that it fits in one cache line. */
#define FAST_HOOK [[gnu::aligned(CACHE_LINE_BYTES)]]

/* The fast path of an allocation: true if it has been accounted for, and needs nothing more. */
static inline bool sampler_try_skip_allocation(size_t size) {
    return arch_try_subtract(&thread_state.bytes_until_sample, size);
}

static inline bool sampler_may_be_sampled(const void *block) {
    return __builtin_expect(sample_filter_may_contain((uintptr_t)block), 0);
}

/* The fast path of a free: true if it needs nothing more. */
static inline bool sampler_can_skip_free(const void *block) {
    /* One branch for both tests. */
    uint8_t count =
        atomic_load_explicit(sample_filter_get_count((uintptr_t)block), memory_order_relaxed);
    return __builtin_expect((uint8_t)(count | tracer.graph_enabled) == 0, 1);
}

/* The fast path of a reallocation. sampler_try_skip_allocation fails if the graph is enabled. */
static inline bool sampler_try_skip_reallocation(const void *block, size_t size) {
    return !sampler_may_be_sampled(block) && sampler_try_skip_allocation(size);
}

enum block_contents { CONTENTS_UNDEFINED, CONTENTS_ZERO };

/* The slow paths. After the real call, whose result may be NULL; returns `block`. */
void *sampler_record_allocation(void *block, size_t size, enum block_contents contents,
                                const struct unwind_registers *caller);
/* Before the real call, since another thread may get the address as soon as that begins. */
void sampler_record_free(void *block, uintptr_t caller_ip);

/* Around a real realloc, which counts as a free and an allocation, or neither if it fails. */
struct realloc_state {
    void *block;
    uint64_t id;
    size_t shadow_size;
};
struct realloc_state sampler_begin_realloc(void *block);
void *sampler_end_realloc(const struct realloc_state *state, bool succeeded, void *block,
                          size_t size, const struct unwind_registers *caller);

/* Around a call to a suballocator: an allocator that passes some requests on to malloc, whose hooks
 * sample those. The fast path is sampler_try_skip_allocation. Such a request is then subtracted
 * twice, which adds no bias, because intervals are memoryless and its first sample is discarded. */
struct suballocation {
    size_t size;
    uint64_t interval, rate; /* before the call; `rate` is 0 if the block is not sampled */
    uint64_t nested_interval, next_id; /* a call of malloc changes at least one of them */
};
struct suballocation sampler_begin_suballocation(size_t size);
/* `address` is the block's key in the sample map, or 0 after a failure. `is_own_block`: any call of
 * malloc was for something else. */
void sampler_end_suballocation(const struct suballocation *allocation, uintptr_t address,
                               bool is_own_block, const struct unwind_registers *caller);

/* For a block of the program's own allocator, between thread_enter and thread_leave. It goes into
 * `map` even if it is not sampled, then with an id below FIRST_SAMPLE_ID. */
void sampler_track_custom_block(struct thread_context *thread, struct sample_map *map,
                                uintptr_t address, size_t size,
                                const struct unwind_registers *caller);
/* While tracing: overrides the calling thread's rate, unless 0, and draws a new interval. */
void sampler_set_rate_override(uint64_t rate_bytes);

/* Seeds a forked child's random generator, so that its samples are independent of its parent's. */
void sampler_after_fork(void);
