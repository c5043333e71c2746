/* Finishes the trace before the process image ends. */
#pragma once

void termination_register_handlers(void);
/* The handlers of at_quick_exit receive no status. */
void termination_set_quick_exit_status(int status);

/* All are safe in a signal handler, and do nothing in a child of vfork. */
void termination_record_exit(int status);
/* Only the calling thread exits. If it is the last, the reporter thread must not outlive it. */
void termination_record_thread_exit(int status);

/* Ends the trace provisionally. If true is returned and the exec fails, cancel the termination. */
bool termination_expect_exec(void);
