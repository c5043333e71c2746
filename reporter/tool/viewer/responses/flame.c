/* Flame graph responses: the call tree, its inversion, and the callers and callees of one function.
 * Each is pruned relative to the zoomed frame, so zooming in adds detail. */
#include "tool/analysis/call_tree/flame_layout.h"
#include "tool/viewer/responses/response.h"

#include <stdlib.h>

/* `path` lists name ids from the root, in base 36 and separated by dots. Returns the deepest node
 * on it that exists and has weight. */
static uint32_t find_zoomed_node(const struct tree *tree, const char *path) {
    const struct tree_node *nodes = tree->nodes.items;
    uint32_t node = 0;
    for (char *end; *path; path = end + (*end == '.')) {
        unsigned long name = strtoul(path, &end, 36);
        uint32_t child = nodes[node].first_child;
        while (child && nodes[child].name != name)
            child = nodes[child].next_sibling;
        if (end == path || !child || nodes[child].total.value <= 0)
            break;
        node = child;
    }
    return node;
}

/* Frames are flattened into one array: a JSON array for each would dominate the response time. */
static void add_frame(json_t *frames, struct request_context *request, const struct tree *tree,
                      uint32_t id, size_t depth) {
    const struct tree_node *node = &tree->nodes.items[id];
    json_array_append_new(frames, json_integer((json_int_t)depth));
    json_array_append_new(frames, encode_function_id(request->names, tree->model, node->name));
    json_array_append_new(frames, encode_location_id(request->names, tree->model,
                                                     tree_get_location(tree, id).file, 0));
    json_array_append_new(frames, encode_number(node->total.value));
    json_array_append_new(frames, encode_number(weight_get_margin(node->total)));
    json_array_append_new(frames, encode_number(node->self.value));
    if (tree->before.count) {
        struct change change = tree_get_change(tree, id, request->diff);
        json_array_append_new(frames, encode_number(change.before.value));
        json_array_append_new(frames, encode_number(weight_get_margin(change.delta)));
        json_array_append_new(frames, json_integer(change.significant));
    }
}

static json_t *encode_flame(struct request_context *request, const struct tree *tree,
                            uint32_t top) {
    ARRAY(uint32_t) ancestors = {};
    for (uint32_t node = top; node; node = tree->nodes.items[node].parent)
        array_push(&ancestors, tree->nodes.items[node].parent);
    json_t *frames = json_array();
    for (size_t depth = 0; depth < ancestors.count; depth++)
        add_frame(frames, request, tree, ancestors.items[ancestors.count - 1 - depth], depth);
    struct flame flame =
        flame_lay_out(tree, top, tree->nodes.items[top].total.value * request->limits.min_fraction,
                      request->limits.frames);
    for (size_t i = 0; i < flame.boxes.count; i++)
        add_frame(frames, request, tree, flame.boxes.items[i].node,
                  ancestors.count + flame.boxes.items[i].depth);
    size_t count = ancestors.count + flame.boxes.count;
    array_free(&flame.boxes);
    array_free(&ancestors);
    return json_pack("{sIsosb}", "count", (json_int_t)count, "frames", frames, "pruned",
                     flame.pruned);
}

/* Adds the weight of `tree` that matches the search, in which each stack counts once, and the ids
 * of the matching names among the frames of `flame`. */
static json_t *add_search_results(json_t *flame, const struct request_context *request,
                                  const struct tree *tree) {
    if (!*request->search)
        return flame;
    double sum = 0;
    size_t depth = 0;
    bool descend = true;
    for (uint32_t node = 0; (node = tree_get_next_node(tree, node, descend, &depth));) {
        const struct tree_node *entry = &tree->nodes.items[node];
        descend = entry->total.value != 0 && !request_matches_name(request, entry->name);
        sum += descend ? 0 : entry->total.value;
    }
    json_t *ids = json_array();
    for (uint32_t name = 1; name < request->names->flags.count; name++)
        if (request->names->flags.items[name] && request_matches_name(request, name))
            json_array_append_new(ids, json_integer(name));
    json_object_update_new(flame,
                           json_pack("{soso}", "matched", encode_number(sum), "matchingIds", ids));
    return flame;
}

/* The pruning threshold of an inverted tree depends on the weight of the zoomed frame, which is
 * known only after inverting. Repeats until that weight no longer shrinks. */
static json_t *encode_inverted(struct request_context *request, const struct tree *tree,
                               const char *zoom) {
    for (double width = tree->nodes.items[0].total.value;;) {
        struct tree *inverted = tree_invert(tree, width * request->limits.min_fraction);
        uint32_t top = find_zoomed_node(inverted, zoom);
        double zoomed_width = inverted->nodes.items[top].total.value;
        json_t *result =
            top && zoomed_width < width ? nullptr : encode_flame(request, inverted, top);
        tree_free(inverted);
        if (result)
            return result;
        width = zoomed_width;
    }
}

json_t *response_build_flame(struct request_context *request, struct error *) {
    const struct parameter_list *parameters = request->view.parameters;
    const struct tree *tree = view_cache_get_tree(request->view.cache, false);
    const char *zoom = parameters_get_value(parameters, "zoom");
    json_t *result = *parameters_get_value(parameters, "invert")
                         ? encode_inverted(request, tree, zoom)
                         : encode_flame(request, tree, find_zoomed_node(tree, zoom));
    return add_search_results(result, request, tree);
}

static json_t *encode_focus(struct request_context *request, bool callers) {
    const struct tree *tree = view_cache_get_tree(request->view.cache, false);
    char *pattern = parameters_unescape_pattern(
        tree->model, parameters_get_value(request->view.parameters, "focus"));
    struct tree *focused = tree_build_callees(tree, pattern);
    if (callers) {
        double min_weight = focused->nodes.items[0].total.value * request->limits.min_fraction;
        tree_free(focused);
        focused = tree_build_callers(tree, pattern, min_weight);
    }
    json_t *result = add_search_results(encode_flame(request, focused, 0), request, focused);
    tree_free(focused);
    memory_free(pattern);
    return result;
}

json_t *response_build_callers(struct request_context *request, struct error *) {
    return encode_focus(request, true);
}

json_t *response_build_callees(struct request_context *request, struct error *) {
    return encode_focus(request, false);
}
