/* Uses about 128 MiB of anonymous memory, in the way that argv[1] names, and waits until the
 * reporter has sampled its RSS. Only with "raw" is that memory invisible to heaptap. */
#include "raw_syscall.h"
#include "reporter_tick.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TOTAL_BYTES = 128 << 20, BLOCK_BYTES = 4096, BLOCK_COUNT = TOTAL_BYTES / BLOCK_BYTES };

#ifdef LARGE_STATIC_DATA
static char static_data[TOTAL_BYTES];
#else
static char static_data[1];
#endif
static void *volatile blocks[BLOCK_COUNT];

static void *map_without_libc(void) {
    return (void *)MAKE_RAW_SYSCALL(SYS_mmap, 0, TOTAL_BYTES, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static void *map_anonymous(int sharing) {
    return mmap(NULL, TOTAL_BYTES, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
}

/* Leaves one live block in 64, so that malloc can return nothing to the kernel. */
static void fragment_heap(void) {
    for (size_t i = 0; i < BLOCK_COUNT; i++)
        blocks[i] = memset(malloc(BLOCK_BYTES), 1, BLOCK_BYTES);
    for (size_t i = 0; i < BLOCK_COUNT; i++)
        if (i % 64 != 63)
            free(blocks[i]);
}

int main(int, char **argv) {
    blocks[0] = memset(static_data, 1, sizeof static_data);
    if (strcmp(argv[1], "raw") == 0) {
        blocks[0] = memset(map_without_libc(), 1, TOTAL_BYTES);
    } else if (strcmp(argv[1], "mapped") == 0) {
        blocks[0] = memset(map_anonymous(MAP_PRIVATE), 1, TOTAL_BYTES);
    } else if (strcmp(argv[1], "duplicated") == 0) {
        void *original = map_anonymous(MAP_SHARED);
        blocks[0] = mremap(original, 0, TOTAL_BYTES, MREMAP_MAYMOVE);
        munmap(original, TOTAL_BYTES);
    } else if (strcmp(argv[1], "fragmented") == 0) {
        fragment_heap();
    } else if (strcmp(argv[1], "tiny") == 0) {
        for (size_t i = 0; i < TOTAL_BYTES / 32; i++)
            blocks[0] = malloc(1);
    }
    wait_for_reporter_tick();
}
