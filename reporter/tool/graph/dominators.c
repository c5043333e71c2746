/* Computes Lengauer and Tarjan's semidominators, and from them the dominators as nearest common
 * ancestors (Semi-NCA), in O(edges * log nodes) for any shape, without recursion.
 *
 * A heap is far larger than any cache, so only the depth-first search follows pointers. The other
 * passes iterate over preorder indexes, and can prefetch what they will read. */
#include "tool/graph/dominators.h"

enum { PREFETCH_DISTANCE = 16 };

/* The arrays hold preorder indexes, and are indexed by them. */
struct dominator_solver {
    uint32_t count;
    uint32_t *parents; /* in the depth-first tree */
    uint32_t *semis;
    uint32_t *first_source, *sources; /* edges to lower indexes, grouped by target */
};

static uint32_t *allocate_indexes(size_t count) {
    return graph_allocate_table(count, sizeof(uint32_t));
}

static uint32_t get_min(uint32_t first, uint32_t second) {
    return first < second ? first : second;
}

/* Fills `nodes` and `parents`. A bitmap of visited nodes fits in the cache; an index would not. */
static void search_depth_first(const struct graph *graph, uint32_t *nodes,
                               struct dominator_solver *solver) {
    const uint32_t *first_edge = graph->first_edge.items, *edges = graph->edges.items;
    uint64_t *visited = graph_allocate_table(graph_get_super_root(graph) / 64, sizeof *visited);
    struct dfs_entry {
        uint32_t node, parent;
    } *stack = graph_allocate_table(graph->edges.count, sizeof *stack);
    /* The first edge of each edge's target, so that a visit has only one cache miss. */
    uint32_t *target_first_edge = allocate_indexes(graph->edges.count);
    for (size_t edge = 0; edge < graph->edges.count; edge++)
        target_first_edge[edge] = first_edge[edges[edge]];
    stack[0].node = graph_get_super_root(graph);
    for (size_t depth = 1; depth > 0;) {
        struct dfs_entry entry = stack[--depth];
        if (depth >= PREFETCH_DISTANCE) {
            __builtin_prefetch(&first_edge[stack[depth - PREFETCH_DISTANCE].node]);
            __builtin_prefetch(&edges[first_edge[stack[depth - PREFETCH_DISTANCE / 2].node]]);
        }
        if (visited[entry.node / 64] >> entry.node % 64 & 1)
            continue;
        visited[entry.node / 64] |= (uint64_t)1 << entry.node % 64;
        uint32_t index = solver->count++;
        nodes[index] = entry.node;
        solver->parents[index] = entry.parent;
        for (uint32_t edge = first_edge[entry.node + 1]; edge-- > first_edge[entry.node];) {
            uint32_t target = edges[edge];
            __builtin_prefetch(&first_edge[target]);
            __builtin_prefetch(&edges[target_first_edge[edge]]);
            __builtin_prefetch(&target_first_edge[target_first_edge[edge]]);
            if (!(visited[target / 64] >> target % 64 & 1))
                stack[depth++] = (struct dfs_entry){target, index};
        }
    }
    memory_free(target_first_edge);
    memory_free(stack);
    memory_free(visited);
}

/* The source of an edge to a higher index is a candidate semidominator of its target. The other
 * edges are sorted by target for find_semidominators. An unreachable node has index 0. */
static void sort_edges(const struct graph *graph, const uint32_t *nodes,
                       struct dominator_solver *solver) {
    uint32_t *indexes = allocate_indexes(graph_get_super_root(graph)),
             *first = allocate_indexes(solver->count);
    uint32_t *targets = allocate_indexes(graph->edges.count + PREFETCH_DISTANCE),
             *semis = allocate_indexes(solver->count);
    for (uint32_t index = 0; index < solver->count; index++) {
        indexes[nodes[index]] = index;
        semis[index] = solver->parents[index];
    }
    for (size_t edge = 0; edge < graph->edges.count; edge++)
        targets[edge] = indexes[graph->edges.items[edge]];
    for (uint32_t node = 0; node < graph_get_super_root(graph); node++) {
        FOR_EDGES (graph, node, edge) {
            __builtin_prefetch(&first[targets[edge + PREFETCH_DISTANCE]]);
            __builtin_prefetch(&semis[targets[edge + PREFETCH_DISTANCE]]);
            uint32_t source = indexes[node], target = targets[edge];
            if (source > target)
                first[target]++;
            else if (source)
                semis[target] = get_min(semis[target], source);
        }
    }
    for (uint32_t index = 1; index <= solver->count; index++)
        first[index] += first[index - 1];
    solver->sources = allocate_indexes(first[solver->count]);
    for (uint32_t node = 0; node < graph_get_super_root(graph); node++) {
        FOR_EDGES (graph, node, edge) {
            __builtin_prefetch(&first[targets[edge + PREFETCH_DISTANCE]]);
            if (indexes[node] > targets[edge])
                solver->sources[--first[targets[edge]]] = indexes[node];
        }
    }
    solver->first_source = first;
    solver->semis = semis;
    memory_free(targets);
    memory_free(indexes);
}

/* Supports range-minimum updates and point queries. An entry covers FANOUT entries of the level
 * below, and stores the complement of its value, so that zero means no value. */
enum { FANOUT_BITS = 3, FANOUT = 1 << FANOUT_BITS, LEVEL_LIMIT = 32 / FANOUT_BITS + 1 };
struct range_min_tree {
    uint32_t *levels[LEVEL_LIMIT];
    size_t level_count;
};

static void store_max(uint32_t *entry, uint32_t value) {
    *entry = *entry > value ? *entry : value;
}

static void update_range_min(const struct range_min_tree *tree, uint32_t start, uint32_t end,
                             uint32_t value) {
    for (size_t level = 0; start < end && level < tree->level_count; level++) {
        while (start < end && start % FANOUT)
            store_max(&tree->levels[level][start++], ~value);
        while (start < end && end % FANOUT)
            store_max(&tree->levels[level][--end], ~value);
        start /= FANOUT;
        end /= FANOUT;
    }
}

static uint32_t query_min(const struct range_min_tree *tree, uint32_t index) {
    uint32_t complement = 0;
    for (size_t level = 0; level < tree->level_count; level++, index /= FANOUT)
        store_max(&complement, tree->levels[level][index]);
    return ~complement;
}

/* Iterates in reverse preorder. An edge from a higher index contributes the minimum semidominator
 * of its source and that source's processed ancestors. So each node applies its semidominator to
 * all its descendants, which are the indexes from its own up to `ends[index]`. */
static void find_semidominators(struct dominator_solver *solver) {
    const uint32_t *sources = solver->sources;
    uint32_t *ends = allocate_indexes(solver->count);
    struct range_min_tree tree = {};
    for (uint32_t count = solver->count; count > 0; count /= FANOUT)
        tree.levels[tree.level_count++] = allocate_indexes(count);
    for (uint32_t index = solver->count - 1; index > 0; index--) {
        uint32_t semi = solver->semis[index];
        for (uint32_t i = solver->first_source[index + 1]; i-- > solver->first_source[index];) {
            if (i >= PREFETCH_DISTANCE && tree.level_count > 1) {
                __builtin_prefetch(&tree.levels[0][sources[i - PREFETCH_DISTANCE]]);
                __builtin_prefetch(&tree.levels[1][sources[i - PREFETCH_DISTANCE] / FANOUT]);
            }
            semi = get_min(semi, query_min(&tree, sources[i]));
        }
        solver->semis[index] = semi;
        store_max(&ends[index], index + 1);
        store_max(&ends[solver->parents[index]], ends[index]);
        /* Otherwise `index` - 1 is the parent, which is next and has a lower semidominator. */
        if (semi != index - 1)
            update_range_min(&tree, index, ends[index], semi);
    }
    while (tree.level_count > 0)
        memory_free(tree.levels[--tree.level_count]);
    memory_free(ends);
}

/* A node's dominator is the last in its parent's dominator chain whose index is at most its
 * semidominator. Each node overwrites one link of `chain`, restored when its subtree ends. */
static void find_dominators(const struct dominator_solver *solver, uint32_t *dominators) {
    uint32_t *chain = allocate_indexes(solver->count);
    struct chain_undo {
        uint32_t depth, overwritten;
    } *undo_log = graph_allocate_table(solver->count, sizeof *undo_log);
    for (uint32_t index = 1; index < solver->count; index++) {
        uint32_t parent = solver->parents[index], semi = solver->semis[index];
        for (uint32_t finished = index - 1; finished != parent;
             finished = solver->parents[finished])
            chain[undo_log[finished].depth] = undo_log[finished].overwritten;
        uint32_t high = undo_log[parent].depth, low = semi == parent ? high : 0;
        while (low < high) {
            uint32_t middle = high - (high - low) / 2;
            if (chain[middle] <= semi)
                low = middle;
            else
                high = middle - 1;
        }
        dominators[index] = chain[low];
        undo_log[index] = (struct chain_undo){low + 1, chain[low + 1]};
        chain[low + 1] = index;
    }
    memory_free(undo_log);
    memory_free(chain);
}

struct dominator_tree dominators_find(const struct graph *graph) {
    uint32_t *nodes = allocate_indexes(graph_get_super_root(graph));
    struct dominator_solver solver = {.parents = allocate_indexes(graph_get_super_root(graph))};
    search_depth_first(graph, nodes, &solver);
    sort_edges(graph, nodes, &solver);
    find_semidominators(&solver);
    memory_free(solver.first_source);
    memory_free(solver.sources);
    struct dominator_tree tree = {solver.count, nodes, allocate_indexes(solver.count)};
    find_dominators(&solver, tree.dominators);
    memory_free(solver.parents);
    memory_free(solver.semis);
    return tree;
}

void dominators_free(struct dominator_tree *tree) {
    memory_free(tree->nodes);
    memory_free(tree->dominators);
}
