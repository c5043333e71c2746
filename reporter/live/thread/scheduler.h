/* The reporter's periodic tasks. Without a reporter thread, an application thread runs them inline.
 * One thread at a time, under run_with_oom_handler. */
#pragma once
#include "shared/core/model.h"

#include <stdatomic.h>

extern struct scheduler {
    _Atomic bool snapshot_requested;
    /* No task runs before this time, so that a provisional termination stays the last event. */
    _Atomic uint64_t paused_until_ns;
    bool on_reporter_thread; /* /proc and the control page are open */
    /* Reasons for the reporter thread to exit, which apply in any trace_state. */
    bool is_last_thread, credentials_mismatch;
    uint64_t next_tick_ns, next_flush_ns, next_liveness_check_ns, next_snapshot_ns;
    uint64_t next_trigger_poll_ns; /* 0 unless HEAPTAP_SNAPSHOT_AT is set */
} scheduler;

/* Runs the tasks that are due, and returns the nanoseconds until the next one. */
uint64_t scheduler_run_due_tasks(void);
/* Records memory usage and thread names, before a snapshot or a termination. */
void scheduler_refresh_process_status(void);
void scheduler_after_fork(void);
