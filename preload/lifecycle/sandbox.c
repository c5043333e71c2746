/* When the application restricts itself, the trace must be open before the permission to open it is
 * dropped, and the call must work as it would without the reporter thread. Afterwards that thread
 * must have no more privileges than the application, and heaptap must make no denied call. */
#include "preload/lifecycle/sandbox.h"

#include "live/control/reporter.h"
#include "live/thread/reporter_thread.h"
#include "preload/sampler/thread_context.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/signal_mask.h"
#include "runtime/base/thread_state.h"
#include "runtime/elf/real_functions.h"
#include "shared/syscalls/bpf.h"

#include <errno.h>

/* What heaptap must disable before a filter is installed. */
struct filter_plan {
    bool stops_tracing;

    bool stops_tracing_after_exec;
};

static bool allows_start(const struct sock_fprog *candidate) {
    unsigned optional_phases = PHASE_OPTIONAL | PHASE_LIBC_MEMORY | PHASE_LIBC_THREADS |
                               PHASE_LIBC_FILES | (tracer.settings.graph ? PHASE_HEAP_SCAN : 0);
    return seccomp_allows_phases(PHASE_RECORD | PHASE_START, candidate) &&
           seccomp_tolerates_phases(optional_phases, candidate);
}

bool sandbox_allows_start(void) {
    return seccomp_get_filter_count() == 0 || allows_start(nullptr);
}

static struct filter_plan evaluate_filter(const struct sock_fprog *filter) {
    unsigned required_phases =
        PHASE_RECORD | (tracer.settings.live ? PHASE_CHECKPOINT : 0) |
        (bpf_may_return(filter, SECCOMP_RET_KILL_THREAD) ? PHASE_MONITOR : 0);
    return (struct filter_plan){!seccomp_allows_phases(required_phases, filter),
                                !allows_start(filter)};
}

/* Several threads may call this at once. */
static void stop_tracing(void) {
    reporter_finish(TERMINATION_SANDBOX, 0);
    reporter_suspend();

    tracer_stop();
}

/* Whether the kernel is certain to reject the call, so that nothing must be disabled for it. */
static bool is_rejected_filter(const struct system_call *call, const struct sock_fprog *filter) {
    if (!is_address_readable((uintptr_t)filter) ||
        !is_address_readable((uintptr_t)&filter->filter) || filter->len == 0 ||
        filter->len > BPF_MAXINSNS || !is_address_readable((uintptr_t)filter->filter) ||
        !is_address_readable((uintptr_t)&filter->filter[filter->len - 1]) || !bpf_is_valid(filter))
        return true;
    /* The kernel checks the flags and no_new_privs before it fails to read these instructions. */
    struct sock_fprog probe = {filter->len, (struct sock_filter *)sizeof *probe.filter};
    long result = raw_syscall_invoke(call->number, call->arguments[0], call->arguments[1],
                                     (long)&probe, 0, 0, 0);
    return result == -EACCES || result == -EINVAL;
}

/* Sets HEAPTAP_ONLY to `entry`, or removes it if that is NULL. Returns the previous entry. */
static char *exchange_only_variable(char *entry) {
    struct recursion_guard guard = recursion_guard_enter();
    char *previous_value = getenv("HEAPTAP_ONLY");
    if (entry)
        putenv(entry);
    else
        unsetenv("HEAPTAP_ONLY");
    recursion_guard_leave(guard);
    return previous_value ? previous_value - sizeof "HEAPTAP_ONLY" : nullptr;
}

static long install_filter(const struct system_call *call, system_caller *caller, long flags) {
    const struct sock_fprog *filter = (const struct sock_fprog *)call->arguments[2];
    bool traced = tracer_owns_process();
    /* A child of vfork must leave no filter in its parent's memory. */
    if ((!traced && RAW_SYSCALL(getpid) != tracer.pid) || is_rejected_filter(call, filter))
        return caller(call);
    if (traced)
        reporter_prepare_for_privilege_drop();
    /* A filter on the application's only thread is made to cover the reporter thread too. */
    const long all_threads[6] = {SECCOMP_SET_MODE_FILTER, flags | SECCOMP_FILTER_FLAG_TSYNC,
                                 (long)filter};
    bool covers_reporter = traced && !(flags & SECCOMP_FILTER_FLAG_NEW_LISTENER) &&
                           seccomp_allows_syscall(SYS_seccomp, all_threads) &&
                           reporter_count_application_threads() == 1;
    struct filter_plan plan = evaluate_filter(filter);
    /* For system, popen and posix_spawn, whose exec passes through no hook. */
    bool sets_variable = traced && plan.stops_tracing_after_exec && !known_images.is_injected;
    char *old_entry = sets_variable ? exchange_only_variable(DISABLE_TRACING_VARIABLE) : nullptr;
    if (traced && plan.stops_tracing)
        stop_tracing();

    struct seccomp_filter *registered = seccomp_add_filter(filter);
    /* Once the reporter has responded, it has completed any call that it checked before. */
    if (traced && !plan.stops_tracing)
        reporter_wait_until_ready();
    else if (flags & SECCOMP_FILTER_FLAG_TSYNC)
        signals_wait_until_unblocked();
    if (covers_reporter && raw_syscall_invoke_unchecked(SYS_seccomp, all_threads[0], all_threads[1],
                                                        all_threads[2], 0, 0, 0) == 0)
        return 0;
    long result = caller(call);
    /* A positive result is the listener's descriptor, or else a thread that TSYNC failed on. */
    if (result < 0 || (result > 0 && !(flags & SECCOMP_FILTER_FLAG_NEW_LISTENER))) {
        seccomp_remove_filter(registered);
        if (sets_variable)
            exchange_only_variable(old_entry);
    }
    return result;
}

/* SECCOMP_MODE_STRICT and PR_TSC_SIGSEGV make rdtsc raise SIGSEGV, so tracing must stop first. */
static long disable_timestamps(const struct system_call *call, system_caller *caller) {
    static struct sock_filter deny_all = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL);
    if (!tracer_owns_process())
        return caller(call);
    stop_tracing();
    seccomp_add_filter(&(struct sock_fprog){1, &deny_all});
    return caller(call);
}

static long enter_strict_mode(const struct system_call *call, system_caller *caller) {
    /* The kernel rejects strict mode on a thread that has a filter. */
    return RAW_SYSCALL(prctl, PR_GET_SECCOMP) == SECCOMP_MODE_FILTER
               ? caller(call)
               : disable_timestamps(call, caller);
}

static long call_without_reporter(const struct system_call *call, system_caller *caller) {
    if (!tracer_owns_process())
        return caller(call);
    reporter_suspend();
    long result = caller(call);
    reporter_resume();
    return result;
}

static long change_credentials(const struct system_call *call, system_caller *caller) {
    if (!tracer_owns_process())
        return caller(call);
    reporter_prepare_for_privilege_drop();
    long result = caller(call);
    if (result == 0)
        reporter_sync_credentials();
    return result;
}

static long handle_prctl(const struct system_call *call, system_caller *caller) {
    int option = (int)call->arguments[0];
    long value = call->arguments[1];
    if (option == PR_SET_SECCOMP && value == SECCOMP_MODE_FILTER)
        return install_filter(call, caller, 0);
    if (option == PR_SET_SECCOMP && value == SECCOMP_MODE_STRICT)
        return enter_strict_mode(call, caller);
    if (option == PR_SET_TSC && value == PR_TSC_SIGSEGV)
        return disable_timestamps(call, caller);
    long result = caller(call);
    if (result == 0 && (option == PR_CAPBSET_DROP || option == PR_SET_NO_NEW_PRIVS) &&
        tracer_owns_process())
        reporter_repeat_prctl(option, value);
    if (option == PR_SET_NAME && thread_state.thread)
        thread_record_name_change();
    return result;
}

static long handle_seccomp(const struct system_call *call, system_caller *caller) {
    unsigned operation = (unsigned)call->arguments[0];
    unsigned flags = (unsigned)call->arguments[1];
    if (operation == SECCOMP_SET_MODE_FILTER)
        return install_filter(call, caller, flags);
    /* With flags, the call only probes whether seccomp(2) exists. */
    if (operation == SECCOMP_SET_MODE_STRICT && flags == 0 && call->arguments[2] == 0)
        return enter_strict_mode(call, caller);
    return caller(call);
}

static long change_namespace(const struct system_call *call, system_caller *caller) {
    const int single_thread_flags = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWTIME | CLONE_FS |
                                    CLONE_THREAD | CLONE_SIGHAND | CLONE_VM;
    int flags = (int)call->arguments[call->number == SYS_setns];
    bool unspecified = call->number == SYS_setns && flags == 0;
    if (unspecified || flags & single_thread_flags ||
        (tracer_owns_process() && flags & ~CLONE_NEWPID &&
         reporter_count_application_threads() == 1))
        return call_without_reporter(call, caller);
    return caller(call);
}

typedef long syscall_handler(const struct system_call *, system_caller *);

static syscall_handler *get_syscall_handler(long number) {
    switch (number) {
    case SYS_setuid:
    case SYS_setreuid:
    case SYS_setresuid:
    case SYS_setgid:
    case SYS_setregid:
    case SYS_setresgid:
    case SYS_setgroups:
    case SYS_capset:
    case SYS_chroot:
        return change_credentials;
    case SYS_unshare:
    case SYS_setns:
        return change_namespace;
    case SYS_umount2: /* the reporter thread keeps files in /proc open */
    case SYS_landlock_restrict_self:
        return call_without_reporter;
    case SYS_prctl:
        return handle_prctl;
    case SYS_seccomp:
        return handle_seccomp;
    default:
        return nullptr;
    }
}

bool is_sandbox_syscall(long number) {
    return get_syscall_handler(number) != nullptr;
}

long sandbox_make_call(const struct system_call *call, system_caller *caller) {
    /* After tracing has failed, the handlers skip the reporter thread, so it must not remain. */
    if (tracer.state == TRACER_OFF && reporter_thread_is_running() &&
        RAW_SYSCALL(getpid) == tracer.pid)
        reporter_suspend();
    return tracer.state == TRACER_NEW || !tracer.pid
               ? caller(call)
               : get_syscall_handler(call->number)(call, caller);
}
