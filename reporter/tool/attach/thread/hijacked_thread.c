#include "tool/attach/thread/hijacked_thread.h"

#include "internal/attach_protocol.h"
#include "tool/support/clock.h"
#include "tool/support/procfs.h"

#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    /* The loader and the process's own allocator need stack too. Only used pages take memory. */
    STACK_BYTES = 16 * ATTACH_STACK_BYTES,
    /* The signal with which glibc applies setuid to each thread, while it holds a lock that dlopen
     * needs. */
    SET_ID_SIGNAL = 33,
    SYSCALL_STOP = SIGTRAP | 0x80,
};

static uint64_t get_signal_bit(int signal) {
    return 1ULL << (signal - 1);
}

/* The kernel resets the handler of a fault whose signal is blocked. */
static uint64_t get_call_mask(uint64_t own_mask) {
    static const int unchanged[] = {SIGSEGV, SIGBUS, SIGILL,       SIGFPE,
                                    SIGTRAP, SIGSYS, SET_ID_SIGNAL};
    uint64_t mask = UINT64_MAX;
    for (size_t i = 0; i < COUNT_OF(unchanged); i++)
        mask &= ~get_signal_bit(unchanged[i]);
    return (mask | own_mask) & ~get_signal_bit(STUB_SIGNAL);
}

/* Called at each system call stop. `*is_opening` says whether the current call is the open. */
static void substitute_descriptor(struct hijacked_thread *thread, bool *is_opening) {
    struct traced_thread *tracee = thread->tracee;
    struct __ptrace_syscall_info info = {};
    struct processor_registers registers;
    ptrace(PTRACE_GET_SYSCALL_INFO, tracee->tid, sizeof info, &info);
    if (info.op == PTRACE_SYSCALL_INFO_ENTRY && info.entry.nr == SYS_openat &&
        thread->substituted_path) {
        char path[PATH_MAX];
        target_read_string(tracee->target, info.entry.args[1], path, sizeof path);
        *is_opening = strcmp(path, thread->substituted_path) == 0;
    } else if (*is_opening && processor_read_registers(tracee->tid, &registers)) {
        processor_set_syscall_result(&registers, thread->substitute_fd);
        processor_write_registers(tracee->tid, &registers);
        thread->substituted_path = nullptr;
    }
}

/* Called when the thread is about to receive STUB_SIGNAL. One that is not ours is sent again later,
 * since its handler must not run inside our call. */
static bool has_call_returned(struct hijacked_thread *thread) {
    struct traced_thread *tracee = thread->tracee;
    struct processor_registers registers;
    siginfo_t signal;
    if (!processor_read_registers(tracee->tid, &registers))
        return false;
    if (processor_get_ip(&registers) == tracee->stub_address + stub_get_offset(stub_returned)) {
        waitpid(tracee->tid, nullptr, WNOHANG | __WALL); /* discards the signal even if we die */
        return true;
    }
    if (ptrace(PTRACE_GETSIGINFO, tracee->tid, 0, &signal) == 0) {
        thread->has_intercepted_signal = true;
        thread->intercepted_code = signal.si_code;
    }
    return false;
}

static bool run_until_returned(struct hijacked_thread *thread) {
    bool is_opening = false;
    for (int signal = 0;;) {
        int status =
            tracee_run(thread->tracee, thread->substituted_path ? PTRACE_SYSCALL : PTRACE_CONT,
                       signal, thread->deadline_ns);
        signal = 0;
        if (status < 0)
            return false;
        if (status == SYSCALL_STOP)
            substitute_descriptor(thread, &is_opening);
        else if (status != STUB_SIGNAL)
            signal = status >> 8 ? 0 : status;
        else if (has_call_returned(thread))
            return true;
    }
}

/* The mask changes after the registers: from then on, the stub restores it. */
bool hijacked_thread_call(struct hijacked_thread *thread, uintptr_t function,
                          const uintptr_t arguments[6], uintptr_t *result, struct error *error) {
    struct traced_thread *tracee = thread->tracee;
    struct stub_context *context = &thread->context;
    struct processor_registers registers = tracee->resume_registers;
    processor_prepare_call(&registers, tracee->stub_address, thread->frame,
                           thread->stack ? thread->stack + STACK_BYTES : thread->frame, function,
                           arguments);
    tracee->is_modified = true;
    if (tracee->is_stopped &&
        target_write(tracee->target, thread->frame, context, sizeof *context) &&
        processor_write_registers(tracee->tid, &registers) &&
        tracee_set_signal_mask(tracee, get_call_mask(context->signal_mask)) &&
        run_until_returned(thread) &&
        target_read(tracee->target, thread->frame, context, sizeof *context)) {
        *result = context->result;
        thread->error_number = (int)context->error_number;
        return true;
    }
    if (clock_read_ns() <= thread->deadline_ns)
        return error_set(error, "it exited or called exec meanwhile");
    return error_set(
        error,
        "thread %d did not finish loading libheaptap.so in time, because it is frozen, "
        "or waits for a lock or for I/O; it resumes its own work when it has",
        tracee->tid);
}

/* If a tracer restores the thread, it can enter restart_syscall from its own code. Otherwise the
 * stub makes that call, and the frame receives its result. */
static bool push_frame(struct hijacked_thread *thread) {
    struct traced_thread *tracee = thread->tracee;
    bool has_restart_block = tracee->call.number >= 0 && tracee->call.result == -RESTART_WITH_BLOCK;
    struct processor_registers registers = tracee->resume_registers;
    if (has_restart_block)
        registers = tracee->registers;
    thread->context = (struct stub_context){.pid = procfs_read_inner_id(tracee->target->pid),
                                            .tid = procfs_read_inner_id(tracee->tid),
                                            .signal_mask = tracee->signal_mask,
                                            .has_restart_block = has_restart_block};
    thread->frame = tracee_push_frame(tracee, tracee_get_free_stack(&registers), &thread->context,
                                      &registers, &thread->extended);
    /* Placeholders, until the first call has found the real addresses. */
    thread->context.errno_address = thread->context.dlerror_address =
        thread->frame + offsetof(struct stub_context, unused);
    return thread->frame;
}

bool hijacked_thread_begin(struct hijacked_thread *thread, struct error *error) {
    struct traced_thread *tracee = thread->tracee;
    if (processor_has_shadow_stack(tracee->tid))
        return error_set(error, "it uses a shadow stack, so a thread could not restore itself; "
                                "restart the program with 'heaptap run'");
    if (!tracee_read_signal_mask(tracee) ||
        !processor_read_extended(tracee->tid, &thread->extended) || !push_frame(thread))
        return error_set(error, "cannot save the state of thread %d: %s", tracee->tid,
                         strerror(errno));
    uintptr_t errno_address = 0, stack = 0;
    if (!hijacked_thread_call(thread, thread->glibc->errno_location, (uintptr_t[6]){},
                              &errno_address, error))
        return false;
    thread->context.errno_address = errno_address;
    thread->context.dlerror_address =
        errno_address + (uintptr_t)thread->glibc->dlerror_state_offset;
    if (!hijacked_thread_call(thread, thread->glibc->mmap,
                              (uintptr_t[6]){0, STACK_BYTES + thread->buffer_bytes,
                                             PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, UINTPTR_MAX},
                              &stack, error))
        return false;
    if (stack == (uintptr_t)MAP_FAILED)
        return error_set(error, "mmap failed in it: %s; raise its memory limit",
                         strerror(thread->error_number));
    thread->stack = stack;
    thread->buffer = stack + STACK_BYTES;
    return true;
}

void hijacked_thread_end(struct hijacked_thread *thread) {
    struct traced_thread *tracee = thread->tracee;
    struct error ignored;
    uintptr_t result, stack = thread->stack;
    /* dlerror frees a message in the call after the one that returns it. */
    for (int i = 0; i < 2 && thread->context.dlerror_state; i++)
        hijacked_thread_call(thread, thread->glibc->dlerror, (uintptr_t[6]){}, &result, &ignored);
    thread->stack = 0;
    if (stack)
        hijacked_thread_call(thread, thread->glibc->munmap,
                             (uintptr_t[6]){stack, STACK_BYTES + thread->buffer_bytes}, &result,
                             &ignored);
    if (thread->frame && tracee->is_stopped)
        processor_write_extended(tracee->tid, &thread->extended);
    tracee_release(tracee);
    if (thread->has_intercepted_signal && thread->intercepted_code == SI_TKILL)
        tgkill(tracee->target->pid, tracee->tid, STUB_SIGNAL);
    else if (thread->has_intercepted_signal)
        kill(tracee->target->pid, STUB_SIGNAL);
}
