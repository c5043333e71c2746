/* The controls that the page offers for its inputs: tabs, metrics, groupings, filters and their
 * values, and the totals and columns that it shows. */
#include "tool/analysis/supported_queries.h"
#include "tool/viewer/responses/response.h"

enum { MAX_CHOICES = 500 };

static bool has_metric(const struct viewer_view *view, enum metric metric) {
    return supported_queries_has_metric(view->profile, metric) &&
           (!view->base || supported_queries_has_metric(view->base, metric));
}

static json_t *encode_metrics(const struct viewer_view *view) {
    json_t *list = json_array();
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
        if (metric == view->query.metric || has_metric(view, metric))
            json_array_append_new(list, json_string(metric_names[metric]));
    return list;
}

/* Lists the supported groupings, the default first. */
static json_t *encode_groupings(const struct viewer_view *view) {
    enum grouping first = supported_queries_select_grouping(view->profile, view->query.metric);
    json_t *list = json_array();
    for (enum grouping grouping = 0; grouping < GROUPING_COUNT; grouping++)
        if (supported_queries_has_grouping(view->profile, grouping) &&
            (!view->base || supported_queries_has_grouping(view->base, grouping)))
            json_array_insert_new(list, grouping == first ? 0 : json_array_size(list),
                                  json_string(grouping_names[grouping]));
    return list;
}

/* Lists the tabs, the default first. */
static json_t *encode_tabs(const struct viewer_view *view, unsigned capabilities) {
    bool has_stacks = capabilities & CAPABILITY_STACKS;
    const struct {
        const char *name;
        bool is_supported;
    } tabs[] = {{"flame", has_stacks},
                {"sites", true},
                {"functions", has_stacks},
                {"paths", has_stacks && !view->base},
                {"histograms", (capabilities & CAPABILITY_SIZES) && !view->base},
                {"holders", view->profile->has_graph && !view->base}};
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT_OF(tabs); i++)
        if (tabs[i].is_supported)
            json_array_append_new(list, json_string(tabs[i].name));
    return list;
}

static json_t *encode_filters(const struct viewer_view *view, unsigned capabilities) {
    json_t *list = json_array();
    for (size_t i = 0; i < query_option_count; i++) {
        const char *name = query_options[i].name;
        if (supported_queries_has_option(view->profile, capabilities, name) &&
            (!view->base || supported_queries_has_option(view->base, capabilities, name)))
            json_array_append_new(list, json_string(name));
    }
    return list;
}

static bool has_single_weight(const struct viewer_view *view) {
    return !(view->profile->capabilities & CAPABILITY_COUNTS);
}

/* `kind` is a key of encode_stats. */
static json_t *encode_tiles(const struct viewer_view *view) {
    static const struct {
        const char *kind, *title;
        enum metric metric;
    } tiles[] = {{"peak", "Peak", METRIC_PEAK_BYTES},
                 {"live", "Still live", METRIC_LIVE_BYTES},
                 {"allocated", "Allocated", METRIC_ALLOCATED_BYTES}};
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT_OF(tiles); i++)
        if (has_metric(view, tiles[i].metric))
            json_array_append_new(list,
                                  json_pack("{sssssb}", "kind", tiles[i].kind, "title",
                                            has_single_weight(view) ? "Total" : tiles[i].title,
                                            "hasCount", !has_single_weight(view)));
    return list;
}

/* The columns of the table of sites. `kind` is a key of encode_stats. */
static json_t *encode_columns(const struct viewer_view *view) {
    enum metric metric = view->query.metric;
    const struct {
        const char *kind, *title;
        enum metric metric;
    } columns[] = {
        {"peak", "At the peak", metric == METRIC_PEAK_COUNT ? metric : METRIC_PEAK_BYTES},
        {"live", "Still live", metric == METRIC_LIVE_COUNT ? metric : METRIC_LIVE_BYTES},
        {"allocated", "Allocated", METRIC_ALLOCATED_BYTES},
        {"allocated", "Allocations", METRIC_ALLOCATED_COUNT},
        {"resident", "Resident", METRIC_RESIDENT_BYTES},
        {"pinned", "Pinned", METRIC_PINNED_BYTES},
    };
    const struct allocation_stats *total = &view->profile->total;
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        if (has_metric(view, columns[i].metric) && stats_get_value(total, columns[i].metric) > 0 &&
            (columns[i].metric == metric || !metric_needs_resident_scan(columns[i].metric)))
            json_array_append_new(
                list, json_pack("{sssssssb}", "kind", columns[i].kind, "title",
                                has_single_weight(view) ? "Total" : columns[i].title, "unit",
                                metric_counts_blocks(columns[i].metric) ? "count" : "bytes",
                                "isDefault", columns[i].metric == metric));
    if ((view->profile->capabilities & CAPABILITY_TIMES) && total->short_lived.count > 0)
        json_array_append_new(list, json_pack("{ssssss}", "kind", "shortLived", "title",
                                              "Short-lived", "unit", "count"));
    return list;
}

json_t *response_encode_selector(const struct viewer_view *view, enum grouping grouping,
                                 uint32_t index) {
    struct model *model = view->model;
    bool is_process = grouping == BY_PROCESS;
    /* A diff merges those that have one name. */
    if (view->base) {
        const char *name =
            model_get_string(model, is_process ? model->processes.items[index].program
                                               : model->threads.items[index].name);
        name = *name ? name : "[unnamed]";
        return json_pack("[oo]", encode_formatted("=%s", name), encode_text(name));
    }
    const char *label = model_get_string(model, is_process ? process_intern_label(model, index)
                                                           : thread_intern_label(model, index));
    return json_pack("[oo]", encode_formatted("=%s", label), encode_text(label));
}

/* Above MAX_CHOICES, threads or processes get a text field instead. */
static json_t *encode_selectors(const struct viewer_view *view, enum grouping grouping) {
    size_t count =
        grouping == BY_PROCESS ? view->model->processes.count : view->model->threads.count;
    if (count > MAX_CHOICES)
        return nullptr;
    json_t *list = json_pack("[[ss]]", "", "All");
    for (uint32_t index = 1; index < count; index++) {
        json_t *choice = response_encode_selector(view, grouping, index);
        bool is_listed = false;
        for (size_t i = 0; i < json_array_size(list) && !is_listed; i++)
            is_listed = json_equal(json_array_get(list, i), choice);
        if (!is_listed)
            json_array_append(list, choice);
        json_decref(choice);
    }
    return list;
}

static json_t *encode_source_choices(const struct model *model) {
    unsigned present = 0;
    for (size_t i = 1; i < model->contexts.count; i++)
        present |= 1U << model->contexts.items[i].source;
    json_t *list = json_pack("[[ss]]", "", present & 1U << SOURCE_MMAP ? "All but mmap" : "All");
    for (size_t i = 0; i < SOURCE_COUNT; i++)
        if (present & 1U << i)
            json_array_append_new(list, json_pack("[ss]", source_names[i], source_names[i]));
    return list;
}

/* Lists the values of the enumerable filters. */
static json_t *encode_choices(const struct viewer_view *view) {
    return json_pack(
        "{so so* so* s[[ss][ss][ss]] s[[ss][ss][ss]] s[[ss][ss][ss]]}", "source",
        encode_source_choices(view->model), "process", encode_selectors(view, BY_PROCESS), "thread",
        encode_selectors(view, BY_THREAD), "collapse", "", "None", "direct", "Direct recursion",
        "all", "All recursion", "reach", "", "All", "lost", "Lost", "reachable", "Reachable",
        "frames", "", "All", "native", "Native", "script", "Script");
}

json_t *response_encode_controls(const struct viewer_view *view) {
    unsigned capabilities = inputs_get_capabilities(view->dataset->inputs);
    if (view->base)
        capabilities &= inputs_get_capabilities(view->base_dataset->inputs);
    return json_pack("{so so so so so so so}", "tabs", encode_tabs(view, capabilities), "metrics",
                     encode_metrics(view), "groupings", encode_groupings(view), "filters",
                     encode_filters(view, capabilities), "choices", encode_choices(view), "tiles",
                     encode_tiles(view), "columns", encode_columns(view));
}
