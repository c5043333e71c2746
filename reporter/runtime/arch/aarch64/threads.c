/* Creating threads, switching stacks and installing signal handlers without libc. */
#include "runtime/arch/arch.h"

#include <sys/syscall.h>

/* The initial offset is that of the thread block's reserved word, which is 0. */
struct malloc_operands malloc_operands = {sizeof(uintptr_t)};

/* The thread pointer is a register of its own, and the stack guard is a global variable. */
void arch_initialize_thread_block(void *) {}

long arch_clone_thread(long flags, void *stack_top, void *tid, void *thread_block,
                       void (*entry)(void (*)(void)), void (*body)(void)) {
    register long result __asm__("x0") = flags, number __asm__("x8") = SYS_clone;
    register void *stack __asm__("x1") = stack_top, *parent_tid __asm__("x2") = tid,
                         *thread_pointer __asm__("x3") = thread_block,
                         *child_tid __asm__("x4") = tid, *target __asm__("x16") = (void *)entry;
    /* The null return address ends a debugger's backtrace. A `bti c` accepts a jump through x16. */
    __asm__ volatile("svc 0\n"
                     "cbnz x0, 1f\n"
                     "mov x0, %[body]\n"
                     "mov x29, xzr\n"
                     "mov x30, xzr\n"
                     "br x16\n"
                     "1:"
                     : "+&r"(result)
                     : "r"(number), "r"(stack), "r"(parent_tid), "r"(thread_pointer),
                       "r"(child_tid), "r"(target), [body] "r"(body)
                     : "memory");
    return result;
}

DEFINE_ASSEMBLY_FUNCTION(arch_call_on_stack, ".hidden arch_call_on_stack\n"
                                             "stp x29, x30, [sp, -16]!\n"
                                             ".cfi_def_cfa_offset 16\n"
                                             ".cfi_offset x29, -16\n"
                                             ".cfi_offset x30, -8\n"
                                             "mov x29, sp\n"
                                             ".cfi_def_cfa_register x29\n"
                                             "mov sp, x2\n"
                                             "blr x3\n"
                                             "mov sp, x29\n"
                                             "ldp x29, x30, [sp], 16\n"
                                             ".cfi_def_cfa sp, 0\n"
                                             ".cfi_restore x29\n"
                                             ".cfi_restore x30\n"
                                             "ret");

/* Without a restorer, a handler returns to the vDSO's. */
struct kernel_sigaction arch_make_sigaction(void (*handler)(int, siginfo_t *, void *)) {
    return (struct kernel_sigaction){handler, SA_SIGINFO};
}
