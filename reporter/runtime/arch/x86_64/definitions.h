/* The constants, types, macros and inline functions of arch.h, which alone includes this file. */
#pragma once
#include <linux/audit.h>
#include <sys/user.h>

enum {
    ARCH_ADDRESS_BITS = 47,
    ARCH_MAX_PAGE_BYTES = 4096,
    ARCH_HAS_TLS_ABOVE_THREAD_POINTER = false,
    ARCH_STOPS_PER_RESTART = 1,
    ARCH_HAS_SLOW_TIMESTAMPS = false,
    ARCH_RED_ZONE_BYTES = 128,
    /* The part of an XSAVE area that holds the vector registers, up to those of AVX-512. */
    ARCH_VECTOR_REGSET = NT_X86_XSTATE,
    ARCH_VECTOR_REGSET_BYTES = 2688,
};
#define ARCH_NAME "x86_64"
#define ARCH_AUDIT_ID AUDIT_ARCH_X86_64

struct thread_registers {
    struct user_regs_struct values;
};

struct fp_control {
    unsigned mxcsr;
};

typedef void *arch_jump_buffer[5];
#define ARCH_SET_JUMP(buffer) __builtin_setjmp(buffer)
#define ARCH_LONG_JUMP(buffer) __builtin_longjmp(buffer, 1)

#define ARCH_PREFETCH_FOR_WRITE(address, offset) \
    __asm__("prefetchw %c1(%0)" : : "r"(address), "i"(offset))

#define ARCH_DEFINE_SYSCALL_ENTRY(handler)                               \
    [[gnu::naked, gnu::visibility("default")]] long syscall(long, ...) { \
        __asm__("push 8(%rsp); .cfi_adjust_cfa_offset 8\n"               \
                ".irp register, r9, r8, rcx, rdx, rsi, rdi\n"            \
                "push %\\register; .cfi_adjust_cfa_offset 8\n"           \
                ".endr\n"                                                \
                "mov %rsp, %rdi\n"                                       \
                "mov %rbp, %rsi\n"                                       \
                "call " #handler "\n"                                    \
                "mov %rdx, %r11\n"                                       \
                ".irp register, rdi, rsi, rdx, rcx, r8, r9, r10\n"       \
                "pop %\\register; .cfi_adjust_cfa_offset -8\n"           \
                ".endr\n"                                                \
                "test %r11, %r11\n"                                      \
                "jz 1f\n"                                                \
                "jmp *%r11\n"                                            \
                "1: ret");                                               \
    }

static inline long arch_make_syscall(long number, long a, long b, long c, long d, long e, long f) {
    register long fourth __asm__("r10") = d;
    register long fifth __asm__("r8") = e;
    register long sixth __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
                     : "rcx", "r11", "memory");
    return number;
}

static inline size_t arch_get_page_bytes(void) {
    return ARCH_MAX_PAGE_BYTES;
}

static inline uintptr_t arch_strip_pointer_tag(uintptr_t pointer) {
    return pointer;
}

static inline void arch_disable_tag_checks(void) {}

static inline uint64_t arch_read_timestamp(void) {
    return __builtin_ia32_rdtsc();
}

static inline uint64_t arch_get_timestamps_per_ms(void) {
    return 3'000'000;
}

static inline void arch_serialize_timestamp(void) {
    __builtin_ia32_lfence();
}

static inline void arch_pause_spin(void) {
    __builtin_ia32_pause();
}

static inline unsigned arch_load_relaxed_byte(const _Atomic uint8_t *address) {
    return atomic_load_explicit(address, memory_order_relaxed);
}

static inline bool arch_try_subtract(uint64_t *counter, uint64_t amount) {
    if (__builtin_expect(amount >= *counter, 0))
        return false;
    /* With this barrier, the comparison and the subtraction each take a memory operand. */
    __asm__("" : "+m"(*counter));
    *counter -= amount;
    return true;
}

static inline bool arch_try_fast_malloc(uint64_t *counter, size_t size,
                                        malloc_function *const *source,
                                        malloc_function **function) {
    if (!arch_try_subtract(counter, size))
        return false;
    *function = *source;
    return true;
}

static inline void arch_prepare_malloc(const uint64_t *, malloc_function *) {}

static inline struct fp_control arch_reset_fp_control(void) {
    enum { DEFAULT_MXCSR = 0x1f80 };
    struct fp_control previous = {__builtin_ia32_stmxcsr()};
    __builtin_ia32_ldmxcsr(DEFAULT_MXCSR);
    return previous;
}

static inline void arch_restore_fp_control(struct fp_control state) {
    __builtin_ia32_ldmxcsr(state.mxcsr);
}

static inline bool arch_is_import_relocation(const Elf64_Rela *relocation) {
    uint64_t type = ELF64_R_TYPE(relocation->r_info);
    return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT ||
           (type == R_X86_64_64 && relocation->r_addend == 0 && relocation->r_offset % 8 == 0);
}

static inline uintptr_t arch_get_instruction_pointer(const struct thread_registers *registers) {
    return registers->values.rip;
}

static inline uintptr_t arch_get_stack_pointer(const struct thread_registers *registers) {
    return registers->values.rsp;
}

static inline uintptr_t arch_get_thread_pointer(const struct thread_registers *registers) {
    return registers->values.fs_base;
}

static inline long arch_get_syscall_number(const struct thread_registers *registers) {
    return (long)registers->values.orig_rax;
}

static inline long arch_get_syscall_result(const struct thread_registers *registers) {
    return (long)registers->values.rax;
}

static inline void arch_set_syscall_result(struct thread_registers *registers, long result) {
    registers->values.rax = (uint64_t)result;
}
