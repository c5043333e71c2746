/* flags: -Wno-unused-result */
/* `graph_pointers SHAPE [wait]` keeps the only pointer to each of its blocks in an unusual form or
 * location, and loses one block of 77 bytes. With "wait" it prints "ready" and exits at the end of
 * its input. Exits with 77 if the kernel lacks a feature. */
#include <linux/io_uring.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noclone))

struct __attribute__((packed)) record {
    char kind;
    void *payload;
};

volatile uintptr_t words[16];
volatile struct record global_record;
void *volatile blocks[2];

static uintptr_t allocate_address(size_t bytes) {
    return (uintptr_t)calloc(1, bytes);
}

/* Possibly lost: 1000 + 1001 + ... + 1004 + 300,001 + 8 + 1005 + 1006 + 1007 + 1008 = 309,045 bytes
 * in 11 blocks. */
NOINLINE static void create_ambiguous_pointers(void) {
    uintptr_t *parent = calloc(1, 1000);
    parent[3] = allocate_address(1001);
    words[0] = (uintptr_t)parent | (uintptr_t)7 << 48;
    words[2] = allocate_address(1002) | (uintptr_t)0x1fff9 << 47; /* NaN boxing */
    words[4] = allocate_address(1003) << 16 | 5;
    words[6] = allocate_address(1004) + 1004;
    words[8] = allocate_address(300001) + 300001;
    words[10] = allocate_address(8) + 8; /* as from new T[0] */
    blocks[1] = calloc(1, 8);
    global_record.payload = calloc(1, 1005);
    struct record *record = blocks[0] = calloc(1, sizeof *record);
    record->payload = calloc(1, 1006);
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ((volatile struct record *)(pages + 4092))->payload = calloc(1, 1007);
    words[12] = allocate_address(1008) + 1008;
}

static void *install_signal_stack(void *) {
    sigaltstack(&(stack_t){.ss_sp = malloc(50000), .ss_size = 50000}, NULL);
    return NULL;
}

NOINLINE static void create_kernel_pointers(void) {
    int epoll_fd = epoll_create1(0);
    for (int i = 0; i < 500; i++)
        epoll_ctl(epoll_fd, EPOLL_CTL_ADD, eventfd(0, 0),
                  &(struct epoll_event){EPOLLIN, {.ptr = malloc(100)}});
    install_signal_stack(NULL);
    timer_t timer;
    if (access("/proc/self/timers", R_OK) == 0)
        timer_create(
            CLOCK_MONOTONIC,
            &(struct sigevent){.sigev_value.sival_ptr = malloc(200), .sigev_signo = SIGUSR1},
            &timer);
}

/* Lost: 100 + 50,000 bytes. */
NOINLINE static void release_kernel_pointers(void) {
    int epoll_fd = epoll_create1(0), fd = eventfd(0, 0);
    epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = malloc(100)}});
    close(fd);
    pthread_t thread;
    pthread_create(&thread, NULL, install_signal_stack, NULL);
    pthread_join(thread, NULL);
}

NOINLINE static void submit_ring_request(void) {
    struct io_uring_params parameters = {};
    int fd = (int)syscall(SYS_io_uring_setup, 4, &parameters);
    if (fd < 0)
        exit(77);
    struct io_uring_sqe *entry =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, IORING_OFF_SQES);
    entry->user_data = allocate_address(500);
}

/* The program's parts of the data segment alternate with the allocator's. */
NOINLINE static void create_break_pointers(void) {
    for (int i = 0; i < 8; i++) {
        words[i] = allocate_address(120000);
        void **pool = sbrk(4096 + 64);
        pool[0] = malloc(3000);
        pool[519] = malloc(3000);
    }
    void **top = sbrk(0);
    brk(top + 1024);
    top[100] = malloc(3000);
    sbrk(-4096);
}

NOINLINE static void lose_block(void) {
    words[15] = allocate_address(77);
    words[15] = 0;
}

NOINLINE static void clear_stack(void) {
    char buffer[32768];
    explicit_bzero(buffer, sizeof buffer);
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*create)(void);
    } shapes[] = {{"ambiguous", create_ambiguous_pointers},
                  {"kernel", create_kernel_pointers},
                  {"released", release_kernel_pointers},
                  {"ring", submit_ring_request},
                  {"sbrk", create_break_pointers}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        if (strcmp(arguments[1], shapes[i].name) == 0)
            shapes[i].create();
    lose_block();
    clear_stack();
    if (count > 2) {
        write(STDOUT_FILENO, "ready\n", 6);
        for (char byte; read(STDIN_FILENO, &byte, 1) > 0;) {
        }
    }
}
