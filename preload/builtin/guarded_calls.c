#include "preload/builtin/guarded_calls.h"

#include "preload/sampler/thread_context.h"
#include "runtime/arch/code_patch.h"
#include "runtime/elf/real_functions.h"
#include "shared/core/model.h"

#include <string.h>
#include <unwind.h>

typedef uintptr_t word;
struct call_result {
    word value, size;
};
#define PARAMETERS word a, word b, word c, word d, word e, word f
#define ARGUMENTS a, b, c, d, e, f
/* If the seventh argument is on the stack, a tail call leaves it there. */
typedef struct call_result thunk_handler(PARAMETERS, word seventh, double context);
typedef struct call_result watch_handler(PARAMETERS, double context);
typedef struct call_result allocator_function(PARAMETERS, word seventh);

struct byte_counters {
    uint64_t allocated, freed;
};

static thread_local struct {
    /* The frame that called the allocator, or 0. Being an address, it also expires after a longjmp
     * out of the allocator. */
    uintptr_t frame;
    struct byte_counters counters; /* jemalloc's, when the thread last left a patched function */
} guard;

/* From the thread pointer, since the executable's thread-local storage is static; or 0. */
static struct {
    uintptr_t allocated, freed;
} counter_offsets;

#define IS_INSIDE_ALLOCATOR() ((uintptr_t)__builtin_dwarf_cfa() < guard.frame)

static inline uintptr_t get_context_bits(double context) {
    uintptr_t bits;
    memcpy(&bits, &context, sizeof bits);
    return bits;
}

[[gnu::cold, gnu::noinline]] static void report_hidden_calls(unsigned hidden) {
    uint32_t flags = hidden << PROCESS_BUILTIN_STATUS_SHIFT;
    if ((atomic_fetch_or(&detected_process_flags, flags) & flags) != flags)
        thread_store_process_flags();
}

static inline void note_hidden_calls(unsigned hidden) {
    if (hidden << PROCESS_BUILTIN_STATUS_SHIFT &
        ~atomic_load_explicit(&detected_process_flags, memory_order_relaxed))
        report_hidden_calls(hidden);
}

static inline struct byte_counters read_counters(void) {
    uintptr_t base = (uintptr_t)__builtin_thread_pointer();
    return (struct byte_counters){*(const uint64_t *)(base + counter_offsets.allocated),
                                  *(const uint64_t *)(base + counter_offsets.freed)};
}

static inline void compare_counters(void) {
    struct byte_counters current = read_counters();
    if (__builtin_expect(current.allocated > guard.counters.allocated, 0))
        note_hidden_calls(BUILTIN_HIDDEN_ALLOCATIONS);
    if (__builtin_expect(current.freed > guard.counters.freed, 0))
        note_hidden_calls(BUILTIN_HIDDEN_FREES);
}

static inline void leave_allocator(uintptr_t outer_frame) {
    if (counter_offsets.allocated)
        guard.counters = read_counters();
    atomic_signal_fence(memory_order_seq_cst);
    guard.frame = outer_frame;
}

/* The unwinder calls it when an exception, such as operator new's, leaves call_allocator. Unlike a
 * cleanup attribute, it needs no symbol of libgcc's. */
[[gnu::used]] _Unwind_Reason_Code guard_handle_unwinding(int, _Unwind_Action actions) {
    if (actions & _UA_CLEANUP_PHASE)
        leave_allocator(0);
    return _URC_CONTINUE_UNWIND;
}

[[gnu::noinline]] static struct call_result call_allocator(PARAMETERS, word seventh,
                                                           double context) {
    uintptr_t outer_frame = IS_INSIDE_ALLOCATOR() ? guard.frame : 0;
    guard.frame = (uintptr_t)__builtin_dwarf_cfa();
    if (!outer_frame && counter_offsets.allocated)
        compare_counters();
    ARCH_SET_PERSONALITY(guard_handle_unwinding);
    struct call_result result =
        ((allocator_function *)get_context_bits(context))(ARGUMENTS, seventh);
    leave_allocator(outer_frame);
    return result;
}

static struct call_result enter_allocation(PARAMETERS, word seventh, double context) {
    const struct guard_targets *targets = (const void *)get_context_bits(context);
    TAIL_CALL((thunk_handler *)(IS_INSIDE_ALLOCATOR() ? targets->trampoline : targets->hook))(
        ARGUMENTS, seventh, context);
}

/* Catches a thread that never calls a patched function, and a jemalloc without mallctl. */
#define DEFINE_WATCH_HANDLER(name, hidden)                                         \
    static struct call_result name(PARAMETERS, double context) {                   \
        if (!IS_INSIDE_ALLOCATOR())                                                \
            note_hidden_calls(hidden);                                             \
        TAIL_CALL((watch_handler *)get_context_bits(context))(ARGUMENTS, context); \
    }
DEFINE_WATCH_HANDLER(watch_allocation, BUILTIN_HIDDEN_ALLOCATIONS)
DEFINE_WATCH_HANDLER(watch_free, BUILTIN_HIDDEN_FREES)

uintptr_t guard_get_allocation_handler(void) {
    return (uintptr_t)enter_allocation;
}

uintptr_t guard_get_call_handler(void) {
    return (uintptr_t)call_allocator;
}

uintptr_t guard_get_watch_handler(bool is_free) {
    return (uintptr_t)(is_free ? watch_free : watch_allocation);
}

[[gnu::noinline]] bool guard_is_inside_allocator(void) {
    return IS_INSIDE_ALLOCATOR();
}

bool guard_call_function(bool (*function)(void)) {
    guard.frame = UINTPTR_MAX;
    bool result = function();
    leave_allocator(0);
    return result;
}

static uintptr_t find_counter_offset(uintptr_t mallctl, const char *name) {
    uint64_t *counter = nullptr;
    return ((int (*)(const char *, void *, size_t *, void *, size_t))mallctl)(
               name, (void *)&counter, &(size_t){sizeof counter}, nullptr, 0) == 0 &&
                   counter
               ? (uintptr_t)counter - (uintptr_t)__builtin_thread_pointer()
               : 0;
}

bool guard_watch_jemalloc_counters(uintptr_t mallctl) {
    guard.frame = UINTPTR_MAX;
    uintptr_t allocated = find_counter_offset(mallctl, "thread.allocatedp");
    counter_offsets.freed = find_counter_offset(mallctl, "thread.deallocatedp");
    counter_offsets.allocated = counter_offsets.freed ? allocated : 0;
    leave_allocator(0);
    return counter_offsets.allocated != 0;
}

void guard_check_counters(void) {
    if (counter_offsets.allocated && !guard_is_inside_allocator())
        compare_counters();
}
