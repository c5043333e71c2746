#include "live/thread/reporter_thread.h"

#include "live/output/flush.h"
#include "live/output/journal_file.h"
#include "live/output/snapshot.h"
#include "live/output/trace_file.h"
#include "live/resident/memory_usage.h"
#include "live/session/session.h"
#include "live/thread/process_monitor.h"
#include "live/thread/scheduler.h"
#include "live/thread/snapshot_trigger.h"
#include "runtime/base/arena.h"
#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/signal_mask.h"
#include "runtime/base/timeouts.h"
#include "runtime/threads/credentials.h"
#include "runtime/threads/private_stack.h"
#include "runtime/threads/raw_thread.h"
#include "runtime/threads/request_channel.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    START_DELAY_NS = 100 * MILLISECOND_NS,
    INLINE_INTERVAL_US = 70 * 1000,
    TRACE_DESCRIPTOR = CONTROL_DESCRIPTOR + 1,
};

static struct raw_thread thread;
static struct private_stack inline_stack;

static struct reporter_thread {
    struct mutex lock; /* held by the application thread that submitted `job` */
    void (*job)(void *);
    _Atomic(void (*)(void *)) posted_job;
    struct request_channel channel;
    _Atomic bool stop_requested, detach_requested;
    _Atomic uint64_t next_inline_timestamp;
    int inherited_trace_fd;
    bool delays_start;
} reporter = {{RANK_REPORTER_REQUEST}};
static alignas(16) unsigned char job_argument[sizeof(struct credentials)];

void reporter_thread_after_fork(void) {
    reporter = (struct reporter_thread){{RANK_REPORTER_REQUEST}};
    thread.tid = 0;
}

bool reporter_thread_is_running(void) {
    return thread.tid != 0;
}

unsigned reporter_thread_get_tid(void) {
    return thread.tid;
}

void reporter_thread_wake(void) {
    control->wake_sequence++;
    futex_wake(&control->wake_sequence, 1);
}

/* Leaves the application's descriptor table without ever holding a copy of its open files, unless
 * the trace descriptor must be kept: the application thread is then waiting. */
static bool unshare_descriptors(void) {
    int trace_fd = reporter.inherited_trace_fd;
    if (RAW_SYSCALL(close_range, trace_fd + 1, ~0U, CLOSE_RANGE_UNSHARE) != 0)
        return false;
    if (trace_fd >= 0) {
        RAW_SYSCALL(dup3, trace_fd, TRACE_DESCRIPTOR, 0);
        RAW_SYSCALL(close_range, TRACE_DESCRIPTOR + 1, ~0U, 0);
        RAW_SYSCALL(close, CONTROL_DESCRIPTOR);
        trace_file_set_descriptor(TRACE_DESCRIPTOR);
    }
    return true;
}

static void run_iteration(void *sleep_ns) {
    if (request_channel_is_pending(&reporter.channel)) {
        reporter.job(job_argument);
        request_channel_respond(&reporter.channel, reporter.channel.request_sequence);
    } else {
        *(uint64_t *)sleep_ns = scheduler_run_due_tasks();
    }
    if (scheduler.credentials_mismatch)
        flush_termination(TERMINATION_SANDBOX, 0, true);
    int status = scheduler.is_last_thread ? process_monitor_get_exit_status() : 0;
    if (scheduler.is_last_thread && WIFSIGNALED(status))
        flush_termination(TERMINATION_SIGNAL, WTERMSIG(status), true);
    else if (scheduler.is_last_thread)
        flush_termination(TERMINATION_EXIT, WEXITSTATUS(status), true);
}

/* The last application thread has exited, or a seccomp filter killed it. Untraced, that ends the
 * process. */
static void exit_with_main_thread_status(void) {
    int status = process_monitor_get_exit_status();
    if (WIFSIGNALED(status)) {
        const unsigned long default_action[4] = {};
        RAW_SYSCALL(rt_sigaction, WTERMSIG(status), default_action, nullptr, sizeof(uint64_t));
        RAW_SYSCALL(tgkill, identity.pid, thread.tid, WTERMSIG(status));
        signals_set_mask(0);
    }
    RAW_SYSCALL(exit_group, WEXITSTATUS(status));
}

bool reporter_thread_is_detaching(void) {
    return reporter.detach_requested || (control->request_sequence != control->response_sequence &&
                                         control->kind == CONTROL_DETACH);
}

static void write_detach_event(void *) {
    if (!session_is_closed())
        scheduler_refresh_process_status();
    flush_termination(TERMINATION_DETACH, 0, true);
}

/* The client gets its response last, so that it can read the trace or attach again at once. */
static void detach_from_process(void) {
    run_with_oom_handler(write_detach_event, nullptr);
    session.state = TRACE_CLOSED;
    control->result = trace_file_exists() ? CONTROL_IN_FILE : CONTROL_FAILED;
    const char *text =
        trace_file_exists() ? trace_file_get_path() : "it could not create its trace";
    memcpy(control->text, text, strlen(text) + 1);
    if (trace_file_exists())
        RAW_SYSCALL(close, trace_file_get_descriptor());
    session.setup.stop_tracer();
    control->response_sequence = control->request_sequence;
    futex_wake(&control->response_sequence, INT_MAX);
}

static void run_loop(void) {
    arch_reset_fp_control();
    if (!unshare_descriptors())
        return;
    RAW_SYSCALL(prctl, PR_SET_NAME, CONTROL_THREAD_NAME);
    bool has_thresholds = session.setup.settings->threshold_count > 0;
    if (reporter.delays_start && !has_thresholds && control->wake_sequence == 0)
        futex_wait(&control->wake_sequence, 0, START_DELAY_NS);
    snapshot_share_control_page();
    journal_file_reopen();
    process_monitor_open();
    memory_usage_open();
    if (has_thresholds)
        snapshot_trigger_open();
    process_monitor_poll();
    scheduler.on_reporter_thread = true;
    while (!reporter.stop_requested && !scheduler.credentials_mismatch) {
        uint32_t wake_sequence = control->wake_sequence;
        void (*posted_job)(void *) = atomic_exchange(&reporter.posted_job, nullptr);
        if (posted_job)
            posted_job(nullptr);
        if (reporter_thread_is_detaching()) {
            detach_from_process();
            return;
        }
        uint64_t sleep_ns = 0;
        bool had_job = request_channel_is_pending(&reporter.channel);
        if (!run_with_oom_handler(run_iteration, &sleep_ns))
            session_handle_out_of_memory();
        if (scheduler.is_last_thread)
            exit_with_main_thread_status();
        if (session_is_closed())
            reporter_needs_poll = true;
        if (!reporter.stop_requested && !request_channel_is_pending(&reporter.channel))
            futex_wait(&control->wake_sequence, wake_sequence,
                       had_job ? 10 * MILLISECOND_NS : sleep_ns);
    }
}

static void run_thread(void) {
    run_loop();
    scheduler.on_reporter_thread = false;
    reporter_needs_poll = true;
}

void reporter_thread_start(int trace_fd, bool delays_start) {
    reporter.inherited_trace_fd = trace_fd;
    reporter.delays_start = delays_start;
    reporter.stop_requested = false;
    /* A program whose heap cannot be seen would gain little from the thread, and may require
     * having no other. */
    if (session.setup.process_flags & PROCESS_UNTRACED_ALLOCATOR ||
        !raw_thread_start(&thread, run_thread))
        reporter_needs_poll = true;
}

void reporter_thread_stop(void) {
    uint32_t tid = thread.tid;
    if (tid == 0)
        return;
    reporter.stop_requested = true;
    reporter_thread_wake();
    raw_thread_join(&thread, tid);
}

void reporter_thread_detach(void) {
    uint32_t tid = thread.tid;
    reporter.detach_requested = true;
    reporter_thread_wake();
    if (tid != 0)
        raw_thread_join(&thread, tid);
    session.state = TRACE_CLOSED;
}

static void run_job_inline(void *) {
    scheduler.on_reporter_thread = false;
    long trace_fd = trace_file_exists() ? trace_file_reopen() : -1;
    /* In a sandbox. Without a visible heap that needs no diagnostic: the journal has the rest. */
    if (trace_fd < 0 && trace_file_exists() &&
        session.setup.process_flags & PROCESS_UNTRACED_ALLOCATOR)
        return;
    if (trace_file_exists())
        trace_file_set_descriptor((int)trace_fd);
    journal_file_reopen();
    reporter.job(job_argument);
    journal_file_close();
    if (trace_file_exists() && trace_file_get_descriptor() >= 0)
        RAW_SYSCALL(close, trace_file_get_descriptor());
}

static struct server_progress get_reporter_progress(void *) {
    reporter_thread_wake();
    uint32_t count = heartbeat;
    unsigned timeout_ms = count % 2 ? STALL_TIMEOUT_MS : REPORTER_STALL_TIMEOUT_MS;
    return (struct server_progress){count, thread.tid != 0 ? timeout_ms : 0};
}

static bool call_locked(void (*job)(void *), void *argument, unsigned bytes) {
    /* The job of a caller that timed out may still be running. */
    if (thread.tid != 0 && request_channel_is_pending(&reporter.channel))
        return false;
    reporter.job = job;
    if (bytes)
        memcpy(job_argument, argument, bytes);
    bool done = thread.tid != 0 &&
                wait_for_progress(&reporter.channel, request_channel_send(&reporter.channel),
                                  get_reporter_progress, nullptr);
    if (thread.tid == 0)
        reporter.channel.response_sequence = reporter.channel.request_sequence;
    if (!done && thread.tid == 0 && mutex_lock_with_timeout(&session.lock, STALL_TIMEOUT_MS)) {
        mutex_unlock(&session.lock);
        done = private_stack_run(&inline_stack, run_job_inline, nullptr);
    }
    if (done && bytes)
        memcpy(argument, job_argument, bytes);
    return done;
}

bool reporter_thread_call(void (*job)(void *), void *argument, unsigned bytes) {
    bool done = mutex_lock_with_timeout(&reporter.lock, LONG_LOCK_TIMEOUT_MS);
    if (done) {
        done = call_locked(job, argument, bytes);
        mutex_unlock(&reporter.lock);
    }
    return done;
}

void reporter_thread_post(void (*job)(void *)) {
    reporter.posted_job = job;
    reporter_thread_wake();
}

static void run_due_tasks(void *) {
    scheduler_run_due_tasks();
}

void reporter_thread_run_inline(void) {
    uint64_t now = read_timestamp();
    uint64_t due = reporter.next_inline_timestamp;
    if ((now >= due || scheduler.snapshot_requested) &&
        atomic_compare_exchange_strong(&reporter.next_inline_timestamp, &due,
                                       now + estimate_timestamp_count(INLINE_INTERVAL_US)))
        reporter_thread_call(run_due_tasks, nullptr, 0);
}
