/* Reading and changing saved registers. */
#include "runtime/arch/arch.h"

#include "shared/syscalls/interruption.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

enum { CALLEE_SAVED_COUNT = 6 };

static bool transfer_registers(const struct tracee *tracee, int request,
                               const struct thread_registers *registers) {
    struct iovec buffer = {(void *)registers, sizeof *registers};
    return tracee->invoke(SYS_ptrace, request, tracee->tid, NT_PRSTATUS, (long)&buffer, 0, 0) == 0;
}

void arch_inspect_seized_thread(const struct tracee *, struct thread_registers *) {}

bool arch_read_registers(const struct tracee *tracee, struct thread_registers *registers) {
    return transfer_registers(tracee, PTRACE_GETREGSET, registers);
}

bool arch_write_registers(const struct tracee *tracee, const struct thread_registers *registers) {
    return transfer_registers(tracee, PTRACE_SETREGSET, registers);
}

void arch_restart_syscall(struct tracee *tracee, const struct thread_registers *registers) {
    struct thread_registers changed = *registers;
    arch_set_syscall_result(&changed, -RESTART_UNLESS_HANDLED);
    arch_write_registers(tracee, &changed);
}

uintptr_t arch_get_syscall_argument(const struct thread_registers *registers, size_t index) {
    const struct user_regs_struct *values = &registers->values;
    return (const uintptr_t[]){values->rdi, values->rsi, values->rdx,
                               values->r10, values->r8,  values->r9}[index];
}

void arch_unwind_to_call(struct thread_registers *registers, uintptr_t return_slot) {
    registers->values =
        (struct user_regs_struct){.rsp = return_slot - CALLEE_SAVED_COUNT * sizeof(uintptr_t),
                                  .fs_base = registers->values.fs_base};
}

/* `saved` points to what arch_capture_registers pushed. */
[[gnu::used]] void arch_pass_registers(bool argument,
                                       void (*callback)(bool, const struct thread_registers *),
                                       const uint64_t *saved) {
    struct user_regs_struct values = {.r15 = saved[0],
                                      .r14 = saved[1],
                                      .r13 = saved[2],
                                      .r12 = saved[3],
                                      .rbp = saved[4],
                                      .rbx = saved[5],
                                      .rsp = (uintptr_t)&saved[8],
                                      .fs_base = (uintptr_t)__builtin_thread_pointer()};
    callback(argument, &(struct thread_registers){values});
}

[[gnu::naked]] void arch_capture_registers(bool, void (*)(bool, const struct thread_registers *)) {
    __asm__(".irp register, rax, rbx, rbp, r12, r13, r14, r15\n" /* rax aligns the stack */
            "push %\\register; .cfi_adjust_cfa_offset 8\n"
            ".endr\n"
            "mov %rsp, %rdx\n"
            "call arch_pass_registers\n"
            "add $56, %rsp; .cfi_adjust_cfa_offset -56\n"
            "ret");
}

/* The state of an interrupted transfer, stored on the thread's stack below the red zone. */
struct transfer_frame {
    uint64_t transferred_bytes, rsi, rdx, rip;
};

/* Repeats the system call for the remaining bytes, adds the two results, and jumps to the saved
 * address. It has call frame information, since a cancelled thread unwinds through it. */
extern const char resume_transfer[], resume_transfer_returned[];
__asm__(".pushsection .text\n"
        ".globl resume_transfer, resume_transfer_returned\n"
        ".hidden resume_transfer, resume_transfer_returned\n"
        ".type resume_transfer, @function\n"
        "resume_transfer:\n"
        "    .cfi_startproc\n"
        "    .cfi_signal_frame\n"
        "    .cfi_def_cfa %rsp, 160\n"
        "    .cfi_offset %rip, -136\n"
        "    syscall\n"
        "resume_transfer_returned:\n"
        "    xor %ecx, %ecx\n"
        "    test %rax, %rax\n"
        "    cmovs %rcx, %rax\n"
        "    add (%rsp), %rax\n"
        "    mov 8(%rsp), %rsi\n"
        "    mov 16(%rsp), %rdx\n"
        "    mov 24(%rsp), %rcx\n"
        "    add $160, %rsp\n"
        "    .cfi_def_cfa %rsp, 0\n"
        "    .cfi_register %rip, %rcx\n"
        "    jmp *%rcx\n"
        "    .cfi_endproc\n"
        ".size resume_transfer, . - resume_transfer\n"
        ".popsection");
static_assert(sizeof(struct transfer_frame) + ARCH_RED_ZONE_BYTES == 160, "as in resume_transfer");

void arch_continue_transfer(const struct tracee *tracee, const struct thread_registers *registers,
                            bool, bool (*is_readable)(uintptr_t)) {
    struct thread_registers changed = *registers;
    struct user_regs_struct *values = &changed.values;
    if (values->rip != (uintptr_t)resume_transfer_returned) {
        uintptr_t frame = values->rsp - ARCH_RED_ZONE_BYTES - sizeof(struct transfer_frame);
        if (!is_readable(frame))
            return;
        *(struct transfer_frame *)frame =
            (struct transfer_frame){0, values->rsi, values->rdx, values->rip};
        values->rsp = frame;
    }
    ((struct transfer_frame *)values->rsp)->transferred_bytes += values->rax;
    values->rsi += values->rax;
    values->rdx -= values->rax;
    values->rax = values->orig_rax;
    values->rip = (uintptr_t)resume_transfer;
    arch_write_registers(tracee, &changed);
}
