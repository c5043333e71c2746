/* The call tree data structure: insertion, totals, sibling order and traversal. */
#include "tool/analysis/call_tree/tree.h"

#include "shared/pipeline/inline_frames.h"

#include <stdlib.h>
#include <string.h>

struct tree *tree_new_empty(struct model *model, bool differential) {
    struct tree *tree = memory_allocate(sizeof *tree);
    tree->model = model;
    array_extend(&tree->nodes, 1);
    if (differential)
        array_extend(&tree->before, 1);
    return tree;
}

void tree_free(struct tree *tree) {
    if (!tree)
        return;
    array_free(&tree->nodes);
    array_free(&tree->before);
    array_free(&tree->node_of_stack);
    memory_free(tree->node_of_base_stack);
    memory_free(tree);
}

struct location tree_get_location(const struct tree *tree, uint32_t node) {
    const struct tree_node *entry = &tree->nodes.items[node];
    return model_get_location(tree->model, entry->frame, entry->position);
}

struct change tree_get_change(const struct tree *tree, uint32_t node, const struct diff *diff) {
    return node ? diff_compare_frame(diff, tree->before.items[node].total,
                                     tree->nodes.items[node].total)
                : diff->total;
}

/* Until tree_link_children, `next_sibling` stores each node's key. Most nodes have one child, so
 * only the second and later children are added to the hash index. */
uint32_t tree_intern_keyed_child(struct tree *tree, uint32_t parent,
                                 const struct tree_node *prototype, uint32_t key) {
    struct tree_node *nodes = tree->nodes.items;
    uint32_t new_id = (uint32_t)tree->nodes.count, first = nodes[parent].first_child;
    if (!first) {
        nodes[parent].first_child = new_id;
    } else if (nodes[first].next_sibling == key) {
        return first;
    } else {
        struct hash_probe probe = hash_index_probe(&tree->index, hash_pair(parent, key));
        for (uint32_t id; (id = hash_index_find_next(&tree->index, &probe));)
            if (nodes[id].parent == parent && nodes[id].next_sibling == key)
                return id;
        hash_index_add(&tree->index, &probe, new_id);
    }
    struct tree_node child = {
        parent, 0, key, prototype->name, prototype->frame, prototype->position};
    array_push(&tree->nodes, child);
    if (tree->before.count > 0)
        array_extend(&tree->before, tree->nodes.count);
    return new_id;
}

uint32_t tree_intern_child(struct tree *tree, uint32_t parent, const struct tree_node *prototype) {
    return tree_intern_keyed_child(tree, parent, prototype, prototype->name);
}

static int compare_names_descending(const void *left, const void *right, void *context) {
    const struct tree *tree = context;
    return strcmp(model_get_string(tree->model, tree->nodes.items[*(const uint32_t *)right].name),
                  model_get_string(tree->model, tree->nodes.items[*(const uint32_t *)left].name));
}

static void prepend_to_siblings(struct tree_node *nodes, uint32_t node) {
    nodes[node].next_sibling = nodes[nodes[node].parent].first_child;
    nodes[nodes[node].parent].first_child = node;
}

void tree_link_children(struct tree *tree) {
    hash_index_free(&tree->index);
    struct tree_node *nodes = tree->nodes.items;
    for (uint32_t node = 0; node < tree->nodes.count; node++) {
        nodes[node].first_child = 0;
        if (node)
            prepend_to_siblings(nodes, node);
    }
    ARRAY(uint32_t) siblings = {};
    for (uint32_t parent = 0; parent < tree->nodes.count; parent++) {
        siblings.count = 0;
        for (uint32_t node = nodes[parent].first_child; node; node = nodes[node].next_sibling)
            array_push(&siblings, node);
        if (siblings.count < 2)
            continue;
        qsort_r(siblings.items, siblings.count, sizeof *siblings.items, compare_names_descending,
                tree);
        nodes[parent].first_child = 0;
        for (size_t i = 0; i < siblings.count; i++)
            prepend_to_siblings(nodes, siblings.items[i]);
    }
    array_free(&siblings);
}

void tree_compute_totals(struct tree *tree) {
    struct tree_node *nodes = tree->nodes.items;
    struct tree_base_weights *before = tree->before.items;
    for (size_t node = tree->nodes.count; node-- > 0;) {
        weight_add(&nodes[node].total, nodes[node].self);
        if (node && nodes[node].total.value != 0)
            weight_add(&nodes[nodes[node].parent].total, nodes[node].total);
        if (before)
            baseline_add(&before[node].total, before[node].self);
        if (before && node)
            baseline_add(&before[nodes[node].parent].total, before[node].total);
    }
}

uint32_t tree_get_next_node(const struct tree *tree, uint32_t node, bool descend, size_t *depth) {
    const struct tree_node *nodes = tree->nodes.items;
    if (descend && nodes[node].first_child) {
        ++*depth;
        return nodes[node].first_child;
    }
    for (; node && !nodes[node].next_sibling; --*depth)
        node = nodes[node].parent;
    return nodes[node].next_sibling;
}
