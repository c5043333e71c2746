/* Runs a process's seccomp filters on the system calls that attaching and tracing make. */
#pragma once
#include "tool/attach/thread_search.h"

/* Checks the filters of thread `tid`, which must be in a ptrace stop. */
bool seccomp_check_stopped_thread(pid_t tid, struct error *error);
/* Checks what seccomp_check_stopped_thread would miss on an arbitrary thread. Only if the threads
 * differ in their filters, it briefly stops one of each kind. */
enum search_status seccomp_check_other_threads(const struct thread_search *search,
                                               struct error *error);
