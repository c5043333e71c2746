/* Commits: points from which the command can resume decoding if the process dies. A commit stores
 * the decoder's state and the events that are not in the trace file yet; only then are the records
 * that they came from freed. It writes nothing but memory, so any thread may make one. Under the
 * session lock and run_with_oom_handler. */
#pragma once
#include "runtime/buffers/journal.h"

/* Commits if enough segments wait to be freed; with `if_changed`, also after any event, as often as
 * is cheap. Without a durable journal it only frees them. */
void journal_commit_if_due(bool if_changed);
/* Copies the new bytes of session.stream to the journal. Call it before removing any. */
void journal_commit_log_stream(void);
/* Takes ownership of the channel of a thread that has exited or is idle, and frees it after the
 * next commit. */
void journal_commit_close_channel(const struct channel *channel);
void journal_commit_after_fork(void);
/* After a detach: frees its memory, and returns to the initial state. */
void journal_commit_release(void);
