/* Changes its RSS in steps, for HEAPTAP_SNAPSHOT_AT. Each argument is one step:
 *
 *     N       allocates or frees touched 1 MiB blocks, at up to 1 GB/s, until N of them are live
 *     kill    raises SIGKILL
 *     tick    waits for a tick of the reporter thread, which polls RSS if that is due
 *     pause   sleeps for 1 s, which is the longest polling interval
 *     PATH    waits until that file exists; exits with 1 after 30 s
 */
#include "reporter_tick.h"

#include <ctype.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK_BYTES = 1 << 20, MAX_BLOCKS = 1 << 14 };

static void *blocks[MAX_BLOCKS];
static long block_count;

static long read_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

[[gnu::noinline]] static void resize_heap(long target_count) {
    while (block_count > target_count)
        free(blocks[--block_count]);
    while (block_count < target_count && block_count < MAX_BLOCKS) {
        long deadline_ns = read_clock_ns() + BLOCK_BYTES;
        blocks[block_count++] = memset(malloc(BLOCK_BYTES), 1, BLOCK_BYTES);
        while (read_clock_ns() < deadline_ns)
            continue;
    }
}

int main(int argc, char **argv) {
    mallopt(M_MMAP_THRESHOLD, BLOCK_BYTES / 2);
    for (int i = 1; i < argc; i++) {
        if (isdigit(*argv[i]))
            resize_heap(strtol(argv[i], NULL, 10));
        else if (strcmp(argv[i], "kill") == 0)
            raise(SIGKILL);
        else if (strcmp(argv[i], "pause") == 0)
            sleep(1);
        else if (strcmp(argv[i], "tick") == 0)
            wait_for_reporter_tick();
        else
            for (int attempt = 0; access(argv[i], F_OK) != 0; attempt++)
                if (attempt == 3000 || usleep(10000) != 0)
                    return 1;
    }
    return 0;
}
