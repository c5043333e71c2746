/* One site for each allocation function. Site number n (from 1) allocates 10 blocks of n * 64 KiB,
 * a multiple of any page size, and frees 3; then comes the peak; then it frees 2 more. */
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>

enum { UNIT_BYTES = 65536, BLOCKS = 10 };

#define SITE(name, expression)                                                    \
    __attribute__((noinline)) static void by_##name(void **block, size_t bytes) { \
        *block = (expression);                                                    \
    }
SITE(malloc, malloc(bytes))
SITE(calloc, calloc(bytes / 8, 8))
SITE(realloc, realloc(NULL, bytes))
SITE(reallocarray, reallocarray(NULL, 16, bytes / 16))
SITE(posix_memalign, posix_memalign(block, 256, bytes) == 0 ? *block : NULL)
SITE(aligned_alloc, aligned_alloc(64, bytes))
SITE(memalign, memalign(128, bytes))
SITE(valloc, valloc(bytes))
SITE(pvalloc, pvalloc(bytes))
SITE(resizing, realloc(*block, bytes))
SITE(spike, malloc(bytes))
SITE(first_size, malloc(bytes))

static void (*const sites[])(void **, size_t) = {
    by_malloc,        by_calloc,   by_realloc, by_reallocarray, by_posix_memalign,
    by_aligned_alloc, by_memalign, by_valloc,  by_pvalloc};
enum { SITES = sizeof sites / sizeof *sites };

static void *blocks[SITES][BLOCKS], *resized, *spike;

static void free_from_each(int first, int end) {
    for (int site = 0; site < SITES; site++)
        for (int i = first; i < end; i++)
            free(blocks[site][i]);
}

int main(void) {
    for (int site = 0; site < SITES; site++)
        for (int i = 0; i < BLOCKS; i++)
            sites[site](&blocks[site][i], (size_t)(site + 1) * UNIT_BYTES);
    free_from_each(0, 3);

    by_first_size(&resized, 100);
    by_resizing(&resized, 5000);
    by_resizing(&resized, 300);
    /* A failure is neither an allocation nor a free. */
    volatile size_t excessive_size = SIZE_MAX / 2;
    if (realloc(resized, excessive_size) || malloc(excessive_size) || calloc(excessive_size, 4))
        return 1;

    by_spike(&spike, 10000000);
    free(spike);
    free_from_each(3, 5);
    return 0;
}
