/* heaptap's memory inside the traced process, mapped directly from the kernel. Any thread may call,
 * also from a signal handler.
 *
 * The out-of-memory rule. The arena_* functions return NULL. The functions of shared/core/memory.h,
 * and so every array and model operation, do not return: they longjmp to the innermost
 * run_with_oom_handler. Therefore:
 * - Call them only under run_with_oom_handler.
 * - Between the handler and the allocation, hold no lock: neither a mutex of heaptap's nor one of
 *   libc's (as a dl_iterate_phdr callback does). Lock outside the handler, and use
 *   arena_raise_oom after unlocking to pass a failure on.
 * - After a failure each array and model is still valid, but an update of several may be half done.
 *   The caller must discard or stop using such state. Memory that was being built up leaks.
 * tests/stress/allocation_failures.py fails every allocation in turn. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Zeroed pages. The page before them holds the arena's list node. */
void *arena_map(size_t bytes);
void arena_unmap(void *pages);
/* The lowest address of a stack, below which lies a guard page. It is never unmapped. */
void *arena_map_stack(size_t bytes);

/* A zeroed block, aligned to 16 bytes. */
void *arena_allocate(size_t bytes);
void arena_free(void *block, size_t bytes);
/* Returns free pages to the kernel, if enough memory has stayed free since the previous call. */
void arena_trim(void);
/* Returns them at once, and disables huge pages. Freed small blocks stay readable. */
void arena_release_free_pages(void);

/* Calls `function`. Returns false if an allocation failure aborted it. */
bool run_with_oom_handler(void (*function)(void *), void *argument);
[[noreturn]] void arena_raise_oom(void);

/* `visit` must not use the arena. */
void arena_visit_mappings(void (*visit)(void *context, uintptr_t start, size_t bytes),
                          void *context);
/* Lets large heaps use huge pages, at some cost in resident memory. */
void arena_enable_huge_pages(void);
void arena_after_fork(void);
