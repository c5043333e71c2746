#include "tool/analysis/supported_queries.h"

#include "shared/core/keywords.h"

#include <string.h>

bool supported_queries_has_metric(const struct profile *profile, enum metric metric) {
    /* Folded stacks have a single weight, whichever metric is requested. */
    if (!(profile->capabilities & (CAPABILITY_COUNTS | CAPABILITY_TIMES)))
        return metric == METRIC_LIVE_BYTES;
    return (metric != METRIC_SPAN_TIME || profile->total.span_count > 0) &&
           profile_supports_metric(profile, metric, &(struct error){});
}

static bool has_spans(const struct model *model) {
    for (size_t i = 1; i < model->frames.count; i++)
        if (model->frames.items[i].kind == FRAME_SPAN)
            return true;
    return false;
}

static bool has_tasks(const struct model *model) {
    for (size_t i = 1; i < model->contexts.count; i++)
        if (model->contexts.items[i].task)
            return true;
    return false;
}

static bool has_several_sources(const struct model *model) {
    for (size_t i = 1; i < model->contexts.count; i++)
        if (model->contexts.items[i].source != model->contexts.items[1].source ||
            model->contexts.items[i].source == SOURCE_MMAP)
            return true;
    return false;
}

bool supported_queries_has_grouping(const struct profile *profile, enum grouping grouping) {
    const struct model *model = profile->model;
    switch (grouping) {
    case BY_FUNCTION:
        return profile->capabilities & CAPABILITY_STACKS;
    case BY_LINE:
        return sites_has_source_files(model) || !(profile->capabilities & CAPABILITY_STACKS);
    case BY_FILE:
        return sites_has_source_files(model);
    case BY_MODULE:
        return model->modules.count > 1;
    case BY_THREAD:
        return profile->capabilities & CAPABILITY_THREADS;
    case BY_SIZE:
        return profile->capabilities & CAPABILITY_SIZES;
    case BY_SPAN:
        return has_spans(model);
    case BY_PROCESS:
        return model->processes.count > 2;
    case BY_TASK:
        return has_tasks(model);
    default:
        return profile->capabilities & CAPABILITY_CLASSES;
    }
}

bool supported_queries_has_option(const struct profile *profile, unsigned input_capabilities,
                                  const char *name) {
    const struct model *model = profile->model;
    bool has_times = input_capabilities & CAPABILITY_TIMES;
    const struct {
        const char *names;
        bool is_supported;
    } rules[] = {
        {"require forbid hide collapse", input_capabilities & CAPABILITY_STACKS},
        {"frames", model->languages != 0},
        {"live-at allocated lifetime", has_times},
        {"freed", has_times && (input_capabilities & CAPABILITY_EVENTS)},
        {"size", input_capabilities & CAPABILITY_SIZES},
        {"thread", input_capabilities & CAPABILITY_THREADS},
        {"process", model->processes.count > 2},
        {"source", has_several_sources(model)},
        {"span", has_spans(model)},
        {"reach", profile->has_graph},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (keywords_contain(rules[i].names, name))
            return rules[i].is_supported;
    return true;
}

void query_select_default_metric(struct query *query) {
    if (query->has_explicit_metric || query->never_freed || query->live_at == TIME_POINT_END)
        return;
    if (query->live_at != TIME_POINT_NONE)
        query->metric = METRIC_PEAK_BYTES;
    else if (query_needs_frees(query))
        query->metric = METRIC_ALLOCATED_BYTES;
}

/* Most programs free nearly everything before they exit, so the peak is the most informative
 * metric. For a snapshot or a diff, it is live bytes. */
enum metric supported_queries_select_metric(const struct profile *profile,
                                            const struct query *query, bool is_diff) {
    if (query->has_explicit_metric)
        return query->metric;
    bool at_snapshot = true;
    for (size_t i = 1; i < profile->model->processes.count; i++)
        at_snapshot &=
            profile->model->processes.items[i].termination_reason == TERMINATION_SNAPSHOT;
    struct query copy = *query;
    copy.metric =
        is_diff || at_snapshot || query->never_freed ? METRIC_LIVE_BYTES : METRIC_PEAK_BYTES;
    query_select_default_metric(&copy);
    return supported_queries_has_metric(profile, copy.metric) ? copy.metric : METRIC_LIVE_BYTES;
}

enum grouping supported_queries_select_grouping(const struct profile *profile, enum metric metric) {
    if (metric == METRIC_SPAN_TIME)
        return BY_SPAN;
    if (profile->capabilities & CAPABILITY_STACKS)
        return BY_FUNCTION;
    return profile->capabilities & CAPABILITY_CLASSES ? BY_CLASS : BY_LINE;
}

enum metric supported_queries_find_nonzero_metric(const struct profile *profile,
                                                  enum metric metric) {
    enum metric other = 0;
    while (other < METRIC_COUNT &&
           (other == metric || stats_get_value(&profile->total, other) <= 0 ||
            !supported_queries_has_metric(profile, other)))
        other++;
    return other;
}

const char *supported_queries_describe_limitation(const struct profile *profile,
                                                  const struct query *query) {
    if (!query_has_filters(query) || query->never_freed)
        return nullptr;
    if (profile->is_preview)
        return "Preview, while the trace is read again: the peak may be higher and at another "
               "time, and the timeline is approximate. The other totals are exact.";
    if (!(profile->capabilities & CAPABILITY_ALLOCATED))
        return "This file no longer has the blocks that were freed, so the filter selects only "
               "among those still live. Record a stream to filter all of them.";
    if (profile->limitation && !(profile->capabilities & CAPABILITY_PEAK))
        return "The peak of the selected blocks is unknown: this file no longer has the blocks "
               "that were freed.";
    return nullptr;
}
