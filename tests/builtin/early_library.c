/* A library whose constructor runs before that of a preloaded one. */
#include <stdlib.h>

static void *volatile early_block;

[[gnu::constructor]] static void allocate_early(void) {
    early_block = malloc(7777);
}
