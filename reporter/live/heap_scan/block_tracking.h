/* What application threads record for the pointer graph (docs/graph.md): the address and size of
 * every block, in the shadow map. Only with HEAPTAP_GRAPH=1. */
#pragma once
#include "runtime/arch/arch.h"

/* Call once, on the main thread, before recording. `allocator` is the address of the real malloc.
 */
void heap_scan_start(const void *allocator);
/* In the child of a fork, which inherits the shadow map but not a scan in progress. */
void heap_scan_after_fork(void);

/* These preserve errno and ignore a NULL `block`. Every block must be recorded, also while tracing
 * is paused or inside heaptap: the pointers in an unrecorded block are not found. */

/* After calloc or realloc, whose contents must be preserved. */
void shadow_record_alloc(void *block, size_t size);
/* After an allocation of uninitialized memory. Clears stale pointers in it. */
void shadow_record_uninitialized(void *block, size_t size);
/* After malloc_usable_size: the program may now store pointers in all `usable_bytes`. */
void shadow_record_usable_size(void *block, size_t usable_bytes);
/* Before the real free. */
void shadow_record_free(void *block);
/* The same, but faster, if the sample filter does not contain `block`. */
void shadow_record_unsampled_free(void *block);

/* Call these directly around the real realloc, during which the block's contents cannot be scanned.
 * shadow_begin_realloc returns the old size. shadow_end_realloc receives the live block: the new
 * one, the old one with its old size if realloc failed, or NULL if it was freed. */
size_t shadow_begin_realloc(void *block);
void shadow_end_realloc(void *block, size_t size);

/* After mmap, mremap and munmap, also before heap_scan_start. `by_allocator`: the caller is the
 * library that defines malloc. */
void shadow_record_mapping(void *start, size_t length, bool by_allocator);

/* After the application has moved the program break. Also without HEAPTAP_GRAPH=1, which may not
 * have been read yet. */
void heap_scan_record_break(uintptr_t old_break, uintptr_t new_break);

/* Call on the thread that terminates the process, from the function that then waits for the last
 * graph. `inside_exit`: the caller is a destructor or an exit handler, so the frames below exit()
 * are not roots. */
void heap_scan_store_exit_registers(bool inside_exit, const struct thread_registers *registers);
[[gnu::always_inline]] static inline void heap_scan_record_exit(bool inside_exit) {
    arch_capture_registers(inside_exit, heap_scan_store_exit_registers);
}
