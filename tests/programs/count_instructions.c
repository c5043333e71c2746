/* Single-steps one malloc and one free, and prints how many instructions each executes in the
 * library that defines malloc. A landing pad, which some distributions' compilers add, is not
 * counted. */
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STATUS_UNSUPPORTED = 77 };

static void run_child(void) {
    free(malloc(100));
    free(malloc(100));
    if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0)
        _exit(STATUS_UNSUPPORTED);
    raise(SIGSTOP);
    void *block = malloc(100);
    raise(SIGSTOP);
    free(block);
    raise(SIGSTOP);
    _exit(0);
}

static int is_landing_pad(const void *address) {
    const uint32_t endbr64 = 0xfa1e0ff3, bti_c = 0xd503245f;
    return memcmp(address, &endbr64, sizeof endbr64) == 0 ||
           memcmp(address, &bti_c, sizeof bti_c) == 0;
}

/* Steps `child` until its next SIGSTOP. */
static int count_instructions(pid_t child, const void *library_base) {
    for (int count = 0, status;;) {
        siginfo_t trap;
        Dl_info module;
        if (ptrace(PTRACE_SINGLESTEP, child, NULL, NULL) != 0 || waitpid(child, &status, 0) < 0 ||
            ptrace(PTRACE_GETSIGINFO, child, NULL, &trap) != 0)
            exit(1);
        if (trap.si_signo != SIGTRAP)
            return count;
        count += dladdr(trap.si_addr, &module) && module.dli_fbase == library_base &&
                 !is_landing_pad(trap.si_addr);
    }
}

int main(void) {
    Dl_info library;
    int status;
    dladdr(dlsym(RTLD_DEFAULT, "malloc"), &library);
    pid_t child = fork();
    if (child == 0)
        run_child();
    if (waitpid(child, &status, 0) < 0 || !WIFSTOPPED(status))
        return WEXITSTATUS(status);
    int malloc_count = count_instructions(child, library.dli_fbase);
    printf("%d %d\n", malloc_count, count_instructions(child, library.dli_fbase));
    return kill(child, SIGKILL);
}
