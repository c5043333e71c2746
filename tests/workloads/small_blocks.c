/* A heap of small blocks: threads fill it, replace half of the blocks in a scattered order, and
 * free them all. Prints the resident KiB at the moment when all threads and blocks are there.
 *
 * usage: small_blocks MIB THREADS */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MEAN_BYTES = 200, LEAST_REPLACEMENTS = 20000 };

static size_t blocks_per_thread;
static pthread_barrier_t full;

static void *new_block(size_t number) {
    return memset(malloc(16 + number * 7 % (2 * MEAN_BYTES - 31)), 1, 16);
}

static void print_resident(void) {
    usleep(300 * 1000); /* long enough for a profiler's buffers to be written out */
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    if (!file)
        abort();
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, "Rss:", 4) == 0)
            printf("%ld\n", strtol(line + 4, NULL, 10));
    fclose(file);
}

static void *work(void *is_first) {
    size_t count = blocks_per_thread;
    void **blocks = malloc(count * sizeof *blocks);
    for (size_t i = 0; i < count; i++)
        blocks[i] = new_block(i);
    for (size_t i = 0; i < count / 2 + LEAST_REPLACEMENTS; i++) {
        size_t slot = (i / 64 * 1000003 * 64 + i % 64) % count;
        free(blocks[slot]);
        blocks[slot] = new_block(slot);
    }
    pthread_barrier_wait(&full);
    if (is_first)
        print_resident();
    pthread_barrier_wait(&full);
    for (size_t i = 0; i < count; i++)
        free(blocks[i]);
    free(blocks);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    size_t threads = strtoul(argv[2], NULL, 10);
    blocks_per_thread = (strtoul(argv[1], NULL, 10) << 20) / MEAN_BYTES / threads + 1;
    pthread_barrier_init(&full, NULL, (unsigned)threads);
    pthread_t *others = calloc(threads, sizeof *others);
    for (size_t i = 1; i < threads; i++)
        pthread_create(&others[i], NULL, work, NULL);
    work(&full);
    for (size_t i = 1; i < threads; i++)
        pthread_join(others[i], NULL);
    free(others);
    return 0;
}
