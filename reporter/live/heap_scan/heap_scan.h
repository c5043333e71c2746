/* Produces a pointer graph (docs/graph.md) of the blocks recorded through block_tracking.h. For the
 * reporter thread, one graph at a time. */
#pragma once
#include "shared/core/event.h"

/* Stops the application threads, forks the scanner process, and resumes them. Errors are reported
 * in the graph itself. */
void heap_scan_begin(void);

enum heap_scan_status { HEAP_SCAN_CHUNK, HEAP_SCAN_PENDING, HEAP_SCAN_DONE };
/* Waits for at most 1 ms. With HEAP_SCAN_CHUNK it sets the kind and payload of `event`, which are
 * valid until the next call. Call it until it returns HEAP_SCAN_DONE. */
enum heap_scan_status heap_scan_read_chunk(struct event *event);
