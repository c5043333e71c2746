/* Records that a program is started untraced, so that the report can name it and the cause. */
#pragma once
#include "shared/executable/executable.h"

#include <sys/types.h>

struct untraced_program {
    const char *path;
    const struct executable_info *info;
    char *const *environment; /* its own, which has the HEAPTAP_ settings */
    pid_t pid, parent_pid;    /* `pid` is 0 if unknown */
    char trace_path[512];     /* output: empty if no file was created, or if the path is longer */
};

/* Writes a minimal trace where the program's own would have gone. If that cannot be created, as
 * after chroot or setuid, adds a mark to the caller's trace. Async-signal-safe; keeps errno. */
void untraced_record_write(struct untraced_program *program);
/* In the parent after a fork: adds that mark if the child cannot create its trace. */
void untraced_record_check_fork(void);
