/* A program that defines malloc itself, so that a preloaded library cannot intercept it. */
#include <string.h>

static _Alignas(16) char heap[16 << 20];
static size_t used;

void *malloc(size_t size) {
    void *block = heap + used;
    used += (size + 15) & ~(size_t)15;
    return block;
}

void free(void *block) {
    (void)block;
}

int main(void) {
    memset(malloc(8 << 20), 1, 8 << 20);
    return 0;
}
