/* Makes a ptrace stop invisible to the system call that it interrupted.
 *
 * The kernel restarts most calls. The others would fail with EINTR, or return after a partial
 * transfer. */
#pragma once
#include "live/heap_scan/process_snapshot.h"

/* Call once for each stop, before adjusting its threads. */
void syscall_restart_begin_round(void);
/* Changes the registers of `thread` so that its system call continues when it is detached with
 * `tracee->signal`. */
void syscall_restart_prepare_thread(const struct process_snapshot *snapshot,
                                    const struct thread_snapshot *thread, struct tracee *tracee);
