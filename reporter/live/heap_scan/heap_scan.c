/* The ptrace process, which shares the traced process's memory, stops its threads, forks the
 * scanner process, and resumes them. The scanner process scans its own copy of the memory and
 * writes graph chunks to a pipe. Both are children with no exit signal, so the application's wait
 * calls do not see them. */
#include "live/heap_scan/block_tracking.h"

#include "live/heap_scan/heap_scan.h"
#include "live/heap_scan/kernel_roots.h"
#include "live/heap_scan/memory_regions.h"
#include "live/heap_scan/scanner.h"
#include "live/heap_scan/shadow_map.h"
#include "live/heap_scan/stop_the_world.h"
#include "live/heap_scan/thread_roots.h"
#include "runtime/base/arena.h"
#include "runtime/base/signal_mask.h"
#include "runtime/buffers/journal.h"
#include "shared/core/array.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

enum { PTRACE_STACK_BYTES = 256 * 1024, PIPE_BYTES = 1024 * 1024 };
enum { STATUS_MAPPINGS_MISSING = 3 }; /* an exit status of the scanner process */
enum { EXIT_NONE, EXIT_CLAIMED, EXIT_RECORDED };

/* glibc's clone(), under a name that heaptap does not hook. */
int __clone(int (*function)(void *), void *stack, int flags, void *argument, ...);

struct scan_job {
    int pipe[2];
    bool may_set_ptracer;
    long scanner_pid;
    struct process_snapshot snapshot;
};

static uintptr_t real_malloc;
static unsigned char *ptrace_stack; /* mapped for the first scan */
/* Written by the first thread to exit, between EXIT_CLAIMED and EXIT_RECORDED. */
static struct thread_snapshot exiting_thread;
static _Atomic int exit_state;

/* The application uses MADV_DONTFORK or MADV_WIPEONFORK. Finding such mappings is slower than the
 * fork itself, so it is done only after a scanner process has reported that some are missing. */
static bool has_unforked_regions;

/* Used by the reporter thread only. */
static struct {
    long scanner_pid; /* 0 once it has exited */
    int pipe;
    bool has_received_chunk;
    size_t start, end;
    unsigned char bytes[3 * sizeof(uint32_t) + 2 * GRAPH_CHUNK_BYTES];
} receiver;

void heap_scan_start(const void *allocator) {
    real_malloc = (uintptr_t)allocator;
    shadow_start();
    thread_roots_start();
}

void heap_scan_after_fork(void) {
    shadow_suspend_reallocs(false);
    exit_state = EXIT_NONE;
    receiver.scanner_pid = 0;
    receiver.start = receiver.end = 0;
}

void heap_scan_store_exit_registers(bool inside_exit, const struct thread_registers *registers) {
    if (!atomic_compare_exchange_strong(&exit_state, &(int){EXIT_NONE}, EXIT_CLAIMED))
        return;
    exiting_thread = (struct thread_snapshot){*registers, .tid = (int)RAW_SYSCALL(gettid),
                                              .state = THREAD_EXITING, .inside_exit = inside_exit};
    exit_state = EXIT_RECORDED;
}

static long open_proc_file(const char *path, int flags) {
    return RAW_SYSCALL(openat, AT_FDCWD, path, flags | O_CLOEXEC);
}

[[noreturn]] static void run_scanner_process(struct scan_job *job) {
    RAW_SYSCALL(prctl, PR_SET_PDEATHSIG, SIGKILL);
    RAW_SYSCALL(prctl, PR_SET_NAME, "heaptap-graph");
    /* Copies of the trace's and the journal's descriptors would keep their locks after a kill. */
    RAW_SYSCALL(close, job->pipe[0]);
    RAW_SYSCALL(close_range, 0, job->pipe[1] - 1, 0);
    RAW_SYSCALL(close_range, job->pipe[1] + 1, ~0U, 0);
    /* Makes this process the OOM killer's first choice. */
    RAW_SYSCALL(write, open_proc_file("/proc/self/oom_score_adj", O_WRONLY), "1000", 4);
    if (!regions_restore(&job->snapshot)) {
        if (!has_unforked_regions)
            RAW_SYSCALL(exit, STATUS_MAPPINGS_MISSING);
        snapshot_mark_incomplete(&job->snapshot, INCOMPLETE_UNREADABLE);
    }
    scanner_run(&job->snapshot, real_malloc, job->pipe[1]);
}

static int run_ptrace_process(void *argument) {
    struct scan_job *job = argument;
    struct process_snapshot *snapshot = &job->snapshot;
    RAW_SYSCALL(prctl, PR_SET_PDEATHSIG, SIGKILL);
    shadow_suspend_reallocs(true);
    threads_stop_all(snapshot,
                     exit_state == EXIT_RECORDED ? &exiting_thread : &(struct thread_snapshot){});
    regions_collect(snapshot);
    for (size_t i = 0; i < snapshot->thread_count; i++) {
        if (snapshot->threads[i].state == THREAD_STOPPED) {
            kernel_roots_collect(snapshot, snapshot->threads[i].tid);
            break;
        }
    }
    bool will_retry = snapshot->reason == INCOMPLETE_NO_PTRACE && job->may_set_ptracer;
    if (!snapshot_is_unusable(snapshot) && !will_retry) {
        /* A running thread could fork while the advice is overridden, and its child would inherit
         * mappings that it must not. */
        bool all_stopped =
            snapshot->reason != INCOMPLETE_NO_PTRACE && snapshot->reason != INCOMPLETE_NO_STOP;
        if (has_unforked_regions && all_stopped)
            regions_find_unforked(snapshot);
        regions_override_fork_advice(snapshot, true);
        job->scanner_pid = RAW_SYSCALL(clone, CLONE_PARENT | CLONE_UNTRACED, 0);
        if (job->scanner_pid == 0)
            run_scanner_process(job);
        regions_override_fork_advice(snapshot, false);
    }
    shadow_suspend_reallocs(false);
    threads_resume_all(snapshot);
    return 0;
}

static void spawn_ptrace_process(struct scan_job *job) {
    struct process_snapshot *snapshot = &job->snapshot;
    /* With CLONE_FILES too, valgrind would abort the process. */
    int flags = CLONE_VM | CLONE_VFORK | CLONE_UNTRACED, saved_errno = errno;
    unsigned char *stack_top = ptrace_stack + PTRACE_STACK_BYTES;
    snapshot->reason = INCOMPLETE_NONE;
    snapshot->region_count = snapshot->unforked_count = snapshot->saved_page_count =
        snapshot->pool_used_bytes = 0;
    for (size_t source = 0; source < KERNEL_SOURCE_COUNT; source++)
        snapshot->kernel_values[source].count = 0;
    /* There may be no thread to stop. If the process is then not dumpable, only its own threads can
     * read its descriptors. */
    if (exit_state == EXIT_RECORDED)
        kernel_roots_collect(snapshot, exiting_thread.tid);
    signals_block();
    int pid = seccomp_allows_syscall(SYS_clone, (const long[6]){flags, (long)stack_top})
                  ? __clone(run_ptrace_process, stack_top, flags, job)
                  : -1;
    if (pid > 0)
        RAW_SYSCALL(wait4, pid, nullptr, __WALL, nullptr);
    signals_unblock();
    shadow_suspend_reallocs(false);
    errno = saved_errno;
}

/* With ptrace_scope 1, a child may trace its parent only after PR_SET_PTRACER. */
static bool yama_requires_ptracer(void) {
    char text[8];
    read_proc_path(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", text, sizeof text);
    return text[0] == '1';
}

/* An inherited seccomp filter cannot be read. A container's usually allows a debugger's system
 * calls, while a service's may kill the caller, so a temporary child process tests them. */
static void probe_debugger_syscalls(void) {
    static bool has_probed;
    if (has_probed || seccomp_allows_syscall(SYS_ptrace, (const long[6]){PTRACE_SEIZE}))
        return;
    has_probed = true;
    signals_block();
    long child = RAW_SYSCALL(clone, CLONE_UNTRACED, 0);
    if (child == 0) {
        static const int requests[] = {PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_GETREGSET,
                                       PTRACE_SETREGSET, PTRACE_DETACH};
        /* A SIGSYS must not dump core. The requests have no effect, since no process has id 0. */
        bool is_dump_disabled = RAW_SYSCALL(prctl, PR_SET_DUMPABLE, 0) == 0;
        if (is_dump_disabled) {
            seccomp_allow_debugger_syscalls();
            for (size_t i = 0; i < COUNT_OF(requests); i++)
                RAW_SYSCALL(ptrace, requests[i], 0, 0, 0);
            RAW_SYSCALL(mincore, 0, 0, nullptr);
            RAW_SYSCALL(process_vm_readv, 0, nullptr, 0, nullptr, 0, 0);
        }
        RAW_SYSCALL(exit, !is_dump_disabled);
    }
    signals_unblock();
    int status = -1;
    if (child > 0 && RAW_SYSCALL(wait4, child, &status, __WALL, nullptr) == child && status == 0)
        seccomp_allow_debugger_syscalls();
}

static enum incomplete_reason start_scanner(struct scan_job *job) {
    struct process_snapshot *snapshot = &job->snapshot;
    /* A child that cannot exit or be reaped would remain forever. */
    if (!seccomp_allows_syscall(SYS_exit, (const long[6]){}) ||
        !seccomp_allows_syscall(SYS_wait4, (const long[6]){}))
        return INCOMPLETE_NO_FORK;
    snapshot->caller_tid = (int)RAW_SYSCALL(gettid);
    snapshot->task_directory_fd = (int)open_proc_file("/proc/self/task", O_RDONLY | O_DIRECTORY);
    if (snapshot->task_directory_fd < 0)
        return INCOMPLETE_NO_PROC;
    /* Fails for the /proc of another pid namespace, whose ids name other processes. */
    char text[64];
    if (!snapshot_read_task_file(snapshot, snapshot->caller_tid, "comm", text, sizeof text)) {
        snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_PROC);
    } else if (RAW_SYSCALL(pipe2, job->pipe, O_CLOEXEC) == 0) {
        RAW_SYSCALL(fcntl, job->pipe[1], F_SETPIPE_SZ, PIPE_BYTES);
        probe_debugger_syscalls();
        job->may_set_ptracer = yama_requires_ptracer();
        spawn_ptrace_process(job);
        if (snapshot->reason == INCOMPLETE_NO_PTRACE && job->may_set_ptracer) {
            job->may_set_ptracer = false;
            RAW_SYSCALL(prctl, PR_SET_PTRACER, RAW_SYSCALL(getpid));
            spawn_ptrace_process(job);
            RAW_SYSCALL(prctl, PR_SET_PTRACER, 0);
        }
        RAW_SYSCALL(close, job->pipe[1]);
        if (job->scanner_pid <= 0)
            RAW_SYSCALL(close, job->pipe[0]);
    }
    RAW_SYSCALL(close, snapshot->task_directory_fd);
    if (job->scanner_pid <= 0)
        return snapshot_is_unusable(snapshot) ? snapshot->reason : INCOMPLETE_NO_FORK;
    receiver.scanner_pid = job->scanner_pid;
    receiver.pipe = job->pipe[0];
    return INCOMPLETE_NONE;
}

static void queue_chunk(struct graph_encoder *, const unsigned char *chunk, size_t length) {
    unsigned char *next = mempcpy(receiver.bytes + receiver.end, &(uint32_t){(uint32_t)length}, 4);
    receiver.end = (size_t)((unsigned char *)mempcpy(next, chunk, length) - receiver.bytes);
}

/* Queues a graph that contains only `reason`. */
static void queue_error_graph(enum incomplete_reason reason) {
    static struct graph_encoder encoder;
    encoder.emit = queue_chunk;
    receiver.start = receiver.end = 0;
    graph_encoder_begin(&encoder);
    graph_encoder_end(&encoder, reason);
}

void heap_scan_begin(void) {
    if (!ptrace_stack)
        ptrace_stack = arena_map_stack(PTRACE_STACK_BYTES);
    struct scan_job *job = ptrace_stack && shadow_is_complete() ? arena_map(sizeof *job) : nullptr;
    receiver.start = receiver.end = 0;
    receiver.has_received_chunk = false;
    journal_get_header()->is_starting_scanner = true;
    enum incomplete_reason reason = job ? start_scanner(job) : INCOMPLETE_NO_MEMORY;
    if (reason != INCOMPLETE_NONE)
        queue_error_graph(reason);
    if (job)
        arena_unmap(job);
}

static bool dequeue_chunk(struct event *event) {
    uint32_t length;
    size_t buffered_bytes = receiver.end - receiver.start;
    memcpy(&length, receiver.bytes + receiver.start, sizeof length);
    if (buffered_bytes < sizeof length || buffered_bytes - sizeof length < length)
        return false;
    event->kind = EVENT_GRAPH;
    event->payload.bytes = receiver.bytes + receiver.start + sizeof length;
    event->payload.length = length;
    receiver.start += sizeof length + length;
    return receiver.has_received_chunk = true;
}

static void read_from_scanner(void) {
    receiver.end -= receiver.start;
    memmove(receiver.bytes, receiver.bytes + receiver.start, receiver.end);
    receiver.start = 0;
    struct pollfd request = {receiver.pipe, POLLIN};
    struct timespec timeout = {0, MILLISECOND_NS};
    long length = RAW_SYSCALL(ppoll, &request, 1, &timeout);
    if (length == 0 || length == -EINTR)
        return;
    if (length > 0)
        length = RAW_SYSCALL(read, receiver.pipe, receiver.bytes + receiver.end,
                             sizeof(uint32_t) + GRAPH_CHUNK_BYTES);
    if (length > 0) {
        receiver.end += (size_t)length;
        return;
    }
    RAW_SYSCALL(close, receiver.pipe);
    int status = 0;
    while (RAW_SYSCALL(wait4, receiver.scanner_pid, &status, __WALL, nullptr) == -EINTR) {
    }
    receiver.scanner_pid = 0;
    if (status == W_EXITCODE(STATUS_MAPPINGS_MISSING, 0)) {
        has_unforked_regions = true;
        heap_scan_begin();
    } else if (!receiver.has_received_chunk) {
        queue_error_graph(INCOMPLETE_UNFINISHED);
    }
}

enum heap_scan_status heap_scan_read_chunk(struct event *event) {
    if (receiver.has_received_chunk || !receiver.scanner_pid)
        journal_get_header()->is_starting_scanner = false;
    if (dequeue_chunk(event))
        return HEAP_SCAN_CHUNK;
    if (!receiver.scanner_pid)
        return HEAP_SCAN_DONE;
    read_from_scanner();
    return dequeue_chunk(event) ? HEAP_SCAN_CHUNK : HEAP_SCAN_PENDING;
}
