/* Threads in system calls that a stop would interrupt. Prints "ready", waits for its input to end,
 * and checks that none of them was affected, and that no child appeared. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BYTES = 4 << 20, THREAD_COUNT = 8 };

static int wake[2], stream[2], timed[2], wait_all[2];
static unsigned char sent[BYTES];
static volatile sig_atomic_t sigchld_count;

static void expect_equal(long result, long expected, const char *operation) {
    if (result != expected) {
        printf("FAIL %s returned %ld (%s)\n", operation, result, strerror(errno));
        exit(99);
    }
}

static void *block_in_syscall(void *case_index) {
    struct epoll_event event = {.events = EPOLLIN};
    int epoll_fd = epoll_create1(0);
    char bytes[2];
    sigset_t set;
    switch ((long)case_index) {
    case 0:
        epoll_ctl(epoll_fd, EPOLL_CTL_ADD, wake[0], &event);
        expect_equal(epoll_wait(epoll_fd, &event, 1, -1), 1, "epoll_wait");
        break;
    case 1:
        sigemptyset(&set);
        sigaddset(&set, SIGUSR1);
        expect_equal(sigtimedwait(&set, NULL, &(struct timespec){1000, 0}), SIGUSR1,
                     "sigtimedwait");
        break;
    case 2:
        setsockopt(timed[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1000, 0},
                   sizeof(struct timeval));
        expect_equal(recv(timed[0], bytes, 1, 0), 1, "recv with a timeout");
        break;
    case 3:
        expect_equal(write(stream[1], sent, BYTES), BYTES, "a long write");
        break;
    case 4:
        expect_equal(recv(wait_all[0], bytes, 2, MSG_WAITALL), 2, "recv with MSG_WAITALL");
        expect_equal(memcmp(bytes, "ab", 2), 0, "memcmp of received bytes");
        break;
    case 5:
        expect_equal(read(wake[0], bytes, 1), 0, "read");
        break;
    case 6:
        /* A signal has interrupted the same call before, and its frame is still on the stack. */
        epoll_ctl(epoll_fd, EPOLL_CTL_ADD, wake[0], &event);
        sigfillset(&set);
        sigdelset(&set, SIGUSR1);
        raise(SIGUSR1);
        expect_equal(epoll_pwait(epoll_fd, &event, 1, -1, &set), -1, "an interrupted epoll_pwait");
        expect_equal(epoll_pwait(epoll_fd, &event, 1, -1, &set), 1, "epoll_pwait after a signal");
        break;
    default:
        /* It must time out although the stops are less than 700 ms apart. */
        expect_equal(epoll_wait(epoll_fd, &event, 1, 700), 0, "epoll_wait with a timeout");
        puts("timed out");
        fflush(stdout);
    }
    return NULL;
}

static void count_sigchld(int number) {
    sigchld_count += number == SIGCHLD;
}

int main(void) {
    static unsigned char received[BYTES];
    pthread_t threads[THREAD_COUNT];
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    signal(SIGCHLD, count_sigchld);
    signal(SIGUSR1, count_sigchld);
    for (size_t i = 0; i < BYTES; i++)
        sent[i] = (unsigned char)(i % 251);
    expect_equal(pipe(wake) | pipe(stream) | socketpair(AF_UNIX, SOCK_STREAM, 0, timed) |
                     socketpair(AF_UNIX, SOCK_STREAM, 0, wait_all),
                 0, "setting up");
    expect_equal(write(wait_all[1], "a", 1), 1, "write");
    for (long i = 0; i < THREAD_COUNT; i++)
        pthread_create(&threads[i], NULL, block_in_syscall, (void *)i);
    puts("ready");
    fflush(stdout);

    /* Each byte of input lets the long write get a little further. */
    long received_bytes = 0;
    for (long input_bytes; (input_bytes = read(STDIN_FILENO, &(char){0}, 1)) != 0;) {
        expect_equal(input_bytes, 1, "reading the input");
        received_bytes += read(stream[0], received + received_bytes, 8192);
    }
    while (received_bytes < BYTES)
        received_bytes += read(stream[0], received + received_bytes, BYTES - received_bytes);
    expect_equal(memcmp(sent, received, BYTES), 0, "memcmp of written bytes");
    close(wake[1]);
    pthread_kill(threads[1], SIGUSR1);
    expect_equal(write(timed[1], "t", 1) + write(wait_all[1], "b", 1), 2, "write");
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], NULL);
    expect_equal(sigchld_count, 0, "counting SIGCHLD");
    expect_equal(waitpid(-1, NULL, WNOHANG), -1, "waitpid");
    puts("ok");
    return 0;
}
