/* Finds the blocks that the roots reach, and a shortest path to each. */
#pragma once
#include "tool/graph/graph.h"

enum block_reach {
    BLOCK_LOST_DIRECT,   /* lost, and no other lost block leads to it, except around a cycle */
    BLOCK_LOST_INDIRECT, /* lost, and reached from a direct one */
    BLOCK_POSSIBLY_LOST, /* every path from a root has an ambiguous edge */
    BLOCK_REACHABLE,
};

struct reachability {
    uint8_t *reach;     /* by node */
    uint32_t *previous; /* by reachable node: its predecessor on a shortest path */
};

/* Calls `claim` on the target of each edge, ambiguous or not, from the blocks in `stack` and from
 * each target for which `claim` returns true. Empties `stack`. */
typedef ARRAY(uint32_t) block_stack;
void reachability_propagate(const struct graph *graph, block_stack *stack,
                            bool (*claim)(void *context, uint32_t source, uint32_t target),
                            void *context);

struct reachability reachability_find(const struct graph *graph);
void reachability_free(struct reachability *reachability);
