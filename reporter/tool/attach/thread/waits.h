/* The system calls in which a thread may be stopped, and hijacked to run our calls. */
#pragma once
#include "shared/syscalls/interruption.h"

/* In order of preference. */
enum wait_kind {
    WAIT_RESUMABLE, /* it continues as if it had not been interrupted */
    WAIT_NONE,      /* the thread is running */
    WAIT_TIMED,     /* its timeout starts again */
    WAIT_TRANSFER,  /* it may have transferred part of its data */
    WAIT_OTHER,     /* a stop may change its result, or libc may make it under a lock */
};

enum wait_kind wait_classify(const struct syscall_state *call);
/* Returns the argument of `call` that is a positive timeout in milliseconds, or NULL. */
uintptr_t *wait_find_timeout_ms(struct syscall_state *call);
/* Whether the kernel is going to restart `call`. */
bool wait_is_restarting(const struct syscall_state *call);
/* Whether the stop has ended a sleep in `call`. */
bool wait_was_interrupted(const struct syscall_state *call);
/* Whether `call`, made from `libc_depth` nested functions of libc, can be neither malloc's nor a
 * wait for one of libc's own locks. */
bool wait_is_outside_libc_locks(const struct syscall_state *call, unsigned libc_depth);
/* Whether the thread was asleep in `call`, and not in the way that an allocator waits for a lock.
 */
bool wait_is_outside_allocator(const struct syscall_state *call);
