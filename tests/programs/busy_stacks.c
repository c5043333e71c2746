/* Allocates from one stack so often that it gets a cached stack id, while the rest of the
 * allocation context changes. usage: busy_stacks [PLUGIN...], each of which exports `fill`. */
#include "reporter_tick.h"

#include <dlfcn.h>
#include <heaptap.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BLOCKS = 10000 };

static void *volatile live_block;

__attribute__((noinline)) static void busy(size_t size) {
    for (int i = 0; i < BLOCKS; i++)
        free(malloc(size));
}

static void change_context(size_t round) {
    if (round == 2)
        heaptap_span_begin("first");
    if (round == 3 || round == 4)
        heaptap_span_end();
    if (round == 3)
        heaptap_span_begin("second");
    if (round == 5)
        heaptap_task_resume(heaptap_task_create("client", 0));
    if (round == 6)
        heaptap_task_yield();
    if (round == 7) {
        /* In live mode the marks' strings trigger a compaction, after which the live block's
         * context has the first id. */
        live_block = malloc(1);
        for (int i = 0; i < 20000; i++)
            heaptap_mark((char[]){'a' + i % 26, 'a' + i / 26 % 26, 'a' + i / 676, 0});
        wait_for_reporter_tick();
    }
    if (round == 8 && fork() != 0)
        exit(wait(NULL) < 0);
    if (round == 9)
        heaptap_set_rate(900);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *plugin = dlopen(argv[i], RTLD_NOW);
        ((void (*)(void))dlsym(plugin, "fill"))();
        dlclose(plugin);
    }
    for (volatile size_t round = 1; argc == 1 && round <= 9; round++) {
        change_context(round);
        busy(100 * round);
    }
    return 0;
}
