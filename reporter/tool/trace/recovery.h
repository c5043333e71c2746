/* Completes the trace of a process that died, from the journal beside it: the decoder resumes at
 * the journal's last commit, and reads the records that were still in the rings. */
#pragma once
#include "shared/core/model.h"
#include "tool/trace/loaded_file.h"

struct recovery_options {
    struct resolver *resolver; /* for a process whose filter needs symbols; may be NULL */
    /* If the process has this pid and parent, its termination is known from `wait_status`. */
    uint32_t pid, parent_pid;
    int wait_status;
};

/* `file` was loaded from `path`. If there is a journal to recover from, replaces its bytes with the
 * complete trace. Returns false only for an unusable journal; `file` is then as on disk. */
bool trace_recover(struct loaded_file *file, const char *path,
                   const struct recovery_options *options, struct error *error);
/* Replaces the file at `path` with its complete trace, and deletes the journal. Does nothing if
 * there is none, or if the process is running. Errors name the file. */
bool trace_merge_journal(const char *path, const struct recovery_options *options,
                         struct error *error);
/* Whether a process is still writing the trace at `path`. */
bool trace_is_being_written(const char *path);
