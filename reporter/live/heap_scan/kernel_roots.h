/* Collects the values that the kernel stores for the application and later returns to it: the data
 * of epoll registrations and of POSIX timers, and the entries of asynchronous I/O rings. */
#pragma once
#include "live/heap_scan/process_snapshot.h"

/* Appends to snapshot->kernel_values. `tid` is an application thread, whose descriptors are read.
 */
void kernel_roots_collect(struct process_snapshot *snapshot, int tid);
/* Appends the contents of a mapping, if `name` is that of a ring. The threads must be stopped. */
void kernel_roots_add_ring(struct process_snapshot *snapshot, const char *name, uintptr_t start,
                           uintptr_t end);
