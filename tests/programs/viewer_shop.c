/* flags: -O0 */
/* A heap with phases, for the viewer: an index that makes the peak, a cache that grows by the
 * number of entries in argv[1] each round, short-lived scratch, a second thread and a leak.
 * With a second argument, a child process runs for 5 ms between rounds. */
#include <heaptap.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 40, PAGES = 64, PAGE_BYTES = 65536, ENTRY_BYTES = 1000 };

static void *cache, *journal;

static void cache_add(void) {
    void **entry = calloc(1, ENTRY_BYTES);
    *entry = cache;
    cache = entry;
}

static void format_reply(void) {
    char *scratch = calloc(1, 200);
    memcpy(scratch, "ok", 3);
    free(scratch);
}

static void serve_request(long entries) {
    for (long i = 0; i < entries; i++)
        cache_add();
    for (int i = 0; i < 50; i++)
        format_reply();
}

static void load_index(void **pages) {
    heaptap_span_begin("loading");
    for (int i = 0; i < PAGES; i++)
        pages[i] = calloc(1, PAGE_BYTES);
    usleep(1000);
    heaptap_span_end();
}

static void *allocate_journal(void *unused) {
    pthread_setname_np(pthread_self(), "journal");
    journal = calloc(1, 30000);
    return unused;
}

static void leak_blocks(void) {
    for (int i = 0; i < 10; i++)
        *(volatile char *)calloc(1, 48) = 1; /* NOLINT(clang-analyzer-unix.Malloc) */
}

static void run_child(void) {
    if (fork() == 0) {
        cache_add();
        usleep(5000);
        _exit(0);
    }
    wait(NULL);
}

int main(int argc, char **argv) {
    static void *pages[PAGES];
    long entries = argc > 1 ? strtol(argv[1], NULL, 10) : 20;
    pthread_t thread;
    pthread_create(&thread, NULL, allocate_journal, NULL);
    pthread_join(thread, NULL);
    leak_blocks();
    heaptap_mark("<open>");
    for (int round = 0; round < ROUNDS; round++) {
        if (round == ROUNDS / 4)
            load_index(pages);
        for (int i = 0; round == ROUNDS / 2 && i < PAGES; i++) {
            free(pages[i]);
            pages[i] = NULL;
        }
        if (round == ROUNDS / 3 && argc > 2)
            run_child();
        serve_request(entries);
        usleep(2000);
    }
    return 0;
}
