/* Classifies each thread's stack, thread-local storage and descriptor as roots or as dead memory.
 * If a layout is not recognized, more memory counts as a root. */
#pragma once
#include "live/heap_scan/process_snapshot.h"

/* Call on the main thread. */
void thread_roots_start(void);
/* In a system call made by libc, the red zone and the vector registers are dead. */
bool thread_is_in_libc_syscall(const struct thread_snapshot *thread);

struct thread_range {
    uintptr_t start, end;
    bool is_root;
    enum root_kind kind;                  /* only if `is_root` */
    const struct thread_snapshot *thread; /* NULL for an exited thread */
};
typedef void thread_range_visitor(const struct thread_range *range);

/* For the scanner process. Also clears the registers that hold none of the application's values. */
void thread_roots_visit(struct process_snapshot *snapshot, thread_range_visitor *visit);
