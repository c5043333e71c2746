/* Usage: snapshot_rounds STEM ROUNDS [DEPTH]. Each round leaks 100 blocks of 1000 bytes, allocates
 * and frees 50 of 200, and waits for STEM.snapshot-N.htap. With DEPTH, it first leaks 8 bytes under
 * each of 2^DEPTH stacks. */
/* flags: -Wl,--build-id */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *volatile last;

static inline __attribute__((always_inline)) void keep_one(void) {
    last = malloc(1000);
}

__attribute__((noinline)) static void keep_blocks(void) {
    for (int i = 0; i < 100; i++)
        keep_one();
}

__attribute__((noinline)) static void churn_blocks(void) {
    for (int i = 0; i < 50; i++)
        free(last = malloc(200));
}

__attribute__((noinline)) static void branch(long depth) {
    if (depth == 0) {
        last = malloc(8);
        return;
    }
    branch(depth - 1);
    branch(depth - 1);
    last = NULL;
}

int main(int count, char **arguments) {
    if (count > 3)
        branch(strtol(arguments[3], NULL, 10));
    for (long round = 1; round <= strtol(arguments[2], NULL, 10); round++) {
        keep_blocks();
        churn_blocks();
        char path[4096];
        snprintf(path, sizeof path, "%s.snapshot-%ld.htap", arguments[1], round);
        kill(getpid(), SIGRTMIN + 10);
        for (int waited_ms = 0; access(path, F_OK) != 0; waited_ms++) {
            if (waited_ms == 30000)
                return 1;
            usleep(1000);
        }
    }
    return 0;
}
