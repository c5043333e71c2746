/* The report as JSON (docs/reports.md). Values that the input does not support are null. */
#include "shared/encoding/dump_line.h"
#include "shared/pipeline/name_pattern.h"
#include "tool/analysis/attribution/managed_heap.h"
#include "tool/analysis/coverage.h"
#include "tool/analysis/findings.h"
#include "tool/analysis/growth/growth.h"
#include "tool/analysis/growth/replacement.h"
#include "tool/analysis/untraced.h"
#include "tool/report/graph/render.h"
#include "tool/report/report.h"
#include "tool/report/resident.h"
#include "tool/support/escape.h"
#include "tool/support/json_output.h"
#include "tool/support/terminal.h"

#include <string.h>

enum { GRAPH_ROWS = 20 };

/* Properties shared by all values of the report. */
struct json_context {
    const struct report *report;
    bool has_metric[METRIC_COUNT];
    double unsampled_bytes; /* upper bound of an estimate with no samples */
};

/* Takes ownership of `value`; NULL becomes JSON null. */
static void set_member(json_t *object, const char *key, json_t *value) {
    json_object_set_new(object, key, value ? value : json_null());
}

static json_t *estimate_to_json(const struct json_context *context, const struct estimate *estimate,
                                bool sampled) {
    double error = estimate->samples || !sampled ? estimate_get_error_bytes(estimate)
                                                 : context->unsampled_bytes;
    bool has_counts = context->report->profile->capabilities & CAPABILITY_COUNTS;
    return json_pack("{so so so sI}", "bytes", json_make_integer(estimate->bytes), "count",
                     has_counts ? json_make_integer(estimate->count) : json_null(), "error_bytes",
                     json_make_integer(error), "samples", (json_int_t)estimate->samples);
}

static void set_stats(json_t *object, const struct json_context *context,
                      const struct allocation_stats *stats, bool mapped) {
    static const char *const keys[] = {"allocated", "live", "peak"};
    static const enum metric metrics[] = {METRIC_ALLOCATED_BYTES, METRIC_LIVE_BYTES,
                                          METRIC_PEAK_BYTES};
    bool sampled = !mapped && (stats->allocated.variance > 0 || stats->allocated.samples == 0);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const struct estimate *estimate = stats_get_estimate(stats, metrics[i]);
        bool known = context->has_metric[metrics[i]] || mapped;
        set_member(object, keys[i], known ? estimate_to_json(context, estimate, sampled) : nullptr);
    }
    if (!mapped && context->has_metric[METRIC_ALLOCATED_BYTES] &&
        (context->report->profile->capabilities & CAPABILITY_TIMES))
        set_member(object, "young", estimate_to_json(context, &stats->short_lived, sampled));
    if (stats->span_count)
        set_member(object, "spans",
                   json_pack("{so so}", "count", json_make_integer(stats->span_count), "self_ns",
                             json_make_integer(stats->span_self_ns)));
}

static json_t *stack_to_json(const struct sites *sites, const struct site *site,
                             enum metric metric) {
    static const enum metric fallbacks[] = {METRIC_PEAK_BYTES, METRIC_ALLOCATED_COUNT};
    for (size_t i = 0; i < COUNT_OF(fallbacks) && stats_get_value(&site->stats, metric) <= 0; i++)
        metric = fallbacks[i];
    struct short_stack stack = sites_build_short_stack(sites, site, (int)metric);
    const struct model *model = sites->profile->model;
    json_t *list = json_array();
    for (size_t i = 0; i < stack.depth; i++) {
        const struct source_location *call = &stack.calls[i];
        json_array_append_new(
            list,
            json_pack("{so so* so* so* sf}", "function", json_make_string(model, call->function),
                      "file", call->file ? json_make_string(model, call->file) : nullptr, "line",
                      call->line ? json_integer(call->line) : nullptr, "via",
                      i == 0 && stack.via ? json_make_string(model, stack.via) : nullptr, "share",
                      stack.shares[i]));
    }
    return list;
}

static json_t *site_to_json(const struct json_context *context, const struct sites *sites,
                            const struct site *site, enum metric metric) {
    const struct profile *profile = sites->profile;
    json_t *object = json_pack("{so}", "name", json_make_string(profile->model, site->name));
    set_stats(object, context, &site->stats, sites->mapped);
    double growth_rate = site->stats.growth_bytes_per_second;
    if (context->has_metric[METRIC_RESIDENT_BYTES])
        set_member(object, "resident", estimate_to_json(context, &site->stats.resident, false));
    if (context->has_metric[METRIC_PINNED_BYTES])
        set_member(object, "pinned", estimate_to_json(context, &site->stats.pinned, false));
    if (profile->capabilities & CAPABILITY_TIMES)
        set_member(object, "growing",
                   growth_rate > 0 && replacement_may_explain_site(profile, &site->stats)
                       ? json_null()
                       : json_boolean(growth_rate > 0));
    if (growth_rate > 0)
        set_member(object, "growth_bytes_per_second", json_real(growth_rate));
    if (sites->grouping <= BY_LINE && (profile->capabilities & CAPABILITY_STACKS))
        set_member(object, "stack", stack_to_json(sites, site, metric));
    return object;
}

static json_t *processes_to_json(const struct profile *profile) {
    struct model *model = profile->model;
    json_t *list = json_array();
    for (size_t i = 1; i < model->processes.count; i++) {
        const struct process *process = &model->processes.items[i];
        json_array_append_new(
            list,
            json_pack("{so sI sI ss sI sb so}", "program",
                      json_make_string(model, process->program), "pid", (json_int_t)process->pid,
                      "parent_pid", (json_int_t)process->parent_pid, "ending",
                      process->termination_reason < COUNT_OF(termination_reason_names)
                          ? termination_reason_names[process->termination_reason]
                          : "unknown",
                      "ending_detail", (json_int_t)process->termination_detail, "own_allocator",
                      (process->flags & PROCESS_UNTRACED_ALLOCATORS) != 0, "filter",
                      json_make_string(model, process->filter)));
        json_t *object = json_array_get(list, i - 1);
        const struct estimate *peak = profile_get_process_peak(profile, (uint32_t)i);
        if (process->flags & PROCESS_UNTRACED_ALLOCATOR || untraced_get_cause(process))
            peak = nullptr;
        set_member(object, "architecture",
                   process->architecture ? json_make_string(model, process->architecture)
                                         : nullptr);
        set_member(object, "running", json_boolean(process->is_running));
        set_member(object, "attached", json_boolean(process->pre_attach_bytes));
        set_member(object, "pre_attach_bytes",
                   process->pre_attach_bytes > PRE_ATTACH_BYTES_UNKNOWN
                       ? json_make_integer(process->pre_attach_bytes)
                       : nullptr);
        set_member(object, "peak_bytes", peak ? json_make_integer(peak->bytes) : nullptr);
        set_member(object, "name",
                   json_make_string(model, process_intern_label(model, (uint32_t)i)));
    }
    return list;
}

static json_t *untraced_to_json(const struct profile *profile) {
    json_t *list = json_array();
    untraced_list programs = untraced_list_programs(profile);
    for (size_t i = 0; i < programs.count; i++) {
        const struct untraced_entry *entry = &programs.items[i];
        json_array_append_new(list,
                              json_pack("{so ss sI}", "program",
                                        escape_to_json(entry->program, strlen(entry->program)),
                                        "cause", untraced_cause_texts[entry->cause].key, "count",
                                        (json_int_t)entry->run_count));
    }
    array_free(&programs);
    return list;
}

static void set_warnings(json_t *object, const struct report *report) {
    json_t *warnings = json_array(), *misuses = json_object();
    finding_list found = findings_list_warnings(report->profile, report->query);
    for (size_t i = 0; i < found.count; i++)
        json_array_append_new(warnings,
                              escape_to_json(found.items[i].text, strlen(found.items[i].text)));
    array_free(&found);
    for (size_t i = 0; i < MISUSE_COUNT; i++)
        set_member(misuses, misuse_names[i], json_make_integer(report->profile->misuses[i]));
    set_member(object, "warnings", warnings);
    set_member(object, "misuses", misuses);
    set_member(object, "untraced", untraced_to_json(report->profile));
    struct coverage coverage = coverage_compute(report->profile, report->query);
    set_member(object, "coverage", coverage_to_json(&coverage));
    coverage_free(&coverage);
}

static json_t *managed_heaps_to_json(const struct profile *profile) {
    json_t *list = json_array();
    struct managed_heaps heaps = managed_heaps_find(profile);
    for (const struct managed_heap *heap = heaps.items; heap->runtime; heap++)
        json_array_append_new(list, json_pack("{ss so so}", "runtime", heap->runtime, "peak_bytes",
                                              json_make_integer(heap->peak_bytes), "live_bytes",
                                              json_make_integer(heap->live_bytes)));
    return list;
}

static json_t *mappings_to_json(const struct json_context *context) {
    const struct report *report = context->report;
    if (report->profile->mapped.peak.samples == 0)
        return json_null();
    json_t *object = json_object();
    set_stats(object, context, &report->profile->mapped, true);
    set_member(object, "managed_heaps", managed_heaps_to_json(report->profile));
    struct sites *sites = report_regroup(report, BY_FUNCTION, true);
    if (!sites)
        return object;
    site_ranking ranking = sites_rank_all(sites, METRIC_PEAK_BYTES);
    json_t *list = json_array();
    for (size_t i = 0; i < report_limit_rows(report, ranking.count, SIZE_MAX); i++)
        json_array_append_new(list,
                              site_to_json(context, sites, ranking.items[i], METRIC_PEAK_BYTES));
    set_member(object, "sites", list);
    array_free(&ranking);
    sites_free(sites);
    return object;
}

static void print_with_sites(json_t *object, const struct json_context *context) {
    const struct report *report = context->report;
    enum metric metric = report->query->metric;
    site_ranking ranking = sites_rank_all(report->sites, metric);
    json_output_begin_list(object, "sites");
    for (size_t i = 0; i < report_limit_rows(report, ranking.count, SIZE_MAX); i++)
        json_output_print_item(site_to_json(context, report->sites, ranking.items[i], metric), i);
    json_output_end_list();
    array_free(&ranking);
}

void report_print_json(const struct report *report, json_t *extras) {
    const struct profile *profile = report->profile;
    uint64_t rate_bytes = findings_get_max_rate(profile);
    struct json_context context = {report,
                                   .unsampled_bytes = findings_get_unsampled_limit(rate_bytes)};
    bool is_untraced =
        findings_is_empty(profile) && findings_find_untraced_allocator(profile->model);
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
        context.has_metric[metric] = !is_untraced && report_has_metric(report, metric);
    bool has_times = profile->capabilities & CAPABILITY_TIMES;

    json_t *object = json_pack("{sb so}", "complete", profile->complete, "lost_events",
                               json_make_integer(profile->lost_events));
    set_stats(object, &context, &profile->total, false);
    if (profile->exited_count > 0)
        set_member(object, "exited",
                   estimate_to_json(&context, &profile->exited_live, rate_bytes > 1));
    if (profile->snapshot_times_ns.high)
        set_member(object, "snapshot_ns",
                   json_pack("[oo]", json_make_integer(profile->snapshot_times_ns.low),
                             json_make_integer(profile->snapshot_times_ns.high)));
    set_member(object, "rate_bytes", json_make_integer(rate_bytes));
    set_member(object, "duration_ns", has_times ? json_make_integer(profile->end_ns) : nullptr);
    set_member(object, "events_since_ns",
               has_times && profile->capabilities & CAPABILITY_EVENTS
                   ? json_make_integer(profile->events_since_ns)
                   : nullptr);
    bool has_peak_time = has_times && context.has_metric[METRIC_PEAK_BYTES];
    set_member(object, "peak_ns", has_peak_time ? json_make_integer(profile->peak_ns) : nullptr);
    set_member(object, "by", json_string(grouping_names[report->sites->grouping]));
    set_member(object, "metric", json_string(metric_names[report->query->metric]));
    set_member(object, "processes", processes_to_json(profile));
    resident_add_json(report, object);
    set_member(object, "mapped", mappings_to_json(&context));
    set_warnings(object, report);
    if (profile->has_graph) {
        struct error error;
        size_t max_rows = report_limit_rows(report, SIZE_MAX, GRAPH_ROWS);
        json_t *graph = graph_summary_to_json(report->inputs, report->query, max_rows, &error);
        if (json_object_set_new(object, "graph", graph) != 0)
            print_notice("%s", error.text);
    }
    json_object_update_new(object, extras);
    print_with_sites(object, &context);
}
