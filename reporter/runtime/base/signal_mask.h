/* Blocks signals on an application thread while no handler may run on it: a handler can suspend
 * the thread (as a garbage collector's does), leave by siglongjmp, or reenter heaptap. */
#pragma once
#include <stdint.h>

/* These nest; only the outermost pair makes system calls. */
void signals_block(void);
void signals_unblock(void);
/* On a thread of heaptap's, which starts with all signals blocked: the pair above does nothing. */
void signals_assume_blocked(void);
/* Sets the mask directly, for a thread or process that is about to end. */
void signals_set_mask(uint64_t mask);

/* Waits until no application thread has yet to restore its mask, or for STALL_TIMEOUT_MS. Call it
 * between registering a seccomp filter that denies rt_sigprocmask and installing it. */
void signals_wait_until_unblocked(void);
void signals_after_fork(void);
