/* The dominator tree: for each node, the nearest one that lies on every path to it. */
#pragma once
#include "tool/graph/graph.h"

/* The nodes reachable from the super root, in depth-first preorder. The super root has index 0, a
 * dominator precedes the nodes that it dominates, and each root is followed by the blocks that no
 * earlier root reaches. */
struct dominator_tree {
    uint32_t count;
    uint32_t *nodes;
    uint32_t *dominators; /* the preorder index of each node's immediate dominator */
};

struct dominator_tree dominators_find(const struct graph *graph);
void dominators_free(struct dominator_tree *tree);
