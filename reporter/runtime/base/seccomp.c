#include "runtime/base/seccomp.h"

#include "runtime/base/arena.h"
#include "runtime/base/raw_syscall.h"
#include "shared/core/array.h"
#include "shared/syscalls/bpf.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

static const struct syscall_table_row {
    short number, policy;
    unsigned phases;
    int arguments[6];
} syscall_table[] = {
#define SYSCALL(name, policy, phases, ...) \
    {SYS_##name, SYSCALL_POLICY_##policy, phases, {__VA_ARGS__}},
#include "runtime/base/syscall_table.h"
};

/* Never freed or unlinked, so readers need no lock. */
struct seccomp_filter {
    const struct seccomp_filter *older;
    _Atomic bool removed;
    struct sock_fprog program;
    struct sock_filter instructions[];
};

_Atomic bool seccomp_in_force;
static struct {
    _Atomic(const struct seccomp_filter *) newest_filter;
    _Atomic unsigned uncopied_filter_count;
    _Atomic enum syscall_policy policy;
    _Atomic bool debugger_syscalls_allowed;
} seccomp;

static bool policy_allows(long number) {
    enum syscall_policy policy = seccomp.policy;
    if (policy == SYSCALL_POLICY_ALL)
        return true;
    for (const struct syscall_table_row *row = syscall_table;
         row < syscall_table + COUNT_OF(syscall_table); row++)
        if (row->number == number)
            return (int)policy <= row->policy ||
                   (policy == SYSCALL_POLICY_COMMON && row->phases & PHASE_HEAP_SCAN &&
                    seccomp.debugger_syscalls_allowed);
    return policy == SYSCALL_POLICY_COMMON;
}

static bool filter_allows(const struct sock_fprog *program, const struct seccomp_data *call,
                          bool may_fail) {
    uint32_t action = bpf_run_program(program, call) & SECCOMP_RET_ACTION_FULL;
    return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG ||
           (may_fail && action == SECCOMP_RET_ERRNO);
}

static bool allows_call(long number, const long arguments[6], const struct sock_fprog *candidate,
                        bool may_fail) {
    struct seccomp_data call = {(int)number, ARCH_AUDIT_ID,
                                (uintptr_t)raw_syscall_invoke_unchecked};
    memcpy(call.args, arguments, sizeof call.args);
    for (const struct seccomp_filter *filter = seccomp.newest_filter; filter;
         filter = filter->older)
        if (!filter->removed && !filter_allows(&filter->program, &call, may_fail))
            return false;
    return seccomp.uncopied_filter_count == 0 && policy_allows(number) &&
           (!candidate || filter_allows(candidate, &call, may_fail));
}

bool seccomp_allows_syscall(long number, const long arguments[6]) {
    return allows_call(number, arguments, nullptr, false);
}

static bool allows_phases(unsigned phases, const struct sock_fprog *candidate, bool may_fail) {
    for (const struct syscall_table_row *row = syscall_table;
         row < syscall_table + COUNT_OF(syscall_table); row++) {
        const int *words = row->arguments;
        const long arguments[] = {words[0], words[1], words[2], words[3], words[4], words[5]};
        if (row->phases & phases && !(row->phases & PHASE_PROBED) &&
            !allows_call(row->number, arguments, candidate, may_fail))
            return false;
    }
    return true;
}

bool seccomp_allows_phases(unsigned phases, const struct sock_fprog *candidate) {
    return allows_phases(phases, candidate, false);
}

bool seccomp_tolerates_phases(unsigned phases, const struct sock_fprog *candidate) {
    return allows_phases(phases, candidate, true);
}

struct seccomp_filter *seccomp_add_filter(const struct sock_fprog *program) {
    size_t bytes = program->len * sizeof *program->filter;
    struct seccomp_filter *filter = arena_allocate(sizeof *filter + bytes);
    seccomp_in_force = true;
    if (!filter) {
        seccomp.uncopied_filter_count++;
        return nullptr;
    }
    filter->program =
        (struct sock_fprog){program->len, memcpy(filter->instructions, program->filter, bytes)};
    filter->older = seccomp.newest_filter;
    while (!atomic_compare_exchange_weak(&seccomp.newest_filter, &filter->older, filter))
        continue;
    return filter;
}

void seccomp_remove_filter(struct seccomp_filter *filter) {
    if (filter)
        filter->removed = true;
    else
        seccomp.uncopied_filter_count--;
}

size_t seccomp_get_filter_count(void) {
    size_t count = seccomp.uncopied_filter_count;
    for (const struct seccomp_filter *filter = seccomp.newest_filter; filter;
         filter = filter->older)
        count += !filter->removed;
    return count;
}

void seccomp_allow_debugger_syscalls(void) {
    seccomp.debugger_syscalls_allowed = true;
}

void seccomp_restrict_policy(enum syscall_policy policy) {
    if (policy > seccomp.policy)
        seccomp.policy = policy;
    seccomp_in_force = true;
}
