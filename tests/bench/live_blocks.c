/* `live_blocks COUNT`: allocates COUNT blocks, ten per stack, prints "ready", and waits for a
 * terminating signal. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { DEPTH = 20, BLOCKS_PER_STACK = 10 };

void *volatile last_block;

/* Each bit of `path` chooses one of two calls. */
__attribute__((noinline)) static void allocate_at_depth(unsigned path, int depth) {
    if (depth == 0) {
        last_block = malloc(100);
    } else if (path & 1) { /* NOLINT(bugprone-branch-clone): the two differ in assembly */
        allocate_at_depth(path / 2, depth - 1);
        __asm__ volatile("nop");
    } else {
        allocate_at_depth(path / 2, depth - 1);
        __asm__ volatile("nop; nop");
    }
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    for (long remaining = strtol(argv[1], NULL, 10); remaining > 0; remaining--)
        allocate_at_depth((unsigned)(remaining / BLOCKS_PER_STACK), DEPTH);
    puts("ready");
    fflush(stdout);
    return pause();
}
