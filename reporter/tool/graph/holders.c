#include "tool/graph/holders.h"

#include "tool/graph/dominators.h"

#include <stdlib.h>
#include <string.h>

/* Blocks are similar if they have the same kind. The kind is the allocation site if such blocks are
 * always sampled. Otherwise too few have stacks, so it is derived from the shape: the size for
 * structures, KIND_LARGE for arrays, and KIND_DATA for blocks without pointers. */
constexpr uint64_t KIND_SITE = 1ULL << 63;
constexpr uint64_t KIND_LARGE = 1ULL << 62;
constexpr uint64_t KIND_DATA = 1ULL << 61;
/* These two are never the kind of a block. They are ORed with a root's node index. */
constexpr uint64_t KIND_ROOT = 1ULL << 60;
constexpr uint64_t KIND_SHARED = 1ULL << 59;
enum { MAX_STRUCTURE_BYTES = 8192, ALWAYS_SAMPLED_RATE_MULTIPLE = 8, PREFETCH_DISTANCE = 16 };

struct holder_builder {
    struct heap *heap;
    struct holders holders;
    struct hash_index index;
};

static uint64_t get_block_kind(struct heap *heap, uint32_t block) {
    uint64_t size = heap->graph.sizes.items[block];
    if (heap->contexts[block]) {
        uint64_t rate_bytes = heap_get_rate_bytes(heap, block);
        if (rate_bytes == 1 || size / ALWAYS_SAMPLED_RATE_MULTIPLE >= rate_bytes)
            return KIND_SITE | heap_get_site(heap, block);
    }
    return size > MAX_STRUCTURE_BYTES ? KIND_LARGE : size;
}

/* Returns the id of the child of `parent` that has `kind`, adding it if needed. */
static uint32_t intern_node(struct holder_builder *builder, uint32_t parent, uint64_t kind) {
    struct hash_probe probe =
        hash_index_probe(&builder->index, hash_integer(kind ^ (uint64_t)parent << 28));
    const struct holder_node *nodes = builder->holders.nodes.items;
    for (uint32_t id; (id = hash_index_find_next(&builder->index, &probe));)
        if (nodes[id].parent == parent && nodes[id].kind == kind)
            return id;
    struct holder_node added = {.parent = parent, .kind = kind, .depth = nodes[parent].depth + 1};
    uint32_t id = (uint32_t)builder->holders.nodes.count;
    array_push(&builder->holders.nodes, added);
    hash_index_add(&builder->index, &probe, id);
    return id;
}

/* A block joins the nearest ancestor of its kind, which collapses lists and trees. */
static uint32_t assign_block(struct holder_builder *builder, uint32_t ancestor, uint32_t block,
                             bool shared) {
    const struct holder_node *nodes = builder->holders.nodes.items;
    uint64_t kind = get_block_kind(builder->heap, block);
    for (uint32_t id = ancestor; id; id = nodes[id].parent)
        if (nodes[id].kind == kind)
            return id;
    if (!shared && !(kind & KIND_SITE) && !graph_count_edges(&builder->heap->graph, block))
        kind = KIND_DATA;
    return nodes[ancestor].depth >= HOLDER_DEPTH_LIMIT ? ancestor
                                                       : intern_node(builder, ancestor, kind);
}

static uint64_t *compute_retained_bytes(const struct heap *heap,
                                        const struct dominator_tree *tree) {
    uint64_t *bytes = graph_allocate_table(tree->count, sizeof *bytes);
    for (uint32_t index = tree->count - 1; index > 0; index--) {
        uint32_t node = tree->nodes[index];
        if (node < graph_count_blocks(&heap->graph) && heap_passes_filter(heap, node))
            bytes[index] += heap->graph.sizes.items[node];
        bytes[tree->dominators[index]] += bytes[index];
    }
    return bytes;
}

/* Each root has two nodes without a parent: its own, and a hidden one above the shared blocks that
 * this root is the first to reach. */
static void fold_dominator_tree(struct holder_builder *builder, struct dominator_tree *tree) {
    struct heap *heap = builder->heap;
    uint64_t *retained = compute_retained_bytes(heap, tree);
    /* Each dominator is read once, so its array entry is reused for the holder node's id. */
    uint32_t *holder_ids = tree->dominators, root = 0;
    for (uint32_t index = 1; index < tree->count; index++) {
        uint32_t node = tree->nodes[index], dominator = tree->dominators[index], id;
        uint32_t prefetched =
            index + PREFETCH_DISTANCE < tree->count ? tree->nodes[index + PREFETCH_DISTANCE] : 0;
        if (prefetched < graph_count_blocks(&heap->graph)) {
            __builtin_prefetch(&heap->graph.sizes.items[prefetched]);
            __builtin_prefetch(&heap->graph.first_edge.items[prefetched]);
            __builtin_prefetch(&heap->contexts[prefetched]);
        }
        if (node >= graph_count_blocks(&heap->graph)) {
            root = node;
            id = intern_node(builder, 0, KIND_ROOT | root);
        } else if (dominator == 0) {
            id = assign_block(builder, intern_node(builder, 0, KIND_SHARED | root), node, true);
        } else {
            id = assign_block(builder, holder_ids[dominator], node, false);
        }
        holder_ids[index] = id;
        struct holder_node *holder_node = &builder->holders.nodes.items[id];
        if (dominator == 0 && retained[index] >= holder_node->node_bytes) {
            holder_node->node = node;
            holder_node->node_bytes = retained[index] + 1;
        }
        if (node != root && heap_passes_filter(heap, node)) {
            block_group_add(&holder_node->group, heap, node);
            builder->holders.sampled |= !heap->contexts[node];
        }
    }
    memory_free(retained);
}

struct holder_rank {
    uint64_t bytes;
    uint32_t id;
};

static int compare_ranks(const void *first, const void *second) {
    const struct holder_rank *a = first, *b = second;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? -1 : 1;
    return a->id > b->id ? -1 : 1;
}

static void link_children(struct holders *holders) {
    struct holder_node *nodes = holders->nodes.items;
    ARRAY(struct holder_rank) ranks = {};
    for (uint32_t id = (uint32_t)holders->nodes.count - 1; id > 0; id--) {
        struct holder_node *holder_node = &nodes[id];
        block_total_add(&holder_node->retained, holder_node->group.total);
        if (holder_node->node_bytes)
            holder_node->parent = 0;
        if (holder_node->retained.count == 0)
            continue;
        block_total_add(&nodes[holder_node->parent].retained, holder_node->retained);
        array_push(&ranks, (struct holder_rank){holder_node->retained.bytes, id});
    }
    if (ranks.count > 0)
        qsort(ranks.items, ranks.count, sizeof *ranks.items, compare_ranks);
    for (size_t i = 0; i < ranks.count; i++) {
        struct holder_node *holder_node = &nodes[ranks.items[i].id];
        holder_node->next_sibling = nodes[holder_node->parent].first_child;
        nodes[holder_node->parent].first_child = ranks.items[i].id;
        holders->count += holder_node->parent == 0;
    }
    array_free(&ranks);
    holders->first = nodes[0].first_child;
    holders->total = nodes[0].retained;
}

struct holders holders_find(struct heap *heap) {
    struct holder_builder builder = {heap};
    array_extend(&builder.holders.nodes, 1);
    struct dominator_tree tree = dominators_find(&heap->graph);
    fold_dominator_tree(&builder, &tree);
    dominators_free(&tree);
    hash_index_free(&builder.index);
    link_children(&builder.holders);
    return builder.holders;
}

struct root_path holders_find_path(struct heap *heap, const struct holder_node *holder) {
    const uint32_t *previous = heap->reachability.previous;
    uint32_t block_count = graph_count_blocks(&heap->graph), node = holder->node;
    struct root_path path = {.shared = node < block_count};
    /* `previous` yields the last steps first. Steps beyond the limit merge into step 0. */
    uint64_t kinds[PATH_STEP_LIMIT];
    size_t first = PATH_STEP_LIMIT;
    while (node < block_count && get_block_kind(heap, node) == holder->kind)
        node = previous[node];
    for (; node < block_count; node = previous[node]) {
        uint64_t kind = get_block_kind(heap, node);
        size_t step = first;
        while (step < PATH_STEP_LIMIT && kinds[step] != kind)
            step++;
        if (step == PATH_STEP_LIMIT) {
            step = first > 0 ? --first : 0;
            kinds[step] = kind;
        }
        block_group_add(&path.steps[step], heap, node);
    }
    path.root = &heap->graph.roots.items[node - block_count];
    path.step_count = PATH_STEP_LIMIT - first;
    memmove(path.steps, path.steps + first, path.step_count * sizeof *path.steps);
    return path;
}
