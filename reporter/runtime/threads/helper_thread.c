#include "runtime/threads/helper_thread.h"

#include "runtime/base/mutex.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/signal_mask.h"
#include "runtime/base/thread_state.h"
#include "runtime/base/timeouts.h"
#include "runtime/glibc/thread_layout.h"

#include <linux/close_range.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum {
    MAX_HELPERS = 2,
    MIN_STACK_BYTES = 2 * 1024 * 1024,
    /* How soon the exit of the application's last thread is noticed. */
    EXIT_CHECK_INTERVAL_NS = 50 * MILLISECOND_NS,
    POLL_INTERVAL_NS = 50 * 1000,
    MAX_POLLS = THREAD_TRANSITION_TIMEOUT_MS * (MILLISECOND_NS / POLL_INTERVAL_NS),
    COUNT_VERSION_INCREMENT = 256,
};

static struct mutex registry_mutex = {RANK_HELPER_REGISTRY}; /* for starting and stopping */
static struct helper_thread_registry {
    _Atomic(struct helper_thread *) helpers[MAX_HELPERS];
    /* The low byte counts running helpers; the rest counts starts and exits of heaptap's pthreads.
     */
    _Atomic uint64_t versioned_count;
    _Atomic uint32_t uncounted_threads; /* exist, or soon will, but are not in that count */
    _Atomic bool exiting;
    unsigned suspension_count;
    sigset_t application_signal_mask;
} registry;

static struct mutex credentials_mutex = {RANK_HELPER_CREDENTIALS};
static struct credentials requested_credentials;

/* glibc's count of its threads, which it publishes for debuggers. */
static const volatile unsigned *_Atomic pthread_count;

/* NULL for `signal_mask` blocks all signals; NULL for `joinable` detaches the thread. */
static bool create_thread(void *(*function)(void *), void *argument, const sigset_t *signal_mask,
                          pthread_t *joinable) {
    pthread_attr_t attributes;
    size_t stack_bytes = 0;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &stack_bytes);
    if (stack_bytes < MIN_STACK_BYTES)
        pthread_attr_setstacksize(&attributes, MIN_STACK_BYTES);
    if (!joinable)
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    sigset_t all;
    sigfillset(&all);
    pthread_t detached;
    bool created =
        seccomp_allows_phases(PHASE_LIBC_MEMORY | PHASE_LIBC_THREADS, nullptr) &&
        pthread_attr_setsigmask_np(&attributes, signal_mask ? signal_mask : &all) == 0 &&
        pthread_create(joinable ? joinable : &detached, &attributes, function, argument) == 0;
    pthread_attr_destroy(&attributes);
    return created;
}

uint64_t helper_threads_begin_count(void) {
    return registry.versioned_count;
}

unsigned helper_threads_end_count(uint64_t count_snapshot) {
    return registry.versioned_count == count_snapshot ? count_snapshot % COUNT_VERSION_INCREMENT
                                                      : 0;
}

void helper_threads_wait_until_counted(void) {
    for (int i = 0; i < MAX_POLLS && registry.uncounted_threads > 0; i++)
        sleep_for_ns(POLL_INTERVAL_NS);
}

bool helper_threads_may_call_exit(uint64_t count_snapshot) {
    unsigned running_count = count_snapshot % COUNT_VERSION_INCREMENT;
    return running_count > 0 &&
           (*pthread_count <= running_count || registry.exiting || registry.uncounted_threads > 0 ||
            registry.versioned_count != count_snapshot);
}

static void *exit_process(void *) {
    exit(0);
}

/* glibc calls exit when its last thread ends. If only helpers remain, a new thread calls exit,
 * because the trace's last events still need them. Returns false if that thread cannot be created:
 * the helpers then end, and glibc calls exit. */
static bool exit_if_application_ended(void) {
    uint64_t count_snapshot = helper_threads_begin_count();
    unsigned total_count = *pthread_count;
    if (total_count > helper_threads_end_count(count_snapshot) ||
        atomic_exchange(&registry.exiting, true))
        return true;
    return registry.exiting =
               create_thread(exit_process, nullptr, &registry.application_signal_mask, nullptr);
}

static bool apply_requested_credentials(struct request_channel *channel) {
    if (!request_channel_is_pending(channel))
        return true;
    uint32_t sequence = channel->request_sequence;
    mutex_lock(&credentials_mutex);
    bool applied = credentials_apply(&requested_credentials);
    mutex_unlock(&credentials_mutex);
    request_channel_respond(channel, sequence);
    return applied;
}

/* A request that was cancelled while `helper` was inside run_tasks is never seen. */
static bool accept_stop_request(struct helper_thread *helper) {
    enum stop_request expected = STOP_REQUESTED;
    return atomic_compare_exchange_strong(&helper->stop_request, &expected, STOP_ACCEPTED);
}

/* If the request has been accepted already, waits for the thread to exit. */
static void cancel_stop_request(struct helper_thread *helper) {
    enum stop_request state = STOP_REQUESTED;
    if (atomic_compare_exchange_strong(&helper->stop_request, &state, NO_STOP_REQUEST))
        return;
    for (int i = 0; i < MAX_POLLS && state == STOP_ACCEPTED && helper->alive; i++)
        sleep_for_ns(POLL_INTERVAL_NS);
    helper->stop_request = NO_STOP_REQUEST;
}

static void handle_thread_exit(void *argument) {
    struct helper_thread *helper = argument;
    if (!helper_thread_is_current(helper))
        return; /* an API reporter forked, and this is the child */
    helper->enabled = helper->enabled && helper->stop_request == STOP_ACCEPTED;
    registry.versioned_count += COUNT_VERSION_INCREMENT - 1;
    helper->tid = 0;
    helper->alive = false;
}

static void *run_helper_thread(void *argument) {
    struct helper_thread *helper = argument;
    struct recursion_guard guard = recursion_guard_enter();
    signals_assume_blocked();
    RAW_SYSCALL(prctl, PR_SET_NAME, helper->name);
    /* glibc aborts if a change of ids fails on only some of its threads, so this one must not lose
     * capabilities that the application keeps. helper_threads_set_credentials drops the rest. */
    RAW_SYSCALL(prctl, PR_SET_KEEPCAPS, 1);
    helper->tid = (uint32_t)RAW_SYSCALL(gettid);
    registry.versioned_count += COUNT_VERSION_INCREMENT + 1;
    registry.uncounted_threads--;
    /* An API reporter may call pthread_exit. */
    pthread_cleanup_push(handle_thread_exit, helper);
    for (uint32_t wake_sequence = helper->wake_sequence;
         helper->tid && !accept_stop_request(helper) &&
         apply_requested_credentials(&helper->credentials_channel) && exit_if_application_ended();
         wake_sequence = helper->wake_sequence) {
        helper->run_tasks();
        futex_wait(&helper->wake_sequence, wake_sequence, EXIT_CHECK_INTERVAL_NS);
    }
    pthread_cleanup_pop(true);
    /* The application's exit handlers will run on this thread. */
    if (*pthread_count == 1)
        recursion_guard_leave(guard);
    return nullptr;
}

static void start_unless_suspended(struct helper_thread *helper) {
    mutex_lock(&registry_mutex);
    bool may_start = registry.suspension_count == 0;
    if (may_start)
        cancel_stop_request(helper);
    helper->enabled = true;
    bool must_create = may_start && !atomic_exchange(&helper->alive, true);
    registry.uncounted_threads += must_create;
    mutex_unlock(&registry_mutex);
    if (!must_create)
        return;
    /* Outside the mutex, because dlsym and pthread_create wait for locks of libc's. */
    struct recursion_guard guard = recursion_guard_enter();
    if (!pthread_count)
        pthread_count = glibc_find_thread_count();
    helper->credentials_channel.response_sequence = helper->credentials_channel.request_sequence;
    if (!pthread_count || !create_thread(run_helper_thread, helper, nullptr, nullptr)) {
        helper->enabled = helper->alive = false;
        registry.uncounted_threads--;
    }
    recursion_guard_leave(guard);
}

bool helper_thread_start(struct helper_thread *helper) {
    if (helper->enabled)
        return true;
    for (size_t i = 0; i < MAX_HELPERS; i++) {
        struct helper_thread *registered = nullptr;
        if (atomic_compare_exchange_strong(&registry.helpers[i], &registered, helper) && i == 0)
            pthread_sigmask(SIG_BLOCK, nullptr, &registry.application_signal_mask);
        if (!registered || registered == helper)
            break;
    }
    start_unless_suspended(helper);
    return helper->enabled;
}

void helper_thread_wake(struct helper_thread *helper) {
    helper->wake_sequence++;
    futex_wake(&helper->wake_sequence, 1);
}

bool helper_thread_is_enabled(const struct helper_thread *helper) {
    return helper->enabled;
}

bool helper_thread_is_current(const struct helper_thread *helper) {
    return helper->tid == RAW_SYSCALL(gettid);
}

struct private_descriptors_call {
    void (*function)(void);
    _Atomic uint32_t *tid;
    bool called;
};

static void *unshare_and_call(void *argument) {
    struct private_descriptors_call *call = argument;
    recursion_guard_enter();
    signals_assume_blocked();
    *call->tid = (uint32_t)RAW_SYSCALL(gettid);
    call->called = RAW_SYSCALL(close_range, 0, ~0U, CLOSE_RANGE_UNSHARE) == 0;
    if (call->called)
        call->function();
    return nullptr;
}

bool run_with_private_descriptors(void (*function)(void), _Atomic uint32_t *tid) {
    struct private_descriptors_call call = {function, tid, false};
    pthread_t thread;
    registry.uncounted_threads++;
    if (create_thread(unshare_and_call, &call, nullptr, &thread)) {
        pthread_join(thread, nullptr);
        wait_for_thread_exit(atomic_exchange(tid, 0), THREAD_TRANSITION_TIMEOUT_MS);
    }
    registry.versioned_count += COUNT_VERSION_INCREMENT;
    registry.uncounted_threads--;
    return call.called;
}

void helper_threads_suspend(void) {
    mutex_lock(&registry_mutex);
    registry.suspension_count++;
    helper_threads_wait_until_counted();
    for (size_t i = 0; i < MAX_HELPERS && registry.helpers[i]; i++) {
        struct helper_thread *helper = registry.helpers[i];
        uint32_t tid = helper->tid;
        if (tid == 0 || helper_thread_is_current(helper))
            continue;
        enum stop_request expected = NO_STOP_REQUEST;
        atomic_compare_exchange_strong(&helper->stop_request, &expected, STOP_REQUESTED);
        helper_thread_wake(helper);
        wait_for_thread_exit(tid, THREAD_TRANSITION_TIMEOUT_MS);
    }
    mutex_unlock(&registry_mutex);
}

void helper_threads_resume(void) {
    mutex_lock(&registry_mutex);
    registry.suspension_count--;
    mutex_unlock(&registry_mutex);
    for (size_t i = 0; i < MAX_HELPERS && registry.helpers[i]; i++)
        if (helper_thread_is_enabled(registry.helpers[i]))
            start_unless_suspended(registry.helpers[i]);
}

void helper_threads_after_fork(void) {
    for (size_t i = 0; i < MAX_HELPERS && registry.helpers[i]; i++) {
        struct helper_thread *helper = registry.helpers[i];
        *helper = (struct helper_thread){helper->name, helper->run_tasks};
    }
    registry = (struct helper_thread_registry){};
    mutex_reset_after_fork(&registry_mutex);
    mutex_reset_after_fork(&credentials_mutex);
}

static struct server_progress get_credentials_progress(void *helper) {
    return (struct server_progress){
        .timeout_ms = ((struct helper_thread *)helper)->alive ? CREDENTIALS_TIMEOUT_MS : 0};
}

void helper_threads_set_credentials(const struct credentials *credentials) {
    for (size_t i = 0; i < MAX_HELPERS && registry.helpers[i]; i++) {
        struct helper_thread *helper = registry.helpers[i];
        mutex_lock(&credentials_mutex);
        requested_credentials = *credentials;
        mutex_unlock(&credentials_mutex);
        uint32_t sequence = request_channel_send(&helper->credentials_channel);
        helper_thread_wake(helper);
        wait_for_progress(&helper->credentials_channel, sequence, get_credentials_progress, helper);
    }
}
