/* Views derived from a call tree: inverted, callers and callees of a function, and a flat list. */
#include "shared/pipeline/name_pattern.h"
#include "tool/analysis/call_tree/tree.h"

#include <math.h>

static struct tree_base_weights get_base_weights(const struct tree *tree, uint32_t node) {
    return tree->before.count > 0 ? tree->before.items[node] : (struct tree_base_weights){};
}

/* Blocks that were allocated and freed between the sides add to the error of a change. */
static inline bool affects_result(struct weight after, struct baseline before) {
    return after.value != 0 || before.value != 0 || before.allocated_variance_delta != 0;
}

static inline bool has_weight(const struct tree *tree, uint32_t node) {
    return affects_result(tree->nodes.items[node].total, get_base_weights(tree, node).total);
}

static void add_self(struct tree *tree, uint32_t node, struct weight after,
                     struct baseline before) {
    weight_add(&tree->nodes.items[node].self, after);
    if (tree->before.count > 0)
        baseline_add(&tree->before.items[node].self, before);
}

/* Moves the weight of node `start` towards the root of the source tree, which is towards the leaves
 * of the new tree. `current` is the next source node. */
struct leaf_cursor {
    uint32_t start, current;
    uint32_t group;
    double weight;
};
typedef ARRAY(struct leaf_cursor) cursor_list;

/* The cursors that have reached one node of the new tree: a contiguous range of the array. */
struct cursor_group {
    uint32_t node, name;
    size_t first, count;
    double weight;
};

/* The fields of a source node that cursors read, stored compactly for cache locality. */
struct parent_link {
    uint32_t name, parent;
};

struct tree_inversion {
    const struct tree *source;
    struct tree *result;
    bool uses_totals;          /* instead of self weights */
    struct parent_link *links; /* by node of `source` */
    struct leaf_cursor *cursors, *scratch;
    ARRAY(struct cursor_group) groups; /* a stack of unprocessed groups */
    uint32_t *group_of_name;           /* 1 + its index in `groups`, during split_group */
};

static void add_cursor_weight(const struct tree_inversion *inversion, uint32_t node,
                              const struct leaf_cursor *cursor) {
    const struct tree_node *start = &inversion->source->nodes.items[cursor->start];
    struct tree_base_weights before = get_base_weights(inversion->source, cursor->start);
    if (inversion->uses_totals)
        add_self(inversion->result, node, start->total, before.total);
    else
        add_self(inversion->result, node, start->self, before.self);
}

/* Advances the cursors of `group` to their parents, and partitions them into one group per name. */
static void split_group(struct tree_inversion *inversion, struct cursor_group group,
                        double min_weight) {
    size_t first_new = inversion->groups.count, active_count = 0;
    for (size_t i = group.first; i < group.first + group.count; i++) {
        struct leaf_cursor cursor = inversion->cursors[i];
        if (!cursor.current || group.weight < min_weight) {
            add_cursor_weight(inversion, group.node, &cursor);
            continue;
        }
        struct parent_link link = inversion->links[cursor.current];
        uint32_t *number = &inversion->group_of_name[link.name];
        if (!*number) {
            const struct tree_node *prototype = &inversion->source->nodes.items[cursor.current];
            array_push(&inversion->groups,
                       (struct cursor_group){
                           tree_intern_child(inversion->result, group.node, prototype), link.name});
            *number = (uint32_t)inversion->groups.count;
        }
        cursor.current = link.parent;
        cursor.group = *number - 1;
        inversion->groups.items[cursor.group].count++;
        inversion->groups.items[cursor.group].weight += cursor.weight;
        inversion->scratch[active_count++] = cursor;
    }
    struct cursor_group *groups = inversion->groups.items;
    for (size_t i = first_new, end = group.first; i < inversion->groups.count; i++) {
        groups[i].first = end += groups[i].count;
        inversion->group_of_name[groups[i].name] = 0;
    }
    while (active_count-- > 0)
        inversion->cursors[--groups[inversion->scratch[active_count].group].first] =
            inversion->scratch[active_count];
}

/* Frees `cursors`. */
static struct tree *invert_paths(const struct tree *tree, cursor_list *cursors, bool uses_totals,
                                 double min_weight) {
    struct tree_inversion inversion = {tree, tree_new_empty(tree->model, tree->before.count > 0),
                                       uses_totals, .cursors = cursors->items};
    inversion.scratch = memory_allocate(cursors->count * sizeof *inversion.scratch);
    inversion.group_of_name =
        memory_allocate(tree->model->strings.count * sizeof *inversion.group_of_name);
    inversion.links = memory_allocate(tree->nodes.count * sizeof *inversion.links);
    for (size_t node = 0; node < tree->nodes.count; node++)
        inversion.links[node] =
            (struct parent_link){tree->nodes.items[node].name, tree->nodes.items[node].parent};
    array_push(&inversion.groups,
               (struct cursor_group){.count = cursors->count, .weight = INFINITY});
    while (inversion.groups.count > 0)
        split_group(&inversion, inversion.groups.items[--inversion.groups.count], min_weight);
    array_free(cursors);
    array_free(&inversion.groups);
    memory_free(inversion.links);
    memory_free(inversion.scratch);
    memory_free(inversion.group_of_name);
    tree_link_children(inversion.result);
    tree_compute_totals(inversion.result);
    return inversion.result;
}

static void add_cursor(cursor_list *cursors, uint32_t node, struct weight after,
                       struct baseline before) {
    double weight = after.value > before.value ? after.value : before.value;
    if (affects_result(after, before))
        array_push(cursors, (struct leaf_cursor){node, node, .weight = weight});
}

struct tree *tree_invert(const struct tree *tree, double min_weight) {
    cursor_list cursors = {};
    for (uint32_t node = 0; node < tree->nodes.count; node++)
        add_cursor(&cursors, node, tree->nodes.items[node].self, get_base_weights(tree, node).self);
    return invert_paths(tree, &cursors, false, min_weight);
}

enum match_state { OUTSIDE, OUTERMOST_MATCH, INSIDE };

/* Returns an array with the enum match_state of each node. */
static unsigned char *match_nodes(const struct tree *tree, const char *pattern) {
    unsigned char *states = memory_allocate(tree->nodes.count);
    struct name_matcher matcher = {tree->model, pattern};
    for (uint32_t node = 1; node < tree->nodes.count; node++) {
        if (states[tree->nodes.items[node].parent] != OUTSIDE)
            states[node] = INSIDE;
        else if (name_matcher_accepts(&matcher, tree->nodes.items[node].name))
            states[node] = OUTERMOST_MATCH;
    }
    name_matcher_free(&matcher);
    return states;
}

struct tree *tree_build_callers(const struct tree *tree, const char *pattern, double min_weight) {
    unsigned char *states = match_nodes(tree, pattern);
    cursor_list cursors = {};
    for (uint32_t node = 1; node < tree->nodes.count; node++)
        if (states[node] == OUTERMOST_MATCH)
            add_cursor(&cursors, node, tree->nodes.items[node].total,
                       get_base_weights(tree, node).total);
    memory_free(states);
    return invert_paths(tree, &cursors, true, min_weight);
}

struct tree *tree_build_callees(const struct tree *tree, const char *pattern) {
    struct tree *result = tree_new_empty(tree->model, tree->before.count > 0);
    unsigned char *states = match_nodes(tree, pattern);
    uint32_t *copies = memory_allocate(tree->nodes.count * sizeof *copies);
    for (uint32_t node = 1; node < tree->nodes.count; node++) {
        const struct tree_node *source = &tree->nodes.items[node];
        if (states[node] == OUTSIDE || !has_weight(tree, node))
            continue;
        copies[node] = tree_intern_child(result, copies[source->parent], source);
        add_self(result, copies[node], source->self, get_base_weights(tree, node).self);
    }
    memory_free(copies);
    memory_free(states);
    tree_link_children(result);
    tree_compute_totals(result);
    return result;
}

function_table tree_list_functions(const struct tree *tree) {
    /* A function is recursive at a node if `path` still has it at the depth where it was last
     * counted. */
    struct function_state {
        uint32_t row, depth;
        double max_total;
    } *states = memory_allocate(tree->model->strings.count * sizeof *states);
    function_table table = {};
    ARRAY(uint32_t) path = {};
    array_push(&path, 0);
    array_reserve(&table, 1);
    size_t depth = 0;
    for (uint32_t node = 0;
         (node = tree_get_next_node(tree, node, has_weight(tree, node), &depth));) {
        if (!has_weight(tree, node))
            continue;
        const struct tree_node *source = &tree->nodes.items[node];
        struct function_state *state = &states[source->name];
        array_extend(&path, depth + 1);
        path.items[depth] = source->name;
        bool is_recursive =
            state->row && state->depth < depth && path.items[state->depth] == source->name;
        if (!state->row) {
            array_push(&table, (struct function_weight){source->name, node});
            state->row = (uint32_t)table.count;
        }
        struct function_weight *row = &table.items[state->row - 1];
        if (source->total.value > state->max_total) {
            state->max_total = source->total.value;
            row->node = node;
        }
        weight_add(&row->self, source->self);
        baseline_add(&row->before.self, get_base_weights(tree, node).self);
        if (is_recursive)
            continue;
        state->depth = (uint32_t)depth;
        weight_add(&row->total, source->total);
        baseline_add(&row->before.total, get_base_weights(tree, node).total);
    }
    array_free(&path);
    memory_free(states);
    return table;
}
