/* Ordinary pthreads, for code that the reporter thread cannot run: libdw, and API reporters. A
 * helper thread exists only once it is needed, and never holds the session mutex while it runs such
 * code. It has all signals blocked, shares the application's descriptors, follows its credentials,
 * and does not keep the process alive. */
#pragma once
#include "runtime/threads/credentials.h"
#include "runtime/threads/request_channel.h"

struct helper_thread {
    const char *name;
    void (*run_tasks)(void); /* called after each wake-up, under the recursion guard */
    _Atomic uint32_t tid;    /* 0 while it is not running */

    /* Private. */
    _Atomic bool enabled;
    _Atomic bool alive; /* from before pthread_create until the thread's last step */
    _Atomic enum stop_request { NO_STOP_REQUEST, STOP_REQUESTED, STOP_ACCEPTED } stop_request;
    _Atomic uint32_t wake_sequence;
    struct request_channel credentials_channel;
};

/* On a thread that glibc knows, which holds no mutex of heaptap's. Returns false if the thread
 * cannot be created, and true if it is running already. */
bool helper_thread_start(struct helper_thread *helper);

/* Any thread may call these three. */
void helper_thread_wake(struct helper_thread *helper);
/* Whether it is running, or will be again after a suspension. */
bool helper_thread_is_enabled(const struct helper_thread *helper);
bool helper_thread_is_current(const struct helper_thread *helper);

/* On a helper thread: calls `function` on a new thread that has its own empty descriptor table, and
 * waits for it. `tid` holds that thread's id meanwhile. Returns false if it could not be called. */
bool run_with_private_descriptors(void (*function)(void), _Atomic uint32_t *tid);

/* Stop and restart all helper threads. Suspensions nest. Resume while holding no mutex. */
void helper_threads_suspend(void);
void helper_threads_resume(void);
/* In a forked child, which has no helper threads. */
void helper_threads_after_fork(void);
/* glibc repeats a change of ids on its threads, but not a change of capabilities or a raw system
 * call. A helper thread that is inside an API reporter applies `credentials` when that returns. */
void helper_threads_set_credentials(const struct credentials *credentials);

/* To subtract helper threads from a count of the process's threads, take the count between these
 * two. The result is never too high, and is exact after helper_threads_wait_until_counted. */
uint64_t helper_threads_begin_count(void);
unsigned helper_threads_end_count(uint64_t count_snapshot);
void helper_threads_wait_until_counted(void);
/* Whether they may be glibc's last threads, and so will call exit on the application's behalf. */
bool helper_threads_may_call_exit(uint64_t count_snapshot);
