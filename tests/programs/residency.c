/* Usage: residency SCENARIO. Memory of which only a part is resident, or only briefly. */
#include "reporter_tick.h"

#include <heaptap.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE_BYTES ((size_t)getpagesize())
enum { MIB = 1 << 20, BLOCK_COUNT = 1000, WORKER_COUNT = 4 };

static char *volatile sink;
static char static_data[6 * MIB];
static sem_t stack_filled;

[[gnu::noipa]] static char *allocate_touched(size_t size) {
    return memset(malloc(size), 1, size);
}

[[gnu::noipa]] static char *allocate_prefix(size_t size) {
    return memset(malloc(size), 1, size / 5);
}

[[gnu::noipa]] static char *allocate_strided(size_t size) {
    char *block = malloc(size);
    for (size_t offset = 0; offset < size; offset += 3 * PAGE_BYTES)
        block[offset] = 1;
    return block;
}

static size_t count_resident_bytes(const char *block, size_t size) {
    size_t bytes = 0;
    for (size_t address = (size_t)block, end = address + size, next; address < end;
         address = next) {
        unsigned char status = 0;
        next = (address | (PAGE_BYTES - 1)) + 1;
        mincore((void *)(next - PAGE_BYTES), PAGE_BYTES, &status);
        bytes += status & 1 ? (next < end ? next : end) - address : 0;
    }
    return bytes;
}

/* Prints a JSON object with the resident bytes of each site, according to mincore. */
static void compare_sites(void) {
    static const struct {
        const char *name;
        char *(*allocate)(size_t);
        size_t size;
    } sites[] = {{"allocate_touched", allocate_touched, 9000},
                 {"allocate_prefix", allocate_prefix, 50000},
                 {"allocate_strided", allocate_strided, 30000}};
    static char *blocks[3][BLOCK_COUNT];
    for (size_t i = 0; i < BLOCK_COUNT; i++)
        for (size_t site = 0; site < 3; site++)
            blocks[site][i] = sites[site].allocate(sites[site].size);
    size_t totals[3] = {};
    heaptap_snapshot();
    for (size_t site = 0; site < 3; site++)
        for (size_t i = 0; i < BLOCK_COUNT; i++)
            totals[site] += count_resident_bytes(blocks[site][i], sites[site].size);
    for (size_t site = 0; site < 3; site++)
        printf("%c\"%s\": %zu", site ? ',' : '{', sites[site].name, totals[site]);
    puts("}");
}

[[gnu::noipa]] static char *map_memory(size_t size, int flags) {
    char *start =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
    if (start == MAP_FAILED)
        exit(77);
    madvise(start, size, MADV_NOHUGEPAGE);
    return start;
}

static void *fill_stack(void *) {
    char buffer[3 * MIB];
    explicit_bzero(buffer, sizeof buffer);
    sem_post(&stack_filled);
    pause();
    return NULL;
}

/* 8 MiB of heap, 6 of static data, 3 of stack, 5 of a terabyte mapping, and 4 of shared memory. */
static void fill_regions(void) {
    sink = allocate_touched(8 * MIB);
    sink = memset(static_data, 1, sizeof static_data);
    sink = memset(map_memory(1ULL << 40, MAP_PRIVATE), 1, 5 * MIB);
    sink = memset(map_memory(64 * MIB, MAP_SHARED), 1, 4 * MIB);
    sem_init(&stack_filled, 0, 0);
    pthread_create(&(pthread_t){0}, NULL, fill_stack, NULL);
    sem_wait(&stack_filled);
    /* A read maps the kernel's zero page, which is not part of RSS. */
    sink = calloc(1, 1 << 30);
    for (size_t offset = 0; offset < 32 * MIB; offset += PAGE_BYTES)
        (void)*(volatile char *)(sink + offset);
    heaptap_snapshot();
}

/* An untouched block is live while RSS is at its highest, which is not at the end. */
static void hold_untouched_block(void) {
    sink = calloc(1, 256 * MIB);
    char *mapping = memset(map_memory(16 * MIB, MAP_PRIVATE), 1, 16 * MIB);
    sink = memset(static_data, 1, sizeof static_data);
    wait_for_reporter_tick();
    munmap(mapping, 16 * MIB);
}

/* The kernel makes the pages resident within one call, and the next call releases them. */
static void create_spike(void) {
    wait_for_reporter_tick();
    munmap(mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE,
                -1, 0),
           64 * MIB);
}

/* Each worker has 10 MiB of its own, and shares 20 MiB with the others and the parent. */
static void run_workers(void) {
    enum { PSS_INTERVAL_US = 400000 };
    pthread_barrier_t *barrier = (void *)map_memory(sizeof *barrier, MAP_SHARED);
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(barrier, &attributes, WORKER_COUNT + 1);
    sink = allocate_touched(20 * MIB);
    for (int i = 0; i < WORKER_COUNT; i++) {
        if (fork() == 0) {
            pthread_barrier_wait(barrier);
            sink = allocate_touched(10 * MIB);
            usleep(PSS_INTERVAL_US);
            wait_for_reporter_tick();
            pthread_barrier_wait(barrier);
            _exit(0);
        }
    }
    /* The parent's PSS is read again after the last fork, and before the workers make the peak. */
    usleep(PSS_INTERVAL_US);
    wait_for_reporter_tick();
    pthread_barrier_wait(barrier);
    pthread_barrier_wait(barrier);
    while (wait(NULL) > 0) {
    }
}

/* A child that inherits 32 MiB of resident heap and an untouched block, and exits at once. */
static void run_brief_child(void) {
    sink = allocate_touched(32 * MIB);
    sink = calloc(1, 256 * MIB);
    heaptap_snapshot();
    if (fork() == 0) {
        sink = allocate_touched(MIB);
        _exit(0);
    }
    wait(NULL);
}

int main(int, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"sites", compare_sites}, {"regions", fill_regions}, {"untouched", hold_untouched_block},
        {"spike", create_spike},  {"workers", run_workers},  {"brief", run_brief_child}};
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        if (strcmp(argv[1], scenarios[i].name) == 0)
            scenarios[i].run();
}
