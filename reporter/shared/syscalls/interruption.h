/* What a ptrace stop does to the system call that it interrupts.
 *
 * The kernel restarts most calls. The others fail with EINTR or return after a partial transfer,
 * unless the tracer changes the thread's registers. */
#pragma once
#include <errno.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/syscall.h>

/* The kernel's internal error numbers, which only a tracer sees. */
enum {
    RESTART_IF_REQUESTED = 512,   /* ERESTARTSYS: unless a handler without SA_RESTART runs first */
    RESTART_UNLESS_HANDLED = 514, /* ERESTARTNOHAND: unless any signal handler runs first */
    RESTART_WITH_BLOCK = 516,     /* the same, as restart_syscall, which has the remaining time */
};

struct syscall_state {
    long number; /* negative if the thread is not in a system call */
    long result;
    uintptr_t arguments[6];
};

/* Whether the call fails with EINTR unless the tracer restarts it. An interrupted close has already
 * closed its descriptor. */
static inline bool syscall_needs_restart(const struct syscall_state *call) {
    return call->number >= 0 && call->number != SYS_close && call->result == -EINTR;
}

/* Whether a receive with these MSG_ flags returns only when its buffer is full. */
static inline bool syscall_receives_all(uintptr_t flags) {
    return (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL;
}

/* Whether a call (descriptor, buffer, length, ...) that blocks until it has transferred `length`
 * bytes has returned fewer. On a non-blocking descriptor, a second call adds only what can be
 * transferred at once. */
static inline bool syscall_is_partial_transfer(const struct syscall_state *call) {
    bool transfers_all = call->number == SYS_write || call->number == SYS_sendto ||
                         (call->number == SYS_recvfrom && syscall_receives_all(call->arguments[3]));
    return transfers_all && call->result > 0 && (uintptr_t)call->result < call->arguments[2];
}
