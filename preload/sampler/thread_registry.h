/* The threads that have a sample interval. The fast path reads nothing but that interval, so an
 * attach must clear it in each thread's TLS: it may be infinite, or drawn for another rate. */
#pragma once

/* Both apply to the calling thread, which cannot be added again after its removal. The first
 * returns whether it added the thread. */
bool thread_registry_add(void);
void thread_registry_remove(void);
/* False if a thread could not be added. */
bool thread_registry_is_complete(void);
/* With TRACER_ATTACHING: makes each thread's next allocation take the slow path, as its first did.
 */
void thread_registry_clear_intervals(void);
void thread_registry_after_fork(void);
