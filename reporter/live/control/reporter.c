/* All of this runs on application threads. */
#include "live/control/reporter.h"

#include "live/control/sandbox_transition.h"
#include "live/output/file.h"
#include "live/output/flush.h"
#include "live/output/snapshot.h"
#include "live/output/trace_file.h"
#include "live/session/session.h"
#include "live/symbolizer/symbolizer_client.h"
#include "live/thread/reporter_thread.h"
#include "live/thread/scheduler.h"
#include "runtime/base/diagnostics.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/timeouts.h"
#include "runtime/buffers/journal.h"
#include "runtime/threads/helper_thread.h"

bool reporter_start(const struct reporter_setup *setup, struct error *error) {
    diagnostics_start();
    file_save_initial_directory();
    if (!session_start(setup, error))
        return false;
    bool needs_symbols = query_needs_symbols(&session.query);
    if (needs_symbols && !symbolizer_client_start(error))
        return error_wrap(error, "HEAPTAP_FILTER");
    session.resolver = needs_symbols ? symbolizer_client_get_session_resolver() : nullptr;
    reporter_thread_start(-1, false);
    return true;
}

static void create_trace(void *) {
    if (!trace_file_exists())
        flush_complete_chunks();
}

void reporter_wait_until_ready(void) {
    reporter_thread_call(create_trace, nullptr, 0);
    helper_threads_wait_until_counted();
}

void reporter_prepare_for_privilege_drop(void) {
    symbolizer_client_open_modules();
    reporter_wait_until_ready();
}

void reporter_wake(void) {
    reporter_thread_wake();
}

int64_t reporter_report_allocations(void) {
    if (journal_is_durable())
        return 1LL << 30; /* the journal may become invalid later */
    reporter_thread_wake();
    return (int64_t)flush_get_growth_step() / 2;
}

void reporter_request_snapshot(void) {
    scheduler.snapshot_requested = true;
    reporter_thread_wake();
}

static void write_snapshot(void *number) {
    create_trace(nullptr);
    scheduler_refresh_process_status();
    *(unsigned *)number = session_is_closed() ? 0 : snapshot_write_next();
}

unsigned reporter_write_snapshot(void) {
    unsigned number = 0;
    reporter_thread_call(write_snapshot, &number, sizeof number);
    return number;
}

bool reporter_drain_inline(unsigned timeout_ms) {
    /* Symbolization may need a lock that the caller holds, so it is only a last resort. */
    return (timeout_ms > 0 || !symbolizer_client_get_resolver()) &&
           session_run(nullptr, nullptr, SESSION_DRAIN, timeout_ms);
}

bool reporter_is_busy(void) {
    return session.is_lock_holder_busy;
}

struct termination_request {
    enum termination_reason reason;
    unsigned detail;
    bool is_final;
};

static void write_termination(void *argument) {
    const struct termination_request *request = argument;
    if (!session_is_closed())
        scheduler_refresh_process_status();
    flush_termination(request->reason, request->detail, request->is_final);
    scheduler.paused_until_ns = session_get_elapsed_ns() + TERMINATION_TIMEOUT_MS * MILLISECOND_NS;
    session_change_state(TRACE_OPEN, TRACE_END_WRITTEN);
}

static void end_trace(struct termination_request request) {
    scheduler.paused_until_ns = session_get_elapsed_ns() + TERMINATION_TIMEOUT_MS * MILLISECOND_NS;
    /* A forked child that has recorded nothing leaves no file. */
    if (request.is_final ? !session_change_state(TRACE_NEW, TRACE_CLOSED)
                         : session.state != TRACE_NEW)
        reporter_thread_call(write_termination, &request, sizeof request);
    diagnostics_print_queued();
}

void reporter_finish(enum termination_reason reason, unsigned detail) {
    end_trace((struct termination_request){reason, detail, true});
}

void reporter_finish_provisionally(enum termination_reason reason, unsigned detail) {
    end_trace((struct termination_request){reason, detail, false});
}

void reporter_cancel_termination(void) {
    scheduler.paused_until_ns = 0;
}

void reporter_restart_in_child(void) {
    if (!session_is_closed())
        reporter_thread_start(-1, true);
}

bool reporter_poll(void) {
    bool runs_inline = !reporter_thread_is_running();
    if (!runs_inline)
        reporter_needs_poll = false;
    else if (!session_is_closed() && !sandbox_transition_is_active())
        reporter_thread_run_inline();
    diagnostics_print_queued();
    return !session_is_closed();
}
