/* The functions that control the sampler: custom allocators, pauses and rates. */
#pragma once
#include "support.h"

enum { POOL_BLOCKS = 100000, POOL_BLOCK_BYTES = 40 };
static char pool[POOL_BLOCKS][POOL_BLOCK_BYTES];

NOINLINE_STATIC void *pool_allocate(int index) {
    heaptap_track_alloc(pool[index], POOL_BLOCK_BYTES);
    return pool[index];
}

static void custom(void) {
    for (int i = 0; i < POOL_BLOCKS; i++)
        pool_allocate(i);
    for (int i = 0; i < POOL_BLOCKS; i += 2)
        heaptap_track_free(pool[i]);
    /* A pool's first block has the address of the memory that it is cut from. */
    void *chunk = malloc(4096);
    heaptap_track_alloc(chunk, 16);
    heaptap_track_free(chunk);
    last_block = chunk;
}

static void *allocate_one_block(void *unused) {
    keep(600);
    return unused;
}

static void pauses(void) {
    keep(5000);
    heaptap_pause();
    heaptap_pause();
    free(last_block);
    CHECK(!malloc(PTRDIFF_MAX));
    keep(70000);
    void *paused_block = pool_allocate(0);
    run_on_thread(allocate_one_block, NULL);
    heaptap_resume();
    keep(70000);
    heaptap_resume();
    free(last_block);
    heaptap_track_free(paused_block);
    keep(8);
}

static void rates(void) {
    heaptap_set_rate(1);
    keep(123);
    void *exact = malloc(5000);
    heaptap_set_rate(4096);
    free(exact);
    churn(100, 400000);
}
