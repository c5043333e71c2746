/* The trace file: a stream whose newest sections overwrite its oldest, checkpoints that replace
 * each other, or the first and then the second. Call only from a job or task of the reporter, under
 * run_with_oom_handler and without the session lock. */
#pragma once
#include "shared/core/array.h"

#include <stdint.h>

/* Creates the file, or queues a diagnostic and returns false. */
bool trace_file_create(void);
bool trace_file_exists(void);
bool trace_file_is_regular(void); /* rather than a pipe or device */
bool trace_file_has_checkpoint(void);
const char *trace_file_get_path(void);
/* How many bytes of the stream a reader can find, or could before they were overwritten. */
uint64_t trace_file_get_stream_bytes(void);
/* The length of the file, and the total of what was ever written to it, but for checkpoints that
 * replaced others. */
uint64_t trace_file_get_size(void);
uint64_t trace_file_get_written_bytes(void);
/* Drops the sections beyond session.size_limit_bytes, or else requests a rotation, after which a
 * second call can. */
void trace_file_shrink(void);
/* Records the end of the process in the file's member chunk. */
struct member_totals;
void trace_file_end_member(const struct member_totals *totals);

/* The descriptor is in the writing thread's table. These move it between tables. */
int trace_file_get_descriptor(void);
/* Opens the same file again in the caller's table; negative if that cannot be done. */
long trace_file_reopen(void);
void trace_file_set_descriptor(int descriptor);

/* Queues whole chunks for the end of the trace, and empties `bytes`. */
void trace_file_append(byte_array *bytes);
/* Writes the queue without blocking. Returns true if all of it was written. */
bool trace_file_flush(void);
/* Also waits for a full pipe, until its reader has been idle for STALL_TIMEOUT_MS. */
bool trace_file_flush_with_timeout(void);

/* Replaces the previous checkpoint, which stays intact until this one is complete. After `is_last`,
 * only trace_file_append may follow. */
bool trace_file_replace_checkpoint(byte_array *checkpoint, bool is_last);

void trace_file_after_fork(void);
/* After a detach: frees its memory, and returns to the initial state. */
void trace_file_release(void);
