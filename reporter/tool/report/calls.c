/* The direct callers and callees of a function, as text and JSON. */
#include "shared/core/function_names.h"
#include "tool/analysis/attribution/distinct_labels.h"
#include "tool/analysis/call_tree/tree.h"
#include "tool/report/report.h"
#include "tool/report/table.h"
#include "tool/support/json_output.h"

#include <math.h>
#include <stdlib.h>

enum { DEFAULT_FUNCTIONS = 5, DEFAULT_ROWS = 15 };

typedef ARRAY(const struct tree_node *) node_list;

/* Returns a tree whose root's children are the functions that match `pattern`. */
static struct tree *find_calls(const struct report *report, const char *pattern, bool callers,
                               struct error *error) {
    struct tree *full_tree = tree_new(report->profile, &(struct tree_options){report->query});
    struct tree *calls = callers ? tree_build_callers(full_tree, pattern, 0)
                                 : tree_build_callees(full_tree, pattern);
    tree_free(full_tree);
    if (calls->nodes.count > 1)
        return calls;
    tree_free(calls);
    error_set(error, "no function that matches '%.300s' has any %s; try another name or --metric",
              pattern, weight_get_metric_title(report->query->metric));
    return nullptr;
}

static int compare_totals(const void *left, const void *right) {
    const struct tree_node *first = *(const struct tree_node *const *)left;
    const struct tree_node *second = *(const struct tree_node *const *)right;
    if (first->total.value != second->total.value)
        return first->total.value < second->total.value ? 1 : -1;
    return (first > second) - (first < second);
}

/* Returns the children of `parent`, by descending total. */
static node_list list_children(const struct tree *tree, const struct tree_node *parent) {
    node_list list = {};
    for (uint32_t node = parent->first_child; node; node = tree->nodes.items[node].next_sibling)
        array_push(&list, &tree->nodes.items[node]);
    if (list.count > 0)
        qsort(list.items, list.count, sizeof(const struct tree_node *), compare_totals);
    return list;
}

static labeled_name_list label_nodes(struct model *model, const node_list *nodes) {
    labeled_name_list rows = {};
    for (size_t i = 0; i < nodes->count; i++) {
        uint32_t name = nodes->items[i]->name;
        array_push(&rows, (struct labeled_name){name, function_name_shorten(model, name)});
    }
    labels_make_distinct(model, &rows, true);
    return rows;
}

static void print_function(const struct report *report, const struct tree *tree,
                           const struct tree_node *function, uint32_t label, bool callers) {
    struct model *model = tree->model;
    enum metric metric = report->query->metric;
    double total = stats_get_value(&report->profile->total, metric);
    char title[300];
    snprintf(title, sizeof title, "%s of %s", callers ? "Callers" : "Callees",
             model_get_string(model, label));
    table_print_heading(report->out, title, "%s, %s of all %s",
                        weight_format_estimate(function->total, metric).text,
                        weight_format_percent(function->total.value, total).text,
                        weight_get_metric_title(metric));

    node_list calls = list_children(tree, function);
    labeled_name_list labels = label_nodes(model, &calls);
    size_t row_count = report_limit_rows(report, calls.count, DEFAULT_ROWS);
    struct text_table table = {3};
    for (size_t row = 0; row <= row_count; row++) {
        struct weight weight = row < row_count ? calls.items[row]->total : function->self;
        table_add_estimate(&table, weight, metric, nullptr);
        table_add(&table, weight_format_percent(weight.value, function->total.value));
    }
    for (size_t row = 0; row < row_count; row++)
        table_print_name(report->out, table_print_row(report->out, &table, row),
                         model_get_string(model, labels.items[row].label));
    if (function->self.value > 0) {
        table_print_row(report->out, &table, row_count);
        fputs(callers ? "(no caller)\n" : "(itself)\n", report->out);
    }
    if (row_count < calls.count)
        fprintf(report->out, "  and %zu more (--top all)\n", calls.count - row_count);
    table_free(&table);
    array_free(&labels);
    array_free(&calls);
}

bool report_print_calls(const struct report *report, const char *pattern, bool callers,
                        struct error *error) {
    struct tree *tree = find_calls(report, pattern, callers, error);
    if (!tree)
        return false;
    node_list functions = list_children(tree, tree->nodes.items);
    labeled_name_list labels = label_nodes(tree->model, &functions);
    size_t shown_count = report_limit_rows(report, functions.count, DEFAULT_FUNCTIONS);
    for (size_t i = 0; i < shown_count; i++)
        print_function(report, tree, functions.items[i], labels.items[i].label, callers);
    if (shown_count < functions.count)
        fprintf(report->out, "\n%zu more functions match; use =NAME for an exact match.\n",
                functions.count - shown_count);
    array_free(&labels);
    array_free(&functions);
    tree_free(tree);
    return true;
}

static json_t *node_to_json(const struct tree *tree, const struct tree_node *node) {
    return json_pack("{so so so}", "name", json_make_string(tree->model, node->name), "value",
                     json_make_integer(node->total.value), "error",
                     json_make_integer(ceil(weight_get_margin(node->total))));
}

json_t *report_build_calls_json(const struct report *report, const char *pattern, bool callers,
                                struct error *error) {
    struct tree *tree = find_calls(report, pattern, callers, error);
    if (!tree)
        return nullptr;
    json_t *result = json_array();
    size_t max_rows = report_limit_rows(report, SIZE_MAX, SIZE_MAX);
    node_list functions = list_children(tree, tree->nodes.items);
    for (size_t i = 0; i < functions.count; i++) {
        json_t *function = node_to_json(tree, functions.items[i]), *list = json_array();
        node_list calls = list_children(tree, functions.items[i]);
        for (size_t k = 0; k < calls.count && k < max_rows; k++)
            json_array_append_new(list, node_to_json(tree, calls.items[k]));
        array_free(&calls);
        json_object_set_new(function, "self", json_make_integer(functions.items[i]->self.value));
        json_object_set_new(function, "calls", list);
        json_array_append_new(result, function);
    }
    array_free(&functions);
    tree_free(tree);
    return result;
}
