/* flags: -O0 -fno-builtin */
/* Allocates below direct recursion, mutual recursion and a wrapper. */
#include <stdlib.h>

static void *volatile block;

static void allocate_block(size_t size) {
    block = malloc(size);
}

static void recurse_directly(int depth) {
    allocate_block(100);
    if (depth > 0)
        recurse_directly(depth - 1);
}

static void visit_even(int depth);

static void visit_odd(int depth) {
    visit_even(depth - 1);
}

static void visit_even(int depth) {
    allocate_block(5000);
    if (depth > 0)
        visit_odd(depth - 1);
}

int main(void) {
    recurse_directly(3);
    visit_even(6);
}
