/* The calling thread's state, and the recursion guard, which keeps what libc allocates on heaptap's
 * behalf out of the trace. */
#pragma once
#include <stdint.h>

/* 32 bits wide, because another thread compares it as a futex word (thread_buffer.c). */
enum thread_activity : uint32_t {
    THREAD_IDLE,
    THREAD_IN_HOOK,  /* an allocation by a signal handler cannot be recorded now */
    THREAD_INTERNAL, /* allocations are heaptap's, and are not recorded */
};

/* Static thread-local storage is scarce, so most of a thread's data is behind `thread`. */
extern thread_local struct thread_state {
    uint64_t
        bytes_until_sample; /* a smaller allocation takes the fast path; 0 disables that path */
    uint64_t graph_bytes_until_sample; /* replaces `bytes_until_sample` while the graph needs to see
                                          every block */
    uint64_t interval_rate; /* the mean of the current sample interval; 0 before the first */
    uint64_t rate_override; /* overrides tracer.rate_bytes, unless 0 */
    uint64_t random;
    struct thread_context *thread; /* opaque outside preload/ */
    uint32_t generation;           /* the tracer's at the last thread_buffer_enter */
    enum thread_activity activity;
} thread_state;

/* Between enter and leave nothing is recorded on this thread, and errno is preserved. Guards nest.
 */
struct recursion_guard {
    int saved_errno;
    enum thread_activity saved_activity;
};
struct recursion_guard recursion_guard_enter(void);
/* Enables recording again, for application code inside a guard, until recursion_guard_leave. */
struct recursion_guard recursion_guard_suspend(void);
void recursion_guard_leave(struct recursion_guard guard);
