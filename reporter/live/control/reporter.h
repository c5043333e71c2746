/* What preload/ calls in reporter/live. Unless noted, any application thread may call, on any
 * stack, and every wait has a timeout. */
#pragma once
#include "runtime/base/process_state.h"
#include "shared/core/model.h"
#include "shared/core/settings.h"

#include <stdatomic.h>

struct reporter_setup {
    const struct settings *settings; /* must stay valid */
    const char *program, *allocator; /* must stay valid */
    unsigned process_flags;
    uint64_t pre_attach_bytes; /* as in struct process */
    /* Stops sampling. The reporter thread calls it for a detach, once the trace is closed. */
    void (*stop_tracer)(void);
};

/* Starts the reporter thread, which creates the trace. Returns false for an invalid filter. */
bool reporter_start(const struct reporter_setup *setup, struct error *error);
/* Waits until the trace file exists: at startup, and before the process drops a privilege. */
void reporter_wait_until_ready(void);
/* Also opens the modules that a filter may need for symbolization. */
void reporter_prepare_for_privilege_drop(void);

/* Requests a drain, or a snapshot, without waiting. Both are async-signal-safe. */
void reporter_wake(void);
void reporter_request_snapshot(void);
/* Without a durable journal, the trace is flushed whenever the heap has grown by a step. A thread
 * calls this after allocating as many bytes as the previous call returned. */
int64_t reporter_report_allocations(void);
/* Writes a snapshot and waits for it. Returns its number, or 0 on failure. */
unsigned reporter_write_snapshot(void);
/* Drains the rings on the calling thread, if it gets the session lock within `timeout_ms`. */
bool reporter_drain_inline(unsigned timeout_ms);
/* Whether the session lock is held for something other than a drain, such as a snapshot. */
bool reporter_is_busy(void);

/* Flushes all events and the termination, and closes the session. Async-signal-safe. */
void reporter_finish(enum termination_reason reason, unsigned detail);
/* For a termination that may not happen: the session stays open, and the trace continues after
 * TERMINATION_TIMEOUT_MS or reporter_cancel_termination. */
void reporter_finish_provisionally(enum termination_reason reason, unsigned detail);
void reporter_cancel_termination(void);

/* Applies the calling thread's new ids, groups and capabilities to heaptap's threads. */
void reporter_sync_credentials(void);
void reporter_repeat_prctl(long option, long value);
/* Around a call that needs a single-threaded process, or that sandboxes only the caller. */
void reporter_suspend(void);
void reporter_resume(void);
/* Returns 0 if the count is unknown. */
unsigned reporter_count_application_threads(void);

/* The last step after a fork: starts the child's reporter thread. */
void reporter_restart_in_child(void);

/* Prints the queued diagnostic. If there is no reporter thread, runs its due tasks on the calling
 * thread. Returns false if the session is closed. */
bool reporter_poll(void);
