/* Reads the state of other processes from /proc, which does not affect them. */
#pragma once
#include "shared/core/array.h"
#include "shared/syscalls/interruption.h"

#include <sys/types.h>

struct task_status {
    char name[16];
    char state; /* as in ps(1); 0 if the task does not exist */
    pid_t parent;
};

typedef ARRAY(pid_t) pid_list;

bool pid_list_contains(const pid_list *pids, pid_t pid);

/* The caller frees these lists with array_free. */
pid_list procfs_list_processes(void);
pid_list procfs_list_children(pid_t pid);
pid_list procfs_list_tree(pid_t pid); /* `pid`, then its descendants, parents first */
pid_list procfs_list_threads(pid_t pid);

struct task_status procfs_read_status(pid_t pid, pid_t tid);
static inline bool task_is_alive(struct task_status status) {
    return status.state && status.state != 'Z' && status.state != 'X';
}

/* Returns whether /proc/`pid`/`file`, split at `separator`, has a record that ends with
 * `suffix`. */
bool procfs_has_record(pid_t pid, const char *file, char separator, const char *suffix);

/* Returns `pid`, or another of its threads if the main thread has exited. */
pid_t procfs_find_live_thread(pid_t pid);

/* Reads the start of a file as a string, which is empty on failure. */
[[gnu::format(printf, 3, 4)]] void procfs_read_file(char *text, size_t capacity,
                                                    const char *path_format, ...);

struct status_field {
    char text[2048];
};

/* Returns the value of a line of /proc/`tid`/status, such as "Uid"; empty if there is none. */
struct status_field procfs_read_field(pid_t tid, const char *name);
/* Returns the first number of that value, or 0. */
uint64_t procfs_read_number(pid_t tid, const char *name, int base);
/* Returns the id that thread `tid` has in its own pid namespace. */
pid_t procfs_read_inner_id(pid_t tid);

struct blocked_task {
    struct syscall_state call; /* without a result */
    uintptr_t sp, ip;
};

/* Returns false if the thread is running. Needs the permission to use ptrace on it. */
bool procfs_read_blocked_task(pid_t tid, struct blocked_task *task);

/* Returns an O_PATH descriptor of the root directory of thread `tid`, or -1. */
int procfs_open_root(pid_t tid);
/* Whether the absolute `path` names the same file for thread `tid` as for us. */
bool procfs_sees_same_file(pid_t tid, const char *path);
