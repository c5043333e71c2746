/* The hooks of functions that copy or end the process without running libc's handlers. */
#include "live/control/reporter.h"
#include "preload/lifecycle/fork.h"
#include "preload/lifecycle/termination.h"
#include "preload/lifecycle/tracer.h"
#include "runtime/elf/real_functions.h"

#include <stdarg.h>

EXPORT pid_t _Fork(void) {
    fork_before();
    pid_t child = REAL(_Fork)();
    (child == 0 ? fork_after_in_child : fork_after_in_parent)();
    return child;
}

struct clone_start {
    int (*function)(void *);
    void *argument;
};

static int run_clone(void *argument) {
    const struct clone_start *start = argument;
    fork_after_in_child();
    int status = start->function(start->argument);
    termination_record_thread_exit(status);
    return status;
}

EXPORT int clone(int (*function)(void *), void *stack, int flags, void *argument, ...) {
    va_list arguments;
    va_start(arguments, argument);
    pid_t *parent_tid = va_arg(arguments, pid_t *);
    void *thread_pointer = va_arg(arguments, void *);
    pid_t *child_tid = va_arg(arguments, pid_t *);
    va_end(arguments);
    if (!function || flags & (CLONE_VM | CLONE_SETTLS))
        return REAL(clone)(function, stack, flags, argument, parent_tid, thread_pointer, child_tid);
    struct clone_start start = {function, argument};
    /* With CLONE_VFORK the call lasts as long as the child, and no mutex may be reserved that long.
     */
    if (!(flags & CLONE_VFORK))
        fork_before();
    int child = REAL(clone)(run_clone, stack, flags, &start, parent_tid, thread_pointer, child_tid);
    fork_after_in_parent();
    return child;
}

EXPORT void _exit(int status) {
    termination_record_exit(status);
    REAL(_exit)(status);
    unreachable();
}

EXPORT void _Exit(int status) {
    _exit(status);
}

EXPORT void quick_exit(int status) {
    termination_set_quick_exit_status(status);
    REAL(quick_exit)(status);
    unreachable();
}

/* The parent exits through an _exit inside libc, which no hook sees. */
EXPORT int daemon(int keep_directory, int keep_files) {
    bool is_traced = tracer_owns_process();
    if (is_traced)
        reporter_finish_provisionally(TERMINATION_EXIT, 0);
    int result = REAL(daemon)(keep_directory, keep_files);
    if (is_traced)
        reporter_cancel_termination();
    return result;
}
