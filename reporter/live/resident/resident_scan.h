/* A resident memory scan (docs/resident-memory.md), for a snapshot or the end of a trace. Without
 * a reporter thread, or when it would cost too much, these functions do nothing. */
#pragma once
#include "shared/core/array.h"

enum resident_scan_cause {
    SCAN_REQUESTED,   /* by a user or the program */
    SCAN_BLOCKS_ONLY, /* free memory is not measured */
    SCAN_RECURRING,   /* free memory is measured only within a fraction of a core */
    SCAN_AT_EXIT,     /* only if the result can matter, and within a fraction of the run time */
};

/* The fast part, directly before the checkpoint or end event: counts pages. */
void resident_scan_begin(enum resident_scan_cause cause);
/* The slow part: measures free memory, and passes all the scan's chunks to `write_chunks`. */
void resident_scan_finish(bool (*write_chunks)(void *context, byte_array *bytes), void *context);
void resident_scan_after_fork(void);
