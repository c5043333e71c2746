/* Stop-the-world as in a garbage collector: a signal handler suspends one thread, and another calls
 * mmap before resuming it. The thread is in its first malloc, or in a fork that waits for a lock.
 */
#include "hazard_support.h"
#include <semaphore.h>

static sem_t suspended, resumed, flushing, may_return;

static void wait_for_semaphore(sem_t *semaphore) {
    /* NOLINTNEXTLINE(bugprone-signal-handler): collectors do this, and glibc allows it. */
    while (sem_wait(semaphore) != 0)
        continue;
}

static void suspend_thread(int signal_number) {
    (void)signal_number;
    sem_post(&suspended);
    wait_for_semaphore(&resumed);
}

static NOINLINE void map_while_suspended(void) {
    wait_for_semaphore(&suspended);
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED && munmap(page, 4096) == 0);
    sem_post(&resumed);
    sem_post(&may_return);
}

static void *allocate_with_timer(void *delay_ns) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1};
    event._sigev_un._tid = gettid();
    timer_t timer;
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = (long)delay_ns}, NULL);
    allocate_and_free(6);
    wait_for_semaphore(&may_return);
    timer_delete(timer);
    return NULL;
}

static ssize_t write_when_allowed(void *cookie, const char *bytes, size_t length) {
    (void)cookie, (void)bytes;
    sem_post(&flushing);
    wait_for_semaphore(&may_return);
    return (ssize_t)length;
}

/* Holds the lock of stdio's list, which fork takes after its handlers have run. */
static void *flush_all(void *stream) {
    fputc('x', stream);
    fflush(NULL);
    return NULL;
}

static void *fork_and_check_mask(void *argument) {
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR2);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    pid_t child = fork();
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    CHECK(sigismember(&mask, SIGUSR2) && !sigismember(&mask, SIGUSR1));
    if (child == 0)
        _exit(0);
    CHECK(wait_for_child(child) == 0);
    return argument;
}

int main(void) {
    signal(SIGUSR1, suspend_thread);
    sem_t *semaphores[] = {&suspended, &resumed, &flushing, &may_return};
    for (int i = 0; i < COUNT_OF(semaphores); i++)
        sem_init(semaphores[i], 0, 0);
    for (long delay_ns = 2000; delay_ns < 200000; delay_ns += 2000) {
        pthread_t thread = create_thread(allocate_with_timer, (void *)delay_ns);
        map_while_suspended();
        join_thread(thread);
    }

    pthread_t flusher = create_thread(
        flush_all, fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_when_allowed}));
    wait_for_semaphore(&flushing);
    pthread_t forker = create_thread(fork_and_check_mask, NULL);
    sleep_ms(50);
    pthread_kill(forker, SIGUSR1);
    map_while_suspended();
    join_thread(flusher);
    join_thread(forker);
    inject_leak();
    print_text("ok\n");
    return 0;
}
