/* Writes the session's events to the trace file. The calling rules of trace_file.h apply. */
#pragma once
#include "shared/core/array.h"
#include "shared/core/model.h"

/* Writes the stream's complete chunks, creating the file first if there is none. */
void flush_complete_chunks(void);
/* Also writes the incomplete chunk, or a checkpoint if one is due. */
void flush_all_events(void);
/* Writes all events and EVENT_END. With `is_final`, closes the session. */
void flush_termination(enum termination_reason reason, unsigned detail, bool is_final);
/* Without a durable journal, the growth of the heap at which flush_complete_chunks flushes
 * everything. Any thread may call. */
uint64_t flush_get_growth_step(void);
void flush_after_fork(void);
/* After a detach: frees its memory, and returns to the initial state. */
void flush_release(void);
