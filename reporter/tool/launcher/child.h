/* Runs a program transparently: our parent sees the same signal behaviour and exit status. */
#pragma once
#include "shared/core/error.h"

#include <sys/types.h>

struct child {
    pid_t pid;
    int wait_status;
    int start_error; /* errno of a failed fork or exec, or 0 */
};

/* Starts `arguments` with our descriptors, environment and signal dispositions, forwards signals,
 * and waits for it to exit. Closes or redirects every inherited descriptor except stderr. */
struct child child_run(char *const *arguments);
/* Re-raises the signal that killed `child`, if any; otherwise returns its exit status. */
int child_propagate_status(const struct child *child);
