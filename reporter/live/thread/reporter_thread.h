/* The reporter thread. Its descriptor table is private, so the application's close and dup2 cannot
 * affect it. If it cannot be created, jobs run inline on the calling thread, which reopens the
 * trace each time. */
#pragma once

/* `trace_fd` is a descriptor of the trace for the thread to copy, or -1. With `delays_start` the
 * thread first sleeps, so that a child that calls exec at once leaves no file. */
void reporter_thread_start(int trace_fd, bool delays_start);
bool reporter_thread_is_running(void);
unsigned reporter_thread_get_tid(void);
void reporter_thread_wake(void);

/* Runs `job` on the reporter thread under run_with_oom_handler, with a copy of `bytes` of
 * `argument`, which is then copied back. Returns false after a timeout. Async-signal-safe. */
bool reporter_thread_call(void (*job)(void *), void *argument, unsigned bytes);
/* Runs `job` on the reporter thread before any later request, without waiting for it. */
void reporter_thread_post(void (*job)(void *));
/* Without a reporter thread: runs the due tasks on the calling thread. */
void reporter_thread_run_inline(void);
/* Stops the thread and waits for its exit. */
void reporter_thread_stop(void);
/* The same, but it first does what CONTROL_DETACH requests. */
void reporter_thread_detach(void);
bool reporter_thread_is_detaching(void);
void reporter_thread_after_fork(void);
