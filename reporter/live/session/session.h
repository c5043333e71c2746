/* The trace session: this process's decoder and recorder, and the lock under which one thread at a
 * time drains the rings into them: the reporter thread, or an application thread whose ring is
 * full. No file is written under the lock. */
#pragma once
#include "live/control/reporter.h"
#include "live/session/event_listener.h"
#include "runtime/base/mutex.h"
#include "runtime/base/timeouts.h"
#include "shared/decoder/decoder.h"

/* The states of a trace. CLOSED is final, also in a forked child, until an attach; from any other
 * state except OUT_OF_MEMORY, a child starts as NEW.
 *
 *   NEW           -> OPEN           the first session_run
 *   OPEN          -> END_WRITTEN    a provisional termination was written (exec, daemon)
 *   END_WRITTEN   -> OPEN           the process continued, and the scheduler cancelled it
 *   any of those  -> OUT_OF_MEMORY  an allocation failed; the decoder is inconsistent
 *   OUT_OF_MEMORY -> CLOSED         the next flush wrote that reason to the trace
 *   any           -> CLOSED         a final termination, or the file could not be created */
enum trace_state { TRACE_NEW, TRACE_OPEN, TRACE_END_WRITTEN, TRACE_OUT_OF_MEMORY, TRACE_CLOSED };

extern struct trace_session {
    struct mutex lock;
    struct reporter_setup setup; /* constant, as are the next two */
    struct query query;
    struct resolver *resolver; /* if `query` needs symbols */
    _Atomic(enum trace_state) state;
    _Atomic bool is_output_blocked;        /* the last write was incomplete */
    _Atomic bool is_lock_holder_busy;      /* with something other than draining */
    _Atomic uint64_t written_stream_bytes; /* of the stream, those that are in the trace file */
    _Atomic uint64_t size_limit_bytes;     /* this process's share of HEAPTAP_MAX_SIZE */
    _Atomic bool is_rotation_requested;    /* before the section is full, to shrink the file */
    _Atomic bool is_output_append_only;    /* so the oldest events cannot be overwritten */
    _Atomic uint64_t inherited_bytes;      /* in a forked child, those that were live at the fork */

    /* Under the lock. */
    struct decoder decoder;
    struct event_listener *listeners;
    byte_array stream;             /* complete chunks that have not been written */
    uint64_t removed_stream_bytes; /* all that have been removed from `stream` */
    /* The positions in the stream of its current section, and of that section's first event. */
    uint64_t section_offset, section_events_offset;
    uint64_t reported_lost_count;
    struct thread_decoder *forking_thread; /* in a child whose session is not open yet */
} session;

/* What is fixed at the moment a process image starts. */
extern struct identity {
    uint64_t uid, parent_uid, start_ns, start_monotonic_ns;
    uint32_t pid, parent_pid;
    char hostname[65];
} identity;

bool session_start(const struct reporter_setup *setup, struct error *error);
/* The first reserves the session lock until one of the others. `forking_thread` may be NULL. */
void session_before_fork(void);
void session_after_fork_in_parent(void);
void session_after_fork(struct thread_decoder *forking_thread);
/* Frees a closed session that no thread records into, so that session_start can begin another. */
void session_release(void);

/* Whether nothing more will be recorded. */
static inline bool session_is_closed(void) {
    return session.state >= TRACE_OUT_OF_MEMORY;
}

/* Changes the state to `to` if it is `from`, and returns whether it did. */
static inline bool session_change_state(enum trace_state from, enum trace_state to) {
    return atomic_compare_exchange_strong(&session.state, &from, to);
}

/* Takes the lock within `timeout_ms`, drains the rings if `drain` says so or the trace is new, and
 * calls `function`, which may be NULL, on a private stack under run_with_oom_handler. Returns false
 * after a timeout, or if the session is closed. */
enum session_drain { SESSION_NO_DRAIN, SESSION_DRAIN };
constexpr unsigned NO_TIMEOUT = -1U;
bool session_run(void (*function)(void *), void *argument, enum session_drain drain,
                 unsigned timeout_ms);
/* Without the lock: completes the result of recorder_begin_checkpoint, which may be NULL. Returns
 * false if the session is closed. */
bool session_finish_checkpoint(struct pending_checkpoint *pending);
/* Closes the session after an allocation failure, which leaves its state inconsistent. */
void session_handle_out_of_memory(void);
/* Under the lock: shrinks the recorder's tables if they have passed their limit. */
void session_compact(void *unused);
/* A file of the limit's size holds about this many sections. */
enum { SECTIONS_PER_FILE = 5 };
/* Under the lock, on the reporter thread: starts the stream's next section if this one is full. */
void session_rotate_if_due(void);

/* Under the lock: calibrates the decoder's clock, and returns the current timestamp. */
uint64_t session_sample_clock(void);
/* The time since the process image started. Any thread. */
uint64_t session_get_elapsed_ns(void);
