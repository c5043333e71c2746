/* Recovers the system call of a thread in a ptrace stop, for the library and `heaptap attach`.
 *
 * Before a thread stops, the kernel forgets that it was in a system call. If the call is to be
 * restarted, the kernel has already moved pc back and restored x0. Otherwise the result has
 * replaced the first argument in x0, and no register set contains that argument. */
#pragma once
#include "runtime/arch/arch.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>

constexpr uint32_t SYSCALL_INSTRUCTION = 0xd4000001; /* svc #0 */

static inline long call_ptrace(const struct tracee *tracee, int request, uintptr_t address,
                               long data) {
    return tracee->invoke(SYS_ptrace, request, tracee->tid, (long)address, data, 0, 0);
}

/* Returns 0 if `address` is not mapped. */
static inline uint64_t read_word(const struct tracee *tracee, uintptr_t address) {
    uint64_t word = 0;
    call_ptrace(tracee, PTRACE_PEEKDATA, address, (long)&word);
    return word;
}

static inline bool is_syscall_instruction(const struct tracee *tracee, uintptr_t address) {
    return (uint32_t)(read_word(tracee, address & -8UL) >> address % 8 * 8) == SYSCALL_INSTRUCTION;
}

/* Whether a signal frame below the stack pointer has these `values`, so that the thread's last
 * system call may be the rt_sigreturn that restored them. */
static inline bool matches_signal_frame(const struct tracee *tracee,
                                        const struct user_regs_struct *values) {
    enum { FRAME_RECORD_BYTES = 16 };
    const mcontext_t *saved = (const mcontext_t *)(values->sp - FRAME_RECORD_BYTES) - 1;
    return read_word(tracee, (uintptr_t)&saved->pc) == values->pc &&
           read_word(tracee, (uintptr_t)&saved->sp) == values->sp &&
           read_word(tracee, (uintptr_t)&saved->regs[0]) == values->regs[0];
}

/* PTRACE_GET_SYSCALL_INFO returns the original x0 if the stop is labelled as a seccomp event. /proc
 * would show it after a write of NT_ARM_SYSTEM_CALL, but recent kernels overwrite it then. */
static inline bool read_original_x0(const struct tracee *tracee, uint64_t *argument) {
    siginfo_t original,
        event = {.si_signo = SIGTRAP, .si_code = SIGTRAP | PTRACE_EVENT_SECCOMP << 8};
    struct __ptrace_syscall_info info = {};
    if (call_ptrace(tracee, PTRACE_GETSIGINFO, 0, (long)&original) < 0)
        return false;
    call_ptrace(tracee, PTRACE_SETSIGINFO, 0, (long)&event);
    call_ptrace(tracee, PTRACE_GET_SYSCALL_INFO, sizeof info, (long)&info);
    call_ptrace(tracee, PTRACE_SETSIGINFO, 0, (long)&original);
    *argument = info.seccomp.args[0];
    return info.op == PTRACE_SYSCALL_INFO_SECCOMP;
}
