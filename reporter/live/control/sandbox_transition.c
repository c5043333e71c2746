#include "live/control/sandbox_transition.h"

#include "live/output/trace_file.h"
#include "live/session/session.h"
#include "live/thread/process_monitor.h"
#include "live/thread/reporter_thread.h"
#include "live/thread/scheduler.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/timeouts.h"
#include "runtime/threads/credentials.h"
#include "runtime/threads/helper_thread.h"

#include <fcntl.h>

static struct mutex transition_mutex = {RANK_SANDBOX_TRANSITION};
/* Under the mutex, which is not held during the application's own call. */
static _Atomic unsigned suspension_count;
static long borrowed_trace = -1; /* the trace's descriptor while the reporter thread is stopped */

bool sandbox_transition_is_active(void) {
    return suspension_count > 0;
}

void sandbox_transition_after_fork(void) {
    mutex_reset_after_fork(&transition_mutex);
    suspension_count = 0;
    borrowed_trace = -1;
}

static void apply_credentials(void *credentials) {
    scheduler.credentials_mismatch =
        scheduler.on_reporter_thread && !credentials_apply(credentials);
    helper_threads_set_credentials(credentials);
}

/* Ids that one of several threads sets for itself alone are not the process's. */
static void apply_main_thread_credentials(void *credentials) {
    struct process_status status =
        scheduler.on_reporter_thread ? process_monitor_poll() : (struct process_status){};
    if (status.thread_count == 0 || status.main_thread_exited)
        apply_credentials(credentials);
    scheduler.credentials_mismatch |= status.credentials_mismatch;
}

static void repeat_prctl(void *argument) {
    const long *arguments = argument;
    if (scheduler.on_reporter_thread)
        RAW_SYSCALL(prctl, arguments[0], arguments[1]);
}

void reporter_repeat_prctl(long option, long value) {
    reporter_thread_call(repeat_prctl, (long[]){option, value}, 2 * sizeof(long));
}

void reporter_sync_credentials(void) {
    static struct credentials credentials;
    if (!mutex_lock_with_timeout(&transition_mutex, LONG_LOCK_TIMEOUT_MS))
        return;
    credentials_read(&credentials);
    reporter_thread_call(RAW_SYSCALL(gettid) == identity.pid ? apply_credentials
                                                             : apply_main_thread_credentials,
                         &credentials, sizeof credentials);
    mutex_unlock(&transition_mutex);
}

/* Opens the trace in the caller's descriptor table: by path if that is still permitted, or else by
 * copying the reporter thread's descriptor. */
static long borrow_trace(void) {
    enum { PIDFD_OF_THREAD = O_EXCL };
    long trace = trace_file_reopen();
    long thread =
        trace < 0 ? RAW_SYSCALL(pidfd_open, reporter_thread_get_tid(), PIDFD_OF_THREAD) : -1;
    if (thread >= 0) {
        trace = RAW_SYSCALL(pidfd_getfd, thread, trace_file_get_descriptor(), 0);
        RAW_SYSCALL(close, thread);
    }
    return trace;
}

void reporter_suspend(void) {
    mutex_lock(&transition_mutex);
    if (suspension_count++ == 0 && !session_is_closed()) {
        reporter_prepare_for_privilege_drop();
        borrowed_trace = trace_file_exists() ? borrow_trace() : -1;
        if (borrowed_trace < 0)
            reporter_finish(TERMINATION_SANDBOX, 0);
    }
    reporter_thread_stop();
    helper_threads_suspend();
    mutex_unlock(&transition_mutex);
}

void reporter_resume(void) {
    helper_threads_resume();
    mutex_lock(&transition_mutex);
    /* A thread that has closed the session never resumes. */
    if ((--suspension_count == 0 || session_is_closed()) && borrowed_trace >= 0) {
        if (!session_is_closed()) {
            reporter_thread_start((int)borrowed_trace, false);
            reporter_wait_until_ready();
        }
        RAW_SYSCALL(close, borrowed_trace);
        borrowed_trace = -1;
    }
    mutex_unlock(&transition_mutex);
}

static void count_threads(void *threads) {
    helper_threads_wait_until_counted();
    *(unsigned *)threads = scheduler.on_reporter_thread ? process_monitor_poll().thread_count : 0;
}

unsigned reporter_count_application_threads(void) {
    unsigned threads = 0;
    reporter_thread_call(count_threads, &threads, sizeof threads);
    return threads ? threads - 1 : 0;
}
