/* Creating threads, switching stacks and installing signal handlers without libc. */
#include "runtime/arch/arch.h"

#include <stddef.h>
#include <sys/syscall.h>

/* The start of the block that %fs points to, as the ABI and the compiler define it. */
struct thread_block {
    const struct thread_block *self;
    void *dtv;
    const struct thread_block *descriptor; /* the result of pthread_self */
    uintptr_t unused[2];
    uintptr_t stack_guard;
};

void arch_initialize_thread_block(void *thread_block) {
    const struct thread_block *creator = __builtin_thread_pointer();
    struct thread_block *block = thread_block;
    block->self = block->descriptor = block;
    block->stack_guard = creator->stack_guard;
}

long arch_clone_thread(long flags, void *stack_top, void *tid, void *thread_block,
                       void (*entry)(void (*)(void)), void (*body)(void)) {
    long result = SYS_clone;
    register void *child_tid __asm__("r10") = tid;
    register void *thread_pointer __asm__("r8") = thread_block;
    register void *argument __asm__("r9") = (void *)body;
    /* The null return address ends a debugger's backtrace. */
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "xor %%ebp, %%ebp\n"
                     "mov %%r9, %%rdi\n"
                     "push %%rbp\n"
                     "jmp *%%rbx\n"
                     "1:"
                     : "+a"(result)
                     : "D"(flags), "S"(stack_top), "d"(tid), "r"(child_tid), "r"(thread_pointer),
                       "r"(argument), "b"(entry)
                     : "rcx", "r11", "memory");
    return result;
}

[[gnu::naked]] bool arch_call_on_stack(void (*)(void *), void *, void *,
                                       bool (*)(void (*)(void *), void *)) {
    __asm__("push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16\n"
            "mov %rsp, %rbp; .cfi_def_cfa_register %rbp\n"
            "mov %rdx, %rsp\n"
            "call *%rcx\n"
            "leave; .cfi_def_cfa %rsp, 8\n"
            "ret");
}

[[gnu::naked]] static void return_from_signal(void) {
    __asm__("mov $15, %eax\n syscall"); /* rt_sigreturn */
}

struct kernel_sigaction arch_make_sigaction(void (*handler)(int, siginfo_t *, void *)) {
    enum { SA_HAS_RESTORER = 0x04000000 };
    return (struct kernel_sigaction){handler, SA_SIGINFO | SA_HAS_RESTORER, return_from_signal};
}
