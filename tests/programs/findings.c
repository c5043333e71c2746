/* One site for each finding of a report, all behind a wrapper. findings [LEAKS_PER_ROUND] */
/* flags: -fno-inline -fno-optimize-sibling-calls */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ROUNDS = 40, MAPPED_BYTES = 8 << 20 };

static void *volatile sink;

static void *xmalloc(size_t size) {
    void *block = malloc(size);
    if (!block)
        abort();
    return block;
}

static void alloc_settings(void) {
    sink = xmalloc(3000);
    sink = strdup("seventeen letters");
}

static void log_event(void) {
    sink = xmalloc(1000);
}

static void format_reply(void) {
    sink = xmalloc(100);
    free(sink);
}

static void sort_everything(void) {
    void *scratch = xmalloc(64 << 20);
    usleep(3000);
    free(scratch);
}

static void map_arena(void) {
    void *arena =
        mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(arena, 1, MAPPED_BYTES);
}

static void serve(long leaks) {
    for (long i = 0; i < leaks; i++)
        log_event();
    for (int i = 0; i < 100; i++)
        format_reply();
}

int main(int argc, char **argv) {
    alloc_settings();
    map_arena();
    for (int round = 0; round < ROUNDS; round++) {
        serve(argc > 1 ? strtol(argv[1], NULL, 10) : 10);
        if (round == 0)
            sort_everything();
        usleep(2000);
    }
    return 0;
}
