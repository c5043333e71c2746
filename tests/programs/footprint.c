/* Workloads for the size of heaptap's own memory. Each writes its results to stdout as "NAME VALUE"
 * lines.
 *
 *   footprint spike BLOCK_COUNT KEPT_INTERVAL  frees all blocks but each KEPT_INTERVAL-th
 *   footprint threads THREAD_COUNT             starts threads that allocate once, and then wait
 *   footprint churn THREAD_COUNT               runs short threads in turn
 *   footprint pauses ROUND_COUNT               has spikes while other threads allocate or wait
 *
 * `spike` and `threads` have stages. After stage N they create the file stage-N, and wait for the
 * file continue-N. */
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fcntl.h>

enum { SMALL_BYTES = 24, THREAD_BYTES = 1000, STACK_BYTES = 64 * 1024 };

static pthread_barrier_t barrier;
static _Atomic int is_stopping;

static void end_stage(int stage) {
    char path[32];
    snprintf(path, sizeof path, "stage-%d", stage);
    close(creat(path, 0600));
    snprintf(path, sizeof path, "continue-%d", stage);
    while (access(path, F_OK) != 0)
        usleep(20000);
}

static pthread_t start_thread(void *(*function)(void *)) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (pthread_create(&thread, &attributes, function, NULL) != 0)
        exit(2);
    return thread;
}

static void **map_pointers(size_t count) {
    return mmap(NULL, count ? count * sizeof(void *) : 1, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

[[gnu::noipa]] static void allocate_spike(void **blocks, size_t count) {
    for (size_t i = 0; i < count; i++)
        blocks[i] = malloc(SMALL_BYTES);
}

static void free_all_but(void **blocks, size_t count, size_t kept_interval) {
    for (size_t i = 0; i < count; i++)
        if (!kept_interval || i % kept_interval)
            free(blocks[i]);
}

static void run_spike(size_t count, size_t kept_interval) {
    end_stage(1);
    void **blocks = map_pointers(count), **kept = map_pointers(count / kept_interval + 1);
    allocate_spike(blocks, count);
    end_stage(2);
    free_all_but(blocks, count, kept_interval);
    size_t kept_count = 0;
    for (size_t i = 0; i < count; i += kept_interval)
        kept[kept_count++] = blocks[i];
    munmap(blocks, count * sizeof *blocks);
    malloc_trim(0);
    end_stage(3);
    free_all_but(kept, kept_count, 2);
    allocate_spike(map_pointers(count / 10), count / 10);
    end_stage(4);
}

[[gnu::noipa]] static void *allocate_in_thread(void) {
    void *volatile block = malloc(THREAD_BYTES);
    return block;
}

static void *wait_and_allocate(void *) {
    void *block = allocate_in_thread();
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    free(block);
    allocate_in_thread();
    allocate_in_thread();
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return NULL;
}

static void run_threads(size_t count) {
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_barrier_init(&barrier, NULL, (unsigned)count + 1);
    end_stage(1);
    for (size_t i = 0; i < count; i++)
        threads[i] = start_thread(wait_and_allocate);
    pthread_barrier_wait(&barrier);
    end_stage(2);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    end_stage(3);
    pthread_barrier_wait(&barrier);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    free(threads);
    malloc_trim(0);
    end_stage(4);
}

static void *allocate_and_free(void *) {
    free(allocate_in_thread());
    return NULL;
}

static long read_rss_kib(void) {
    char line[128];
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(line, sizeof line, file))
        exit(2);
    fclose(file);
    return strtol(line + strcspn(line, " "), NULL, 10) * 4;
}

/* RSS rises and falls with each compaction, so this compares the maxima of the two halves. */
static void run_churn(size_t count) {
    long max_kib[2] = {};
    for (size_t i = 0; i < count; i++) {
        pthread_join(start_thread(allocate_and_free), NULL);
        long rss_kib = i % 100 == 0 ? read_rss_kib() : 0, *half_max_kib = &max_kib[2 * i / count];
        *half_max_kib = rss_kib > *half_max_kib ? rss_kib : *half_max_kib;
    }
    printf("growth_kib %ld\n", max_kib[1] - max_kib[0]);
}

/* Each call leaves exactly one more block live. */
static _Atomic size_t call_count;
static void replace_blocks(void **blocks, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free(blocks[i]);
        blocks[i] = allocate_in_thread();
    }
    allocate_in_thread();
    call_count++;
}

/* The delays are around the idle timeout, so some threads resume during a pause. */
static void *allocate_rarely(void *) {
    enum { BLOCK_COUNT = 50 };
    void *blocks[BLOCK_COUNT] = {};
    unsigned seed = (unsigned)gettid();
    int is_busy = seed % 32 == 0;
    while (!is_stopping) {
        replace_blocks(blocks, BLOCK_COUNT);
        usleep(is_busy ? 500 : 400000 + (unsigned)rand_r(&seed) % 600000);
    }
    free_all_but(blocks, BLOCK_COUNT, 0);
    return NULL;
}

static void run_pauses(size_t round_count) {
    enum { THREAD_COUNT = 128, BLOCK_COUNT = 1000000 };
    pthread_t threads[THREAD_COUNT];
    void **blocks = map_pointers(BLOCK_COUNT);
    for (size_t i = 0; i < THREAD_COUNT; i++)
        threads[i] = start_thread(allocate_rarely);
    for (size_t round = 0; round < round_count; round++) {
        allocate_spike(blocks, BLOCK_COUNT);
        free_all_but(blocks, BLOCK_COUNT, 0);
        sleep(2);
    }
    is_stopping = 1;
    for (size_t i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], NULL);
    printf("live_count %zu\n", (size_t)call_count);
}

int main(int argument_count, char **arguments) {
    if (argument_count < 3)
        return 2;
    size_t count = strtoul(arguments[2], NULL, 10);
    if (strcmp(arguments[1], "spike") == 0 && argument_count == 4)
        run_spike(count, strtoul(arguments[3], NULL, 10));
    else if (strcmp(arguments[1], "threads") == 0)
        run_threads(count);
    else if (strcmp(arguments[1], "churn") == 0)
        run_churn(count);
    else if (strcmp(arguments[1], "pauses") == 0)
        run_pauses(count);
    else
        return 2;
    return 0;
}
