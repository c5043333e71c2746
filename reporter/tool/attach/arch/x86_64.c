#include "tool/attach/arch/register_sets.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <string.h>
#include <ucontext.h>

enum {
    SYSCALL_INSTRUCTION = 0x050f,
    SYSCALL_INSTRUCTION_BYTES = 2,
    DIRECTION_FLAG = 0x400,
    SHADOW_STACK_REGISTER_SET = 0x204, /* NT_X86_SHSTK */
    CONTEXT_HAS_XSTATE_AND_SS = 7,     /* uc_flags */
    KERNEL_UCONTEXT_BYTES = offsetof(ucontext_t, uc_sigmask) + sizeof(uint64_t),
    /* An XSAVE area starts with an FXSAVE area, whose last bytes describe it in a signal frame. */
    FXSAVE_BYTES = 512,
    XSAVE_DESCRIPTION_OFFSET = FXSAVE_BYTES - sizeof(struct _fpx_sw_bytes),
    MIN_XSAVE_BYTES = FXSAVE_BYTES + 64,
    XSAVE_CPUID_LEAF = 0xd,
};
static_assert((sizeof(struct stub_context) + KERNEL_UCONTEXT_BYTES) % 64 == 0, "as XRSTOR needs");
static_assert(sizeof(struct stub_context) + offsetof(ucontext_t, uc_mcontext.gregs[REG_RAX]) ==
              224);
static_assert(STUB_SIGNAL == 23 && SIG_SETMASK == 2);

/* rbx is the stub_context. At stub_start, rax is the function. At stub_transfer, r12 is the number
 * of bytes transferred earlier. */
__asm__(".pushsection .rodata\n"
        ".globl stub_start, stub_returned, stub_transfer, stub_end\n"
        "stub_start:\n"
        "    mov (%rbx), %r12; mov (%r12), %r13d\n"  /* save errno */
        "    mov 8(%rbx), %r14; mov (%r14), %r15\n"  /* save dlerror's state */
        "    mov 16(%rbx), %r10; mov %r10, (%r14)\n" /* and replace it */
        "    call *%rax\n"
        "    mov %rax, 56(%rbx)\n"
        "    mov (%r12), %eax; mov %rax, 64(%rbx); mov %r13d, (%r12)\n"
        "    mov (%r14), %rax; mov %rax, 16(%rbx); mov %r15, (%r14)\n"
        "    mov %rbx, %rsp\n"
        "    mov 24(%rbx), %edi; mov 32(%rbx), %esi; mov $23, %edx\n"
        "    mov $234, %eax; syscall\n" /* tgkill */
        "stub_returned:\n"
        "    cmpl $0, 48(%rbx); je 2f\n"
        "    mov $2, %edi; lea 40(%rbx), %rsi; xor %edx, %edx; mov $8, %r10d\n"
        "    mov $14, %eax; syscall\n"  /* rt_sigprocmask */
        "    mov $219, %eax; syscall\n" /* restart_syscall */
        "    jmp 1f\n"
        "stub_transfer:\n"
        "    syscall\n"
        "    xor %ecx, %ecx; test %rax, %rax; cmovs %rcx, %rax; add %r12, %rax\n"
        "1:  mov %rax, 224(%rbx)\n"
        "2:  lea 80(%rbx), %rsp\n"
        "    mov $15, %eax; syscall\n" /* rt_sigreturn */
        "stub_end:\n"
        ".popsection");

bool processor_read_registers(pid_t tid, struct processor_registers *registers) {
    struct user_regs_struct *values = &registers->values;
    bool is_complete =
        register_set_read(tid, NT_PRSTATUS, values, sizeof *values) == sizeof *values;
    registers->thread_pointer = values->fs_base;
    return is_complete;
}

bool processor_read_extended(pid_t tid, struct extended_registers *extended) {
    return register_set_read_extended(tid, NT_X86_XSTATE, extended)
               ? extended->length < sizeof extended->bytes
               : register_set_read_extended(tid, NT_PRFPREG, extended);
}

bool processor_has_shadow_stack(pid_t tid) {
    uint64_t pointer;
    return register_set_read(tid, SHADOW_STACK_REGISTER_SET, &pointer, sizeof pointer) > 0;
}

/* orig_rax is still set after the kernel has moved rip back for a restart. */
struct syscall_state processor_find_syscall(pid_t tid, struct processor_registers *registers,
                                            uintptr_t) {
    const struct user_regs_struct *values = &registers->values;
    if ((long)values->orig_rax < 0 ||
        (uint16_t)ptrace(PTRACE_PEEKTEXT, tid, values->rip - SYSCALL_INSTRUCTION_BYTES, 0) !=
            SYSCALL_INSTRUCTION)
        return (struct syscall_state){-1};
    return (struct syscall_state){
        (long)values->orig_rax,
        (long)values->rax,
        {values->rdi, values->rsi, values->rdx, values->r10, values->r8, values->r9}};
}

uintptr_t processor_get_ip(const struct processor_registers *registers) {
    return registers->values.rip;
}

uintptr_t processor_get_sp(const struct processor_registers *registers) {
    return registers->values.rsp;
}

unsigned processor_get_dwarf_registers(const struct processor_registers *registers,
                                       uint64_t values[MAX_DWARF_REGISTERS]) {
    const struct user_regs_struct *saved = &registers->values;
    const uint64_t ordered[] = {saved->rax, saved->rdx, saved->rcx, saved->rbx, saved->rsi,
                                saved->rdi, saved->rbp, saved->rsp, saved->r8,  saved->r9,
                                saved->r10, saved->r11, saved->r12, saved->r13, saved->r14,
                                saved->r15, saved->rip};
    memcpy(values, ordered, sizeof ordered);
    return sizeof ordered / sizeof *ordered;
}

uintptr_t processor_strip_address(uintptr_t address) {
    return address;
}

bool processor_is_sigreturn(const unsigned char code[SIGRETURN_CODE_BYTES]) {
    return memcmp(code, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 9) == 0; /* mov $15, %rax; syscall */
}

void processor_set_syscall_result(struct processor_registers *registers, long result) {
    registers->values.rax = (uint64_t)result;
}

/* Clears orig_rax, so that the kernel does not apply its own restart logic to these registers. */
static void prepare_jump(struct user_regs_struct *values, uintptr_t address, uintptr_t rax,
                         const uintptr_t arguments[6]) {
    values->orig_rax = UINT64_MAX;
    values->rip = address;
    values->rax = rax;
    values->rdi = arguments[0];
    values->rsi = arguments[1];
    values->rdx = arguments[2];
    values->rcx = values->r10 = arguments[3];
    values->r8 = arguments[4];
    values->r9 = arguments[5];
}

void processor_prepare_restart(struct processor_registers *registers,
                               const struct syscall_state *call) {
    prepare_jump(&registers->values, registers->values.rip - SYSCALL_INSTRUCTION_BYTES,
                 (uintptr_t)call->number, call->arguments);
}

void processor_prepare_transfer(struct processor_registers *registers, uintptr_t stub,
                                uintptr_t frame, const struct syscall_state *call) {
    struct user_regs_struct *values = &registers->values;
    prepare_jump(values, stub + stub_get_offset(stub_transfer), (uintptr_t)call->number,
                 call->arguments);
    values->rsp = values->rbx = frame;
    values->r12 = (uint64_t)call->result;
}

void processor_prepare_call(struct processor_registers *registers, uintptr_t stub, uintptr_t frame,
                            uintptr_t stack_top, uintptr_t function, const uintptr_t arguments[6]) {
    struct user_regs_struct *values = &registers->values;
    prepare_jump(values, stub, function, arguments);
    values->rbx = frame;
    values->rsp = stack_top;
    values->rbp = 0;
    values->eflags &= ~(uint64_t)DIRECTION_FLAG;
}

/* The components that are not in their initial state, and always x87 and SSE. */
static uint64_t get_used_components(const struct extended_registers *extended) {
    uint64_t components;
    memcpy(&components, extended->bytes + FXSAVE_BYTES, sizeof components);
    return components | 3;
}

/* ptrace returns space for every component, but rt_sigreturn discards an area that is larger than
 * the thread's own, which has no AMX tiles until it uses them. */
static size_t get_xsave_bytes(const struct extended_registers *extended) {
    static unsigned component_ends[64]; /* cpuid is slow in a virtual machine */
    if (extended->register_set != NT_X86_XSTATE)
        return FXSAVE_BYTES;
    size_t bytes = MIN_XSAVE_BYTES;
    for (unsigned i = 2, size, offset, flags, reserved; i < 64; i++) {
        if (!(get_used_components(extended) >> i & 1))
            continue;
        if (!component_ends[i]) {
            __cpuid_count(XSAVE_CPUID_LEAF, i, size, offset, flags, reserved);
            component_ends[i] = offset + size;
        }
        bytes = component_ends[i] > bytes ? component_ends[i] : bytes;
    }
    return bytes;
}

size_t processor_get_frame_bytes(const struct extended_registers *extended) {
    return sizeof(struct stub_context) + KERNEL_UCONTEXT_BYTES + get_xsave_bytes(extended) +
           FP_XSTATE_MAGIC2_SIZE;
}

void processor_build_signal_frame(struct stub_frame *frame, uintptr_t address,
                                  const struct processor_registers *registers,
                                  const struct extended_registers *extended) {
    const struct user_regs_struct *saved = &registers->values;
    const uint64_t ordered[] = {saved->r8,
                                saved->r9,
                                saved->r10,
                                saved->r11,
                                saved->r12,
                                saved->r13,
                                saved->r14,
                                saved->r15,
                                saved->rdi,
                                saved->rsi,
                                saved->rbp,
                                saved->rbx,
                                saved->rdx,
                                saved->rax,
                                saved->rcx,
                                saved->rsp,
                                saved->rip,
                                saved->eflags,
                                saved->cs | saved->ss << 48};
    ucontext_t context = {CONTEXT_HAS_XSTATE_AND_SS, .uc_stack.ss_flags = KEEP_ALTERNATE_STACK};
    memcpy(context.uc_mcontext.gregs, ordered, sizeof ordered);
    memcpy(&context.uc_sigmask, &frame->context.signal_mask, sizeof frame->context.signal_mask);
    context.uc_mcontext.fpregs =
        (fpregset_t)(address + sizeof frame->context + KERNEL_UCONTEXT_BYTES);
    memcpy(frame->signal_frame, &context, KERNEL_UCONTEXT_BYTES);

    unsigned char *area = frame->signal_frame + KERNEL_UCONTEXT_BYTES;
    uint32_t area_bytes = (uint32_t)get_xsave_bytes(extended), end_marker = FP_XSTATE_MAGIC2;
    struct _fpx_sw_bytes description = {};
    if (extended->register_set == NT_X86_XSTATE)
        description = (struct _fpx_sw_bytes){FP_XSTATE_MAGIC1, area_bytes + sizeof end_marker,
                                             get_used_components(extended), area_bytes};
    memcpy(area, extended->bytes, area_bytes);
    memcpy(area + XSAVE_DESCRIPTION_OFFSET, &description, sizeof description);
    memcpy(area + area_bytes, &end_marker, sizeof end_marker);
}
#endif
