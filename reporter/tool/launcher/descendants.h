/* The descendants of `heaptap run` that outlive its program, such as daemons.
 *
 * They are recognized by their environment. PR_SET_CHILD_SUBREAPER would be simpler, but it changes
 * what getppid returns in an orphan. */
#pragma once

/* Returns whether a running process has the environment entry `entry`, and so may yet create a
 * trace. If so, first waits until such processes have had the time to create theirs. */
bool descendants_wait_for_startup(const char *entry);
