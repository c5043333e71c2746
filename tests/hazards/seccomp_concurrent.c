/* Threads install filters at the same time. Each filter denies calls that a tracer needs, among
 * them the one that restores a signal mask. */
#include "sandbox_support.h"

static pthread_barrier_t barrier;
static __thread volatile sig_atomic_t signal_count;

static void count_signal(int signal_number) {
    signal_count += signal_number == SIGUSR1;
}

static void *install_and_signal(void *argument) {
    struct sock_filter rules[] = {LOAD_NUMBER, ON(gettid, SECCOMP_RET_ERRNO | EPERM),
                                  ON(rt_sigprocmask, SECCOMP_RET_ERRNO | EPERM),
                                  OTHERWISE(SECCOMP_RET_ALLOW)};
    long tid = syscall(SYS_gettid);
    pthread_barrier_wait(&barrier);
    install_filter(rules, COUNT_OF(rules));
    CHECK(syscall(SYS_tgkill, getpid(), tid, SIGUSR1) == 0 && signal_count == 1);
    return argument;
}

int main(void) {
    pthread_t threads[4];
    inject_leak();
    signal(SIGUSR1, count_signal);
    pthread_barrier_init(&barrier, NULL, COUNT_OF(threads));
    for (int i = 0; i < COUNT_OF(threads); i++)
        threads[i] = create_thread(install_and_signal, NULL);
    for (int i = 0; i < COUNT_OF(threads); i++)
        join_thread(threads[i]);
    print_text("ok\n");
    return 0;
}
