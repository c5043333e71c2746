/* Allocates below every combination of frames that are hard to unwind. Call paths are random, so
 * different stacks often have the same depth and frame addresses.
 *
 * usage: frames [DIVISOR]
 * DIVISOR reduces the number of paths, for an emulator. */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/time.h>

enum {
    PATH_COUNT = 4000,
    REPEAT_COUNT = 60000,
    REPEATED_STEPS = 3,
    BITS_PER_STEP = 3,
    SIGNAL_COUNT = 100
};

static void descend(uint32_t path);

static int path_divisor = 1;
static __thread uint32_t path_for_handler;

#define STEP __attribute__((noinline)) static void
/* Keeps a buffer alive until after the call, which also rules out a tail call. */
#define USE(buffer) __asm__ volatile("" : : "r"(buffer) : "memory")

STEP call_plain(uint32_t path) {
    descend(path);
    USE(0);
}

/* On aarch64 it saves the registers that lie between the return address and the frame pointer. */
STEP call_plain_twin(uint32_t path) {
#ifdef __aarch64__
    __asm__ volatile("" : : : "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28");
#endif
    descend(path);
    USE(1);
}

STEP call_with_large_frame(uint32_t path) {
    char buffer[70000];
    descend(path);
    USE(buffer);
}

STEP call_with_alloca(uint32_t path) {
    char *buffer = alloca(16 + path % 5 * 16);
    descend(path);
    USE(buffer);
}

STEP call_aligned(uint32_t path) {
    _Alignas(64) char buffer[64];
    descend(path);
    USE(buffer);
}

/* GCC locates this function's caller through a saved pointer, described by a DWARF expression. */
STEP call_realigned(uint32_t path) {
    _Alignas(128) char buffer[128];
    char variable[16 + path % 3 * 16];
    descend(path);
    USE(buffer);
    USE(variable);
}

#ifdef __aarch64__
/* The size of this frame depends on the processor's vector length. */
__attribute__((target("+sve"))) STEP call_with_scalable_vector(uint32_t path) {
    __SVInt8_t vector;
    descend(path);
    USE(&vector);
}
#endif

static int compare_and_descend(const void *left, const void *right) {
    (void)right;
    descend(*(const uint32_t *)left);
    return 0;
}

STEP call_through_libc(uint32_t path) {
    uint32_t pair[] = {path, path};
    qsort(pair, 2, sizeof *pair, compare_and_descend);
}

STEP call_through_signal(uint32_t path) {
    path_for_handler = path;
    raise(SIGUSR1);
    USE(0);
}

static void handle_raised_signal(int number) {
    descend(path_for_handler);
    USE(number);
}

static void (*const steps[])(uint32_t) = {
    call_plain,   call_plain_twin, call_with_large_frame, call_with_alloca,
    call_aligned, call_realigned,  call_through_libc,     call_through_signal};

STEP descend(uint32_t path) {
    if (path > 1)
        steps[path % 8](path >> BITS_PER_STEP);
    else
        free(malloc(100));
    USE(0);
}

static void *run_random_paths(void *seed_value) {
    unsigned seed = (unsigned)(uintptr_t)seed_value;
    uint32_t path = 0;
    for (int i = 0; i < PATH_COUNT / path_divisor; i++) {
        path ^= (uint32_t)rand_r(&seed) % 8 << BITS_PER_STEP * (rand_r(&seed) % 6);
        descend(path | 1U << 6 * BITS_PER_STEP);
    }
#ifdef __aarch64__
    if (getauxval(AT_HWCAP) & HWCAP_SVE)
        call_with_scalable_vector(path | 1U << 6 * BITS_PER_STEP);
#endif
    /* Short paths recur often, so the stack id cache holds them and must distinguish them. */
    for (int i = 0; i < REPEAT_COUNT / path_divisor; i++) {
        path = 1;
        for (int step = 0; step < REPEATED_STEPS; step++)
            path = path << BITS_PER_STEP | (uint32_t)rand_r(&seed) % 5;
        descend(path);
    }
    return NULL;
}

static volatile sig_atomic_t signal_count;

static void handle_timer_signal(int number) {
    if (signal_count == SIGNAL_COUNT)
        return; /* after the loop, the interrupted code may not be async-signal-safe */
    descend(1);
    signal_count++;
    USE(number);
}

STEP run_realigned_leaf(uint32_t count) {
    _Alignas(128) char buffer[128];
    char variable[16 + count % 64];
    USE(buffer);
    USE(variable);
}

/* On aarch64 its return address stays in the link register. */
STEP run_plain_leaf(void) {
    for (int i = 0; i < 4; i++)
        USE(0);
}

/* A timer can interrupt any instruction, including prologues and epilogues. The loop does not
 * allocate. */
static void run_with_timer_signals(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handle_timer_signal}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    for (uint32_t count = 0; signal_count < SIGNAL_COUNT; count++) {
        run_realigned_leaf(count);
        run_plain_leaf();
    }
    signal(SIGALRM, SIG_IGN);
}

int main(int argc, char **argv) {
    if (argc > 1)
        path_divisor = (int)strtol(argv[1], NULL, 10);
    sigaction(SIGUSR1,
              &(struct sigaction){.sa_handler = handle_raised_signal, .sa_flags = SA_NODEFER},
              NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, run_random_paths, (void *)1);
    run_random_paths((void *)2);
    pthread_join(thread, NULL);
    run_with_timer_signals();
    return 0;
}
