#include "tool/attach/seccomp_check.h"

#include "internal/attach_protocol.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/seccomp.h"
#include "shared/syscalls/bpf.h"
#include "tool/support/procfs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <time.h>
#include <unistd.h>

enum {
    REQUIRED_PHASES = PHASE_RECORD | PHASE_CHECKPOINT | PHASE_MONITOR | PHASE_START,
    /* These may fail, but the library cannot know that a filter would kill the process for one. */
    OPTIONAL_PHASES = PHASE_OPTIONAL | PHASE_LIBC_MEMORY | PHASE_LIBC_THREADS | PHASE_LIBC_FILES,
};

static const struct needed_syscall {
    const char *name;
    int number;
    unsigned phases;
    int arguments[6];
} needed_syscalls[] = {
/* clang-format off */
#define SYSCALL(name, policy, phases, ...) {#name, SYS_##name, phases, {__VA_ARGS__}},
    /* Those of the stub and the dynamic loader, and then the library's. */
    SYSCALL(tgkill, COMMON, PHASE_START, 1, 1, STUB_SIGNAL)
    SYSCALL(rt_sigreturn, COMMON, PHASE_START)
    SYSCALL(restart_syscall, COMMON, PHASE_START)
    SYSCALL(openat, COMMON, PHASE_START, AT_FDCWD, 1, O_RDONLY | O_CLOEXEC)
    SYSCALL(read, COMMON, PHASE_START, 3, 1, 1)
    SYSCALL(close, COMMON, PHASE_START, 3)
    SYSCALL(mmap, COMMON, PHASE_START, 0, 1, PROT_READ | PROT_WRITE,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1)
    SYSCALL(mmap, COMMON, PHASE_START, 1, 1, PROT_READ | PROT_EXEC,
            MAP_PRIVATE | MAP_FIXED | MAP_DENYWRITE, 3)
    SYSCALL(mprotect, COMMON, PHASE_START, 1, 1, PROT_READ)
    SYSCALL(mprotect, COMMON, PHASE_START, 1, 1, PROT_READ | PROT_WRITE)
    SYSCALL(munmap, COMMON, PHASE_START, 1, 1)
/* clang-format on */
#include "runtime/base/syscall_table.h"
};

static bool check_filter(const struct sock_fprog *program, struct error *error) {
    for (const struct needed_syscall *needed = needed_syscalls;
         needed < needed_syscalls + COUNT_OF(needed_syscalls); needed++) {
        if (!(needed->phases & (REQUIRED_PHASES | OPTIONAL_PHASES)))
            continue;
        struct seccomp_data call = {needed->number, ARCH_AUDIT_ID};
        for (size_t i = 0; i < COUNT_OF(call.args); i++)
            call.args[i] = (uint64_t)(int64_t)needed->arguments[i];
        uint32_t action = bpf_run_program(program, &call) & SECCOMP_RET_ACTION_FULL;
        bool fails = action == SECCOMP_RET_ERRNO || action == SECCOMP_RET_TRACE;
        if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG &&
            action != SECCOMP_RET_USER_NOTIF && (!fails || needed->phases & REQUIRED_PHASES))
            return error_set(error,
                             "its seccomp filter %s %s, which heaptap calls; allow that, or "
                             "restart the program with 'heaptap run'",
                             fails ? "denies" : "would kill it for", needed->name);
    }
    return true;
}

static uint64_t count_filters(pid_t tid) {
    return procfs_read_number(tid, "Seccomp_filters", 10);
}

/* Threads with the same number of filters are assumed to have the same filters. That includes us:
 * in a container, every process inherits the same one, and it allows ordinary programs. */
static bool has_foreign_filters(uint64_t filter_count) {
    return filter_count != 0 && filter_count != count_filters(getpid());
}

bool seccomp_check_stopped_thread(pid_t tid, struct error *error) {
    static struct sock_filter instructions[BPF_MAXINSNS];
    if (!has_foreign_filters(count_filters(tid)))
        return true;
    for (long index = 0;; index++) {
        long length = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, instructions);
        if (length < 0)
            return errno == ENOENT || errno == ESRCH ||
                   error_set(error,
                             "it has a seccomp filter that might kill it for a call that heaptap "
                             "makes, and reading the filter needs CAP_SYS_ADMIN; run heaptap as "
                             "root outside any container");
        if (!check_filter(&(struct sock_fprog){(unsigned short)length, instructions}, error))
            return false;
    }
}

typedef ARRAY(uint64_t) filter_count_list;

/* Lists each distinct number of filters that a live thread has. */
static bool list_filter_counts(pid_t pid, filter_count_list *counts, struct error *error) {
    pid_list threads = procfs_list_threads(pid);
    bool is_strict = false;
    for (size_t i = 0; i < threads.count; i++) {
        pid_t tid = threads.items[i];
        uint64_t mode = procfs_read_number(tid, "Seccomp", 10);
        uint64_t count = mode ? count_filters(tid) : 0;
        is_strict |= mode == SECCOMP_MODE_STRICT;
        size_t index = 0;
        while (index < counts->count && counts->items[index] != count)
            index++;
        if (index == counts->count && task_is_alive(procfs_read_status(pid, tid)))
            array_push(counts, count);
    }
    array_free(&threads);
    return !is_strict ||
           error_set(error, "it is in seccomp's strict mode, which allows no call that heaptap "
                            "needs; restart the program with 'heaptap run'");
}

/* Times out if no thread with `filter_count` filters can be stopped without affecting it. */
static enum search_status check_one_thread(const struct thread_search *search,
                                           uint64_t filter_count, struct error *error) {
    pid_list threads = thread_search_list_stoppable(search);
    enum search_status status = SEARCH_TIMED_OUT;
    struct traced_thread tracee;
    for (size_t i = 0; status == SEARCH_TIMED_OUT && i < threads.count; i++)
        if (count_filters(threads.items[i]) == filter_count)
            status = thread_search_stop(search, threads.items[i], &tracee, error);
    array_free(&threads);
    if (status != SEARCH_SUCCEEDED)
        return status;
    bool is_allowed = seccomp_check_stopped_thread(tracee.tid, error);
    tracee_release(&tracee);
    return is_allowed ? SEARCH_SUCCEEDED : SEARCH_FAILED;
}

enum search_status seccomp_check_other_threads(const struct thread_search *search,
                                               struct error *error) {
    filter_count_list counts = {};
    enum search_status status = list_filter_counts(search->checker->target->pid, &counts, error)
                                    ? SEARCH_SUCCEEDED
                                    : SEARCH_FAILED;
    for (size_t i = 0; counts.count > 1 && status == SEARCH_SUCCEEDED && i < counts.count; i++)
        if (has_foreign_filters(counts.items[i]))
            status = check_one_thread(search, counts.items[i], error);
    array_free(&counts);
    return status;
}
