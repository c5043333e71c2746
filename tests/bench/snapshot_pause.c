/* Usage: snapshot_pause MIB. Builds a heap of that size. Prints, in ms, the longest pause of a
 * thread that writes to it and allocates: when idle, during a fork and during a snapshot. Then
 * prints the snapshot's duration. Each value is the median of three. */
#include <heaptap.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK_BYTES = 1000, ROUND_COUNT = 3, FREED_RUN_BLOCKS = 16, PERIOD_BLOCKS = 64 };

static char **blocks;
static size_t block_count;
static _Atomic double max_pause_ms;

static double read_clock_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void *observe_pauses(void *) {
    double previous_ms = read_clock_ms();
    for (size_t index = 0;; index = (index + PERIOD_BLOCKS) % block_count) {
        blocks[index][0]++;
        free(malloc(64));
        double now_ms = read_clock_ms();
        if (now_ms - previous_ms > max_pause_ms)
            max_pause_ms = now_ms - previous_ms;
        previous_ms = now_ms;
    }
    return NULL;
}

static void stay_idle(void) {
    usleep(300000);
}

static void run_fork(void) {
    if (fork() == 0)
        raise(SIGKILL);
    wait(NULL);
}

static void take_snapshot(void) {
    heaptap_snapshot();
}

static int compare_values(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static void print_median(double *values) {
    qsort(values, ROUND_COUNT, sizeof *values, compare_values);
    printf(" %14.1f", values[ROUND_COUNT / 2]);
}

int main(int, char **argv) {
    block_count = strtoul(argv[1], NULL, 10) * 1024;
    blocks = malloc(block_count * sizeof *blocks);
    for (size_t i = 0; i < block_count; i++)
        blocks[i] = memset(malloc(BLOCK_BYTES), 1, BLOCK_BYTES);
    for (size_t i = 0; i < block_count; i++)
        if (i % PERIOD_BLOCKS >= PERIOD_BLOCKS - FREED_RUN_BLOCKS)
            free(blocks[i]);
    pthread_create(&(pthread_t){0}, NULL, observe_pauses, NULL);
    void (*const actions[])(void) = {stay_idle, run_fork, take_snapshot};
    double pauses_ms[ROUND_COUNT], durations_ms[ROUND_COUNT];
    for (size_t action = 0; action < sizeof actions / sizeof *actions; action++) {
        for (size_t round = 0; round < ROUND_COUNT; round++) {
            stay_idle();
            max_pause_ms = 0;
            double start_ms = read_clock_ms();
            actions[action]();
            durations_ms[round] = read_clock_ms() - start_ms;
            pauses_ms[round] = max_pause_ms;
        }
        print_median(pauses_ms);
    }
    print_median(durations_ms);
}
