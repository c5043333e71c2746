/* Runs the application's seccomp filters on heaptap's system calls before the kernel does, so that
 * heaptap never makes a call that they deny. Any thread may call, also from a signal handler. */
#pragma once
#include <linux/filter.h>
#include <stdatomic.h>
#include <stddef.h>

/* What needs a system call. syscall_table.h assigns each call to one or more phases. */
enum syscall_phase {
    PHASE_RECORD = 1 << 0,     /* recording to a trace that is already open */
    PHASE_CHECKPOINT = 1 << 1, /* live mode, in addition */
    PHASE_MONITOR = 1 << 2,  /* noticing that a filter killed the last thread, and dying likewise */
    PHASE_START = 1 << 3,    /* starting in a new image */
    PHASE_OPTIONAL = 1 << 4, /* may be made at any time, and may fail */
    PHASE_HEAP_SCAN = 1 << 5, /* like PHASE_OPTIONAL, but only with HEAPTAP_GRAPH=1 */
    PHASE_MIRROR = 1 << 6,    /* made only after the application has made the same call */
    PHASE_PROBED = 1 << 7,    /* never made under an unreadable filter without a trial */
    /* The calls of libc and libdw on a helper thread, which cannot be checked one by one. */
    PHASE_LIBC_MEMORY = 1 << 8,
    PHASE_LIBC_THREADS = 1 << 9,
    PHASE_LIBC_FILES = 1 << 10,

};

/* What a filter that cannot be read is assumed to allow. */
enum syscall_policy {
    SYSCALL_POLICY_ALL,            /* there is no such filter */
    SYSCALL_POLICY_COMMON,         /* inherited at exec: the calls of ordinary programs */
    SYSCALL_POLICY_OPEN_RESOURCES, /* appeared later: only calls on what is already open */
};

extern _Atomic bool seccomp_in_force;

bool seccomp_allows_syscall(long number, const long arguments[6]);
/* Whether the known filters, and `candidate` unless it is NULL, allow all calls of `phases`. */
bool seccomp_allows_phases(unsigned phases, const struct sock_fprog *candidate);
/* The same, but a call may also be denied with an errno. */
bool seccomp_tolerates_phases(unsigned phases, const struct sock_fprog *candidate);

/* Obeys a copy of `program` from now on. If there is no memory for the copy, denies every call.
 * Returns the handle for seccomp_remove_filter. */
struct seccomp_filter *seccomp_add_filter(const struct sock_fprog *program);
void seccomp_remove_filter(struct seccomp_filter *filter);
size_t seccomp_get_filter_count(void);

void seccomp_restrict_policy(enum syscall_policy policy);
/* Adds ptrace, process_vm_readv and mincore to SYSCALL_POLICY_COMMON: in a disposable child process
 * that is to try them, and in its parent once it has survived. */
void seccomp_allow_debugger_syscalls(void);
