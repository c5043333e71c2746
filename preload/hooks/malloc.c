/* The C allocation functions. Each is a test and a tail call, with all else out of line.
 *
 * A thread's first allocation always takes the slow path, which resolves the real functions, so
 * the fast paths need not test whether they are resolved. */
#include "live/heap_scan/block_tracking.h"
#include "preload/sampler/sampler.h"
#include "runtime/elf/real_functions.h"

#include <errno.h>
#include <stdckdint.h>

#define SLOW_PATH [[gnu::noinline]] static

SLOW_PATH void *malloc_slow_path(size_t size) {
    return sampler_record_allocation(REAL(malloc)(size), size, CONTENTS_UNDEFINED,
                                     &GET_CALLER_REGISTERS());
}

/* With the graph enabled, every block goes into the shadow map, and most need nothing else. */
#define SHADOW_PATH [[gnu::noinline, gnu::flatten]] static

static inline bool try_skip_with_shadow(size_t size) {
    return arch_try_subtract(&thread_state.graph_bytes_until_sample, size);
}

SHADOW_PATH void *malloc_with_shadow(size_t size) {
    void *block = real_functions.malloc(size);
    shadow_record_uninitialized(block, size);
    return block;
}

EXPORT FAST_HOOK void *malloc(size_t size) {
    { /* No variable whose address was taken may be in scope at a tail call. */
        malloc_function *real_malloc;
        if (arch_try_fast_malloc(&thread_state.bytes_until_sample, size, &real_functions.malloc,
                                 &real_malloc))
            return real_malloc(size);
    }
    if (try_skip_with_shadow(size))
        return malloc_with_shadow(size);
    TAIL_CALL malloc_slow_path(size);
}

SLOW_PATH void free_slow_path(void *block) {
    sampler_record_free(block, (uintptr_t)__builtin_return_address(0));
    real_functions.free(block);
}

SHADOW_PATH void free_with_shadow(void *block) {
    shadow_record_unsampled_free(block);
    real_functions.free(block);
}

/* Whether tracer.graph_enabled and the real functions can no longer change. */
static bool is_configuration_final(void) {
    return real_functions.found && (tracer.state == TRACER_RUNNING || tracer.state == TRACER_OFF);
}

static void select_unsampled_free(void *block);
/* Calling through this saves the fast path a test of whether the graph is enabled. */
static void (*unsampled_free)(void *) = select_unsampled_free;

[[gnu::cold, gnu::noinline]] static void select_unsampled_free(void *block) {
    bool is_final = is_configuration_final();
    void (*function)(void *) = tracer.graph_enabled ? free_with_shadow : real_functions.free;
    if (is_final)
        __atomic_store_n(&unsampled_free, function, __ATOMIC_RELAXED);
    function(block);
}

EXPORT FAST_HOOK void free(void *block) {
    if (sampler_may_be_sampled(block))
        TAIL_CALL free_slow_path(block);
    else
        unsampled_free(block);
}

SLOW_PATH void *calloc_slow_path(size_t count, size_t size) {
    return sampler_record_allocation(REAL(calloc)(count, size), count * size, CONTENTS_ZERO,
                                     &GET_CALLER_REGISTERS());
}

SHADOW_PATH void *calloc_with_shadow(size_t count, size_t size) {
    void *block = real_functions.calloc(count, size);
    shadow_record_alloc(block, count * size);
    return block;
}

/* The real call rejects a product that overflows, and NULL is never recorded. */
EXPORT FAST_HOOK void *calloc(size_t count, size_t size) {
    if (sampler_try_skip_allocation(count * size))
        return real_functions.calloc(count, size);
    if (try_skip_with_shadow(count * size))
        return calloc_with_shadow(count, size);
    TAIL_CALL calloc_slow_path(count, size);
}

SLOW_PATH void *realloc_slow_path(void *old, size_t size) {
    struct realloc_state move = sampler_begin_realloc(old);
    void *block = REAL(realloc)(old, size);
    return sampler_end_realloc(&move, block || size == 0, block, size, &GET_CALLER_REGISTERS());
}

SHADOW_PATH void *realloc_with_shadow(void *old, size_t size) {
    size_t old_size = shadow_begin_realloc(old);
    void *block = real_functions.realloc(old, size);
    shadow_end_realloc(block || size == 0 ? block : old, block ? size : old_size);
    return block;
}

static inline void *resize_block(void *old, size_t size) {
    if (sampler_try_skip_reallocation(old, size))
        return real_functions.realloc(old, size);
    if (!sampler_may_be_sampled(old) && try_skip_with_shadow(size))
        return realloc_with_shadow(old, size);
    return realloc_slow_path(old, size);
}

EXPORT FAST_HOOK void *realloc(void *old, size_t size) {
    return resize_block(old, size);
}

static void *select_array_resize(void *old, size_t size);
static void *(*resize_array)(void *, size_t) = select_array_resize;

/* An executable that defines realloc may lack reallocarray, and its blocks are not glibc's. */
[[gnu::cold]] static void *select_array_resize(void *old, size_t size) {
    struct elf_image program;
    void *(*function)(void *, size_t) = elf_image_find((uintptr_t)_r_debug.r_map->l_ld, &program)
                                            ? elf_image_find_address(&program, "realloc")
                                            : nullptr;
    __atomic_store_n(&resize_array, function ? function : resize_block, __ATOMIC_RELAXED);
    return resize_array(old, size);
}

/* Not forwarded: glibc's calls realloc, which would count the block twice. */
EXPORT FAST_HOOK void *reallocarray(void *old, size_t count, size_t size) {
    size_t bytes;
    if (!ckd_mul(&bytes, count, size))
        return resize_array(old, bytes);
    errno = ENOMEM;
    return nullptr;
}

SLOW_PATH int posix_memalign_slow_path(void **result, size_t alignment, size_t size) {
    int failure = REAL(posix_memalign)(result, alignment, size);
    sampler_record_allocation(failure ? nullptr : *result, size, CONTENTS_UNDEFINED,
                              &GET_CALLER_REGISTERS());
    return failure;
}

EXPORT int posix_memalign(void **result, size_t alignment, size_t size) {
    if (sampler_try_skip_allocation(size))
        return real_functions.posix_memalign(result, alignment, size);
    TAIL_CALL posix_memalign_slow_path(result, alignment, size);
}

SLOW_PATH void *aligned_slow_path(size_t alignment, size_t size, void *(*real)(size_t, size_t)) {
    return sampler_record_allocation(real(alignment, size), size, CONTENTS_UNDEFINED,
                                     &GET_CALLER_REGISTERS());
}

EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    return sampler_try_skip_allocation(size)
               ? real_functions.aligned_alloc(alignment, size)
               : aligned_slow_path(alignment, size, REAL(aligned_alloc));
}

EXPORT void *memalign(size_t alignment, size_t size) {
    return sampler_try_skip_allocation(size) ? real_functions.memalign(alignment, size)
                                             : aligned_slow_path(alignment, size, REAL(memalign));
}

/* These two are rare, and the slow path also skips unsampled blocks. */
EXPORT void *valloc(size_t size) {
    return sampler_record_allocation(REAL(valloc)(size), size, CONTENTS_UNDEFINED,
                                     &GET_CALLER_REGISTERS());
}

EXPORT void *pvalloc(size_t size) {
    return sampler_record_allocation(REAL(pvalloc)(size), round_up_to_page(size),
                                     CONTENTS_UNDEFINED, &GET_CALLER_REGISTERS());
}

static size_t usable_size_slow_path(void *block);
/* Like `unsampled_free`. Ruby and SQLite ask for the size of every block. */
static size_t (*usable_size_function)(void *) = usable_size_slow_path;

SLOW_PATH size_t usable_size_slow_path(void *block) {
    bool is_final = is_configuration_final();
    size_t bytes = REAL(malloc_usable_size)(block);
    if (tracer.graph_enabled)
        shadow_record_usable_size(block, bytes);
    else if (is_final)
        __atomic_store_n(&usable_size_function, real_functions.malloc_usable_size,
                         __ATOMIC_RELAXED);
    return bytes;
}

EXPORT size_t malloc_usable_size(void *block) {
    return usable_size_function(block);
}
