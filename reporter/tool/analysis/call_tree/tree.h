/* The call tree: stacks with inlined frames expanded and --hide and --collapse applied, merged by
 * function name and weighted by one metric.
 *
 * Node 0 is the unnamed root; as a child or sibling, 0 means none. A parent's id is smaller than
 * its children's. Siblings are linked in byte order of their names. */
#pragma once
#include "tool/analysis/diff.h"

struct tree_node {
    uint32_t parent, first_child, next_sibling;
    uint32_t name; /* string id */
    /* A representative location: a frame of the model, and an index into that frame's locations
     * (which may be empty). `frame` is 0 if the node exists only in the base of a diff. */
    uint32_t frame, position;
    struct weight self, total;
};

/* The weights of a node in the base profile of a differential tree. */
struct tree_base_weights {
    struct baseline self, total;
};

struct tree {
    struct model *model; /* has its strings and frames; not owned */
    ARRAY(struct tree_node) nodes;
    ARRAY(struct tree_base_weights) before; /* by node; empty unless there is a base */
    /* Maps each stack of the model to its node. Covers only stacks with weight, unless
     * `every_stack` is set. Empty in derived trees. */
    ARRAY(uint32_t) node_of_stack;

    /* Private. */
    uint32_t *node_of_base_stack;
    struct hash_index index;
};

struct tree_options {
    const struct query *query; /* hide, collapse and metric */
    /* If set, the tree is differential and its names are normalized (function_name_normalize). */
    const struct profile *base;
    bool by_call_site; /* merge only equal function, file, line and columns; not with a base */
    bool
        every_stack; /* include stacks with zero weight, for tree_set_weights and tree_get_change */
};

struct tree *tree_new(const struct profile *profile, const struct tree_options *options);
/* Replaces the weights of a tree built with `every_stack`, for another metric or filter. Its models
 * must have no new stacks. `weights` are those of `profile` for the metric of `options`. */
void tree_set_weights(struct tree *tree, const struct profile *profile,
                      const context_weights *weights, const struct tree_options *options);
void tree_free(struct tree *tree);

/* Returns the location of `node`, zeroed if unknown. */
struct location tree_get_location(const struct tree *tree, uint32_t node);

/* Returns the change of the total of `node`, in a tree of the same profiles as `diff`. */
struct change tree_get_change(const struct tree *tree, uint32_t node, const struct diff *diff);

/* Returns the successor of `node` in depth-first order, or 0 at the end; start at 0. If `descend`
 * is false, skips the children of `node`. Updates `*depth`, which is 0 at the root. */
uint32_t tree_get_next_node(const struct tree *tree, uint32_t node, bool descend, size_t *depth);

/* --- Derived trees, merged by name. `pattern` has the syntax of a filter's NAME. --- */

/* Returns the bottom-up tree. To limit its size, a node whose total is below `min_weight` has no
 * children and its total becomes its self weight; 0 disables this pruning. */
struct tree *tree_invert(const struct tree *tree, double min_weight);
/* Returns a tree whose first level is the functions matching `pattern`, with their callers as
 * descendants. Each stack counts once, at its outermost match. */
struct tree *tree_build_callers(const struct tree *tree, const char *pattern, double min_weight);
/* Like tree_build_callers, with the callees as descendants. */
struct tree *tree_build_callees(const struct tree *tree, const char *pattern);

struct function_weight {
    uint32_t name, node;       /* its heaviest node */
    struct weight self, total; /* a recursive stack counts once in `total` */
    struct tree_base_weights before;
};
typedef ARRAY(struct function_weight) function_table;

/* Lists the functions with nonzero weight, unordered. The caller frees the result with
 * array_free. */
function_table tree_list_functions(const struct tree *tree);

/* --- For code that builds trees. --- */

/* Returns a tree that has only a root. */
struct tree *tree_new_empty(struct model *model, bool differential);
/* Returns the child of `parent` with the name of `prototype`. A new child copies its location. */
uint32_t tree_intern_child(struct tree *tree, uint32_t parent, const struct tree_node *prototype);
/* Like tree_intern_child, but identifies siblings by `key`. Do not mix the two in one tree. */
uint32_t tree_intern_keyed_child(struct tree *tree, uint32_t parent,
                                 const struct tree_node *prototype, uint32_t key);
/* Sorts and links the siblings. Call it after the last node is added. */
void tree_link_children(struct tree *tree);
/* Computes the totals, which must be zero, from the self weights. */
void tree_compute_totals(struct tree *tree);
