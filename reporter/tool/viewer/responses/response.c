/* Dispatches on the parameter `part`, and builds the smaller responses. */
#include "tool/viewer/responses/response.h"

#include "shared/core/function_names.h"
#include "shared/core/keywords.h"
#include "tool/report/graph/render.h"

#include <inttypes.h>
#include <string.h>

/* A search of the leaks and holders is applied by the page, to this many rows. */
enum { MAX_SEARCHED_GRAPH_ROWS = 5000 };

bool request_matches_text(const struct request_context *request, const char *text) {
    return !*request->search ||
           request_matches_name(request, model_intern_string(request->view.model, text));
}

bool request_matches_name(const struct request_context *request, uint32_t name) {
    request->matcher->model = request->view.model;
    return name_matcher_accepts(request->matcher, name);
}

/* Returns the base name of the first path, or all of it if another dataset has that base name. */
static const char *get_distinct_name(const struct viewer_session *session,
                                     const struct dataset *dataset) {
    const char *path = dataset->paths[0], *name = path_get_basename(path);
    const struct dataset *other;
    for (size_t i = 0; (other = viewer_session_get_dataset(session, i)); i++)
        if (strcmp(other->paths[0], path) != 0 &&
            strcmp(path_get_basename(other->paths[0]), name) == 0)
            return path;
    return *name ? name : path;
}

static json_t *encode_dataset_title(const struct viewer_session *session,
                                    const struct dataset *dataset) {
    const char *name = get_distinct_name(session, dataset);
    if (dataset->path_count > 1)
        return encode_formatted("%.400s and %zu more", name, dataset->path_count - 1);
    return encode_formatted("%.400s%s", name, dataset->use_baseline_column ? ", first column" : "");
}

static json_t *build_session(const struct viewer_session *session) {
    json_t *inputs = json_array(), *options = json_array(), *initial = json_array();
    const struct dataset *dataset;
    for (size_t i = 0; (dataset = viewer_session_get_dataset(session, i)); i++)
        json_array_append_new(inputs, encode_dataset_title(session, dataset));
    for (size_t i = 0; i < query_option_count; i++)
        json_array_append_new(options,
                              json_pack("{ssssss}", "name", query_options[i].name, "argument",
                                        query_options[i].argument, "help", query_options[i].help));
    const struct parameter_list *parameters = viewer_session_get_initial_parameters(session);
    for (size_t i = 0; i < parameters->count; i++)
        json_array_append_new(initial, json_pack("[so]", parameters->items[i].name,
                                                 encode_text(parameters->items[i].value)));
    return json_pack("{sososo}", "inputs", inputs, "options", options, "initial", initial);
}

static json_t *build_histograms(struct request_context *request, struct error *) {
    const struct profile *profile = request->view.profile;
    enum metric metric = request->view.query.metric;
    if (metric == METRIC_SPAN_TIME)
        metric = METRIC_ALLOCATED_BYTES;
    bool counts_blocks = metric_counts_blocks(metric);
    json_t *sizes = json_array(), *lifetimes = json_array();
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        const struct estimate *freed = &profile->by_lifetime[i];
        json_array_append_new(sizes, encode_number(stats_get_value(&profile->by_size[i], metric)));
        json_array_append_new(lifetimes,
                              encode_number(counts_blocks ? freed->count : freed->bytes));
    }
    /* --lifetime alone also selects the unfreed blocks, whose lifetime ends with the run. */
    json_t *freed_range = (profile->capabilities & CAPABILITY_EVENTS) && profile->end_ns > 0
                              ? encode_formatted("..%" PRIu64 "ns", profile->end_ns - 1)
                              : json_null();
    json_t *result = json_pack("{sssososo}", "metric", metric_names[metric], "size", sizes,
                               "lifetime", lifetimes, "freedRange", freed_range);
    if (!(profile->capabilities & CAPABILITY_SIZES))
        json_object_del(result, "size");
    if (!(profile->capabilities & CAPABILITY_TIMES) ||
        !(profile->capabilities & CAPABILITY_ALLOCATED))
        json_object_del(result, "lifetime");
    return result;
}

static json_t *build_graph(struct request_context *request, struct error *error) {
    return graph_summary_to_json(
        request->view.dataset->inputs, &request->view.query,
        *request->search ? MAX_SEARCHED_GRAPH_ROWS : request->limits.rows / 4, error);
}

static const struct response_part {
    const char *name;
    json_t *(*build)(struct request_context *, struct error *);
} parts[] = {
    {"summary", response_build_summary},     {"bands", response_build_bands},
    {"flame", response_build_flame},         {"callers", response_build_callers},
    {"callees", response_build_callees},     {"sites", response_build_sites},
    {"functions", response_build_functions}, {"paths", response_build_paths},
    {"histograms", build_histograms},        {"graph", build_graph},
    {"command", response_build_command},
};

/* A preview has no sizes, and the bands and a diff's test of significance need exact values. */
static bool accepts_preview(const struct parameter_list *parameters) {
    return !*parameters_get_value(parameters, "exact") &&
           !*parameters_get_value(parameters, "base") &&
           !keywords_contain("bands histograms", parameters_get_value(parameters, "part")) &&
           strcmp(parameters_get_value(parameters, "by"), grouping_names[BY_SIZE]) != 0;
}

static bool prepare_request(struct request_context *request, struct error *error) {
    const struct viewer_view *view = &request->view;
    const char *by = parameters_get_value(view->parameters, "by");
    if (!grouping_parse(*by ? by : nullptr, view->profile, &request->grouping, error))
        return false;
    if (view->base)
        request->diff = view_cache_get_diff(view->cache, request->grouping, error);
    return request->diff || !view->base;
}

json_t *response_build(struct viewer_session *session, const struct parameter_list *parameters,
                       struct response_limits limits, struct name_table *names,
                       struct error *error) {
    const char *name = parameters_get_value(parameters, "part");
    /* This part takes no lock, so the page can start and show progress during a replay. */
    if (strcmp(name, "session") == 0)
        return build_session(session);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (strcmp(parts[i].name, name) != 0)
            continue;
        struct request_context request = {
            .limits = limits, .names = names, .search = parameters_get_value(parameters, "search")};
        request.matcher = &(struct name_matcher){.pattern = request.search, .ignores_case = true};
        json_t *result = nullptr;
        if (viewer_session_acquire_view(session, parameters, accepts_preview(parameters),
                                        &request.view, error) &&
            prepare_request(&request, error))
            result = parts[i].build(&request, error);
        if (view_is_interrupted(&request.view)) {
            json_decref(result);
            result = json_pack("{sb}", "isInterrupted", true);
        } else if (result && request.view.profile->is_preview) {
            json_object_set_new(result, "isPreview", json_true());
        }
        name_table_label_functions(names, request.view.model);
        name_matcher_free(request.matcher);
        viewer_session_release_view(&request.view);
        return result;
    }
    error_set(error, "unknown part '%.200s'", name);
    return nullptr;
}
