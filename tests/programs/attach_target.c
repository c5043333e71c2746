/* A process to attach to. Usage: attach_target MODE [ARGUMENT]. Prints "ready", and then "ok" if
 * nothing disturbed it by the end of its input.
 *
 *   serve         for each line of input, leaks that many blocks and prints "leaked N"
 *   grow KIND     for each line, leaks ("leak"), replaces a cache's entries ("cache"), or "both"
 *   busy          serves, beside threads that allocate and make system calls
 *   allocate      serves and allocates in one thread, which never blocks
 *   exec          leaks 3 blocks after a line of input, and executes cat
 *   wait CALL     blocks in one system call, which a child process completes
 *   later CALL    the same, after a line of input
 *   filtered CALL the same, under a harmless seccomp filter
 *   compute       keeps values in vector registers
 *   inside PLACE  waits for one line at an unsafe point, prints "left", and then serves
 *   seccomp KIND  installs a filter, and serves
 */
/* flags: -frounding-math -lm */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

enum { LEAK_BYTES = 1000, TRANSFER_BYTES = 1 << 20, SLEEP_MS = 1500 };

static const char *argument = "";
static volatile sig_atomic_t has_input_ended, handled_count;
static unsigned char sent[TRANSFER_BYTES], received[TRANSFER_BYTES];

static void expect_equal(long result, long expected, const char *operation) {
    if (result != expected) {
        printf("FAIL %s gave %ld, not %ld (%s)\n", operation, result, expected, strerror(errno));
        exit(99);
    }
}

static int is_argument(const char *name) {
    return strcmp(argument, name) == 0;
}

static long read_time_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void wait_for_end_of_input(void) {
    while (read(STDIN_FILENO, &(char){0}, 1) > 0)
        continue;
}

__attribute__((noinline, noclone)) static void leak_blocks(long count) {
    for (long i = 0; i < count; i++)
        memset(malloc(LEAK_BYTES), 1, LEAK_BYTES);
}

/* Returns 0 at the end of the input. */
static int serve_request(void) {
    char line[32] = "";
    long length = read(STDIN_FILENO, line, sizeof line - 1);
    if (length < 0 && errno == EAGAIN)
        return 1;
    expect_equal(length >= 0, 1, "reading a request");
    if (length == 0)
        return 0;
    long count = strtol(line, NULL, 10);
    leak_blocks(count);
    printf("leaked %ld\n", count);
    return 1;
}

static void serve(void) {
    puts("ready");
    while (serve_request())
        continue;
}

static void allocate_blocks(unsigned *seed) {
    unsigned char *blocks[64];
    for (int i = 0; i < 64; i++) {
        *seed = *seed * 1103515245 + 12345;
        blocks[i] = malloc(1 + (*seed >> 16) % 4000);
        *blocks[i] = (unsigned char)i;
    }
    for (int i = 0; i < 64; i++) {
        expect_equal(*blocks[i], i, "reading a block");
        free(blocks[i]);
    }
}

static void serve_without_blocking(void) {
    fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK);
    puts("ready");
    for (unsigned seed = 1; serve_request();)
        for (int i = 0; i < 100; i++)
            allocate_blocks(&seed);
}

enum { CACHE_ENTRY_COUNT = 4000, CACHE_ENTRY_BYTES = 10000 };

__attribute__((noinline, noclone)) static void replace_entry(void) {
    static void *entries[CACHE_ENTRY_COUNT];
    static size_t count;
    void **entry = &entries[count++ % CACHE_ENTRY_COUNT];
    free(*entry);
    *entry = memset(malloc(CACHE_ENTRY_BYTES), 1, CACHE_ENTRY_BYTES);
}

/* A line has a number of steps, each of which takes 4 ms. The cache has 40 MB, and a step replaces
 * 100 kB of it, or leaks 400 kB. */
static void grow_steadily(void) {
    for (int i = 0; i < CACHE_ENTRY_COUNT; i++)
        replace_entry();
    puts("ready");
    for (char line[32]; fgets(line, sizeof line, stdin); printf("finished %s", line))
        for (long step_count = strtol(line, NULL, 10); step_count > 0; step_count--) {
            for (int i = 0; i < 10 && !is_argument("leak"); i++)
                replace_entry();
            leak_blocks(is_argument("cache") ? 0 : 400);
            usleep(4000);
        }
}

/* --- busy --- */

static int stream[2];

static void *allocate_in_thread(void *seed) {
    allocate_blocks(&(unsigned){(unsigned)(long)seed});
    return NULL;
}

static void *run_worker(void *index) {
    int epoll_fd = epoll_create1(0), zero_fd = open("/dev/zero", O_RDONLY);
    unsigned seed = (unsigned)(long)index;
    pthread_t thread;
    while (!has_input_ended) {
        allocate_blocks(&seed);
        long start_ms = read_time_ms();
        switch ((long)index) {
        case 0:
            expect_equal(epoll_wait(epoll_fd, &(struct epoll_event){0}, 1, 2), 0, "epoll_wait");
            expect_equal(read_time_ms() - start_ms >= 2, 1, "the duration of epoll_wait");
            break;
        case 1:
            expect_equal(write(stream[1], sent, TRANSFER_BYTES), TRANSFER_BYTES, "write");
            break;
        case 2:
            dlclose(dlopen("libresolv.so.2", RTLD_NOW));
            pthread_create(&thread, NULL, allocate_in_thread, index);
            pthread_join(thread, NULL);
            expect_equal(nanosleep(&(struct timespec){0, 3000000}, NULL), 0, "nanosleep");
            expect_equal(read_time_ms() - start_ms >= 3, 1, "the duration of nanosleep");
            break;
        default:
            expect_equal(read(zero_fd, (char[1 << 16]){0}, 1 << 16), 1 << 16, "reading /dev/zero");
        }
    }
    return NULL;
}

static void *drain_stream(void *unused) {
    for (long length; (length = recv(stream[0], received, TRANSFER_BYTES, MSG_WAITALL)) != 0;) {
        expect_equal(length, TRANSFER_BYTES, "recv with MSG_WAITALL");
        expect_equal(memcmp(sent, received, TRANSFER_BYTES), 0, "memcmp of the stream");
    }
    return unused;
}

/* The main thread never blocks either, so that no thread is an easy choice. */
static void serve_beside_workers(void) {
    pthread_t workers[4], reader;
    socketpair(AF_UNIX, SOCK_STREAM, 0, stream);
    pthread_create(&reader, NULL, drain_stream, NULL);
    for (long i = 0; i < 4; i++)
        pthread_create(&workers[i], NULL, run_worker, (void *)i);
    serve_without_blocking();
    has_input_ended = 1;
    for (int i = 0; i < 4; i++)
        pthread_join(workers[i], NULL);
    close(stream[1]);
    pthread_join(reader, NULL);
}

/* --- wait --- */

static void count_signal(int number) {
    handled_count += number > 0;
}

static int receives_two_parts(void) {
    return is_argument("waitall") || is_argument("recvmsg") || is_argument("recvmmsg");
}

static void complete_call(int peer_fd) {
    if (receives_two_parts())
        expect_equal(write(peer_fd, sent, 100), 100, "write");
    wait_for_end_of_input();
    if (receives_two_parts()) {
        expect_equal(write(peer_fd, sent + 100, 100), 100, "write");
    } else if (is_argument("write") || is_argument("writev") || is_argument("sendmsg")) {
        expect_equal(recv(peer_fd, received, TRANSFER_BYTES, MSG_WAITALL), TRANSFER_BYTES, "recv");
        expect_equal(memcmp(sent, received, TRANSFER_BYTES), 0, "memcmp of the written bytes");
    } else if (is_argument("sigtimedwait")) {
        kill(getppid(), SIGUSR2);
    } else {
        expect_equal(write(peer_fd, "x", 1), 1, "write");
    }
}

static void make_timed_call(int epoll_fd) {
    long start_ms = read_time_ms();
    struct timespec duration = {SLEEP_MS / 1000, SLEEP_MS % 1000 * 1000000};
    expect_equal(is_argument("nanosleep") ? nanosleep(&duration, NULL)
                 : is_argument("poll")
                     ? poll(NULL, 0, SLEEP_MS)
                     : epoll_wait(epoll_fd, &(struct epoll_event){0}, 1, SLEEP_MS),
                 0, argument);
    expect_equal(read_time_ms() - start_ms >= SLEEP_MS, 1, "the duration");
    fprintf(stderr, "slept %ld ms\n", read_time_ms() - start_ms);
}

static void make_call(int socket_fd, int epoll_fd) {
    struct epoll_event event = {.events = EPOLLIN};
    struct iovec parts[] = {
        {sent, 10}, {sent + 10, TRANSFER_BYTES - 20}, {sent + TRANSFER_BYTES - 10, 10}};
    struct iovec buffers[] = {{received, 50}, {received + 50, 150}};
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR2);
    if (is_argument("epoll") || is_argument("epoll_pwait") || is_argument("interrupted"))
        epoll_ctl(epoll_fd, EPOLL_CTL_ADD, socket_fd, &event);
    if (is_argument("recv"))
        setsockopt(socket_fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1000, 0},
                   sizeof(struct timeval));
    /* Once it sleeps after "ready", it has received the first part. */
    if (receives_two_parts())
        poll(&(struct pollfd){socket_fd, POLLIN, 0}, 1, -1);
    puts("ready");
    errno = ENOTTY;
    if (is_argument("epoll")) {
        expect_equal(epoll_wait(epoll_fd, &event, 1, 1000000), 1, argument);
    } else if (is_argument("epoll_pwait")) {
        sigaddset(&signals, SIGUSR1);
        sigaddset(&signals, SIGALRM);
        expect_equal(epoll_pwait(epoll_fd, &event, 1, -1, &signals), 1, argument);
    } else if (is_argument("interrupted")) {
        expect_equal(epoll_wait(epoll_fd, &event, 1, -1), -1, "epoll_wait with a signal");
        expect_equal(handled_count, 1, "counting signals");
        errno = ENOTTY;
    } else if (is_argument("sigtimedwait")) {
        expect_equal(sigtimedwait(&signals, NULL, &(struct timespec){1000, 0}), SIGUSR2, argument);
    } else if (is_argument("read") || is_argument("recv")) {
        expect_equal(read(socket_fd, received, 10), 1, argument);
    } else if (is_argument("write")) {
        expect_equal(write(socket_fd, sent, TRANSFER_BYTES), TRANSFER_BYTES, argument);
    } else if (is_argument("writev")) {
        expect_equal(writev(socket_fd, parts, 3), TRANSFER_BYTES, argument);
    } else if (is_argument("sendmsg")) {
        expect_equal(sendmsg(socket_fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, 0),
                     TRANSFER_BYTES, argument);
    } else if (is_argument("waitall") || is_argument("recvmsg")) {
        struct msghdr message = {.msg_iov = buffers, .msg_iovlen = 2};
        expect_equal(is_argument("waitall") ? recv(socket_fd, received, 200, MSG_WAITALL)
                                            : recvmsg(socket_fd, &message, MSG_WAITALL),
                     200, argument);
        expect_equal(memcmp(sent, received, 200), 0, "memcmp of the received bytes");
    } else if (is_argument("recvmmsg") || is_argument("waitforone")) {
        int flags = is_argument("waitforone") ? MSG_WAITFORONE : 0;
        struct iovec half = {received, 100};
        struct mmsghdr message = {.msg_hdr = {.msg_iov = &half, .msg_iovlen = 1}};
        expect_equal(recvmmsg(socket_fd, (struct mmsghdr[]){message, message}, 2, flags, NULL),
                     flags ? 1 : 2, argument);
    } else {
        make_timed_call(epoll_fd);
    }
    expect_equal(errno, ENOTTY, "errno");
}

static void wait_in_call(void) {
    static char alternate_stack[1 << 16];
    int sockets[2], status;
    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    if (fork() == 0) {
        complete_call(sockets[1]);
        /* SIGCHLD must not arrive while the parent is traced. */
        close(sockets[0]);
        while (read(sockets[1], received, 1) > 0)
            continue;
        exit(0);
    }
    sigset_t blocked, found;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigaddset(&blocked, SIGUSR2);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    raise(SIGUSR1);
    signal(SIGALRM, count_signal);
    sigaltstack(&(stack_t){alternate_stack, 0, sizeof alternate_stack}, NULL);
    dlopen("/no/such/library", RTLD_NOW);

    make_call(sockets[0], epoll_create1(0));

    const char *message = dlerror();
    expect_equal(message && strstr(message, "/no/such/library"), 1, "dlerror");
    sigprocmask(SIG_SETMASK, NULL, &found);
    expect_equal(*(long *)&found, *(long *)&blocked, "the signal mask");
    sigpending(&found);
    expect_equal(*(long *)&found, 1 << (SIGUSR1 - 1), "the pending signals");
    stack_t stack;
    sigaltstack(NULL, &stack);
    expect_equal(stack.ss_sp == alternate_stack && stack.ss_flags == 0, 1, "sigaltstack");
    shutdown(sockets[0], SHUT_WR);
    wait(&status);
    expect_equal(status, 0, "the child's exit status");
}

/* --- compute --- */

typedef long vector __attribute__((vector_size(32)));

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static void count_in_registers(const volatile sig_atomic_t *should_stop) {
    vector a = {1, 2, 3, 4}, b = -a, c = a * 3, step = {5, 6, 7, 8};
    long double real = 0;
    long count = 0;
    for (; !*should_stop; count++) {
        a += step;
        b -= a;
        c += a + step;
#ifdef __x86_64__
        real += 1;
#endif
    }
    for (int i = 0; i < 4; i++) {
        expect_equal(a[i], i + 1 + count * (i + 5), "a vector register");
        expect_equal(b[i] + c[i], 2 * (i + 1) + count * (i + 5), "two vector registers");
    }
    expect_equal(real == 0 || real == count, 1, "an x87 register");
}

static void compute(void) {
    sig_atomic_t *should_stop =
        mmap(NULL, sizeof *should_stop, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (fork() == 0) {
        wait_for_end_of_input();
        *should_stop = 1;
        exit(0);
    }
    fesetround(FE_UPWARD);
    puts("ready");
    errno = ENOTTY;
    count_in_registers(should_stop);
    expect_equal(*(volatile int *)&errno, ENOTTY, "errno");
    volatile double tiny = 1e-30;
    expect_equal(fegetround() == FE_UPWARD && 1 + tiny > 1, 1, "the rounding mode");
}

/* --- inside --- */

static void wait_for_line(void) {
    puts("ready");
    expect_equal(read(STDIN_FILENO, &(char){0}, 1), 1, "reading a line");
}

static void wait_in_later_call(void) {
    wait_for_line();
    wait_in_call();
}

static void leak_and_execute(void) {
    wait_for_line();
    leak_blocks(3);
    execlp("cat", "cat", NULL);
}

static int wait_in_loader(struct dl_phdr_info *module, size_t size, void *data) {
    wait_for_line();
    return module && size && !data;
}

static int wait_in_comparison(const void *left, const void *right) {
    wait_for_line();
    return left != right;
}

static void wait_in_handler(int number) {
    wait_for_line();
    count_signal(number);
}

/* It stands for a function of a built-in jemalloc. */
__attribute__((noinline, noclone)) void je_arena_wait(void) {
    wait_for_line();
    count_signal(0);
}

static void *hold_loader_lock(void *unused) {
    dl_iterate_phdr(wait_in_loader, NULL);
    return unused;
}

static void wait_inside(void) {
    static char stack[1 << 16];
    static ucontext_t caller, coroutine;
    pthread_t thread;
    if (is_argument("loader")) {
        hold_loader_lock(NULL);
    } else if (is_argument("other-thread")) {
        pthread_create(&thread, NULL, hold_loader_lock, NULL);
        pthread_join(thread, NULL);
    } else if (is_argument("callback")) {
        qsort(stack, 2, 1, wait_in_comparison);
    } else if (is_argument("handler")) {
        sigaction(SIGUSR1,
                  &(struct sigaction){.sa_handler = wait_in_handler, .sa_flags = SA_RESTART}, NULL);
        raise(SIGUSR1);
    } else if (is_argument("allocator")) {
        je_arena_wait();
    } else {
        getcontext(&coroutine);
        coroutine.uc_stack = (stack_t){stack, 0, sizeof stack};
        coroutine.uc_link = &caller;
        makecontext(&coroutine, wait_for_line, 0);
        swapcontext(&caller, &coroutine);
    }
    puts("left");
    serve();
}

/* --- seccomp --- */

static void install_filter(int denied_syscall) {
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, denied_syscall, 0, 1),
        BPF_STMT(BPF_RET | BPF_K,
                 is_argument("errno") ? SECCOMP_RET_ERRNO | EPERM : SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    expect_equal(prctl(PR_SET_SECCOMP,
                       is_argument("strict") ? SECCOMP_MODE_STRICT : SECCOMP_MODE_FILTER,
                       is_argument("strict") ? NULL : &(struct sock_fprog){4, instructions}),
                 0, "installing the filter");
}

static void wait_under_filter(void) {
    install_filter(SYS_reboot);
    wait_in_call();
}

static void *serve_in_thread(void *unused) {
    install_filter(SYS_memfd_create);
    serve();
    return unused;
}

static void serve_under_filter(void) {
    if (is_argument("thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, serve_in_thread, NULL);
        pthread_join(thread, NULL);
        return;
    }
    install_filter(is_argument("harmless") ? SYS_reboot : SYS_memfd_create);
    serve();
    puts("ok");
    syscall(SYS_exit, 0);
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
    } modes[] = {{"serve", serve},
                 {"grow", grow_steadily},
                 {"busy", serve_beside_workers},
                 {"allocate", serve_without_blocking},
                 {"wait", wait_in_call},
                 {"later", wait_in_later_call},
                 {"exec", leak_and_execute},
                 {"filtered", wait_under_filter},
                 {"compute", compute},
                 {"inside", wait_inside},
                 {"seccomp", serve_under_filter}};
    static char output_buffer[BUFSIZ];
    setvbuf(stdout, output_buffer, _IOLBF, sizeof output_buffer);
    argument = count > 2 ? arguments[2] : "";
    /* Under Yama, the test's heaptap is not an ancestor. */
    if (!is_argument("private"))
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    for (size_t i = 0; i < TRANSFER_BYTES; i++)
        sent[i] = (unsigned char)(i % 251);
    for (size_t i = 0; count > 1 && i < sizeof modes / sizeof *modes; i++)
        if (strcmp(arguments[1], modes[i].name) == 0) {
            modes[i].run();
            puts("ok");
            return 0;
        }
    return 2;
}
