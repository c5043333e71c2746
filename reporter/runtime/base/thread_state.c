#include "runtime/base/thread_state.h"

#include <errno.h>

thread_local struct thread_state thread_state = {.generation = UINT32_MAX};

struct recursion_guard recursion_guard_enter(void) {
    struct recursion_guard guard = {errno, thread_state.activity};
    thread_state.activity = THREAD_INTERNAL;
    return guard;
}

struct recursion_guard recursion_guard_suspend(void) {
    struct recursion_guard guard = recursion_guard_enter();
    thread_state.activity = THREAD_IDLE;
    return guard;
}

void recursion_guard_leave(struct recursion_guard guard) {
    thread_state.activity = guard.saved_activity;
    errno = guard.saved_errno;
}
