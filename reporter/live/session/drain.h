/* Feeds the ring buffers to the session's decoder, and frees the buffers of threads that have
 * exited. Under the session lock and run_with_oom_handler. */
#pragma once
#include "shared/decoder/decoder.h"

/* The decoder's refill_input. */
bool drain_refill_input(struct thread_decoder *thread);
/* Decodes every record that was committed before the call, and advances the time to the present. */
void drain_rings(void);
/* After a drain, on the reporter thread: makes threads idle that have had no record for a while. */
void drain_make_threads_idle(void);

/* Copies the records that have not been decoded, since the child will not have the rings. */
void drain_before_fork(void *unused);
void drain_free_copies(void);
/* These two need no lock. The child's makes the copies the decoder's only input, and returns false
 * if there are none: drain_before_fork did not run, or the decoder `is_inconsistent`. */
void drain_after_fork_in_parent(void);
bool drain_after_fork_in_child(bool is_inconsistent);

/* After a detach: frees every thread's buffer. */
void drain_release(void);
