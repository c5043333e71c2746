/* Polls /proc for thread names, and for changes that bypassed the hooks. The files stay open,
 * because the process may lose access to /proc. */
#pragma once
#include "live/resident/memory_usage.h"

void process_monitor_open(void);
/* For a new attachment, whose thread inherits the current credentials and seccomp filters. */
void process_monitor_reset(void);

struct process_status {
    bool main_thread_exited;
    unsigned thread_count;     /* with the reporter thread, without helper threads; 0 if unknown */
    bool credentials_mismatch; /* the reporter thread could not drop the same privileges */
    struct memory_status memory;
};
/* Also applies the main thread's credentials, and detects seccomp filters that no hook saw. */
struct process_status process_monitor_poll(void);
/* Returns the main thread's exit status in the format of wait. */
int process_monitor_get_exit_status(void);

/* Records changed names: of all threads, or of the next few in round-robin order. */
void process_monitor_update_thread_names(bool all_threads);
