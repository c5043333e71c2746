/* syscall(), which can make every call that the other hooks intercept, and is handled likewise. */
#include "preload/hooks/mmap.h"
#include "preload/lifecycle/exec.h"
#include "preload/lifecycle/fork.h"
#include "preload/lifecycle/sandbox.h"
#include "preload/lifecycle/snapshot_signal.h"
#include "preload/lifecycle/termination.h"
#include "runtime/elf/real_functions.h"

#include "runtime/base/raw_syscall.h"

#include <fcntl.h>

static long forward_syscall(const struct system_call *call) {
    const long *arguments = call->arguments;
    return real_functions.syscall(call->number, arguments[0], arguments[1], arguments[2],
                                  arguments[3], arguments[4], arguments[5]);
}

static long invoke_execve(const struct exec_call *call, char *const *environment) {
    return real_functions.syscall(SYS_execve, call->path, call->arguments, environment);
}

static long invoke_execveat(const struct exec_call *call, char *const *environment) {
    return real_functions.syscall(SYS_execveat, call->directory_fd, call->path, call->arguments,
                                  environment, call->flags);
}

static long exec_image(const struct system_call *call) {
    bool is_execveat = call->number == SYS_execveat;
    const long *arguments = call->arguments + is_execveat;
    struct exec_call exec = {is_execveat ? invoke_execveat : invoke_execve,
                             (const char *)arguments[0],
                             (char *const *)arguments[1],
                             false,
                             is_execveat ? (int)call->arguments[0] : AT_FDCWD,
                             is_execveat ? (int)arguments[3] : 0};
    return exec_replace_image(&exec, (char *const *)arguments[2]);
}

static long fork_process(const struct system_call *call) {
    fork_before();
    long child = forward_syscall(call);
    (child == 0 ? fork_after_in_child : fork_after_in_parent)();
    return child;
}

static long set_signal_action(const struct system_call *call) {
    long result = forward_syscall(call);
    int signal = (int)call->arguments[0];
    sighandler_t *old_handler = (sighandler_t *)call->arguments[2];
    if (result == 0 && old_handler)
        *old_handler = snapshot_signal_hide_handler(*old_handler);
    if (result == 0 && call->arguments[1])
        snapshot_signal_on_action_changed(signal);
    return result;
}

/* Whether a clone is a plain fork: a child that returns from this call, on the same stack. */
static bool is_plain_fork(const struct system_call *call) {
    const long excluded_flags = CLONE_VM | CLONE_VFORK | CLONE_SETTLS;
    long first = call->arguments[0];
    if (call->number == SYS_clone)
        return !(first & excluded_flags) && call->arguments[1] == 0;
    const long *clone_arguments = (const long *)first; /* struct clone_args: flags 0, stack 5 */
    return is_address_readable((uintptr_t)clone_arguments) &&
           is_address_readable((uintptr_t)&clone_arguments[5]) &&
           !(clone_arguments[0] & excluded_flags) && clone_arguments[5] == 0;
}

/* What the entry point leaves on the stack. */
struct entry_frame {
    struct system_call call;
    uintptr_t return_address;
};

static long change_mapping(const struct entry_frame *frame, uintptr_t caller_bp) {
    const long *arguments = frame->call.arguments;
    struct mapping_call mapping = {frame->call.number,
                                   {arguments[0], arguments[1], arguments[2], arguments[3]},
                                   {frame->return_address, (uintptr_t)(frame + 1), caller_bp},
                                   mapping_call_get_timestamp()};
    long result = forward_syscall(&frame->call);
    mapping_call_finish(&mapping, result);
    return result;
}

/* Either the call's result, or the function that the entry point must tail-call. */
struct syscall_outcome {
    long result;
    typeof(real_functions.syscall) passthrough;
};

[[gnu::used]] struct syscall_outcome handle_syscall(const struct entry_frame *frame,
                                                    uintptr_t caller_bp) {
    const struct system_call *call = &frame->call;
    struct syscall_outcome passthrough = {0, REAL(syscall)};
    switch (call->number) {
    case SYS_exit_group:
        termination_record_exit((int)call->arguments[0]);
        return passthrough;
    case SYS_exit:
        termination_record_thread_exit((int)call->arguments[0]);
        return passthrough;
    case SYS_execve:
    case SYS_execveat:
        return (struct syscall_outcome){exec_image(call)};
#ifdef SYS_fork
    case SYS_fork:
        return (struct syscall_outcome){fork_process(call)};
#endif
    case SYS_clone:
    case SYS_clone3:
        return is_plain_fork(call) ? (struct syscall_outcome){fork_process(call)} : passthrough;
    case SYS_rt_sigaction:
        return (struct syscall_outcome){set_signal_action(call)};
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mremap:
    case SYS_mprotect:
        return (struct syscall_outcome){change_mapping(frame, caller_bp)};
    default:
        return is_sandbox_syscall(call->number)
                   ? (struct syscall_outcome){sandbox_make_call(call, forward_syscall)}
                   : passthrough;
    }
}

/* In assembly, since it must end in a tail call, as a child on a new stack needs, and yet never
 * write to the slot of the seventh argument, which most callers use for something else. */
ARCH_DEFINE_SYSCALL_ENTRY(handle_syscall);
