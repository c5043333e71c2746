/* A heap that is the same in every run, in phases between marks, for tests of filters.
 *
 * load keeps 100 blocks of 1,000 bytes; parse makes and frees 500 of 64; spike holds 10 of 100,000
 * at the peak; a thread that names itself late keeps 20 of 300. */
#include "heaptap.h"

#include <pthread.h>
#include <stdlib.h>

static void *volatile kept[200];

static __attribute__((noinline)) void load(void) {
    for (int i = 0; i < 100; i++)
        kept[i] = malloc(1000);
}

static __attribute__((noinline)) void parse(void) {
    for (int i = 0; i < 500; i++)
        free(kept[199] = malloc(64));
}

static __attribute__((noinline)) void spike(void) {
    for (int i = 100; i < 110; i++)
        kept[i] = malloc(100000);
    heaptap_mark("full");
    for (int i = 100; i < 110; i++)
        free(kept[i]);
}

static void *index_words(void *unused) {
    for (int i = 110; i < 130; i++)
        kept[i] = malloc(300);
    pthread_setname_np(pthread_self(), "indexer");
    return unused;
}

int main(void) {
    load();
    heaptap_mark("loaded");
    parse();
    heaptap_mark("parsed");
    spike();
    pthread_t thread;
    return pthread_create(&thread, NULL, index_words, NULL) || pthread_join(thread, NULL);
}
