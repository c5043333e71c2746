/* Sets RLIMIT_AS to 0, and then allocates more blocks than heaptap has memory to track. */
#include "reporter_tick.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum { HEAP_BYTES = 24 << 20, BLOCKS = 500000 };

int main(void) {
    static void *volatile blocks[BLOCKS];
    mallopt(M_TRIM_THRESHOLD, -1);
    mallopt(M_MMAP_THRESHOLD, HEAP_BYTES + 1024);
    free(malloc(HEAP_BYTES));
    wait_for_reporter_tick();
    setrlimit(RLIMIT_AS, &(struct rlimit){0, 0});
    for (int i = 0; i < BLOCKS; i++)
        if (!(blocks[i] = malloc(1)))
            return 1;
    wait_for_reporter_tick();
    return 0;
}
