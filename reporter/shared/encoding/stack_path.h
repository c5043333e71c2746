/* The nodes of the last stack that a writer visited. Consecutive stacks mostly share their outer
 * frames, so only the differing nodes need to be walked and written. */
#pragma once
#include "shared/core/model.h"

/* A zeroed path is the empty stack. */
struct stack_path {
    ARRAY(uint32_t) nodes;     /* outermost first; the caller may drop some from the end */
    ARRAY(uint32_t) new_nodes; /* private */
};

/* Sets the path to `stack`, and returns the length of the prefix shared with the previous one. */
static inline size_t stack_path_set(struct stack_path *path, const struct model *model,
                                    uint32_t stack) {
    /* A parent's id is smaller than its children's, so the path is sorted. */
    size_t shared_count = path->nodes.count;
    for (;; stack = model->nodes.items[stack].parent) {
        while (shared_count > 0 && path->nodes.items[shared_count - 1] > stack)
            shared_count--;
        if (stack == (shared_count > 0 ? path->nodes.items[shared_count - 1] : 0))
            break;
        array_push(&path->new_nodes, stack);
    }
    path->nodes.count = shared_count;
    while (path->new_nodes.count > 0)
        array_push(&path->nodes, path->new_nodes.items[--path->new_nodes.count]);
    return shared_count;
}

static inline void stack_path_free(struct stack_path *path) {
    array_free(&path->nodes);
    array_free(&path->new_nodes);
}
