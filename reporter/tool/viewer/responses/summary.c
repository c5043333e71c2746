/* The summary response: findings, totals, and what the page offers. */
#include "shared/pipeline/filter.h"
#include "tool/analysis/supported_queries.h"
#include "tool/viewer/responses/response.h"

static void add_process_metadata(json_t *list, const struct viewer_view *view) {
    const struct model *model = view->model;
    const struct process *last = nullptr;
    size_t selected_count = 0, process_count = model->processes.count - 1;
    for (uint32_t process = 1; process <= process_count; process++)
        if (filter_accepts_process(&view->query, model, process)) {
            last = &model->processes.items[process];
            selected_count++;
        }
    if (selected_count < process_count)
        json_array_append_new(
            list, encode_formatted("%zu of %zu processes", selected_count, process_count));
    else if (process_count > 1)
        json_array_append_new(list, encode_formatted("%zu processes", process_count));
    if (selected_count == 1 && last->termination_reason != TERMINATION_IMPORTED)
        json_array_append_new(list,
                              encode_formatted("%s %s", model_get_string(model, last->program),
                                               findings_describe_termination(last).text));
}

static json_t *encode_metadata(const struct viewer_view *view) {
    const struct profile *profile = view->profile;
    json_t *list = json_array();
    add_process_metadata(list, view);
    if (profile->capabilities & CAPABILITY_TIMES)
        json_array_append_new(list, encode_formatted("%s", format_duration(profile->end_ns).text));
    uint64_t rate_bytes = findings_get_max_rate(profile);
    if (rate_bytes > 1)
        json_array_append_new(
            list, encode_formatted("sampled every %s", format_size((double)rate_bytes).text));
    else if (rate_bytes == 1 && (profile->capabilities & CAPABILITY_COUNTS))
        json_array_append_new(list, encode_formatted("exact"));
    /* An export has no filter chips, because its filters cannot be changed, so list them here. */
    if (*parameters_get_value(view->parameters, "filters"))
        json_array_append_new(list, encode_formatted("only %s", query_get_string(&view->query)));
    return list;
}

/* Frees `findings`, whose sites are in `model`. */
static void add_findings(json_t *list, const struct model *model, finding_list findings) {
    for (size_t i = 0; i < findings.count; i++) {
        const struct finding *finding = &findings.items[i];
        /* The page already shows this total beside the findings. */
        if (finding->kind == FINDING_ALLOCATED)
            continue;
        const struct site *site = finding->site;
        json_t *named = site ? encode_site_name(model_get_string(model, site->name),
                                                model_get_string(model, site->label))
                             : json_null();
        json_array_append_new(list,
                              json_pack("{sbsoso}", "warning", finding->kind == FINDING_WARNING,
                                        "text", encode_text(finding->text), "site", named));
    }
    array_free(&findings);
}

static json_t *encode_findings(struct request_context *request, struct error *error) {
    struct viewer_view *view = &request->view;
    enum grouping grouping = supported_queries_select_grouping(view->profile, METRIC_LIVE_BYTES);
    const struct sites *sites = view_cache_get_sites(view->cache, PRIMARY, grouping, error);
    if (!sites)
        return nullptr;
    json_t *list = json_array();
    add_findings(list, view->model,
                 view->base ? diff_list_findings(request->diff, &view->query)
                            : findings_list_all(sites, &view->query));
    if (view->base)
        add_findings(list, view->model,
                     diff_list_warnings(view->base, view->profile, &view->query,
                                        view->base_dataset->paths[0], view->dataset->paths[0]));
    return list;
}

/* Explains a total of zero, and names a metric whose total is not. Otherwise returns JSON null. */
static json_t *encode_empty_reason(const struct viewer_view *view) {
    enum metric metric = view->query.metric;
    if (stats_get_value(&view->profile->total, metric) > 0)
        return json_null();
    finding_list warnings = findings_list_warnings(view->profile, &view->query);
    const struct finding *last = warnings.count ? &warnings.items[warnings.count - 1] : nullptr;
    json_t *reason = last && last->kind == FINDING_EMPTY
                         ? encode_text(last->text)
                         : encode_formatted("There are no %s%s.", weight_get_metric_title(metric),
                                            view->base ? " in the newer input" : "");
    array_free(&warnings);
    enum metric other = supported_queries_find_nonzero_metric(view->profile, metric);
    if (other == METRIC_SPAN_TIME && query_has_filters(&view->query))
        other = METRIC_COUNT;
    return json_pack("{soss?}", "reason", reason, "metric",
                     other < METRIC_COUNT ? metric_names[other] : nullptr);
}

json_t *response_build_summary(struct request_context *request, struct error *error) {
    struct viewer_view *view = &request->view;
    enum metric metric = view->query.metric;
    json_t *findings = encode_findings(request, error);
    json_t *timeline = findings ? response_build_timeline(request, error) : nullptr;
    /* If `findings` or `timeline` is NULL, json_pack fails and releases the other values. */
    json_t *summary =
        json_pack("{so so so ss so so so so ss? so so}", "findings", findings, "timeline", timeline,
                  "diff", view->base ? encode_change(request->diff->total) : json_null(), "metric",
                  metric_names[metric], "metadata", encode_metadata(view), "total",
                  encode_stats(&view->profile->total), "metricTotal",
                  encode_number(stats_get_value(&view->profile->total, metric)), "empty",
                  encode_empty_reason(view), "limitation",
                  supported_queries_describe_limitation(view->profile, &view->query), "command",
                  response_encode_command_line(request, false), "viewCommand",
                  response_encode_command_line(request, true));
    if (summary)
        json_object_update_new(summary, response_encode_controls(view));
    return summary;
}
