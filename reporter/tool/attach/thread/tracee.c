#include "tool/attach/thread/tracee.h"

#include "runtime/arch/arch.h"
#include "tool/attach/process/stacks.h"
#include "tool/attach/thread/transfer.h"
#include "tool/attach/thread/waits.h"
#include "tool/support/clock.h"
#include "tool/support/procfs.h"

#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <time.h>

enum {
    EXIT_POLL_INTERVAL_NS = 20 * 1000 * 1000,
    SYSCALL_ENTRY_TIMEOUT_NS = 2000 * 1000 * 1000,
    /* For the functions that run before the thread has a stack of ours, such as mmap. */
    CALLEE_STACK_BYTES = 512,
};

/* A stop is left unreaped, so that the thread still receives its signal if we die. The id of a
 * thread changes if it calls exec. An exited main thread is not reported while others live. */
static int wait_for_stop(struct traced_thread *tracee, uint64_t deadline_ns) {
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    tracee->is_stopped = false;
    for (;;) {
        siginfo_t event = {};
        if (waitid(P_ALL, 0, &event, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) != 0)
            return -1;
        if (event.si_pid && event.si_code == CLD_TRAPPED) {
            tracee->tid = event.si_pid;
            tracee->is_stopped = true;
            return event.si_status;
        }
        if (event.si_pid) {
            waitpid(event.si_pid, nullptr, WNOHANG | __WALL);
            if (event.si_pid == tracee->tid)
                return -1;
        } else if (sigtimedwait(&child_signal, nullptr,
                                &(struct timespec){.tv_nsec = EXIT_POLL_INTERVAL_NS}) < 0 &&
                   (clock_read_ns() > deadline_ns ||
                    !task_is_alive(procfs_read_status(tracee->tid, tracee->tid)))) {
            return -1;
        }
    }
}

int tracee_run(struct traced_thread *tracee, int request, int signal, uint64_t deadline_ns) {
    ptrace(request, tracee->tid, 0, (long)signal);
    return wait_for_stop(tracee, deadline_ns);
}

bool tracee_read_signal_mask(struct traced_thread *tracee) {
    return tracee->has_saved_mask ||
           ptrace(PTRACE_GETSIGMASK, tracee->tid, sizeof(uint64_t), &tracee->signal_mask) == 0;
}

bool tracee_set_signal_mask(struct traced_thread *tracee, uint64_t mask) {
    tracee->has_saved_mask = tracee_read_signal_mask(tracee);
    return tracee->has_saved_mask &&
           ptrace(PTRACE_SETSIGMASK, tracee->tid, sizeof mask, &mask) == 0;
}

uintptr_t tracee_get_free_stack(const struct processor_registers *registers) {
    return processor_get_sp(registers) - ARCH_RED_ZONE_BYTES;
}

/* It is never removed, since a thread may stay in it for as long as its system call blocks. A
 * kernel may allow only ptrace to write code, and not /proc/PID/mem. */
static bool install_stub(const struct traced_thread *tracee) {
    for (size_t offset = 0, length = stub_get_offset(stub_end); offset < length;
         offset += sizeof(long)) {
        long word = 0;
        memcpy(&word, stub_start + offset,
               length - offset < sizeof word ? length - offset : sizeof word);
        if (ptrace(PTRACE_POKETEXT, tracee->tid, tracee->stub_address + offset, word) != 0)
            return false;
    }
    return true;
}

uintptr_t tracee_push_frame(const struct traced_thread *tracee, uintptr_t stack_top,
                            const struct stub_context *context,
                            const struct processor_registers *registers,
                            const struct extended_registers *extended) {
    struct stub_frame frame = {*context};
    size_t length = processor_get_frame_bytes(extended);
    uintptr_t address = (stack_top - length) / 64 * 64;
    processor_build_signal_frame(&frame, address, registers, extended);
    /* The writes come first: they fail if the stack overflows, or the process has called exec. */
    return target_write(tracee->target, address - CALLEE_STACK_BYTES, "", 1) &&
                   target_write(tracee->target, address, &frame, length) && install_stub(tracee)
               ? address
               : 0;
}

static bool prepare_remaining_transfer(struct traced_thread *tracee) {
    const struct processor_registers *registers = &tracee->registers;
    uintptr_t sp = processor_get_sp(registers), stack_top = tracee_get_free_stack(registers);
    struct syscall_state remainder = tracee->call;
    struct extended_registers extended;
    if (!(stack_is_native(tracee->target, sp, registers->thread_pointer) ||
          stack_is_guarded(tracee->target, sp)) ||
        !transfer_skip_completed_bytes(tracee->target, &remainder, &stack_top) ||
        processor_has_shadow_stack(tracee->tid) || !tracee_read_signal_mask(tracee) ||
        !processor_read_extended(tracee->tid, &extended))
        return false;
    uintptr_t frame = tracee_push_frame(tracee, stack_top,
                                        &(struct stub_context){.signal_mask = tracee->signal_mask},
                                        registers, &extended);
    if (frame)
        processor_prepare_transfer(&tracee->resume_registers, tracee->stub_address, frame,
                                   &remainder);
    return frame;
}

/* A call that the kernel would not restart is repaired at once, in case we are killed. */
static void prepare_resumption(struct traced_thread *tracee) {
    struct syscall_state call = tracee->call;
    tracee->resume_registers = tracee->registers;
    if (wait_was_interrupted(&call)) {
        tracee->resumes_syscall = true;
        tracee->is_modified = syscall_needs_restart(&call);
        if (call.result == -RESTART_WITH_BLOCK)
            call.number = SYS_restart_syscall;
        uintptr_t *timeout_ms = wait_find_timeout_ms(&call);
        uint64_t elapsed_ms = sleep_time_confirm(tracee->tid, tracee->sleep_time);
        if (timeout_ms && elapsed_ms < (unsigned)*timeout_ms)
            *timeout_ms -= elapsed_ms;
        processor_prepare_restart(&tracee->resume_registers, &call);
    } else if (call.number >= 0) {
        tracee->resumes_syscall = tracee->is_modified = prepare_remaining_transfer(tracee);
    }
    if (tracee->is_modified)
        processor_write_registers(tracee->tid, &tracee->resume_registers);
}

enum stop_result tracee_stop(struct traced_thread *tracee, uintptr_t blocked_ip,
                             uint64_t deadline_ns) {
    if (ptrace(PTRACE_SEIZE, tracee->tid, 0, PTRACE_O_TRACESYSGOOD) != 0)
        return errno == ESRCH || !task_is_alive(procfs_read_status(tracee->tid, tracee->tid))
                   ? STOP_EXITED
                   : STOP_DENIED;
    int status = tracee_run(tracee, PTRACE_INTERRUPT, 0, deadline_ns);
    if (status < 0)
        return clock_read_ns() > deadline_ns ? STOP_TIMED_OUT : STOP_EXITED;
    if (!processor_read_registers(tracee->tid, &tracee->registers))
        return STOP_EXITED;
    tracee->pending_signal = status >> 8 ? 0 : status;
    tracee->call = processor_find_syscall(tracee->tid, &tracee->registers, blocked_ip);
    prepare_resumption(tracee);
    return STOP_SUCCEEDED;
}

static bool has_signal_to_handle(struct traced_thread *tracee) {
    uint64_t pending = procfs_read_number(tracee->tid, "SigPnd", 16) |
                       procfs_read_number(tracee->tid, "ShdPnd", 16) |
                       (tracee->pending_signal ? 1ULL << (tracee->pending_signal - 1) : 0);
    return pending && tracee_read_signal_mask(tracee) &&
           pending & ~tracee->signal_mask & procfs_read_number(tracee->tid, "SigCgt", 16);
}

/* A signal that arrived during the pause must interrupt the system call, and not be handled just
 * before it. So signals stay blocked until the thread has entered the call again. */
static void enter_syscall(struct traced_thread *tracee) {
    if (!tracee_set_signal_mask(tracee, UINT64_MAX) ||
        !processor_write_registers(tracee->tid, &tracee->resume_registers))
        return;
    uint64_t deadline_ns = clock_read_ns() + SYSCALL_ENTRY_TIMEOUT_NS;
    for (int status = tracee->pending_signal; status >= 0 && status != (SIGTRAP | 0x80);)
        status = tracee_run(tracee, PTRACE_SYSCALL, status >> 8 ? 0 : status, deadline_ns);
    tracee->pending_signal = 0;
}

/* The mask is restored before the registers: until then, the stub would restore both. */
void tracee_release(struct traced_thread *tracee) {
    if (!tracee->is_stopped)
        return;
    bool enters_syscall =
        tracee->is_modified && tracee->resumes_syscall && has_signal_to_handle(tracee);
    if (enters_syscall)
        enter_syscall(tracee);
    if (tracee->has_saved_mask)
        tracee_set_signal_mask(tracee, tracee->signal_mask);
    if (tracee->is_modified && !enters_syscall)
        processor_write_registers(tracee->tid, &tracee->resume_registers);
    ptrace(PTRACE_DETACH, tracee->tid, 0, (long)tracee->pending_signal);
    tracee->is_stopped = false;
}
