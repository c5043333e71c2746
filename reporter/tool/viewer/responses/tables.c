/* Table responses: sites, functions and hot paths. Each has the top rows of every column, so that
 * the page can sort it, and the total row count. */
#include "tool/viewer/responses/response.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PATH_DEPTH_LIMIT = 256, MAX_COLUMNS = 7, CHANGE_COLUMNS = 4 };

struct row_candidate {
    double values[MAX_COLUMNS];
    uint32_t index;
    bool selected;
};
typedef ARRAY(struct row_candidate) candidate_list;

static int compare_candidates(const void *left, const void *right) {
    const struct row_candidate *first = left, *second = right;
    double a = first->values[0], b = second->values[0];
    return a != b ? (a < b) - (a > b)
                  : (first->index > second->index) - (first->index < second->index);
}

/* Returns the `max_count`-th largest value of `column`. */
static double find_threshold(const candidate_list *list, size_t column, size_t max_count) {
    /* In descending order. Few values enter once it is full, so this is faster than a full sort. */
    double *largest = memory_allocate(max_count * sizeof *largest);
    for (size_t i = 0; i < list->count; i++) {
        double value = list->items[i].values[column];
        if (value <= largest[max_count - 1])
            continue;
        size_t slot = max_count - 1;
        for (; slot > 0 && largest[slot - 1] < value; slot--)
            largest[slot] = largest[slot - 1];
        largest[slot] = value;
    }
    double threshold = largest[max_count - 1];
    memory_free(largest);
    return threshold;
}

static void select_largest(candidate_list *list, size_t column, size_t max_count) {
    double threshold = find_threshold(list, column, max_count);
    size_t ties = max_count;
    for (size_t i = 0; i < list->count; i++)
        ties -= list->items[i].values[column] > threshold;
    for (size_t i = 0; i < list->count; i++) {
        double value = list->items[i].values[column];
        bool tied = value == threshold && value > 0 && ties > 0;
        list->items[i].selected |= value > threshold || tied;
        ties -= tied;
    }
}

/* Keeps the top `rows` by each column, sorted by the first, so that the page can sort by any of
 * them and show that many. Returns the table object, with no rows yet. */
static json_t *select_rows(candidate_list *list, size_t columns, size_t rows) {
    json_t *table =
        json_pack("{sIsIs[]}", "count", (json_int_t)list->count, "limit", (json_int_t)rows, "rows");
    for (size_t column = 0; column < columns; column++)
        select_largest(list, column, rows);
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].selected)
            list->items[count++] = list->items[i];
    list->count = count;
    if (count > 0)
        qsort(list->items, count, sizeof *list->items, compare_candidates);
    return table;
}

/* Takes ownership of `row` and of `name_id`, which becomes the row's "id". */
static void add_row(json_t *table, json_t *row, json_t *name_id) {
    json_object_set_new(row, "id", name_id);
    json_array_append_new(json_object_get(table, "rows"), row);
}

static void add_call(json_t *calls, struct request_context *request, uint32_t function,
                     uint32_t file, uint32_t line) {
    struct model *model = request->view.model;
    json_array_append_new(calls,
                          json_pack("[oo]", encode_function_id(request->names, model, function),
                                    encode_location_id(request->names, model, file, line)));
}

static struct row_candidate make_change_candidate(const struct change *change, uint32_t index) {
    return (struct row_candidate){{fabs(change->delta.value), change->before.value,
                                   change->after.value, change->delta.variance},
                                  index};
}

/* Adds to `row` the filter that selects only `site`, if it is a process or a thread. */
static void add_selector(json_t *row, const struct request_context *request,
                         const struct site *site) {
    const struct model *model = request->view.model;
    if (!site || (request->grouping != BY_PROCESS && request->grouping != BY_THREAD))
        return;
    uint32_t index = model->contexts.items[site->first_context].thread;
    if (request->grouping == BY_PROCESS)
        index = model->threads.items[index].process;
    json_object_set_new(row, "selector",
                        response_encode_selector(&request->view, request->grouping, index));
}

static json_t *build_site_diff(struct request_context *request) {
    struct viewer_view *view = &request->view;
    const struct diff *diff = request->diff;
    candidate_list list = {};
    for (uint32_t i = 0; i < diff->changes.count; i++) {
        const struct change *change = &diff->changes.items[i];
        if (request_matches_text(request, change->name) ||
            request_matches_text(request, change->label))
            array_push(&list, make_change_candidate(change, i));
    }
    json_t *table = select_rows(&list, CHANGE_COLUMNS, request->limits.rows);
    for (size_t i = 0; i < list.count; i++) {
        const struct change *change = &diff->changes.items[list.items[i].index];
        uint32_t id = model_intern_string(view->model, change->name);
        const struct site *site = change->new_site;
        uint32_t name = site && site->unique_name == id ? site->name : id;
        uint32_t label = model_intern_string(view->model, change->label);
        json_t *row = encode_change(*change);
        add_selector(row, request, site);
        add_row(table, row, encode_site_id(request->names, view->model, id, name, label));
    }
    array_free(&list);
    return table;
}

static json_t *encode_site_stack(struct request_context *request, const struct sites *sites,
                                 const struct site *site) {
    enum metric metric = request->view.query.metric;
    if (stats_get_value(&site->stats, metric) <= 0)
        metric = site->stats.allocated.bytes > 0 ? METRIC_ALLOCATED_BYTES : METRIC_LIVE_BYTES;
    struct short_stack stack = sites_build_short_stack_from_weights(
        sites, site, view_cache_get_weights(request->view.cache, PRIMARY, metric));
    json_t *calls = json_array();
    for (size_t i = 0; i < stack.depth; i++)
        add_call(calls, request, stack.calls[i].function, stack.calls[i].file, stack.calls[i].line);
    return calls;
}

json_t *response_build_sites(struct request_context *request, struct error *error) {
    struct viewer_view *view = &request->view;
    if (view->base)
        return build_site_diff(request);
    const struct sites *sites =
        view_cache_get_sites(view->cache, PRIMARY, request->grouping, error);
    if (!sites)
        return nullptr;
    candidate_list list = {};
    for (uint32_t i = 0; i < sites->list.count; i++) {
        const struct site *site = &sites->list.items[i];
        const struct allocation_stats *stats = &site->stats;
        const struct estimate *own_peak = site_get_own_peak(sites, site);
        if (request_matches_name(request, site->name) || request_matches_name(request, site->label))
            array_push(&list,
                       (struct row_candidate){
                           {stats_get_value(stats, view->query.metric), stats->peak.bytes,
                            stats->live.bytes, stats->allocated.bytes, stats->allocated.count,
                            stats->short_lived.count, own_peak ? own_peak->bytes : 0},
                           i});
    }
    json_t *table = select_rows(&list, MAX_COLUMNS, request->limits.rows);
    for (size_t i = 0; i < list.count; i++) {
        const struct site *site = &sites->list.items[list.items[i].index];
        json_t *row = encode_stats(&site->stats);
        const struct estimate *own_peak = site_get_own_peak(sites, site);
        if (own_peak)
            json_object_set_new(row, "ownPeak", encode_estimate(own_peak));
        if (request->grouping != BY_SIZE)
            json_object_set_new(row, "calls", encode_site_stack(request, sites, site));
        add_selector(row, request, site);
        add_row(table, row,
                encode_site_id(request->names, view->model, site->unique_name, site->name,
                               site->label));
    }
    array_free(&list);
    return table;
}

/* Encodes `node` and its callers, innermost first. */
static json_t *encode_node_stack(struct request_context *request, const struct tree *tree,
                                 uint32_t node, size_t max_count) {
    json_t *calls = json_array();
    for (; node && json_array_size(calls) < max_count; node = tree->nodes.items[node].parent) {
        struct location location = tree_get_location(tree, node);
        add_call(calls, request, tree->nodes.items[node].name, location.file, location.line);
    }
    return calls;
}

static json_t *encode_weight_row(struct weight total, struct weight self, json_t *calls) {
    return json_pack("{sososososo}", "total", encode_number(total.value), "error",
                     encode_number(weight_get_margin(total)), "self", encode_number(self.value),
                     "selfError", encode_number(weight_get_margin(self)), "calls", calls);
}

json_t *response_build_functions(struct request_context *request, struct error *) {
    struct viewer_view *view = &request->view;
    const struct tree *tree = view_cache_get_tree(view->cache, !view->base);
    function_table functions = tree_list_functions(tree);
    candidate_list list = {};
    for (uint32_t i = 0; i < functions.count; i++) {
        const struct function_weight *function = &functions.items[i];
        struct row_candidate candidate = {{function->total.value, function->self.value}, i};
        if (view->base) {
            struct change change =
                diff_compare_frame(request->diff, function->before.total, function->total);
            candidate = make_change_candidate(&change, i);
        }
        if (candidate.values[0] > 0 && request_matches_name(request, function->name))
            array_push(&list, candidate);
    }
    json_t *table = select_rows(&list, view->base ? CHANGE_COLUMNS : 2, request->limits.rows);
    for (size_t i = 0; i < list.count; i++) {
        const struct function_weight *function = &functions.items[list.items[i].index];
        json_t *row = view->base
                          ? encode_change(diff_compare_frame(request->diff, function->before.total,
                                                             function->total))
                          : encode_weight_row(function->total, function->self,
                                              encode_node_stack(request, tree, function->node, 1));
        add_row(table, row, encode_function_id(request->names, view->model, function->name));
    }
    array_free(&list);
    array_free(&functions);
    return table;
}

json_t *response_build_paths(struct request_context *request, struct error *) {
    const struct tree *tree = view_cache_get_tree(request->view.cache, true);
    const struct tree_node *nodes = tree->nodes.items;
    bool *matches = memory_allocate(tree->nodes.count * sizeof *matches);
    candidate_list list = {};
    for (uint32_t node = 1; node < tree->nodes.count; node++) {
        matches[node] =
            nodes[node].total.value > 0 &&
            (matches[nodes[node].parent] || request_matches_name(request, nodes[node].name));
        if (matches[node] && nodes[node].self.value > 0)
            array_push(&list, (struct row_candidate){{nodes[node].self.value}, node});
    }
    json_t *table = select_rows(&list, 1, request->limits.rows / 2);
    for (size_t i = 0; i < list.count; i++) {
        const struct tree_node *node = &nodes[list.items[i].index];
        json_t *calls = encode_node_stack(request, tree, list.items[i].index, PATH_DEPTH_LIMIT);
        add_row(table, encode_weight_row(node->self, node->self, calls),
                encode_function_id(request->names, tree->model, node->name));
    }
    memory_free(matches);
    array_free(&list);
    return table;
}
