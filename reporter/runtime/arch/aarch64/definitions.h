/* The constants, types, macros and inline functions of arch.h, which alone includes this file. */
#pragma once
#include "shared/syscalls/interruption.h"

#include <linux/audit.h>
#include <setjmp.h>
#include <sys/auxv.h>
#include <sys/user.h>
#include <unistd.h>

enum {
    ARCH_ADDRESS_BITS = 48,
    ARCH_MAX_PAGE_BYTES = 64 * 1024,
    ARCH_HAS_TLS_ABOVE_THREAD_POINTER = true,
    /* The counter may run at 24 MHz, in one step of which a block can pass to another thread. */
    ARCH_HAS_SLOW_TIMESTAMPS = true,
    ARCH_RED_ZONE_BYTES = 0,
    /* SVE's header, and 32 registers of up to 512 bits. */
    ARCH_VECTOR_REGSET_BYTES = 16 + 32 * 64,
    /* The ptrace stop, and the two in arch_restart_syscall. */
    ARCH_STOPS_PER_RESTART = 3,
};
#define ARCH_NAME "aarch64"
#define ARCH_AUDIT_ID AUDIT_ARCH_AARCH64
#define ARCH_VECTOR_REGSET (getauxval(AT_HWCAP) & HWCAP_SVE ? NT_ARM_SVE : NT_PRFPREG)

struct thread_registers {
    struct user_regs_struct values;
    uint64_t thread_pointer;
    /* d8 to d15 are callee-saved, and compilers spill general registers to them. */
    uint64_t saved_vectors[8];
    uint64_t blocked_sp; /* if the thread was blocked when it was seized; otherwise 0 */
    /* Inferred from the instructions around pc: the kernel does not report it at a stop. */
    long syscall_number;
    bool is_syscall_rewound; /* pc is at the call's instruction, and x0 is its first argument */
};

struct fp_control {
    uint64_t control, status;
};

/* clang has no __builtin_setjmp here. These libc functions make no system call. */
typedef jmp_buf arch_jump_buffer;
#define ARCH_SET_JUMP(buffer) _setjmp(buffer)
#define ARCH_LONG_JUMP(buffer) _longjmp(buffer, 1)

#define ARCH_PREFETCH_FOR_WRITE(address, offset) \
    __asm__("prfm pstl1keep, [%0, %1]" : : "r"(address), "i"(offset))

/* Defines a global function in assembly, since GCC has no naked functions here. `hint 34` is the
 * landing pad `bti c`, which a processor without branch target identification ignores. */
#define DEFINE_ASSEMBLY_FUNCTION(name, body)                                                      \
    __asm__(".pushsection .text\n.balign 4\n.globl " #name "\n.type " #name ", %function\n" #name \
            ":\n.cfi_startproc\nhint 34\n" body "\n.cfi_endproc\n"                                \
            ".size " #name ", . - " #name "\n.popsection")

/* The tail call uses x16, which `bti c` accepts. */
#define ARCH_DEFINE_SYSCALL_ENTRY(handler)                          \
    DEFINE_ASSEMBLY_FUNCTION(syscall, "stp x29, x30, [sp, -80]!\n"  \
                                      ".cfi_def_cfa_offset 80\n"    \
                                      ".cfi_offset x29, -80\n"      \
                                      ".cfi_offset x30, -72\n"      \
                                      "stp x0, x1, [sp, 16]\n"      \
                                      "stp x2, x3, [sp, 32]\n"      \
                                      "stp x4, x5, [sp, 48]\n"      \
                                      "stp x6, x30, [sp, 64]\n"     \
                                      "add x0, sp, 16\n"            \
                                      "mov x1, x29\n"               \
                                      "mov x29, sp\n"               \
                                      "bl " #handler "\n"           \
                                      "mov x16, x1\n"               \
                                      "cbz x16, 1f\n"               \
                                      "ldp x0, x1, [sp, 16]\n"      \
                                      "ldp x2, x3, [sp, 32]\n"      \
                                      "ldp x4, x5, [sp, 48]\n"      \
                                      "ldr x6, [sp, 64]\n"          \
                                      "1: ldp x29, x30, [sp], 80\n" \
                                      ".cfi_def_cfa_offset 0\n"     \
                                      ".cfi_restore x29\n"          \
                                      ".cfi_restore x30\n"          \
                                      "cbz x16, 2f\n"               \
                                      "br x16\n"                    \
                                      "2: ret")

static inline long arch_make_syscall(long number, long a, long b, long c, long d, long e, long f) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
                     x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e,
                     x5 __asm__("x5") = f;
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
}

/* libc returns a variable of the loader's, which is set before any hook can run. As a shift, the
 * result lets the compiler avoid divisions. */
static inline size_t arch_get_page_bytes(void) {
    return (size_t)1 << __builtin_ctz((unsigned)getpagesize());
}

static inline uintptr_t arch_strip_pointer_tag(uintptr_t pointer) {
    return pointer << 8 >> 8;
}

/* The instruction is `msr tco, 1`, which exists only with the memory tagging extension. */
static inline void arch_disable_tag_checks(void) {
    if (getauxval(AT_HWCAP2) & HWCAP2_MTE)
        __asm__ volatile(".inst 0xd503419f" ::: "memory");
}

/* Without the barrier, the counter may be read before the load that received a block from another
 * thread, and a free would be older than its allocation. */
static inline uint64_t arch_read_timestamp(void) {
    uint64_t timestamp;
    __asm__ volatile("isb\nmrs %0, cntvct_el0" : "=r"(timestamp));
    return timestamp;
}

static inline uint64_t arch_get_timestamps_per_ms(void) {
    uint64_t frequency;
    __asm__("mrs %0, cntfrq_el0" : "=r"(frequency));
    return frequency / 1000;
}

static inline void arch_serialize_timestamp(void) {
    __asm__ volatile("isb" ::: "memory");
}

/* `yield` takes no time on most processors. */
static inline void arch_pause_spin(void) {
    __asm__ volatile("isb");
}

/* From an atomic load, GCC generates two more instructions. */
static inline unsigned arch_load_relaxed_byte(const _Atomic uint8_t *address) {
    unsigned value;
    __asm__ volatile("ldrb %w0, %1" : "=r"(value) : "m"(*(const uint8_t *)address));
    return value;
}

/* GCC would compare and subtract separately. */
static inline bool arch_try_subtract(uint64_t *counter, uint64_t amount) {
    uint64_t remainder;
    __asm__ goto("subs %0, %1, %2\nb.ls %l[too_large]"
                 : "=r"(remainder)
                 : "r"(*counter), "r"(amount)
                 : "cc"
                 : too_large);
    *counter = remainder;
    return true;
too_large:
    return false;
}

/* Both operands are in one aligned pair, which takes two instructions to load instead of four. */
[[gnu::visibility("hidden")]] extern struct malloc_operands {
    alignas(4096) uintptr_t counter_offset; /* from the thread pointer */
    malloc_function *function;
} malloc_operands;

static inline bool arch_try_fast_malloc(uint64_t *, size_t size, malloc_function *const *,
                                        malloc_function **function) {
    uintptr_t offset;
    register malloc_function *target __asm__("x16"); /* which GCC uses for tail calls */
    __asm__("adrp %0, %2\nldp %0, %1, [%0]" : "=r"(offset), "=r"(target) : "S"(&malloc_operands));
    *function = target;
    return arch_try_subtract((uint64_t *)((char *)__builtin_thread_pointer() + offset), size);
}

static inline void arch_prepare_malloc(const uint64_t *counter, malloc_function *function) {
    malloc_operands.function = function;
    malloc_operands.counter_offset = (uintptr_t)counter - (uintptr_t)__builtin_thread_pointer();
}

static inline void arch_restore_fp_control(struct fp_control state) {
    __asm__ volatile("msr fpcr, %0\nmsr fpsr, %1"
                     :
                     : "r"(state.control), "r"(state.status)
                     : "memory");
}

static inline struct fp_control arch_reset_fp_control(void) {
    struct fp_control previous;
    __asm__ volatile("mrs %0, fpcr\nmrs %1, fpsr\nmsr fpcr, xzr"
                     : "=r"(previous.control), "=r"(previous.status)
                     :
                     : "memory");
    return previous;
}

static inline bool arch_is_import_relocation(const Elf64_Rela *relocation) {
    uint64_t type = ELF64_R_TYPE(relocation->r_info);
    return type == R_AARCH64_JUMP_SLOT ||
           ((type == R_AARCH64_GLOB_DAT || type == R_AARCH64_ABS64) && relocation->r_addend == 0 &&
            relocation->r_offset % 8 == 0);
}

static inline uintptr_t arch_get_instruction_pointer(const struct thread_registers *registers) {
    return registers->values.pc;
}

static inline uintptr_t arch_get_stack_pointer(const struct thread_registers *registers) {
    return registers->values.sp;
}

static inline uintptr_t arch_get_thread_pointer(const struct thread_registers *registers) {
    return registers->thread_pointer;
}

static inline long arch_get_syscall_number(const struct thread_registers *registers) {
    return registers->syscall_number;
}

static inline long arch_get_syscall_result(const struct thread_registers *registers) {
    return registers->is_syscall_rewound ? -RESTART_UNLESS_HANDLED
                                         : (long)registers->values.regs[0];
}

static inline void arch_set_syscall_result(struct thread_registers *registers, long result) {
    registers->values.regs[0] = (uint64_t)result;
}
