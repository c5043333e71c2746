/* Reading and changing saved registers. */
#include "runtime/arch/aarch64/interrupted_syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

enum { INSTRUCTION_BYTES = 4, SYSCALL_NUMBER_REGISTER = 8, FIRST_SAVED_REGISTER = 19 };

static bool transfer_regset(const struct tracee *tracee, int request, unsigned regset, void *values,
                            size_t bytes) {
    return call_ptrace(tracee, request, regset, (long)&(struct iovec){values, bytes}) == 0;
}

bool arch_read_registers(const struct tracee *tracee, struct thread_registers *registers) {
    struct user_regs_struct *values = &registers->values;
    struct user_fpsimd_struct vectors = {};
    if (!transfer_regset(tracee, PTRACE_GETREGSET, NT_PRSTATUS, values, sizeof *values) ||
        !transfer_regset(tracee, PTRACE_GETREGSET, NT_ARM_TLS, &registers->thread_pointer,
                         sizeof registers->thread_pointer))
        return false;
    transfer_regset(tracee, PTRACE_GETREGSET, NT_PRFPREG, &vectors, sizeof vectors);
    for (size_t i = 0; i < 8; i++)
        registers->saved_vectors[i] = (uint64_t)vectors.vregs[8 + i];
    registers->is_syscall_rewound = is_syscall_instruction(tracee, values->pc);
    registers->syscall_number =
        registers->is_syscall_rewound ||
                is_syscall_instruction(tracee, values->pc - INSTRUCTION_BYTES)
            ? (int)values->regs[SYSCALL_NUMBER_REGISTER]
            : -1;
    return true;
}

bool arch_write_registers(const struct tracee *tracee, const struct thread_registers *registers) {
    return transfer_regset(tracee, PTRACE_SETREGSET, NT_PRSTATUS, (void *)&registers->values,
                           sizeof registers->values);
}

uintptr_t arch_get_syscall_argument(const struct thread_registers *registers, size_t index) {
    return registers->values.regs[index];
}

/* --- The exiting thread --- */

/* The frame record is at the bottom of the saved registers. The callee saves few vector registers,
 * if any, so those that were captured are still the caller's. */
void arch_unwind_to_call(struct thread_registers *registers, uintptr_t return_slot) {
    registers->values = (struct user_regs_struct){.sp = return_slot - sizeof(uintptr_t)};
}

/* What arch_capture_registers stores on its stack. */
struct captured_registers {
    uint64_t frame_pointer, return_address, general[10], vectors[8];
};
static_assert(sizeof(struct captured_registers) == 160, "as in arch_capture_registers");

[[gnu::used]] void arch_pass_registers(bool argument,
                                       void (*callback)(bool, const struct thread_registers *),
                                       const struct captured_registers *captured) {
    struct thread_registers registers = {
        {.regs[29] = captured->frame_pointer, .sp = (uintptr_t)(captured + 1)},
        (uintptr_t)__builtin_thread_pointer(),
        .syscall_number = -1};
    memcpy(&registers.values.regs[FIRST_SAVED_REGISTER], captured->general,
           sizeof captured->general);
    memcpy(registers.saved_vectors, captured->vectors, sizeof captured->vectors);
    callback(argument, &registers);
}

DEFINE_ASSEMBLY_FUNCTION(arch_capture_registers, ".hidden arch_capture_registers\n"
                                                 "stp x29, x30, [sp, -160]!\n"
                                                 ".cfi_def_cfa_offset 160\n"
                                                 ".cfi_offset x29, -160\n"
                                                 ".cfi_offset x30, -152\n"
                                                 "mov x29, sp\n"
                                                 "stp x19, x20, [sp, 16]\n"
                                                 "stp x21, x22, [sp, 32]\n"
                                                 "stp x23, x24, [sp, 48]\n"
                                                 "stp x25, x26, [sp, 64]\n"
                                                 "stp x27, x28, [sp, 80]\n"
                                                 "stp d8, d9, [sp, 96]\n"
                                                 "stp d10, d11, [sp, 112]\n"
                                                 "stp d12, d13, [sp, 128]\n"
                                                 "stp d14, d15, [sp, 144]\n"
                                                 "mov x2, sp\n"
                                                 "bl arch_pass_registers\n"
                                                 "ldp x29, x30, [sp], 160\n"
                                                 ".cfi_def_cfa_offset 0\n"
                                                 ".cfi_restore x29\n"
                                                 ".cfi_restore x30\n"
                                                 "ret");

/* --- Restarting a system call --- */

/* Reads the thread's /proc file `name` as a string, which is empty on failure. */
static void read_task_file(const struct tracee *tracee, const char *name, char *text,
                           size_t capacity) {
    snprintf(text, capacity, "%d/%s", tracee->tid, name);
    long descriptor = tracee->invoke(SYS_openat, tracee->task_directory_fd, (long)text,
                                     O_RDONLY | O_CLOEXEC, 0, 0, 0);
    long length = 0;
    if (descriptor >= 0) {
        length = tracee->invoke(SYS_pread64, descriptor, (long)text, (long)capacity - 1, 0, 0, 0);
        tracee->invoke(SYS_close, descriptor, 0, 0, 0, 0, 0);
    }
    text[length > 0 ? length : 0] = '\0';
}

/* For a thread in a system call, /proc shows its number, six arguments, sp and pc. For any other,
 * it shows too few numbers, and the result is 0. */
void arch_inspect_seized_thread(const struct tracee *tracee, struct thread_registers *registers) {
    enum { SP_FIELD = 7 };
    char text[256], *cursor = text;
    read_task_file(tracee, "syscall", text, sizeof text);
    for (int field = 0; field <= SP_FIELD; field++)
        registers->blocked_sp = strtoull(cursor, &cursor, 0);
}

/* No handler starts after PTRACE_SEIZE, so none has returned if it was blocked at this depth. */
static bool read_first_argument(const struct tracee *tracee,
                                const struct thread_registers *registers, uint64_t *argument) {
    return (registers->blocked_sp == registers->values.sp ||
            !matches_signal_frame(tracee, &registers->values)) &&
           read_original_x0(tracee, argument);
}

/* Whether the program may have a handler for `tracee->signal`. */
static bool has_handler(const struct tracee *tracee) {
    static const char label[] = "\nSigCgt:";
    char text[8192];
    if (!tracee->signal)
        return false;
    read_task_file(tracee, "status", text, sizeof text);
    const char *line = strstr(text, label);
    return !line || strtoull(line + strlen(label), nullptr, 16) >> (tracee->signal - 1) & 1;
}

/* Resumes the thread until it enters or leaves a system call, and then returns true. Otherwise
 * `tracee->signal` is the signal that it is about to receive, if any. */
static bool run_to_syscall_stop(struct tracee *tracee) {
    int status = 0;
    if (call_ptrace(tracee, PTRACE_SYSCALL, 0, tracee->signal) == 0)
        tracee->invoke(SYS_wait4, tracee->tid, (long)&status, __WALL, 0, 0, 0);
    int signal = WIFSTOPPED(status) && status >> 16 != PTRACE_EVENT_STOP ? WSTOPSIG(status) : 0;
    tracee->signal = signal == (SIGTRAP | 0x80) ? 0 : signal;
    return signal == (SIGTRAP | 0x80);
}

/* Only moving pc back would lose the EINTR of a handler that runs first, and with it a wake-up. So
 * the thread repeats the call, which is interrupted again. At the stop on its exit, the kernel
 * still knows the call, and obeys a result that asks for a restart. */
void arch_restart_syscall(struct tracee *tracee, const struct thread_registers *registers) {
    struct thread_registers changed = *registers;
    uint64_t first_argument;
    if (has_handler(tracee) || !read_first_argument(tracee, registers, &first_argument) ||
        call_ptrace(tracee, PTRACE_SETOPTIONS, 0, PTRACE_O_TRACESYSGOOD) < 0)
        return;
    changed.values.regs[0] = first_argument;
    changed.values.pc -= INSTRUCTION_BYTES;
    arch_write_registers(tracee, &changed);
    while (!run_to_syscall_stop(tracee)) {
        if (!tracee->signal)
            return;
        if (has_handler(tracee)) {
            arch_write_registers(tracee, registers);
            return;
        }
    }
    if (call_ptrace(tracee, PTRACE_INTERRUPT, 0, 0) == 0 && run_to_syscall_stop(tracee) &&
        arch_read_registers(tracee, &changed) && (long)changed.values.regs[0] == -EINTR) {
        arch_set_syscall_result(&changed, -RESTART_UNLESS_HANDLED);
        arch_write_registers(tracee, &changed);
    }
}

/* --- Continuing a transfer --- */

/* The state of an interrupted transfer, stored on the thread's stack. */
struct transfer_frame {
    uint64_t transferred_bytes, pc, x1, x2;
};
static_assert(sizeof(struct transfer_frame) == 32, "as in resume_transfer");

/* Repeats the system call for the remaining bytes, adds the two results, and jumps to the saved
 * address. It has call frame information, since a cancelled thread unwinds through it: column 32
 * is pc, because x30 is live. The jump is a `ret`, which needs no landing pad. No instruction
 * changes the condition flags. */
extern const char resume_transfer[], resume_transfer_returned[];
__asm__(".pushsection .text\n"
        ".balign 4\n"
        ".globl resume_transfer, resume_transfer_returned\n"
        ".hidden resume_transfer, resume_transfer_returned\n"
        ".type resume_transfer, %function\n"
        "resume_transfer:\n"
        "    .cfi_startproc\n"
        "    .cfi_signal_frame\n"
        "    .cfi_return_column 32\n"
        "    .cfi_def_cfa sp, 32\n"
        "    .cfi_offset 32, -24\n"
        "    svc 0\n"
        "resume_transfer_returned:\n"
        "    ldp x1, x17, [sp]\n"
        "    bic x0, x0, x0, asr 63\n"
        "    add x0, x0, x1\n"
        "    ldp x1, x2, [sp, 16]\n"
        "    add sp, sp, 32\n"
        "    .cfi_def_cfa_offset 0\n"
        "    .cfi_register 32, x17\n"
        "    ret x17\n"
        "    .cfi_endproc\n"
        ".size resume_transfer, . - resume_transfer\n"
        ".popsection");

/* `hint 40` is chkfeat, which clears the bit of each feature that is enabled. */
static bool has_guarded_control_stack(void) {
    register uint64_t features __asm__("x16") = 1;
    __asm__ volatile("hint 40" : "+r"(features));
    return features == 0;
}

/* A system call preserves every register but x0, and resume_transfer cannot. Only libc's wrappers
 * are known to keep nothing in x17. A guarded control stack would reject the `ret`. */
void arch_continue_transfer(const struct tracee *tracee, const struct thread_registers *registers,
                            bool is_in_libc, bool (*is_readable)(uintptr_t)) {
    struct thread_registers changed = *registers;
    struct user_regs_struct *values = &changed.values;
    uint64_t descriptor;
    if (has_guarded_control_stack() || !read_first_argument(tracee, registers, &descriptor))
        return;
    if (values->pc != (uintptr_t)resume_transfer_returned) {
        values->sp -= sizeof(struct transfer_frame);
        if (!is_in_libc || !is_readable(values->sp))
            return;
        *(struct transfer_frame *)values->sp =
            (struct transfer_frame){0, values->pc, values->regs[1], values->regs[2]};
    }
    ((struct transfer_frame *)values->sp)->transferred_bytes += values->regs[0];
    values->regs[1] += values->regs[0];
    values->regs[2] -= values->regs[0];
    values->regs[0] = descriptor;
    values->pc = (uintptr_t)resume_transfer;
    arch_write_registers(tracee, &changed);
}
