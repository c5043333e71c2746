/* thread_buffer.c. While the hooks are paused, the reporter changes a thread's buffer and the
 * sample map, which a hook uses without a lock. That must not be a data race. */
#define THREAD_COUNT 2
#define LOCATION_COUNT 4
#define HISTORY_LENGTH 9
#include "memory.pml"

#define GENERATION 0
#define IS_IN_HOOK 1
#define MUTEX 2
#define BUFFER 3
#ifndef USES_MEMBARRIER
#define USES_MEMBARRIER true
#endif

inline lock_mutex() {
    atomic {
        values[MUTEX * HISTORY_LENGTH + latest[MUTEX]] == 0;
        modify(loaded, MUTEX, 1, memory_order_acquire)
    }
}

inline unlock_mutex() {
    store(MUTEX, 0, memory_order_release)
}

active proctype application() {
    byte hook, loaded, generation;
    for (hook : 1 .. 3) {
        store(IS_IN_HOOK, true, memory_order_relaxed); /* thread_enter */
        load(loaded, GENERATION, memory_order_relaxed);
        if
        :: loaded != generation -> /* thread_enter_slow_path */
            store(IS_IN_HOOK, false, ORDER_LEAVE_HOOK);
            lock_mutex();
            store(IS_IN_HOOK, true, memory_order_relaxed);
            load(generation, GENERATION, memory_order_relaxed);
            unlock_mutex()
        :: else
        fi;
        write_plain(BUFFER, 0);
        store(IS_IN_HOOK, false, ORDER_LEAVE_HOOK)
    }
}

active proctype reporter() {
    byte loaded;
    lock_mutex();
    store(GENERATION, 1, memory_order_relaxed);
    d_step { /* membarrier: a full fence in both threads, at some point of the other's code */
        FOR_EACH_LOCATION {
            RAISE(VIEW(other), (USES_MEMBARRIER -> views[other] : 0));
            RAISE(views[other], (USES_MEMBARRIER -> VIEW(other) : 0))
        };
        skip
    };
    load(loaded, IS_IN_HOOK, memory_order_relaxed); /* thread_buffer_is_quiescent */
    apply_acquire(IS_IN_HOOK, ORDER_CHECK_QUIESCENCE);
    if
    :: !loaded -> write_plain(BUFFER, 0)
    :: else
    fi;
    unlock_mutex()
}
