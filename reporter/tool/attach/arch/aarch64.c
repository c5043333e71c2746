#include "tool/attach/arch/register_sets.h"

#ifdef __aarch64__
#include "runtime/arch/aarch64/interrupted_syscall.h"
#include "tool/support/system_call.h"

#include <linux/futex.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

constexpr uint32_t LOAD_SIGRETURN_NUMBER = 0xd2801168; /* mov x8, #139 */

enum {
    INSTRUCTION_BYTES = 4,
    LINK_REGISTER = 30,
    BRANCH_TYPE_BITS = 3 << 10, /* of PSTATE */
    /* NT_ARM_SSVE, NT_ARM_ZA and NT_ARM_GCS, which older headers lack. */
    STREAMING_SVE_REGISTER_SET = 0x40b,
    MATRIX_REGISTER_SET = 0x40c,
    SHADOW_STACK_REGISTER_SET = 0x410,
    HAS_SVE_LAYOUT = 1,
};
static_assert(sizeof(struct stub_context) + sizeof(siginfo_t) +
                  offsetof(ucontext_t, uc_mcontext.regs) ==
              392);
static_assert(STUB_SIGNAL == 23 && SIG_SETMASK == 2);

/* The start of the SVE and SME register sets. The registers follow as in a signal frame. */
struct scalable_header {
    uint32_t bytes, max_bytes;
    uint16_t vector_bytes, max_vector_bytes, flags, reserved;
};

/* x19 is the stub_context. At stub_start, x16 is the function. At stub_transfer, x20 is the number
 * of bytes transferred earlier. */
__asm__(".pushsection .rodata\n"
        ".balign 4\n"
        ".globl stub_start, stub_returned, stub_transfer, stub_end\n"
        "stub_start:\n"
        "    ldp x20, x21, [x19]\n"
        "    ldr w22, [x20]; ldr x23, [x21]\n"    /* save errno and dlerror's state */
        "    ldr x9, [x19, #16]; str x9, [x21]\n" /* and replace the latter */
        "    blr x16\n"
        "    ldr w9, [x20]; stp x0, x9, [x19, #56]; str w22, [x20]\n"
        "    ldr x9, [x21]; str x9, [x19, #16]; str x23, [x21]\n"
        "    mov sp, x19\n"
        "    ldp x0, x1, [x19, #24]; mov x2, #23\n"
        "    mov x8, #131; svc #0\n" /* tgkill */
        "stub_returned:\n"
        "    ldr x9, [x19, #48]; cbz x9, 2f\n"
        "    mov x0, #2; add x1, x19, #40; mov x2, #0; mov x3, #8\n"
        "    mov x8, #135; svc #0\n" /* rt_sigprocmask */
        "    mov x8, #128; svc #0\n" /* restart_syscall */
        "    b 1f\n"
        "stub_transfer:\n"
        "    svc #0\n"
        "    bic x0, x0, x0, asr #63; add x0, x0, x20\n"
        "1:  str x0, [x19, #392]\n"
        "2:  add sp, x19, #80\n"
        "    mov x8, #139; svc #0\n" /* rt_sigreturn */
        "stub_end:\n"
        ".popsection");

bool processor_read_registers(pid_t tid, struct processor_registers *registers) {
    struct user_regs_struct *values = &registers->values;
    return register_set_read(tid, NT_PRSTATUS, values, sizeof *values) == sizeof *values &&
           register_set_read(tid, NT_ARM_TLS, &registers->thread_pointer, sizeof(uintptr_t)) > 0;
}

/* Returns zeros if the processor has no such registers. */
static struct scalable_header read_scalable_header(pid_t tid, int register_set) {
    struct scalable_header header = {};
    register_set_read(tid, register_set, &header, sizeof header);
    return header;
}

static size_t get_sve_record_bytes(size_t vector_bytes) {
    return (SVE_SIG_CONTEXT_SIZE(vector_bytes / __SVE_VQ_BYTES) + 15) / 16 * 16;
}

bool processor_read_extended(pid_t tid, struct extended_registers *extended) {
    if (read_scalable_header(tid, STREAMING_SVE_REGISTER_SET).flags & HAS_SVE_LAYOUT ||
        read_scalable_header(tid, MATRIX_REGISTER_SET).bytes > sizeof(struct scalable_header))
        return false;
    struct scalable_header sve = read_scalable_header(tid, NT_ARM_SVE);
    if (!(sve.flags & HAS_SVE_LAYOUT))
        return register_set_read_extended(tid, NT_PRFPREG, extended);
    /* Vectors of more than 512 bits would need a second part of the signal frame. */
    size_t record_bytes = sizeof(struct fpsimd_context) + get_sve_record_bytes(sve.vector_bytes);
    return record_bytes < sizeof((mcontext_t){}.__reserved) &&
           register_set_read_extended(tid, NT_ARM_SVE, extended);
}

bool processor_has_shadow_stack(pid_t tid) {
    uint64_t state[3] = {}; /* the enabled features come first */
    register_set_read(tid, SHADOW_STACK_REGISTER_SET, state, sizeof state);
    return state[0] & 1;
}

static bool has_relative_timeout(const struct syscall_state *call) {
    return call->number == SYS_nanosleep || call->number == SYS_restart_syscall ||
           (call->number == SYS_clock_nanosleep && !(call->arguments[1] & TIMER_ABSTIME)) ||
           (call->number == SYS_futex && (call->arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAIT &&
            call->arguments[3]);
}

/* If the kernel restarts the call, only it knows which kind of restart is needed. */
struct syscall_state processor_find_syscall(pid_t tid, struct processor_registers *registers,
                                            uintptr_t blocked_ip) {
    struct user_regs_struct *values = &registers->values;
    const struct tracee tracee = {tid, .invoke = system_call_invoke};
    struct syscall_state call = {(long)values->regs[8], (long)values->regs[0]};
    memcpy(call.arguments, values->regs, sizeof call.arguments);
    if (values->pc + INSTRUCTION_BYTES == blocked_ip &&
        is_syscall_instruction(&tracee, values->pc)) {
        values->pc = blocked_ip;
        call.result = has_relative_timeout(&call) ? -RESTART_WITH_BLOCK : -RESTART_IF_REQUESTED;
    } else if (!is_syscall_instruction(&tracee, values->pc - INSTRUCTION_BYTES) ||
               (values->pc != blocked_ip && matches_signal_frame(&tracee, values)) ||
               !read_original_x0(&tracee, &call.arguments[0])) {
        call.number = -1;
    }
    return call;
}

uintptr_t processor_get_ip(const struct processor_registers *registers) {
    return registers->values.pc;
}

uintptr_t processor_get_sp(const struct processor_registers *registers) {
    return registers->values.sp;
}

unsigned processor_get_dwarf_registers(const struct processor_registers *registers,
                                       uint64_t values[MAX_DWARF_REGISTERS]) {
    memcpy(values, registers->values.regs, sizeof registers->values.regs);
    values[LINK_REGISTER] = processor_strip_address(values[LINK_REGISTER]);
    values[LINK_REGISTER + 1] = registers->values.sp;
    return MAX_DWARF_REGISTERS;
}

uintptr_t processor_strip_address(uintptr_t address) {
    register uintptr_t link __asm__("x30") = address;
    __asm__("hint #7" : "+r"(link)); /* xpaclri, a no-op without pointer authentication */
    return link;
}

bool processor_is_sigreturn(const unsigned char code[SIGRETURN_CODE_BYTES]) {
    const uint32_t trampoline[] = {LOAD_SIGRETURN_NUMBER, SYSCALL_INSTRUCTION};
    return memcmp(code, trampoline, sizeof trampoline) == 0;
}

void processor_set_syscall_result(struct processor_registers *registers, long result) {
    registers->values.regs[0] = (uint64_t)result;
}

static void prepare_jump(struct user_regs_struct *values, uintptr_t address,
                         const uintptr_t arguments[6]) {
    values->pc = address;
    values->pstate &= ~(uint64_t)BRANCH_TYPE_BITS;
    memcpy(values->regs, arguments, 6 * sizeof *arguments);
}

void processor_prepare_restart(struct processor_registers *registers,
                               const struct syscall_state *call) {
    prepare_jump(&registers->values, registers->values.pc - INSTRUCTION_BYTES, call->arguments);
    registers->values.regs[8] = (uint64_t)call->number;
}

void processor_prepare_transfer(struct processor_registers *registers, uintptr_t stub,
                                uintptr_t frame, const struct syscall_state *call) {
    struct user_regs_struct *values = &registers->values;
    prepare_jump(values, stub + stub_get_offset(stub_transfer), call->arguments);
    values->regs[8] = (uint64_t)call->number;
    values->sp = values->regs[19] = frame;
    values->regs[20] = (uint64_t)call->result;
}

void processor_prepare_call(struct processor_registers *registers, uintptr_t stub, uintptr_t frame,
                            uintptr_t stack_top, uintptr_t function, const uintptr_t arguments[6]) {
    struct user_regs_struct *values = &registers->values;
    prepare_jump(values, stub, arguments);
    values->regs[16] = function;
    values->regs[19] = frame;
    values->regs[29] = 0;
    values->sp = stack_top;
}

size_t processor_get_frame_bytes(const struct extended_registers *) {
    return sizeof(struct stub_context) + sizeof(siginfo_t) + sizeof(ucontext_t);
}

/* With an SVE record, the kernel takes only the status and control registers from the other. */
static void build_vector_records(unsigned char *records,
                                 const struct extended_registers *extended) {
    struct fpsimd_context simd = {{FPSIMD_MAGIC, sizeof simd}};
    size_t status_offset = sizeof simd.vregs;
    if (extended->register_set == NT_ARM_SVE) {
        struct scalable_header header;
        memcpy(&header, extended->bytes, sizeof header);
        status_offset = get_sve_record_bytes(header.vector_bytes);
        struct sve_context sve = {{SVE_MAGIC, (uint32_t)status_offset}, header.vector_bytes};
        memcpy(records + sizeof simd, extended->bytes, status_offset);
        memcpy(records + sizeof simd, &sve, sizeof sve);
    } else {
        memcpy(simd.vregs, extended->bytes, sizeof simd.vregs);
    }
    memcpy(&simd.fpsr, extended->bytes + status_offset, sizeof simd.fpsr);
    memcpy(&simd.fpcr, extended->bytes + status_offset + sizeof simd.fpsr, sizeof simd.fpcr);
    memcpy(records, &simd, sizeof simd);
}

void processor_build_signal_frame(struct stub_frame *frame, uintptr_t,
                                  const struct processor_registers *registers,
                                  const struct extended_registers *extended) {
    const struct user_regs_struct *saved = &registers->values;
    ucontext_t context = {
        .uc_stack.ss_flags = KEEP_ALTERNATE_STACK,
        .uc_mcontext = {.sp = saved->sp, .pc = saved->pc, .pstate = saved->pstate}};
    memcpy(context.uc_mcontext.regs, saved->regs, sizeof saved->regs);
    memcpy(&context.uc_sigmask, &frame->context.signal_mask, sizeof frame->context.signal_mask);
    build_vector_records(context.uc_mcontext.__reserved, extended);
    memcpy(frame->signal_frame + sizeof(siginfo_t), &context, sizeof context);
}
#endif
