/* snapshot_wait BLOCK_COUNT: prints the longest malloc and the longest fork, in milliseconds, with
 * as many live blocks: first without snapshots, and then while another thread takes them. */
#include "heaptap.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SNAPSHOT_COUNT = 3, CONTROL_SECONDS = 2, CALLS_PER_BURST = 2000, BURSTS_PER_FORK = 50 };

static _Atomic int is_measuring;
static void *volatile sink;

static double read_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void update_maximum(double *max_ms, double start_ms) {
    double elapsed_ms = read_milliseconds() - start_ms;
    *max_ms = elapsed_ms > *max_ms ? elapsed_ms : *max_ms;
}

static void *take_snapshots(void *) {
    for (int i = 0; i < SNAPSHOT_COUNT; i++)
        heaptap_snapshot();
    is_measuring = 0;
    return NULL;
}

static void *sleep_without_snapshots(void *) {
    sleep(CONTROL_SECONDS);
    is_measuring = 0;
    return NULL;
}

static void measure_waits(void *(*background_function)(void *)) {
    double max_malloc_ms = 0, max_fork_ms = 0;
    pthread_t thread;
    is_measuring = 1;
    pthread_create(&thread, NULL, background_function, NULL);
    for (int burst = 1; is_measuring; burst++) {
        for (int i = 0; i < CALLS_PER_BURST; i++) {
            double start_ms = read_milliseconds();
            free(sink = malloc(32));
            update_maximum(&max_malloc_ms, start_ms);
        }
        usleep(500);
        if (burst % BURSTS_PER_FORK)
            continue;
        double start_ms = read_milliseconds();
        pid_t child = fork();
        if (child == 0)
            _exit(0);
        update_maximum(&max_fork_ms, start_ms);
        waitpid(child, NULL, 0);
    }
    pthread_join(thread, NULL);
    printf("%12.1f %12.1f ", max_malloc_ms, max_fork_ms);
}

int main(int argument_count, char **arguments) {
    for (long count = argument_count == 2 ? strtol(arguments[1], NULL, 10) : 0; count > 0; count--)
        sink = malloc(16);
    sleep(1);
    measure_waits(sleep_without_snapshots);
    measure_waits(take_snapshots);
    return 0;
}
