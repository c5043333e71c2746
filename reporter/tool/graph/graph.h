/* The pointer graphs of one or more processes, merged into one adjacency array.
 *
 * Nodes are numbered from 0: the blocks, then the roots, then the super root, which points to every
 * root. No other node points to a root. */
#pragma once
#include "shared/core/error.h"
#include "shared/core/model.h"
#include "shared/encoding/graph_encoding.h"

struct graph_root {
    uint32_t name;   /* string id: "audit_log", "stack of thread 12 (worker)" */
    uint32_t module; /* of a global */
    uint32_t process;
    enum root_kind kind;
};

struct graph_sample {
    uint64_t id;
    uint32_t process, block;
};

/* A pointer that is tagged, unaligned or one past the end. */
struct ambiguous_edge {
    uint32_t source, target;
};

/* A process whose scan was started. Its blocks are those from `first_block` up to `end_block`. */
struct graph_process {
    uint32_t process, first_block, end_block;
    enum incomplete_reason incomplete_reason;
};

struct graph {
    struct model *model; /* not owned */
    ARRAY(uint64_t) sizes;
    ARRAY(struct graph_root) roots;
    /* The edges of node n are those from first_edge[n] up to first_edge[n + 1]. */
    ARRAY(uint32_t) first_edge, edges;
    ARRAY(struct graph_sample) samples;
    ARRAY(struct ambiguous_edge) ambiguous_edges; /* from blocks, sorted by source */
    ARRAY(uint32_t) ambiguous_root_targets;
    ARRAY(struct graph_process) processes;
    uint32_t process_count; /* of those that have at least a partial graph */
    /* If the graph is incomplete, edges may be missing: an unreached block need not be lost. */
    enum incomplete_reason incomplete_reason;
    uint32_t incomplete_process;
};

static inline uint32_t graph_count_blocks(const struct graph *graph) {
    return (uint32_t)graph->sizes.count;
}

static inline uint32_t graph_get_super_root(const struct graph *graph) {
    return (uint32_t)(graph->sizes.count + graph->roots.count);
}

static inline uint32_t graph_count_edges(const struct graph *graph, uint32_t node) {
    return graph->first_edge.items[node + 1] - graph->first_edge.items[node];
}

static inline bool graph_is_complete(const struct graph *graph) {
    return graph->incomplete_reason == INCOMPLETE_NONE;
}

#define FOR_EDGES(graph, node, edge)                      \
    for (uint32_t edge = (graph)->first_edge.items[node]; \
         (edge) < (graph)->first_edge.items[(node) + 1]; (edge)++)

/* Returns `count` + 1 zeroed items, on huge pages if possible, to speed up random access. */
void *graph_allocate_table(size_t count, size_t item_bytes);

void graph_free(struct graph *graph);

/* Fails if the graph is incomplete, with an error that names the process, cause and remedy. */
bool graph_check_complete(const struct graph *graph, struct error *error);

/* Returns the cause and the remedy, as a clause. */
const char *graph_describe_incomplete_reason(enum incomplete_reason reason);

extern const char *const root_kind_names[ROOT_KIND_COUNT];
