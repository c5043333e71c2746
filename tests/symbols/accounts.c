/* Leaks from lines that are marked with comments. -DSHIFTED yields another build of equal size. */
#include <stdlib.h>
#include <string.h>

#ifndef SHIFTED
#define SHIFTED 0
#endif

void *volatile last_block;

static inline __attribute__((always_inline)) void new_entry(size_t bytes) {
    last_block = malloc(bytes); /* in new_entry */
}

/* gcc clones this for its constant argument. */
static __attribute__((noinline)) void post_entry(size_t bytes, int unused) {
    (void)unused;
    new_entry(bytes); /* in post_entry */
}

__attribute__((noinline)) void open_account(const char *name) {
    last_block = strdup(name); /* in open_account */
}

int main(int argc, char **argv) {
    (void)argv;
    open_account(argc > 1 ? "" : "123456");
    post_entry(1000 + SHIFTED, argc); /* in main */
    return 0;
}
