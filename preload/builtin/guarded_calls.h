/* The code between a patched entry point, its hook and its trampoline:
 *
 *     patch -> allocation handler -> hook -> call handler -> trampoline
 *
 * Entry points call one another, so a thread notes that it is inside the allocator, and an
 * allocation there goes directly to its trampoline. A free always goes to its hook, because
 * recording one twice is harmless, and a new handler may free. */
#pragma once
#include <stdint.h>

/* The context of the allocation handler. */
struct guard_targets {
    uintptr_t hook, trampoline;
};

/* Each handler is called through a thunk (arch_write_thunk). */
uintptr_t guard_get_allocation_handler(void); /* its context is a struct guard_targets */
uintptr_t guard_get_call_handler(void);       /* its context is the trampoline */
/* For a slow path of the allocator, whose name says whether it `is_free`. The context is the
 * trampoline. */
uintptr_t guard_get_watch_handler(bool is_free);

bool guard_is_inside_allocator(void);
/* Calls `function` as if it were part of the allocator. */
bool guard_call_function(bool (*function)(void));

/* jemalloc counts the bytes that each thread has allocated and freed, in inlined code too. From now
 * on, a change of those counters outside any patched function marks the process as partial. Returns
 * false if `mallctl` does not provide them. */
bool guard_watch_jemalloc_counters(uintptr_t mallctl);
/* Compares the calling thread's counters now. */
void guard_check_counters(void);
