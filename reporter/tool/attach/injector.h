/* Loads libheaptap.so into a running process, and calls its entry point. */
#pragma once
#include "internal/attach_protocol.h"
#include "shared/core/error.h"

#include <sys/types.h>

struct injection {
    pid_t pid;
    const char *library_path;
    uint64_t timeout_ns; /* for finding a safe point, and again for the calls */
    struct attach_request request;
};

/* Fails if the process cannot be attached to at all. Does not affect it. */
bool injector_check_process(pid_t pid, struct error *error);
/* On success, `injection->request` has the entry point's response, which is untrusted.
 *
 * The work is done by a child process in its own session, with all signals blocked. If the caller
 * is stopped or killed, that process still restores any thread that it has stopped. */
bool injector_run(struct injection *injection, struct error *error);
