/* The graph of the inputs, joined with the allocation contexts of its sampled blocks. */
#pragma once
#include "tool/analysis/attribution/attribution.h"
#include "tool/graph/reachability.h"
#include "tool/input/input.h"

struct heap {
    struct graph graph;
    struct reachability reachability;
    uint32_t *contexts; /* by block; 0 if it was not sampled, or did not pass the filter */
    struct attribution *attribution;
    const struct query *query; /* not owned */
    struct inputs *inputs;     /* not owned */
    bool needs_samples;        /* the filter tests fields that only sampled blocks have */
    uint32_t graphless_count;  /* processes that ended with no graph, other than by exec */

    /* Private. */
    ARRAY(uint32_t) site_by_context;
    uint64_t *sampled_bits; /* by block */
};

/* `query` must outlive the result. */
struct heap *heap_load(struct inputs *inputs, const struct query *query, struct error *error);
void heap_free(struct heap *heap);

/* Returns a string id such as "log_event (audit.c:41)", or 0 for a block without a context. */
uint32_t heap_get_site(struct heap *heap, uint32_t block);

/* True also for a sampled block that the filter rejected, and so has no context. */
static inline bool heap_is_sampled(const struct heap *heap, uint32_t block) {
    return heap->sampled_bits[block / 64] >> block % 64 & 1;
}

/* The sampling rate of a block that has a context. */
static inline uint64_t heap_get_rate_bytes(const struct heap *heap, uint32_t block) {
    return heap->graph.model->contexts.items[heap->contexts[block]].rate_bytes;
}

static inline bool heap_is_reachable(const struct heap *heap, uint32_t node) {
    return heap->reachability.reach[node] == BLOCK_REACHABLE;
}

static inline bool heap_is_lost(const struct heap *heap, uint32_t node) {
    return heap->reachability.reach[node] <= BLOCK_LOST_INDIRECT;
}

/* The part of the filter that needs no sample. */
static inline bool heap_passes_graph_filter(const struct heap *heap, uint32_t block) {
    const struct query *query = heap->query;
    return range_contains(query->size_bytes, heap->graph.sizes.items[block]) &&
           (query->reach == REACH_ANY || heap_is_lost(heap, block) == (query->reach == REACH_LOST));
}

/* A block that fails the filter still retains its targets, but counts as zero bytes. */
static inline bool heap_passes_filter(const struct heap *heap, uint32_t block) {
    return heap_passes_graph_filter(heap, block) && (!heap->needs_samples || heap->contexts[block]);
}

/* Returns the string id of the root's name, with its process if there are several. */
uint32_t heap_intern_root_name(const struct heap *heap, const struct graph_root *root);

/* A callback for input_options. Fails unless every graph is complete. */
bool heap_find_lost_samples(struct inputs *inputs, lost_list *lost, struct error *error);
