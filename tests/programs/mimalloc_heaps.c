/* flags: -O1 -fno-builtin -lc -lmimalloc */
/* libc precedes mimalloc, so malloc is glibc's unless another allocator is preloaded. */
#include <mimalloc.h>
#include <stdint.h>
#include <stdlib.h>

static void *volatile retained[4];

__attribute__((noinline)) void destroy_heap(void) {
    mi_heap_t *heap = mi_heap_new();
    for (int i = 0; i < 100; i++)
        if (!mi_heap_malloc(heap, 1000) || !mi_heap_malloc_aligned(heap, 3000, 2048))
            abort();
    mi_heap_destroy(heap);
}

/* The only pointers to the glibc blocks are in a mimalloc block, one beyond its requested size. */
__attribute__((noinline)) void fill_table(void) {
    void **table = retained[0] = mi_mallocn(101, sizeof *table);
    for (int i = 0; i < 100; i++)
        table[i] = malloc(1000);
    table[mi_usable_size(table) / sizeof *table - 1] = malloc(1000);
}

__attribute__((noinline)) void fail_reallocations(void) {
    static volatile size_t huge_count = SIZE_MAX / 2 + 1;
    retained[1] = mi_malloc(1000);
    if (mi_reallocn(retained[1], huge_count, 2) || mi_expand(retained[1], 100000) ||
        mi_reallocf(mi_malloc(5000), huge_count))
        abort();
}

__attribute__((noinline)) void resolve_paths(void) {
    static char buffer[4096];
    retained[2] = mi_realpath("/", NULL);
    retained[3] = mi_realpath("/", buffer);
}

int main(void) {
    destroy_heap();
    fill_table();
    fail_reallocations();
    resolve_paths();
}
