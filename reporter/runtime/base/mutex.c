#include "runtime/base/mutex.h"

#include "runtime/base/debug.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/signal_mask.h"
#include "runtime/base/timeouts.h"

#include <limits.h>
#include <sys/param.h>

enum { LOCKED = 1, RESERVED = 2, HAS_WAITERS = 4 };
enum { SPIN_COUNT = 100 };
/* A timeout is split into this many waits, so a stop of the process costs at most one of them. With
 * many more, thousands of waiting threads would leave the holder no processor time. */
enum { WAITS_PER_TIMEOUT = 4 };

static bool is_reserved_by_caller(const struct mutex *mutex) {
    return mutex->reserving_thread == __builtin_thread_pointer();
}

static bool try_acquire(struct mutex *mutex, uint32_t added_flags, bool override_reservation) {
    uint32_t state = atomic_load_explicit(&mutex->state, memory_order_relaxed);
    if (state & LOCKED ||
        (state & RESERVED && !override_reservation && !is_reserved_by_caller(mutex)) ||
        !atomic_compare_exchange_strong(&mutex->state, &state,
                                        LOCKED | added_flags | (state & HAS_WAITERS)))
        return false;
    if (mutex->reserving_thread && !is_reserved_by_caller(mutex))
        mutex->reserving_thread = nullptr;
    return true;
}

static bool wait_and_acquire(struct mutex *mutex, unsigned timeout_ms) {
    for (int spin = 0; spin < SPIN_COUNT; spin++) {
        arch_pause_spin();
        if (try_acquire(mutex, 0, false))
            return true;
    }
    for (unsigned waited_ms = 0, reserved_ms = 0;
         !try_acquire(mutex, HAS_WAITERS, reserved_ms >= FORK_RESERVATION_TIMEOUT_MS);) {
        if (waited_ms >= timeout_ms) {
            futex_wake(&mutex->state, 1); /* this thread may have consumed the only wakeup */
            return false;
        }
        uint32_t state = mutex->state;
        unsigned limit_ms = state & RESERVED ? FORK_RESERVATION_TIMEOUT_MS : HOOK_LOCK_TIMEOUT_MS;
        unsigned wait_ms = MIN(timeout_ms, limit_ms) / WAITS_PER_TIMEOUT + 1;
        if (state && atomic_compare_exchange_strong(&mutex->state, &state, state | HAS_WAITERS) &&
            !futex_wait(&mutex->state, state | HAS_WAITERS, (uint64_t)wait_ms * MILLISECOND_NS)) {
            waited_ms += wait_ms;
            reserved_ms += state & RESERVED ? wait_ms : 0;
        }
    }
    return true;
}

static bool acquire(struct mutex *mutex, unsigned timeout_ms) {
    signals_block();
    bool acquired =
        try_acquire(mutex, 0, false) || (timeout_ms > 0 && wait_and_acquire(mutex, timeout_ms));
    if (!acquired)
        signals_unblock();
    else if (DEBUG_BUILD)
        debug_on_lock(mutex->rank, timeout_ms > 0);
    return acquired;
}

bool mutex_try_lock(struct mutex *mutex) {
    return !(mutex->state & LOCKED) && acquire(mutex, 0);
}

bool mutex_lock_with_timeout(struct mutex *mutex, unsigned timeout_ms) {
    return !(DEBUG_BUILD && debug_fail_timed_lock(mutex->rank)) && acquire(mutex, timeout_ms);
}

void mutex_lock(struct mutex *mutex) {
    while (!acquire(mutex, INT_MAX))
        continue;
}

void mutex_unlock(struct mutex *mutex) {
    if (DEBUG_BUILD)
        debug_on_unlock(mutex->rank);
    if (atomic_exchange(&mutex->state, is_reserved_by_caller(mutex) ? RESERVED : 0) & HAS_WAITERS)
        futex_wake(&mutex->state, 1);
    signals_unblock();
}

void mutex_unlock_and_reserve(struct mutex *mutex) {
    mutex->reserving_thread = __builtin_thread_pointer();
    mutex_unlock(mutex);
}

void mutex_cancel_reservation(struct mutex *mutex) {
    void *caller = __builtin_thread_pointer();
    if (!atomic_compare_exchange_strong(&mutex->reserving_thread, &caller, nullptr))
        return;
    uint32_t state = mutex->state;
    while (state & RESERVED && !atomic_compare_exchange_weak(&mutex->state, &state, 0))
        continue;
    if (state & HAS_WAITERS)
        futex_wake(&mutex->state, 1);
}

bool mutex_reset_after_fork(struct mutex *mutex) {
    mutex->reserving_thread = nullptr;
    return atomic_exchange(&mutex->state, 0) & LOCKED;
}
