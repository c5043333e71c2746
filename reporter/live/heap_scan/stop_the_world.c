#include "live/heap_scan/stop_the_world.h"

#include "live/heap_scan/shadow_map.h"
#include "live/heap_scan/syscall_restart.h"
#include "live/heap_scan/thread_roots.h"
#include "runtime/base/timeouts.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    POLL_INTERVAL_NS = 20 * 1000,
};

/* An exited main thread stays listed, but can be neither seized nor waited for. */
static bool has_exited(const struct process_snapshot *snapshot, int tid) {
    char text[128];
    snapshot_read_task_file(snapshot, tid, "stat", text, sizeof text);
    const char *name_end = strrchr(text, ')');
    return !name_end || name_end[2] == 'Z' || name_end[2] == 'X';
}

static struct tracee make_tracee(const struct process_snapshot *snapshot,
                                 const struct thread_snapshot *thread) {
    return (struct tracee){thread->tid, thread->signal, snapshot->task_directory_fd,
                           raw_syscall_invoke};
}

static void seize_thread(struct process_snapshot *snapshot, struct thread_snapshot *thread) {
    if (RAW_SYSCALL(ptrace, PTRACE_SEIZE, thread->tid, 0, 0) == 0) {
        struct tracee tracee = make_tracee(snapshot, thread);
        arch_inspect_seized_thread(&tracee, &thread->registers);
        RAW_SYSCALL(ptrace, PTRACE_INTERRUPT, thread->tid, 0, 0);
        thread->state = THREAD_STOPPING;
    } else if (has_exited(snapshot, thread->tid)) {
        thread->state = THREAD_EXITED;
    } else {
        snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_PTRACE);
    }
}

/* Threads are listed in the same order each time, so the search continues from `*cursor`. */
static bool is_known_thread(const struct process_snapshot *snapshot, int tid, size_t *cursor) {
    for (size_t step = 0; step < snapshot->thread_count; step++)
        if (snapshot->threads[(*cursor)++ % snapshot->thread_count].tid == tid)
            return true;
    return false;
}

/* Returns whether it found a new thread. */
static bool seize_new_threads(struct process_snapshot *snapshot,
                              const struct thread_snapshot *exiting_thread) {
    alignas(struct dirent64) char entries[16 * 1024];
    size_t known_count = snapshot->thread_count, cursor = 0;
    bool caller_listed = false;
    RAW_SYSCALL(lseek, snapshot->task_directory_fd, 0, SEEK_SET);
    for (long length; (length = RAW_SYSCALL(getdents64, snapshot->task_directory_fd, entries,
                                            sizeof entries)) > 0;) {
        for (long offset = 0; offset < length;
             offset += ((struct dirent64 *)(entries + offset))->d_reclen) {
            int tid = 0;
            for (const char *digit = ((struct dirent64 *)(entries + offset))->d_name; *digit > '.';)
                tid = tid * 10 + *digit++ - '0';
            caller_listed |= tid == snapshot->caller_tid;
            if (tid == 0 || (tid == snapshot->caller_tid && tid != exiting_thread->tid) ||
                (known_count > 0 && is_known_thread(snapshot, tid, &cursor)))
                continue;
            if (snapshot->thread_count == THREAD_LIMIT) {
                snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_MEMORY);
                return false;
            }
            struct thread_snapshot *thread = &snapshot->threads[snapshot->thread_count++];
            *thread =
                tid == exiting_thread->tid ? *exiting_thread : (struct thread_snapshot){.tid = tid};
            if (tid != exiting_thread->tid)
                seize_thread(snapshot, thread);
        }
    }
    if (!caller_listed)
        snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_PROC);
    return snapshot->thread_count > known_count;
}

static void wait_for_stop(struct process_snapshot *snapshot, struct thread_snapshot *thread,
                          uint64_t deadline_ns) {
    int status = 0;
    long result;
    for (unsigned poll_count = 1;
         !(result = RAW_SYSCALL(wait4, thread->tid, &status, __WALL | WNOHANG, 0)); poll_count++) {
        if (poll_count % 16 == 0 && has_exited(snapshot, thread->tid))
            break;
        if (read_monotonic_ns() > deadline_ns) {
            snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_STOP);
            return;
        }
        sleep_for_ns(POLL_INTERVAL_NS);
    }
    thread->state = THREAD_EXITED;
    struct tracee tracee = make_tracee(snapshot, thread);
    if (result > 0 && WIFSTOPPED(status) && arch_read_registers(&tracee, &thread->registers)) {
        thread->state = THREAD_STOPPED;
        thread->signal = status >> 16 == PTRACE_EVENT_STOP ? 0 : WSTOPSIG(status);
    } else if (result == -EPERM) {
        snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_PTRACE);
    }
}

/* Returns whether any thread is inside realloc. */
static bool try_stop_all(struct process_snapshot *snapshot,
                         const struct thread_snapshot *exiting_thread, uint64_t deadline_ns) {
    bool is_any_in_realloc = false;
    size_t index = snapshot->thread_count = 0;
    /* A thread can create another until it is stopped. */
    while (seize_new_threads(snapshot, exiting_thread)) {
        for (; index < snapshot->thread_count; index++) {
            struct thread_snapshot *thread = &snapshot->threads[index];
            if (thread->state == THREAD_STOPPING)
                wait_for_stop(snapshot, thread, deadline_ns);
            if (thread->state == THREAD_STOPPED || thread->state == THREAD_EXITING)
                is_any_in_realloc |=
                    shadow_is_thread_in_realloc(arch_get_thread_pointer(&thread->registers));
        }
        if (snapshot->reason != INCOMPLETE_NONE)
            break;
    }
    return is_any_in_realloc;
}

static void read_thread_details(struct process_snapshot *snapshot, struct thread_snapshot *thread) {
    char name[sizeof thread->name + 1];
    snapshot_read_task_file(snapshot, thread->tid, "comm", name, sizeof name);
    memcpy(thread->name, name, strnlen(name, sizeof thread->name - 1));
    *strchrnul(thread->name, '\n') = '\0';
    if (thread->state != THREAD_STOPPED || thread_is_in_libc_syscall(thread))
        return;
    struct iovec area = {snapshot_allocate(snapshot, ARCH_VECTOR_REGSET_BYTES),
                         ARCH_VECTOR_REGSET_BYTES};
    if (area.iov_base &&
        RAW_SYSCALL(ptrace, PTRACE_GETREGSET, thread->tid, ARCH_VECTOR_REGSET, &area) == 0) {
        thread->vectors = area.iov_base;
        thread->vector_bytes = area.iov_len;
    }
}

void threads_stop_all(struct process_snapshot *snapshot,
                      const struct thread_snapshot *exiting_thread) {
    uint64_t deadline_ns =
        read_monotonic_ns() + (uint64_t)STOP_THE_WORLD_TIMEOUT_MS * MILLISECOND_NS;
    /* Resumes all threads, since the one in realloc may need a lock that another holds. */
    for (uint64_t pause_ns = POLL_INTERVAL_NS;
         try_stop_all(snapshot, exiting_thread, deadline_ns) && snapshot->reason == INCOMPLETE_NONE;
         pause_ns *= 2) {
        if (read_monotonic_ns() + 2 * pause_ns > deadline_ns) {
            snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_STOP);
            break;
        }
        threads_resume_all(snapshot);
        sleep_for_ns(pause_ns);
    }
    for (size_t i = 0; i < snapshot->thread_count; i++)
        read_thread_details(snapshot, &snapshot->threads[i]);
}

/* A thread that never stopped is detached when the ptrace process exits. */
void threads_resume_all(struct process_snapshot *snapshot) {
    syscall_restart_begin_round();
    for (size_t i = 0; i < snapshot->thread_count; i++) {
        const struct thread_snapshot *thread = &snapshot->threads[i];
        if (thread->state != THREAD_STOPPED)
            continue;
        struct tracee tracee = make_tracee(snapshot, thread);
        syscall_restart_prepare_thread(snapshot, thread, &tracee);
        RAW_SYSCALL(ptrace, PTRACE_DETACH, thread->tid, 0, tracee.signal);
    }
}
