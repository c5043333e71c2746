/* The state that the ptrace process collects while the threads are stopped, and that the scanner
 * process then reads.
 *
 * A stopped thread may hold any lock, even the arena's, so all memory is reserved in advance. Pages
 * that are not needed are never touched. */
#pragma once
#include "runtime/arch/arch.h"
#include "runtime/base/raw_syscall.h"
#include "shared/encoding/graph_encoding.h"

enum {
    THREAD_LIMIT = 32 * 1024,
    REGION_LIMIT = 256 * 1024,
    SAVED_BYTES_LIMIT = 32 * 1024 * 1024,
    KERNEL_VALUE_LIMIT = 2 * 1024 * 1024,
    SNAPSHOT_POOL_BYTES = 8 * 1024 * 1024,
};

enum thread_stop_state {
    THREAD_RUNNING,  /* it could not be stopped */
    THREAD_STOPPING, /* PTRACE_INTERRUPT was sent */
    THREAD_STOPPED,
    THREAD_EXITING, /* waits for this graph, and recorded its own registers */
    THREAD_EXITED,
};

struct thread_snapshot {
    struct thread_registers registers;
    const void *vectors; /* vector registers; NULL during a system call made by libc */
    size_t vector_bytes;
    int tid, signal; /* `signal` was about to be delivered, or is 0 */
    enum thread_stop_state state;
    bool inside_exit;
    char name[16];
};

enum region_flag {
    REGION_READABLE = 1,
    REGION_WRITABLE = 2,
    REGION_SHARED = 4,
    REGION_FILE = 8,
    REGION_SAVED = 16, /* shared, and copied to `saved_pages` */
    REGION_NOT_FORKED = 32,
    REGION_WIPED_ON_FORK = 64,
};

/* A mapping that may contain the application's pointers. */
struct memory_region {
    uintptr_t start, end;
    const char *name;
    unsigned flags;
};

enum kernel_source { KERNEL_EPOLL, KERNEL_TIMER, KERNEL_RING, KERNEL_SOURCE_COUNT };

struct kernel_values {
    size_t count;
    uintptr_t items[KERNEL_VALUE_LIMIT];
};

struct process_snapshot {
    enum incomplete_reason reason;
    int task_directory_fd; /* the traced process's /proc/PID/task */
    int caller_tid;        /* the thread that requested the graph, which is not stopped */
    size_t thread_count, region_count, unforked_count, saved_page_count, pool_used_bytes;
    struct thread_snapshot threads[THREAD_LIMIT];
    struct memory_region regions[REGION_LIMIT];
    struct memory_region unforked[REGION_LIMIT / 4]; /* regions that a fork would omit or wipe */
    struct kernel_values kernel_values[KERNEL_SOURCE_COUNT];
    uintptr_t saved_addresses[SAVED_BYTES_LIMIT / MIN_PAGE_BYTES];
    unsigned char saved_pages[SAVED_BYTES_LIMIT];
    alignas(uint64_t) unsigned char pool[SNAPSHOT_POOL_BYTES];
};

/* Stores `reason` in `snapshot` unless a more severe one (a lower nonzero value) is already set. */
void snapshot_mark_incomplete(struct process_snapshot *snapshot, enum incomplete_reason reason);
/* Whether its `reason` is so severe that there is no graph. */
bool snapshot_is_unusable(const struct process_snapshot *snapshot);
/* Allocates from the pool. If that is full, marks `snapshot` incomplete and returns NULL. */
void *snapshot_allocate(struct process_snapshot *snapshot, size_t bytes);
/* Calls `handle_line` for each line of the file at `path`, relative to `directory_fd`. */
bool snapshot_read_lines(struct process_snapshot *snapshot, int directory_fd, const char *path,
                         void (*handle_line)(struct process_snapshot *, const char *line));
/* Reads /proc/PID/task/`tid`/`file` into `text`, as a string. */
bool snapshot_read_task_file(const struct process_snapshot *snapshot, int tid, const char *file,
                             char *text, size_t capacity);
