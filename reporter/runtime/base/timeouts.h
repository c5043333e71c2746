/* How long one thread waits for another. docs/safety.md states these values. */
#pragma once

enum {
    /* A mutex whose holder may be draining the buffers, writing a snapshot or symbolizing. */
    LONG_LOCK_TIMEOUT_MS = 20000,
    /* A mutex that a hook needs in order to record an event; after that the event is lost. */
    HOOK_LOCK_TIMEOUT_MS = 10000,
    /* A mutex that a fork has reserved; after that the waiter overrides the reservation. */
    FORK_RESERVATION_TIMEOUT_MS = 500,
    /* The arena's mapping list in the scanner process, where its holder no longer exists. */
    MAPPING_LIST_TIMEOUT_MS = 100,

    /* A write, symbol lookup, API reporter or reader of a full pipe that makes no progress. */
    STALL_TIMEOUT_MS = 2000,
    /* The reporter thread when it makes no progress outside a write. */
    REPORTER_STALL_TIMEOUT_MS = 20000,
    /* API reporters in total, even if they make progress. */
    DISPATCH_TIMEOUT_MS = 10000,
    /* A helper thread that is to apply new credentials. */
    CREDENTIALS_TIMEOUT_MS = 150,
    /* A thread of heaptap's that is starting or exiting. */
    THREAD_TRANSITION_TIMEOUT_MS = 500,
    /* The reporter thread, by a new thread that would like to reuse an exited thread's buffer. */
    LIVENESS_CHECK_TIMEOUT_MS = 20,
    /* A thread that is inside a hook, by a pause of the hooks; after that the pause is cancelled.
     */
    HOOK_PAUSE_TIMEOUT_MS = 2,
    /* The same, by a detach; after that the trace's memory is not freed. */
    DETACH_TIMEOUT_MS = 5000,
    /* A preempted thread whose sample interval an attach has cleared. */
    INTERVAL_RESET_TIMEOUT_MS = 500,
    /* An attach, by a thread that forks; after that the child is not traced. */
    ATTACH_TIMEOUT_MS = 1000,
    /* Threads that are reading an interpreter's frames, by the thread that finalizes it. */
    SCRIPT_WALK_TIMEOUT_MS = 2000,
    /* All threads, which are to stop for a heap scan. Calls of realloc wait for as long. */
    STOP_THE_WORLD_TIMEOUT_MS = 1000,
    /* A forked copy of the process that purges its allocator; after that it is killed. */
    PURGE_TIMEOUT_MS = 5000,
    /* The end of the process after a provisional termination; after that the trace continues. */
    TERMINATION_TIMEOUT_MS = 1000,
    /* A trace file that accepts no more bytes; after that the stream becomes checkpoints. */
    BLOCKED_OUTPUT_TIMEOUT_MS = 2000,
};
