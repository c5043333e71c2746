/* Forks in each way that runs no fork handler, one inside the other, while other threads
 * allocate. No child may hang, or write to its parent's trace; the innermost makes the leak. */
#include "sandbox_support.h"

static int run_innermost_child(void *unused) {
    (void)unused;
    allocate_and_free(100);
    pid_t pid = (pid_t)MAKE_RAW_SYSCALL(SYS_clone, SIGCHLD);
    if (pid == 0) {
        allocate_and_free(300);
        inject_leak();
        syscall(SYS_exit_group, 5);
    }
    return wait_for_child(pid);
}

static int fork_by_clone(void) {
    enum { STACK = 256 * 1024 };
    allocate_and_free(100);
    return wait_for_child(
        clone(run_innermost_child, (char *)map_guarded_stack(STACK) + STACK, SIGCHLD, NULL));
}

static int fork_by_syscall(void) {
    allocate_and_free(100);
    pid_t pid = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (pid == 0)
        _exit(fork_by_clone());
    return wait_for_child(pid);
}

int main(void) {
    int stop = 0;
    pthread_t allocating_thread = create_thread(allocate_until_stopped, &stop);
    for (int i = 0; i < 20; i++) {
        pid_t pid = i % 2 ? _Fork() : (pid_t)MAKE_RAW_SYSCALL(SYS_clone, SIGCHLD);
        if (pid == 0) {
            munmap(map_guarded_stack(4096), 4096);
            _exit(i);
        }
        CHECK(wait_for_child(pid) == i);
    }
    STORE(stop, 1);
    join_thread(allocating_thread);
    pid_t pid = _Fork();
    if (pid == 0)
        _exit(fork_by_syscall());
    CHECK(wait_for_child(pid) == 5);
    print_text("ok\n");
    return 0;
}
