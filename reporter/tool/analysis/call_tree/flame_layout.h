/* The layout of a flame graph: which nodes of a call tree are drawn, and at which offsets. */
#pragma once
#include "tool/analysis/call_tree/tree.h"

/* The maximum depth below the top node. */
enum { FLAME_DEPTH_LIMIT = 1000 };

struct flame_box {
    uint32_t node, depth;
    double offset; /* the total weight to its left */
};

struct flame {
    ARRAY(struct flame_box) boxes; /* depth first, from the top; free it with array_free */
    bool pruned;                   /* some nodes were omitted; their parents' totals include them */
};

/* Lays out at most `max_boxes` of the heaviest nodes under `top`, all heavier than `min_weight`. */
struct flame flame_lay_out(const struct tree *tree, uint32_t top, double min_weight,
                           size_t max_boxes);
