/* The client of internal/control_protocol.h: requests a snapshot from a running process.
 *
 * The process may belong to another user, so its response is untrusted. An untraced process is only
 * inspected through /proc, and is never signalled or modified. */
#pragma once
#include "internal/control_protocol.h"
#include "shared/core/error.h"
#include "tool/support/procfs.h"

#include <sys/types.h>

enum remote_status {
    REMOTE_OK,
    REMOTE_EXITED,  /* the process does not exist, or exited during the request */
    REMOTE_STOPPED, /* it may respond after SIGCONT */
    REMOTE_FAILED,
};

struct remote_response {
    /* A private copy of the trace, or -1 if the process wrote a file itself. */
    int trace_fd;
    /* The process's root directory, in which `path` is resolved; may be -1. */
    int root_fd;
    char path[sizeof((struct control_page *)0)->text];
};

bool remote_parse_pid(const char *text, pid_t *pid, struct error *error);

/* If `*pid` is a `heaptap run`, it is replaced by the pid of its program. On REMOTE_OK the caller
 * closes `response`; otherwise `error` is set. */
enum remote_status remote_send_request(pid_t *pid, enum control_kind kind, uint64_t timeout_ns,
                                       struct remote_response *response, struct error *error);
void remote_response_close(struct remote_response *response);
/* Whether `pid` has a reporter thread. */
bool remote_is_traced(pid_t pid);
/* Returns those of `pid` and its descendants that have a reporter thread, parents first. If there
 * is none, returns `pid` alone, whose request then reports the cause. Free it with array_free. */
pid_list remote_list_traced_tree(pid_t pid);
/* Lists the traced children of `pid` on stderr, since a response covers only one process. */
void remote_print_traced_children(pid_t pid);

/* Appends `length` bytes at `offset` of `source_fd` to `target_fd`. Sets errno on failure. */
bool remote_copy_range(int source_fd, off_t offset, uint64_t length, int target_fd);
