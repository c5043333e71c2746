#include "live/thread/scheduler.h"

#include "live/output/flush.h"
#include "live/output/snapshot.h"
#include "live/resident/memory_usage.h"
#include "live/session/session.h"
#include "live/session/trim.h"
#include "live/thread/process_monitor.h"
#include "live/thread/snapshot_trigger.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/buffers/thread_buffer.h"

enum {
    /* The first ticks are short, so that a brief run still has a resident memory timeline. */
    FIRST_TICK_NS = 15 * MILLISECOND_NS,
    TICK_LIMIT_NS = 150 * MILLISECOND_NS,
    FLUSH_INTERVAL_NS = 50 * MILLISECOND_NS,
};

struct scheduler scheduler;

void scheduler_after_fork(void) {
    scheduler = (struct scheduler){};
}

static void poll_process(void) {
    struct process_status status = process_monitor_poll();
    scheduler.is_last_thread = status.main_thread_exited && status.thread_count == 2;
    scheduler.credentials_mismatch |= status.credentials_mismatch;
    memory_usage_record(&status.memory);
}

void scheduler_refresh_process_status(void) {
    if (!scheduler.on_reporter_thread)
        return;
    poll_process();
    process_monitor_update_thread_names(true);
}

static void run_tick(uint64_t now_ns) {
    if (now_ns >= scheduler.next_liveness_check_ns) {
        liveness_check_requested = true;
        scheduler.next_liveness_check_ns = now_ns + SECOND_NS;
    }
    if (scheduler.on_reporter_thread) {
        poll_process();
        process_monitor_update_thread_names(false);
    }
    session_run(session_compact, nullptr, SESSION_DRAIN, NO_TIMEOUT);
    if (now_ns >= scheduler.next_flush_ns) {
        flush_all_events();
        scheduler.next_flush_ns = now_ns + FLUSH_INTERVAL_NS;
    }
    trim_run_due_tasks(scheduler.on_reporter_thread);
    uint64_t interval_ns = FIRST_TICK_NS + now_ns / 2;
    scheduler.next_tick_ns = now_ns + (interval_ns < TICK_LIMIT_NS ? interval_ns : TICK_LIMIT_NS);
}

static void write_due_snapshots(uint64_t now_ns) {
    uint64_t interval_ns = session.setup.settings->interval_ns;
    bool is_requested = atomic_exchange(&scheduler.snapshot_requested, false);
    bool is_due = interval_ns && scheduler.next_snapshot_ns && now_ns >= scheduler.next_snapshot_ns;
    if (is_requested || is_due || control->request_sequence != control->response_sequence)
        scheduler_refresh_process_status();
    if (is_requested)
        snapshot_write_next();
    if (is_due)
        snapshot_write_recurring(SNAPSHOT_PERIODIC);
    if (scheduler.on_reporter_thread)
        snapshot_handle_control_request();
    if (interval_ns && (is_due || !scheduler.next_snapshot_ns))
        scheduler.next_snapshot_ns = (session_get_elapsed_ns() / interval_ns + 1) * interval_ns;
}

static void check_thresholds(uint64_t now_ns) {
    if (!scheduler.on_reporter_thread || now_ns < scheduler.next_trigger_poll_ns)
        return;
    uint64_t delay_ns = 0;
    bool is_due = snapshot_trigger_poll(&delay_ns);
    scheduler.next_trigger_poll_ns = now_ns + delay_ns;
    if (is_due) {
        poll_process();
        snapshot_write_recurring(SNAPSHOT_THRESHOLD);
    }
}

/* Readers ignore an EVENT_END that is not the last event, so emit a redundant thread name. */
static void cancel_termination(void *) {
    uint32_t name = session.decoder.model->threads.items[session.decoder.main_thread].name;
    decoder_emit(&session.decoder, &(struct event){EVENT_THREAD_NAME, .text = name});
}

uint64_t scheduler_run_due_tasks(void) {
    uint64_t now_ns = session_get_elapsed_ns();
    if (now_ns < scheduler.paused_until_ns)
        return TICK_LIMIT_NS;
    if (scheduler.next_tick_ns == 0) {
        scheduler.next_tick_ns = now_ns + FIRST_TICK_NS;
        scheduler.next_liveness_check_ns = now_ns + SECOND_NS;
    }
    if (session_change_state(TRACE_END_WRITTEN, TRACE_OPEN))
        session_run(cancel_termination, nullptr, SESSION_DRAIN, NO_TIMEOUT);
    if (session.setup.settings->threshold_count)
        check_thresholds(now_ns);
    flush_complete_chunks();
    if (now_ns >= scheduler.next_tick_ns)
        run_tick(now_ns);
    write_due_snapshots(now_ns);
    uint64_t next_ns =
        scheduler.next_snapshot_ns && scheduler.next_snapshot_ns < scheduler.next_tick_ns
            ? scheduler.next_snapshot_ns
            : scheduler.next_tick_ns;
    if (scheduler.next_trigger_poll_ns && scheduler.next_trigger_poll_ns < next_ns)
        next_ns = scheduler.next_trigger_poll_ns;
    now_ns = session_get_elapsed_ns();
    return next_ns > now_ns ? next_ns - now_ns : 0;
}
