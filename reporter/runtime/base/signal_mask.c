#include "runtime/base/signal_mask.h"

#include "runtime/base/raw_syscall.h"
#include "runtime/base/timeouts.h"

#include <signal.h>

static thread_local struct {
    uint64_t saved_mask;
    unsigned depth;
    bool must_restore;
} blocking;
static _Atomic int blocking_thread_count;

void signals_block(void) {
    if (blocking.depth == 0) {
        const uint64_t all = UINT64_MAX;
        blocking_thread_count++;
        blocking.must_restore =
            RAW_SYSCALL(rt_sigprocmask, SIG_SETMASK, &all, &blocking.saved_mask, sizeof all) == 0;
    }
    blocking.depth++;
}

void signals_unblock(void) {
    if (--blocking.depth > 0)
        return;
    /* Unchecked, because a filter that another thread has registered since signals_block must not
     * leave this thread's signals blocked. That thread waits before it installs the filter. */
    uint64_t mask = blocking.saved_mask, previous;
    if (blocking.must_restore)
        raw_syscall_invoke_unchecked(SYS_rt_sigprocmask, SIG_SETMASK, (long)&mask, (long)&previous,
                                     sizeof mask, 0, 0);
    blocking_thread_count--;
}

void signals_assume_blocked(void) {
    blocking.depth = 1;
}

void signals_set_mask(uint64_t mask) {
    RAW_SYSCALL(rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask);
}

void signals_wait_until_unblocked(void) {
    /* Counts time stamps: the filter may deny futex and clock_gettime too. */
    uint64_t deadline = read_timestamp() + estimate_timestamp_count(STALL_TIMEOUT_MS * 1000UL);
    while (blocking_thread_count > 0 && read_timestamp() < deadline)
        sleep_for_ns(MILLISECOND_NS);
}

void signals_after_fork(void) {
    blocking_thread_count = blocking.depth > 0;
}
