/* Renders leaks and holders as JSON. */
#include "tool/report/graph/render.h"
#include "tool/support/escape.h"

#include <string.h>

/* The maximum number of children that are listed for one node. */
enum { MAX_CHILDREN = 20 };

static json_t *string_to_json(const struct heap *heap, uint32_t string_id) {
    const struct interned_string *string = &heap->graph.model->strings.items[string_id];
    return escape_to_json(string->bytes, string->length);
}

static json_t *total_to_json(struct block_total total) {
    return json_pack("{sIsI}", "bytes", (json_int_t)total.bytes, "count", (json_int_t)total.count);
}

static json_t *completeness_to_json(const struct heap *heap) {
    struct error reason;
    bool is_complete = graph_check_complete(&heap->graph, &reason);
    return json_pack("{sbso*si}", "whole", is_complete, "reason",
                     is_complete ? nullptr : escape_to_json(reason.text, strlen(reason.text)),
                     "processes_without_graph", (int)heap->graphless_count);
}

static json_t *lost_to_json(struct block_total total, struct block_total direct,
                            struct block_total indirect) {
    json_t *object = total_to_json(total);
    json_object_set_new(object, "direct", total_to_json(direct));
    json_object_set_new(object, "indirect", total_to_json(indirect));
    return object;
}

static json_t *leak_to_json(struct heap *heap, const struct leak *leak) {
    json_t *stack = json_array();
    for (size_t depth = 0; depth < LEAK_STACK_DEPTH && leak->stack[depth]; depth++)
        json_array_append_new(stack, string_to_json(heap, leak->stack[depth]));
    uint32_t name = graph_intern_leak_name(heap->graph.model, leak);
    json_t *object = json_pack("{so}", "name", string_to_json(heap, name));
    json_object_update_new(object, leak->direct.count || leak->indirect.count
                                       ? lost_to_json(leak->total, leak->direct, leak->indirect)
                                       : total_to_json(leak->total));
    json_object_set_new(object, "stack", stack);
    if (!leak->stack[0])
        json_object_set_new(object, "size", json_integer((json_int_t)leak->size));
    if (leak->likely_site)
        json_object_set_new(object, "likely_site", string_to_json(heap, leak->likely_site));
    return object;
}

static json_t *entries_to_json(struct heap *heap, const struct leak_list *list) {
    json_t *entries = json_array();
    for (size_t i = 0; i < list->entries.count; i++)
        json_array_append_new(entries, leak_to_json(heap, &list->entries.items[i]));
    return json_pack("{sI so so}", "leak_count",
                     (json_int_t)list->entries.count + (json_int_t)list->omitted_count, "leaks",
                     entries, "omitted", total_to_json(list->omitted));
}

static json_t *text_to_json(const char *text) {
    return escape_to_json(text, strlen(text));
}

static json_t *suppressions_to_json(const struct leaks *leaks) {
    json_t *object = total_to_json(leaks->suppressed), *rules = json_array();
    for (size_t i = 0; i < leaks->suppressions.count; i++) {
        const struct suppression_result *result = &leaks->suppressions.items[i];
        json_t *rule =
            json_pack("{so so si}", "pattern", text_to_json(result->rule->pattern), "file",
                      text_to_json(result->rule->path), "line", (int)result->rule->line);
        json_object_update_new(rule, total_to_json(result->total));
        json_array_append_new(rules, rule);
    }
    json_object_set_new(object, "rules", rules);
    return object;
}

static json_t *warnings_to_json(const struct coverage *coverage) {
    coverage_warning_list warnings = coverage_format_warnings(coverage);
    json_t *list = json_array();
    for (size_t i = 0; i < warnings.count; i++)
        json_array_append_new(list, text_to_json(warnings.items[i].text));
    array_free(&warnings);
    return list;
}

json_t *graph_leaks_to_json(struct heap *heap, const struct leaks *leaks) {
    static const char *const outcome_names[] = {"none", "found", "inconclusive"};
    json_t *result = completeness_to_json(heap);
    const struct coverage_gap *gap = coverage_find_decisive_gap(
        &leaks->coverage, (struct gate_limit){QUANTITY_LEAKED, .counts_blocks = true});
    if (gap && graph_is_complete(&heap->graph))
        json_object_update_new(
            result, json_pack("{sb so}", "whole", false, "reason", text_to_json(gap->message)));
    json_object_update_new(
        result, json_pack("{ss so so so}", "outcome", outcome_names[leaks->outcome], "summary",
                          string_to_json(heap, graph_intern_leak_summary(heap, leaks)), "warnings",
                          warnings_to_json(&leaks->coverage), "coverage",
                          coverage_to_json(&leaks->coverage)));
    if (!graph_is_complete(&heap->graph) && leaks->examined_count == 0)
        return result;
    const struct leak_list *lost = &leaks->lost;
    json_t *possibly_lost = total_to_json(leaks->possibly_lost.total);
    json_object_update_new(possibly_lost, entries_to_json(heap, &leaks->possibly_lost));
    json_object_update_new(result, lost_to_json(lost->total, lost->direct, lost->indirect));
    json_object_update_new(result, entries_to_json(heap, lost));
    json_object_update_new(result, json_pack("{so so so sI}", "possibly_lost", possibly_lost,
                                             "suppressed", suppressions_to_json(leaks),
                                             "unevaluated", total_to_json(leaks->unevaluated),
                                             "examined_count", (json_int_t)leaks->examined_count));
    return result;
}

static json_t *label_to_json(const struct heap *heap, const struct block_group *group) {
    return string_to_json(heap, block_group_intern_label(group, heap->graph.model));
}

/* The recursion is bounded by HOLDER_DEPTH_LIMIT. */
static json_t *children_to_json(struct heap *heap, const struct holders *holders, uint32_t first,
                                size_t max_entries) {
    json_t *list = json_array();
    for (uint32_t id = first; id && json_array_size(list) < max_entries;) {
        const struct holder_node *child = &holders->nodes.items[id];
        json_array_append_new(
            list, json_pack("{sosIsIsIsIsIso}", "name", label_to_json(heap, &child->group), "bytes",
                            (json_int_t)child->group.total.bytes, "count",
                            (json_int_t)child->group.total.count, "sampled_count",
                            (json_int_t)child->group.sampled_count, "retained_bytes",
                            (json_int_t)child->retained.bytes, "retained_count",
                            (json_int_t)child->retained.count, "holds",
                            children_to_json(heap, holders, child->first_child, MAX_CHILDREN)));
        id = child->next_sibling;
    }
    return list;
}

static json_t *holder_to_json(struct heap *heap, const struct holders *holders, uint32_t id) {

    const struct holder_node *holder = &holders->nodes.items[id];
    struct root_path path = holders_find_path(heap, holder);
    json_t *steps = json_array();
    for (size_t i = 0; i < path.step_count; i++)
        json_array_append_new(steps, label_to_json(heap, &path.steps[i]));
    uint32_t module_path = heap->graph.model->modules.items[path.root->module].path;
    json_t *children = path.shared
                           ? children_to_json(heap, holders, id, 1)
                           : children_to_json(heap, holders, holder->first_child, MAX_CHILDREN);
    return json_pack("{sosssbsososo*sIsIso}", "name",
                     string_to_json(heap, heap_intern_root_name(heap, path.root)), "kind",
                     root_kind_names[path.root->kind], "shared", path.shared, "path", steps, "text",
                     string_to_json(heap, graph_intern_holder_line(heap, holders, holder, &path)),
                     "module", path.root->module ? string_to_json(heap, module_path) : nullptr,
                     "retained_bytes", (json_int_t)holder->retained.bytes, "retained_count",
                     (json_int_t)holder->retained.count, "holds", children);
}

json_t *graph_holders_to_json(struct heap *heap, const struct holders *holders,
                              size_t max_entries) {
    json_t *result = completeness_to_json(heap), *list = json_array();
    for (uint32_t id = holders->first; id && json_array_size(list) < max_entries;
         id = holders->nodes.items[id].next_sibling)
        json_array_append_new(list, holder_to_json(heap, holders, id));
    json_object_update_new(result, total_to_json(holders->total));
    json_object_set_new(result, "holder_count", json_integer((json_int_t)holders->count));
    json_object_set_new(result, "holders", list);
    return result;
}
