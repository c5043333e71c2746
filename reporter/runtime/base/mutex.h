/* A futex mutex that is independent of glibc's threads. A thread has all signals blocked while it
 * holds or waits for one, so no handler can suspend a holder. For the same reason a holder must
 * not wait without a timeout for a lock of the application's, such as malloc's. */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

/* The lock order: a thread may wait only for a mutex of a higher rank than all that it holds. The
 * debug build asserts this. */
enum mutex_rank {
    RANK_SANDBOX_TRANSITION = 1,
    RANK_REPORTER_REQUEST,
    RANK_SESSION,
    RANK_HELPER_REGISTRY,
    RANK_HELPER_CREDENTIALS,
    RANK_SYMBOLIZER_REQUEST, /* its holder waits for a thread that locks the call sites */
    RANK_CALL_SITES,
    RANK_THREAD_REGISTRY,
    RANK_THREAD_BUFFERS,
    RANK_JOURNAL,
    RANK_ARENA_HEAP,
    RANK_ARENA_MAPPINGS,
};

/* Initialize as {RANK_...}. */
struct mutex {
    enum mutex_rank rank;
    _Atomic uint32_t state;
    _Atomic(void *) reserving_thread;
};

bool mutex_try_lock(struct mutex *mutex);
void mutex_lock(struct mutex *mutex);
/* Time during which the process is stopped does not count towards `timeout_ms`. */
bool mutex_lock_with_timeout(struct mutex *mutex, unsigned timeout_ms);
void mutex_unlock(struct mutex *mutex);

/* Keeps other threads out of the mutex during a fork, so that the child inherits consistent data.
 * Holding it instead could deadlock: fork waits for locks of the application's, whose holders may
 * need this mutex, or be suspended until the forking thread has handled a signal. So a reservation
 * leaves signals unblocked, lets its own thread lock, and is overridden by any thread that has
 * waited for FORK_RESERVATION_TIMEOUT_MS. */
void mutex_unlock_and_reserve(struct mutex *mutex);
void mutex_cancel_reservation(struct mutex *mutex);
/* In a forked child: unlocks, and returns true if a thread of the parent held the mutex. */
bool mutex_reset_after_fork(struct mutex *mutex);
