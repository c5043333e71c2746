/* Allocates blocks of pseudorandom sizes, and keeps every thousandth.
 *   rolling run COUNT [FILE]                 also stores in FILE, mapped, how many it has allocated
 *   rolling sum COUNT                        prints the bytes that such a run allocates and keeps
 *   rolling fork COUNT CHILDREN CONCURRENCY  does such a run in each of its children */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { KEPT_INTERVAL = 1000 };

static void *volatile last_block;
static uint32_t seed = 1;

static size_t generate_size(void) {
    seed = seed * 1664525 + 1013904223;
    return 1 + (seed >> 20);
}

[[gnu::noipa]] static void keep_block(size_t size) {
    last_block = malloc(size);
}

[[gnu::noipa]] static void churn_block(size_t size) {
    free(last_block = malloc(size));
}

static void run_workload(long count, volatile long *progress) {
    for (*progress = 0; *progress < count; *progress = *progress + 1)
        (*progress % KEPT_INTERVAL ? churn_block : keep_block)(generate_size());
}

static void print_sums(long count) {
    size_t allocated_bytes = 0, kept_bytes = 0;
    for (long i = 0; i < count; i++) {
        size_t size = generate_size();
        allocated_bytes += size;
        kept_bytes += i % KEPT_INTERVAL ? 0 : size;
    }
    printf("%zu %zu\n", allocated_bytes, kept_bytes);
}

static void run_children(long count, long child_count, long concurrency) {
    for (long i = 0; i < child_count; i++) {
        if (i >= concurrency)
            wait(NULL);
        if (fork() == 0) {
            run_workload(count, &(long){0});
            exit(0);
        }
    }
    while (wait(NULL) > 0)
        continue;
}

int main(int argc, char **argv) {
    long count = strtol(argv[2], NULL, 10), unmapped_progress = 0, *progress = &unmapped_progress;
    if (strcmp(argv[1], "sum") == 0) {
        print_sums(count);
    } else if (strcmp(argv[1], "fork") == 0) {
        run_children(count, strtol(argv[3], NULL, 10), strtol(argv[4], NULL, 10));
    } else {
        int file = argc > 3 ? open(argv[3], O_RDWR | O_CREAT, 0600) : -1;
        if (file >= 0 && ftruncate(file, sizeof *progress) == 0)
            progress = mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        run_workload(count, progress);
    }
    return 0;
}
