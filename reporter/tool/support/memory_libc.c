/* memory.h for the command and the tests. */
#include "shared/core/memory.h"

#include <stdio.h>
#include <stdlib.h>

static void *exit_if_null(void *block, size_t bytes) {
    if (block)
        return block;
    fprintf(stderr, "heaptap: out of memory (cannot allocate %zu bytes)\n", bytes);
    exit(2);
}

void *memory_allocate(size_t bytes) {
    return exit_if_null(calloc(1, bytes ? bytes : 1), bytes);
}

void *memory_resize(void *block, size_t bytes) {
    return exit_if_null(realloc(block, bytes ? bytes : 1), bytes);
}

void memory_free(void *block) {
    free(block);
}
