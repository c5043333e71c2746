/* Lists the process's mappings, and reproduces all of them in the scanner process. */
#pragma once
#include "live/heap_scan/process_snapshot.h"

/* --- In the ptrace process --- */

/* Finds the mappings that a fork would omit or wipe. Slow: the kernel walks all page tables. */
void regions_find_unforked(struct process_snapshot *snapshot);
/* With the threads stopped: lists the mappings, and copies the shared ones, which a fork does not.
 */
void regions_collect(struct process_snapshot *snapshot);
/* Cancels MADV_DONTFORK and MADV_WIPEONFORK before the fork, or restores them after it. */
void regions_override_fork_advice(const struct process_snapshot *snapshot, bool is_overridden);

/* --- In the scanner process --- */

/* Call before mapping anything. Makes each region readable, with its contents at the time of the
 * stop. Returns false if the fork omitted a region or may have wiped one. */
bool regions_restore(struct process_snapshot *snapshot);
/* The region that contains `address`, or NULL. */
const struct memory_region *regions_find(const struct process_snapshot *snapshot,
                                         uintptr_t address);
/* Calls `visit` for each page of the range that the process has written to. The other pages contain
 * zeros or file contents, and may amount to terabytes. */
void regions_visit_written(const struct process_snapshot *snapshot, uintptr_t start, uintptr_t end,
                           void (*visit)(void *context, uintptr_t start, uintptr_t end),
                           void *context);
