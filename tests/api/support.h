/* What the scenarios share: checks, allocations with known names, and threads. */
#pragma once
#include <heaptap.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
/* For what holds only under the library. */
#define CHECK_TRACED(condition) CHECK(!heaptap_is_tracing() || (condition))
#define NOINLINE_STATIC __attribute__((noinline)) static

static void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: %s\n", file, line, condition);
    _exit(1);
}

static void *volatile last_block;

NOINLINE_STATIC void keep(size_t size) {
    last_block = malloc(size);
}

NOINLINE_STATIC void churn(size_t size, int repeat_count) {
    for (int i = 0; i < repeat_count; i++)
        free(malloc(size));
}

static void sleep_ms(long duration_ms) {
    struct timespec duration = {duration_ms / 1000, duration_ms % 1000 * 1000 * 1000};
    nanosleep(&duration, NULL);
}

static pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

static void run_on_thread(void *(*body)(void *), void *argument) {
    pthread_join(start_thread(body, argument), NULL);
}
