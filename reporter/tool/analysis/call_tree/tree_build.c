/* Builds the call tree of a profile: hides, collapses and merges, once per node of the model. */
#include "shared/core/function_names.h"
#include "shared/pipeline/inline_frames.h"
#include "tool/analysis/call_tree/tree.h"

/* State for inserting the stacks of one model into a tree. */
struct tree_builder {
    struct tree *tree;
    const struct tree_options *options;
    struct model *model;
    struct inline_frames frames;
    bool is_base;
    uint32_t *call_sites; /* by inline frame: the first with an equal location; may be NULL */
    /* By stack: initially the number of included stacks in its subtree; after insertion, its
     * node. */
    uint32_t *stacks;
};

static bool is_same_call_site(const struct location *left, const struct location *right) {
    return left->function == right->function && left->file == right->file &&
           left->line == right->line && left->first_column == right->first_column &&
           left->last_column == right->last_column;
}

static uint32_t *assign_call_site_ids(const struct model *model,
                                      const struct inline_frames *frames) {
    uint32_t *ids = memory_allocate(frames->list.count * sizeof *ids);
    struct location *locations = memory_allocate(frames->list.count * sizeof *locations);
    struct hash_index index = {};
    for (uint32_t frame = 1; frame < model->frames.count; frame++) {
        uint32_t first = frames->first.items[frame];
        for (uint32_t inline_id = first; inline_id < frames->first.items[frame + 1]; inline_id++) {
            struct location *location = &locations[inline_id];
            *location = model_get_location(model, frame, inline_id - first);
            location->function = frames->list.items[inline_id].name;
            struct hash_probe probe = hash_index_probe(
                &index, hash_bytes(location, offsetof(struct location, definition_file)));
            uint32_t existing = hash_index_find_next(&index, &probe);
            while (existing && !is_same_call_site(&locations[existing], location))
                existing = hash_index_find_next(&index, &probe);
            if (!existing)
                hash_index_add(&index, &probe, existing = inline_id);
            ids[inline_id] = existing;
        }
    }
    hash_index_free(&index);
    memory_free(locations);
    return ids;
}

static void normalize_names(struct tree_builder *builder) {
    uint32_t *normalized = memory_allocate(builder->model->strings.count * sizeof *normalized);
    for (size_t i = 0; i < builder->frames.list.count; i++) {
        uint32_t *name = &builder->frames.list.items[i].name;
        if (!normalized[*name])
            normalized[*name] = function_name_normalize(builder->tree->model,
                                                        model_get_string(builder->model, *name));
        *name = normalized[*name];
    }
    memory_free(normalized);
}

static void count_included_stacks(struct tree_builder *builder, const context_weights *weights) {
    const struct model *model = builder->model;
    for (size_t context_id = 1; context_id < weights->count; context_id++)
        if (weights->items[context_id].value != 0)
            builder->stacks[model->contexts.items[context_id].stack] = 1;
    for (size_t stack = model->nodes.count - 1; stack > 0; stack--) {
        builder->stacks[stack] += builder->options->every_stack && !builder->stacks[stack];
        uint32_t *parent_count = &builder->stacks[model->nodes.items[stack].parent];
        if (builder->stacks[stack])
            *parent_count += builder->stacks[stack] + (*parent_count == 0);
    }
    builder->stacks[0] = 0;
}

/* For --collapse all, stacks are visited depth first. Once a call site is inserted, repetitions of
 * it are skipped until the traversal leaves that subtree. */
struct tree_traversal {
    uint32_t number, subtree_end;
    uint32_t *skip_until; /* by call site */
};

static void insert_stack(struct tree_builder *builder, uint32_t stack,
                         const struct tree_traversal *traversal) {
    struct node node = builder->model->nodes.items[stack];
    uint32_t current = builder->stacks[node.parent],
             first = builder->frames.first.items[node.frame];
    for (uint32_t inline_id = first; inline_id < builder->frames.first.items[node.frame + 1];
         inline_id++) {
        struct inline_frame call = builder->frames.list.items[inline_id];
        if (call.hidden || (builder->options->query->collapse == COLLAPSE_DIRECT && current &&
                            builder->tree->nodes.items[current].name == call.name))
            continue;
        if (traversal) {
            uint32_t *skip_until = &traversal->skip_until[builder->call_sites[inline_id]];
            if (traversal->number < *skip_until)
                continue;
            *skip_until = traversal->subtree_end;
        }
        struct tree_node prototype = {.name = call.name,
                                      .frame = builder->is_base ? 0 : node.frame,
                                      .position = inline_id - first};
        current = tree_intern_keyed_child(
            builder->tree, current, &prototype,
            builder->options->by_call_site ? builder->call_sites[inline_id] : call.name);
    }
    builder->stacks[stack] = current;
}

static void insert_depth_first(struct tree_builder *builder) {
    size_t count = builder->model->nodes.count;
    uint32_t *order = memory_allocate(count * sizeof *order);
    uint32_t *next_number = memory_allocate(count * sizeof *next_number);
    for (uint32_t stack = 1; stack < count; stack++) {
        if (!builder->stacks[stack])
            continue;
        uint32_t *number = &next_number[builder->model->nodes.items[stack].parent];
        order[*number] = stack;
        next_number[stack] = *number + 1;
        *number += builder->stacks[stack];
    }
    struct tree_traversal traversal = {
        .skip_until = memory_allocate(builder->frames.list.count * sizeof(uint32_t))};
    for (; traversal.number < next_number[0]; traversal.number++) {
        traversal.subtree_end = next_number[order[traversal.number]];
        insert_stack(builder, order[traversal.number], &traversal);
    }
    memory_free(traversal.skip_until);
    memory_free(next_number);
    memory_free(order);
}

/* Returns an array that maps each stack of `model` to its tree node. */
static uint32_t *add_stacks(struct tree *tree, struct model *model, const context_weights *weights,
                            const struct tree_options *options, bool is_base) {
    struct tree_builder builder = {tree, options, model, inline_frames_new(model, options->query),
                                   is_base};
    bool collapse_all = options->query->collapse == COLLAPSE_ALL;
    if (options->by_call_site || collapse_all)
        builder.call_sites = assign_call_site_ids(model, &builder.frames);
    if (options->base)
        normalize_names(&builder);
    builder.stacks = memory_allocate(model->nodes.count * sizeof *builder.stacks);
    count_included_stacks(&builder, weights);
    if (collapse_all)
        insert_depth_first(&builder);
    for (uint32_t stack = 1; !collapse_all && stack < model->nodes.count; stack++)
        if (builder.stacks[stack])
            insert_stack(&builder, stack, nullptr);
    memory_free(builder.call_sites);
    inline_frames_free(&builder.frames);
    return builder.stacks;
}

static void add_baselines(struct tree *tree, const struct profile *profile, enum metric metric,
                          bool is_base) {
    const uint32_t *node_of_stack = is_base ? tree->node_of_base_stack : tree->node_of_stack.items;
    struct allocation_stats stats;
    for (uint32_t context_id = 1; context_id < profile->model->contexts.count; context_id++)
        if (profile_get_stats(profile, context_id, &stats)) {
            uint32_t node = node_of_stack[profile->model->contexts.items[context_id].stack];
            baseline_add_stats(&tree->before.items[node].self, &stats, metric, is_base);
        }
}

static void add_weights(struct tree *tree, const struct profile *profile,
                        const context_weights *weights, const struct tree_options *options) {
    for (size_t context_id = 1; context_id < weights->count; context_id++)
        if (weights->items[context_id].value != 0) {
            uint32_t node =
                tree->node_of_stack.items[tree->model->contexts.items[context_id].stack];
            weight_add(&tree->nodes.items[node].self, weights->items[context_id]);
        }
    if (options->base) {
        add_baselines(tree, options->base, options->query->metric, true);
        add_baselines(tree, profile, options->query->metric, false);
    }
    tree_compute_totals(tree);
}

struct tree *tree_new(const struct profile *profile, const struct tree_options *options) {
    struct tree *tree = tree_new_empty(profile->model, options->base != nullptr);
    context_weights after = weight_list_by_context(profile, options->query->metric), before = {};
    tree->node_of_stack.items = add_stacks(tree, profile->model, &after, options, false);
    tree->node_of_stack.count = tree->node_of_stack.capacity = profile->model->nodes.count;
    if (options->base) {
        before = weight_list_by_context(options->base, options->query->metric);
        tree->node_of_base_stack = add_stacks(tree, options->base->model, &before, options, true);
    }
    tree_link_children(tree);
    add_weights(tree, profile, &after, options);
    array_free(&after);
    array_free(&before);
    return tree;
}

void tree_set_weights(struct tree *tree, const struct profile *profile,
                      const context_weights *weights, const struct tree_options *options) {
    for (size_t node = 0; node < tree->nodes.count; node++)
        tree->nodes.items[node].self = tree->nodes.items[node].total = (struct weight){};
    for (size_t node = 0; node < tree->before.count; node++)
        tree->before.items[node] = (struct tree_base_weights){};
    add_weights(tree, profile, weights, options);
}
