/* Stops the application threads with ptrace, from a process that shares their memory. No signal is
 * sent, so signal masks and handlers have no effect. */
#pragma once
#include "live/heap_scan/process_snapshot.h"

/* Fills snapshot->threads, and marks `snapshot` incomplete if a thread cannot be stopped outside
 * realloc. `exiting_thread` is not stopped; its tid is 0 if there is none. */
void threads_stop_all(struct process_snapshot *snapshot,
                      const struct thread_snapshot *exiting_thread);
void threads_resume_all(struct process_snapshot *snapshot);
