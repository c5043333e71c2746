#include "preload/allocators/allocator_hooks.h"

#include "live/heap_scan/block_tracking.h"
#include "preload/allocators/allocator_entry_points.h"
#include "preload/builtin/builtin_allocator.h"
#include "preload/sampler/sampler.h"
#include "runtime/elf/real_functions.h"

#include <stdckdint.h>
#include <string.h>

/* Every argument is passed as a word, and a result is at most two. Passing on a register that a
 * function does not use is harmless, so a few signatures serve all entry points. */
typedef uintptr_t word;
struct call_result {
    word value, size;
};
#define PARAMETERS word a, word b, word c, word d, word e, word f
#define ARGUMENTS a, b, c, d, e, f
typedef struct call_result allocate_function(PARAMETERS);
typedef struct call_result resize_function(PARAMETERS, word seventh);
typedef void free_function(word a, word b, word c);

#define DECLARE_REAL(operation, name, ...) static word real_##name;
ENTRY_POINTS(DECLARE_REAL)

#define CALL_REAL(name) ((allocate_function *)real_##name)(ARGUMENTS)
#define CALL(name, block) ((word (*)(const void *, word))real_##name)(block, 0)
#define SLOW_PATH [[gnu::noinline]] static

/* The loader's free of a link map reveals a dlclose. It may reach a built-in allocator through the
 * program's wrapper, so any such free is treated as the loader's. */
SLOW_PATH void record_free(word block) {
    sampler_record_free((void *)block,
                        builtin_allocator_get_name() ? known_images.loader.start : 0);
}

/* --- For the expressions in the table --- */

enum { MALLOCX_ZERO = 0x40 };
#define UNDEFINED CONTENTS_UNDEFINED
#define ZERO CONTENTS_ZERO

/* A product that wraps to 0 would make a failed reallocation look like a free. */
static inline size_t multiply_saturating(size_t count, size_t size) {
    size_t product;
    return ckd_mul(&product, count, size) ? SIZE_MAX : product;
}

static inline word load_word(word address) {
    return address ? *(const word *)address : 0;
}

/* mimalloc reports the start of the space that it reserved; an over-aligned block starts at a
 * multiple of its alignment inside that space. */
static bool record_visited_free(const void *, const void *, void *start, size_t size, void *) {
    for (word address = (word)start; address && address - (word)start < size;
         address += address & -address)
        if (!sampler_can_skip_free((void *)address))
            record_free(address);
    return true;
}

static bool record_heap_frees(word heap, void *) {
    typedef bool visit_function(word, bool, typeof(record_visited_free) *, void *);
    if (heap && real_mi_heap_visit_blocks)
        ((visit_function *)real_mi_heap_visit_blocks)(heap, true, record_visited_free, nullptr);
    return true;
}

static void record_subprocess_frees(word subprocess, void *) {
    typedef bool visit_function(word, typeof(record_heap_frees) *, void *);
    if (real_mi_subproc_visit_heaps)
        ((visit_function *)real_mi_subproc_visit_heaps)(subprocess, record_heap_frees, nullptr);
}

/* --- The slow paths that all hooks share --- */

SLOW_PATH void record_allocation(word block, size_t size, enum block_contents contents,
                                 const struct unwind_registers *caller) {
    sampler_record_allocation((void *)block, size, contents, caller);
}

/* The program may store pointers in all the bytes that it was told are usable. */
static inline void record_usable_size(word block, size_t usable_size) {
    if (block && usable_size && tracer.graph_enabled)
        shadow_record_usable_size((void *)block, usable_size);
}

/* --- The operations. A C++ exception may propagate through them. --- */

#define DEFINE_ALLOCATE(name, size_in_bytes, contents, ...)                                \
    SLOW_PATH struct call_result slow_##name(PARAMETERS) {                                 \
        struct call_result result = CALL_REAL(name);                                       \
        record_allocation(result.value, size_in_bytes, contents, &GET_CALLER_REGISTERS()); \
        __VA_OPT__(if (result.value) record_usable_size(result.value, __VA_ARGS__);)       \
        return result;                                                                     \
    }                                                                                      \
    FAST_HOOK static struct call_result hook_##name(PARAMETERS) {                          \
        if (sampler_try_skip_allocation(size_in_bytes))                                    \
            TAIL_CALL CALL_REAL(name);                                                     \
        TAIL_CALL slow_##name(ARGUMENTS);                                                  \
    }

#define DEFINE_ALLOCATE_INDIRECT(name, size_in_bytes)                                     \
    static struct call_result hook_##name(PARAMETERS) {                                   \
        struct call_result result = CALL_REAL(name);                                      \
        record_allocation((int)result.value ? 0 : load_word(a), size_in_bytes, UNDEFINED, \
                          &GET_CALLER_REGISTERS());                                       \
        return result;                                                                    \
    }

#define DEFINE_DUPLICATE(name, address, size_in_bytes)                                    \
    static struct call_result hook_##name(PARAMETERS) {                                   \
        struct call_result result = CALL_REAL(name);                                      \
        const char *block = (const char *)(address);                                      \
        if (block)                                                                        \
            record_allocation((word)block, size_in_bytes, ZERO, &GET_CALLER_REGISTERS()); \
        return result;                                                                    \
    }

/* mimalloc lets libc's realpath allocate a temporary block, and frees it without any hook. */
#define DEFINE_RESOLVE_PATH(name, buffer)                                           \
    static struct call_result hook_##name(PARAMETERS) {                             \
        enum thread_activity activity = thread_state.activity;                      \
        thread_state.activity = THREAD_INTERNAL;                                    \
        struct call_result result = CALL_REAL(name);                                \
        thread_state.activity = activity;                                           \
        if (result.value && !(buffer))                                              \
            record_allocation(result.value, strlen((char *)result.value) + 1, ZERO, \
                              &GET_CALLER_REGISTERS());                             \
        return result;                                                              \
    }

#define DEFINE_RESIZE_FUNCTION(declarator, call, old_block, new_block, size_in_bytes, is_replaced, \
                               ...)                                                                \
    SLOW_PATH struct call_result declarator {                                                      \
        struct unwind_registers caller = GET_CALLER_REGISTERS();                                   \
        struct realloc_state state = sampler_begin_realloc((void *)(old_block));                   \
        struct call_result result = call;                                                          \
        sampler_end_realloc(&state, is_replaced, (void *)(new_block), size_in_bytes, &caller);     \
        __VA_OPT__(if (result.value) record_usable_size(result.value, __VA_ARGS__);)               \
        return result;                                                                             \
    }

/* Only this operation passes on a seventh argument. A tail call would store to its stack slot,
 * which for the other functions belongs to the caller. */
#define DEFINE_RESIZE(name, ...)                                  \
    DEFINE_RESIZE_FUNCTION(hook_##name(PARAMETERS, word seventh), \
                           ((resize_function *)real_##name)(ARGUMENTS, seventh), __VA_ARGS__)

#define DEFINE_REALLOCATE(name, old_block, size_in_bytes, ...)                                \
    DEFINE_RESIZE_FUNCTION(slow_##name(PARAMETERS), CALL_REAL(name), old_block, result.value, \
                           size_in_bytes,                                                     \
                           result.value || (size_in_bytes) == 0 __VA_OPT__(, ) __VA_ARGS__)   \
    FAST_HOOK static struct call_result hook_##name(PARAMETERS) {                             \
        if (sampler_try_skip_reallocation((void *)(old_block), size_in_bytes))                \
            TAIL_CALL CALL_REAL(name);                                                        \
        TAIL_CALL slow_##name(ARGUMENTS);                                                     \
    }

#define DEFINE_RESIZE_IN_PLACE(name, query)                                            \
    static struct call_result hook_##name(PARAMETERS) {                                \
        struct realloc_state state = sampler_begin_realloc((void *)a);                 \
        size_t old_size = real_##query ? CALL(query, (void *)a) : 0;                   \
        struct call_result result = CALL_REAL(name);                                   \
        sampler_end_realloc(&state, result.value != old_size, (void *)a, result.value, \
                            &GET_CALLER_REGISTERS());                                  \
        record_usable_size(a, result.value);                                           \
        return result;                                                                 \
    }

#define DEFINE_FREE(name)                                       \
    SLOW_PATH void slow_##name(word a, word b, word c) {        \
        record_free(a);                                         \
        ((free_function *)real_##name)(a, b, c);                \
    }                                                           \
    FAST_HOOK static void hook_##name(word a, word b, word c) { \
        if (sampler_can_skip_free((void *)a))                   \
            ((free_function *)real_##name)(a, b, c);            \
        else                                                    \
            slow_##name(a, b, c);                               \
    }

#define DEFINE_QUERY_SIZE(name)                         \
    static struct call_result hook_##name(PARAMETERS) { \
        struct call_result result = CALL_REAL(name);    \
        record_usable_size(a, result.value);            \
        return result;                                  \
    }

#define DEFINE_DESTROY(name, record_frees)       \
    static void hook_##name(word a) {            \
        record_frees(a, nullptr);                \
        ((free_function *)real_##name)(a, 0, 0); \
    }

#define DEFINE_CALL_ONLY(name) enum { hook_##name = 0 };

#define DEFINE_HOOK(operation, ...) DEFINE_##operation(__VA_ARGS__)
ENTRY_POINTS(DEFINE_HOOK)

/* Code, since a table of pointers would have to be relocated in every process. */
[[gnu::cold]] void allocator_hooks_for_each(void (*visit)(const char *name, uintptr_t *real,
                                                          uintptr_t hook)) {
#define VISIT_HOOK(operation, name, ...) visit(#name, &real_##name, (uintptr_t)hook_##name);
    ENTRY_POINTS(VISIT_HOOK)
}
