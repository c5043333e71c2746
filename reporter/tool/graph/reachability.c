#include "tool/graph/reachability.h"

enum { PREFETCH_DISTANCE = 8 };

/* Sets `reach` on each BLOCK_LOST_DIRECT node that `start` leads to, breadth first. */
static void mark_reachable(const struct graph *graph, struct reachability *result, uint32_t *queue,
                           uint32_t start, enum block_reach reach) {
    size_t count = 0;
    queue[count++] = start;
    result->reach[start] = reach;
    for (size_t i = 0; i < count; i++) {
        uint32_t node = queue[i];
        if (i + 2 * PREFETCH_DISTANCE < count) {
            const uint32_t *first_edge = graph->first_edge.items;
            __builtin_prefetch(&first_edge[queue[i + 2 * PREFETCH_DISTANCE]]);
            __builtin_prefetch(&graph->edges.items[first_edge[queue[i + PREFETCH_DISTANCE]]]);
        }
        FOR_EDGES (graph, node, edge) {
            uint32_t target = graph->edges.items[edge];
            if (result->reach[target] != BLOCK_LOST_DIRECT)
                continue;
            result->reach[target] = reach;
            result->previous[target] = node;
            queue[count++] = target;
        }
    }
}

static size_t find_first_ambiguous_edge(const struct graph *graph, uint32_t source) {
    return FIND_LOWER_BOUND(graph->ambiguous_edges.items, graph->ambiguous_edges.count, source,
                            source);
}

void reachability_propagate(const struct graph *graph, block_stack *stack,
                            bool (*claim)(void *context, uint32_t source, uint32_t target),
                            void *context) {
    const struct ambiguous_edge *ambiguous = graph->ambiguous_edges.items;
    while (stack->count > 0) {
        uint32_t source = stack->items[--stack->count];
        FOR_EDGES (graph, source, edge)
            if (claim(context, source, graph->edges.items[edge]))
                array_push(stack, graph->edges.items[edge]);
        for (size_t i = find_first_ambiguous_edge(graph, source);
             i < graph->ambiguous_edges.count && ambiguous[i].source == source; i++)
            if (claim(context, source, ambiguous[i].target))
                array_push(stack, ambiguous[i].target);
    }
}

static bool claim_possibly_lost(void *context, uint32_t, uint32_t target) {
    uint8_t *reach = context;
    if (reach[target] != BLOCK_LOST_DIRECT)
        return false;
    reach[target] = BLOCK_POSSIBLY_LOST;
    return true;
}

static void mark_possibly_lost(const struct graph *graph, uint8_t *reach) {
    block_stack stack = {};
    for (size_t i = 0; i < graph->ambiguous_root_targets.count; i++)
        if (claim_possibly_lost(reach, 0, graph->ambiguous_root_targets.items[i]))
            array_push(&stack, graph->ambiguous_root_targets.items[i]);
    for (size_t i = 0; i < graph->ambiguous_edges.count; i++) {
        struct ambiguous_edge edge = graph->ambiguous_edges.items[i];
        if (reach[edge.source] == BLOCK_REACHABLE && claim_possibly_lost(reach, 0, edge.target))
            array_push(&stack, edge.target);
    }
    reachability_propagate(graph, &stack, claim_possibly_lost, reach);
    array_free(&stack);
}

struct reachability reachability_find(const struct graph *graph) {
    size_t node_count = (size_t)graph_get_super_root(graph) + 1;
    struct reachability result = {graph_allocate_table(node_count, 1),
                                  graph_allocate_table(node_count, sizeof(uint32_t))};
    uint32_t *queue = graph_allocate_table(node_count, sizeof *queue);
    mark_reachable(graph, &result, queue, graph_get_super_root(graph), BLOCK_REACHABLE);
    mark_possibly_lost(graph, result.reach);
    /* The first pass finds start blocks, none of which leads to a later one. The second visits them
     * in reverse, and keeps as direct those that no later start block leads to. */
    ARRAY(uint32_t) starts = {};
    for (uint32_t block = 0; block < graph_count_blocks(graph); block++) {
        if (result.reach[block] == BLOCK_LOST_DIRECT) {
            array_push(&starts, block);
            mark_reachable(graph, &result, queue, block, BLOCK_LOST_INDIRECT);
        }
    }
    for (uint32_t block = 0; block < graph_count_blocks(graph); block++)
        if (result.reach[block] == BLOCK_LOST_INDIRECT)
            result.reach[block] = BLOCK_LOST_DIRECT;
    while (starts.count > 0) {
        uint32_t block = starts.items[--starts.count];
        if (result.reach[block] == BLOCK_LOST_DIRECT) {
            mark_reachable(graph, &result, queue, block, BLOCK_LOST_INDIRECT);
            result.reach[block] = BLOCK_LOST_DIRECT;
        }
    }
    array_free(&starts);
    memory_free(queue);
    return result;
}

void reachability_free(struct reachability *reachability) {
    memory_free(reachability->reach);
    memory_free(reachability->previous);
}
