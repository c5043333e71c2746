#include "tool/launcher/descendants.h"

#include "tool/support/procfs.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* A forked daemon creates its trace after a delay, for which the minimum is long enough. On a busy
 * machine, a process may need longer to start. */
enum { POLL_INTERVAL_NS = 20 * 1000 * 1000, MIN_POLL_COUNT = 15, MAX_POLL_COUNT = 150 };

static bool is_runnable(struct task_status status) {
    return status.state == 'R' || status.state == 'D';
}

/* During exec, the new address space has no arguments and no environment yet. */
static bool is_in_exec(pid_t pid) {
    char path[64], target;
    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    return is_runnable(procfs_read_status(pid, pid)) && readlink(path, &target, 1) > 0 &&
           !procfs_has_record(pid, "environ", '\0', "") &&
           !procfs_has_record(pid, "cmdline", '\0', "");
}

/* An exec also truncates a read that is in progress, hence the second one. */
static bool may_have_entry(pid_t pid, const char *entry) {
    return procfs_has_record(pid, "environ", '\0', entry) || is_in_exec(pid) ||
           procfs_has_record(pid, "environ", '\0', entry);
}

/* Whether it could run, and has no journal yet: a process maps one after it creates its trace. */
static bool is_starting(pid_t pid) {
    pid_list threads = procfs_list_threads(pid);
    bool has_runnable_thread = false;
    for (size_t i = 0; i < threads.count; i++)
        has_runnable_thread |= is_runnable(procfs_read_status(pid, threads.items[i]));
    array_free(&threads);
    return has_runnable_thread && !procfs_has_record(pid, "maps", '\n', ".journal");
}

static pid_list list_descendants(const char *entry) {
    pid_list pids = procfs_list_processes();
    size_t count = 0;
    for (size_t i = 0; i < pids.count; i++)
        if (pids.items[i] != getpid() && may_have_entry(pids.items[i], entry))
            pids.items[count++] = pids.items[i];
    pids.count = count;
    return pids;
}

static bool has_process(const pid_list *pids, bool (*predicate)(pid_t)) {
    for (size_t i = 0; i < pids->count; i++)
        if (predicate(pids->items[i]))
            return true;
    return false;
}

static bool is_alive(pid_t pid) {
    return task_is_alive(procfs_read_status(pid, pid));
}

bool descendants_wait_for_startup(const char *entry) {
    pid_list pids = list_descendants(entry);
    for (int poll_count = 1; pids.count > 0 && poll_count <= MAX_POLL_COUNT; poll_count++) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL_NS}, nullptr);
        if (poll_count < MIN_POLL_COUNT && poll_count > 1 && has_process(&pids, is_alive))
            continue;
        array_free(&pids);
        pids = list_descendants(entry);
        if (poll_count >= MIN_POLL_COUNT && !has_process(&pids, is_starting))
            break;
    }
    bool is_running = pids.count > 0;
    array_free(&pids);
    return is_running;
}
