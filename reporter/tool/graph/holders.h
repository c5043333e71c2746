/* Finds what retains reachable memory: the dominator tree, with similar blocks merged.
 *
 * A holder is a root, or a group of similar blocks that several roots share, together with all
 * blocks that it dominates. Each reachable block is counted under exactly one holder. */
#pragma once
#include "tool/graph/block_group.h"

/* A holder, or a group of similar blocks below one. Id 0 means none. */
struct holder_node {
    struct block_group group; /* empty for a root */
    struct block_total retained;
    uint32_t first_child, next_sibling; /* largest first */
    /* Of a holder: its root, or the shared block that retains the most bytes. */
    uint32_t node;

    /* Private. */
    uint32_t parent, depth;
    uint64_t kind, node_bytes;
};

struct holders {
    ARRAY(struct holder_node) nodes;
    uint32_t first; /* the largest holder; the others are its siblings */
    size_t count;
    struct block_total total;
    bool sampled; /* some blocks have no stack */
};

enum { HOLDER_DEPTH_LIMIT = 12, PATH_STEP_LIMIT = 12 };

/* The caller frees `nodes` with array_free. */
struct holders holders_find(struct heap *heap);

/* The shortest path from a root to a holder's node, with similar blocks merged into one step. */
struct root_path {
    const struct graph_root *root;
    bool shared;
    size_t step_count;
    struct block_group steps[PATH_STEP_LIMIT];
};
struct root_path holders_find_path(struct heap *heap, const struct holder_node *holder);
