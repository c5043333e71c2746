/* Keeps heaptap's own memory proportional to the live blocks and the active threads. */
#pragma once

/* Call it at each tick, without the session lock. `may_pause` is false on an application thread,
 * which is inside a hook. */
void trim_run_due_tasks(bool may_pause);
void trim_after_fork(void);
