#include "tool/attach/thread/waits.h"

#include <limits.h>
#include <linux/futex.h>

static int get_futex_command(const struct syscall_state *call) {
    return (int)call->arguments[1] & FUTEX_CMD_MASK;
}

static enum wait_kind classify_timeout(bool has_timeout) {
    return has_timeout ? WAIT_TIMED : WAIT_RESUMABLE;
}

enum wait_kind wait_classify(const struct syscall_state *call) {
    const uintptr_t *arguments = call->arguments;
    switch (call->number) {
#ifdef SYS_poll /* these exist only on older architectures */
    case SYS_poll:
    case SYS_select:
    case SYS_pause:
#endif
    case SYS_ppoll:
    case SYS_pselect6:
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
    case SYS_rt_sigsuspend:
    case SYS_sched_yield:
    case SYS_wait4:
    case SYS_waitid:
    case SYS_accept:
    case SYS_accept4:
    case SYS_read:
    case SYS_readv:
    case SYS_openat:
    case SYS_flock:
    case SYS_fcntl:
    case SYS_msgrcv:
    case SYS_semop:
    case SYS_mq_timedreceive:
        return WAIT_RESUMABLE;
    case SYS_futex:
        return get_futex_command(call) == FUTEX_WAIT || get_futex_command(call) == FUTEX_WAIT_BITSET
                   ? WAIT_RESUMABLE
                   : WAIT_OTHER;
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
        return classify_timeout((int)arguments[3] > 0);
    case SYS_epoll_pwait2:
    case SYS_semtimedop:
        return classify_timeout(arguments[3]);
    case SYS_rt_sigtimedwait:
        return classify_timeout(arguments[2]);
    /* These two would return the count of what they had submitted or received so far. */
    case SYS_io_uring_enter:
        return (unsigned)arguments[1] == 0 && (unsigned)arguments[2] <= 1 ? WAIT_TIMED : WAIT_OTHER;
    case SYS_io_getevents:
        return arguments[1] <= 1 ? classify_timeout(arguments[4]) : WAIT_OTHER;
    case SYS_recvmmsg: /* with MSG_WAITFORONE, it sleeps only before the first message */
        return (arguments[3] & (MSG_WAITFORONE | MSG_WAITALL)) == MSG_WAITFORONE
                   ? classify_timeout(arguments[4])
                   : WAIT_OTHER;
    case SYS_recvfrom:
        return syscall_receives_all(arguments[3]) ? WAIT_TRANSFER : WAIT_RESUMABLE;
    case SYS_recvmsg:
        return syscall_receives_all(arguments[2]) ? WAIT_TRANSFER : WAIT_RESUMABLE;
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendfile:
        return WAIT_TRANSFER;
    default:
        return call->number < 0 ? WAIT_NONE : WAIT_OTHER;
    }
}

uintptr_t *wait_find_timeout_ms(struct syscall_state *call) {
    bool is_epoll = call->number == SYS_epoll_pwait;
#ifdef SYS_epoll_wait
    is_epoll |= call->number == SYS_epoll_wait;
#endif
    return is_epoll && (int)call->arguments[3] > 0 ? &call->arguments[3] : nullptr;
}

bool wait_is_restarting(const struct syscall_state *call) {
    return call->number >= 0 && call->result <= -RESTART_IF_REQUESTED &&
           call->result >= -RESTART_WITH_BLOCK;
}

bool wait_was_interrupted(const struct syscall_state *call) {
    return wait_is_restarting(call) || syscall_needs_restart(call);
}

bool wait_is_outside_libc_locks(const struct syscall_state *call, unsigned libc_depth) {
    enum wait_kind kind = wait_classify(call);
    if (kind == WAIT_NONE || kind == WAIT_OTHER)
        return false;
    /* Condition variables, semaphores and joins use FUTEX_WAIT_BITSET; locks use FUTEX_WAIT. */
    if (call->number == SYS_futex)
        return get_futex_command(call) == FUTEX_WAIT_BITSET || libc_depth == 1;
    /* malloc reads files of /proc and /sys, which never block. */
    if (call->number == SYS_read || call->number == SYS_openat)
        return wait_was_interrupted(call) || libc_depth == 1;
    return true;
}

bool wait_is_outside_allocator(const struct syscall_state *call) {
    return wait_was_interrupted(call) && wait_is_outside_libc_locks(call, UINT_MAX);
}
