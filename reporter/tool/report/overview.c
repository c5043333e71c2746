/* The text report: the header and the one-screen overview. */
#include "shared/pipeline/filter.h"
#include "tool/analysis/attribution/managed_heap.h"
#include "tool/analysis/findings.h"
#include "tool/analysis/growth/growth.h"
#include "tool/analysis/growth/replacement.h"
#include "tool/report/graph/render.h"
#include "tool/report/report.h"
#include "tool/report/resident.h"
#include "tool/report/table.h"
#include "tool/support/terminal.h"

#include <math.h>
#include <string.h>

enum { MAIN_ROWS = 5, MINOR_ROWS = 3, RUBY_ROWS = 8, STACK_ROWS = 20 };

static void describe_run(const struct profile *profile, const struct query *query, char *text,
                         size_t capacity) {
    const struct model *model = profile->model;
    const struct process *first = &model->processes.items[model->processes.count > 1];
    size_t count = 0;
    for (uint32_t i = 1; i < model->processes.count; i++)
        if (filter_accepts_process(query, model, i) &&
            (count++ == 0 || model->processes.items[i].start_ns < first->start_ns))
            first = &model->processes.items[i];
    if (count == 0 && query->processes.count > 0) {
        snprintf(text, capacity, "No process is selected.");
        return;
    }
    uint64_t duration_ns =
        count == 1 && model->processes.count > 2 ? first->end_ns : profile->end_ns;
    const char *program = first->program ? model_get_string(model, first->program) : "The program";
    bool ended = first->termination_reason != TERMINATION_NONE || first->is_running;
    if (!(profile->capabilities & CAPABILITY_TIMES))
        snprintf(text, capacity, "%s, with no times.",
                 profile->capabilities & CAPABILITY_CLASSES ? "Ruby objects" : "Weighted stacks");
    else if (count > 1)
        snprintf(text, capacity,
                 "%zu processes (see --by process) over %s. The first, %.200s (pid %u), %s.", count,
                 format_duration(profile->end_ns).text, program, first->pid,
                 ended ? findings_describe_termination(first).text : "has no recorded end");
    else if (ended)
        snprintf(text, capacity, "%.200s (pid %u) ran %s%s and %s.", program, first->pid,
                 format_duration(duration_ns).text,
                 first->pre_attach_bytes ? " after the attach," : "",
                 findings_describe_termination(first).text);
    else
        snprintf(text, capacity, "%.200s (pid %u) ran at least %s.", program, first->pid,
                 format_duration(duration_ns).text);
}

void report_print_header(const struct report *report) {
    const struct profile *profile = report->profile;
    const struct model *model = profile->model;
    uint64_t rate_bytes = findings_get_max_rate(profile);
    char text[1024];
    describe_run(profile, report->query, text, sizeof text / 2);
    size_t length = strlen(text);
    if (rate_bytes > 1)
        snprintf(text + length, sizeof text - length, " One sample per %s; ± is the 95%% interval.",
                 format_size((double)rate_bytes).text);
    else if (profile->total.allocated.variance > 0)
        snprintf(text + length, sizeof text - length, " Sampled; ± is the 95%% interval.");
    else if (profile->capabilities & CAPABILITY_TIMES)
        snprintf(text + length, sizeof text - length, " Values are exact.");
    table_print_paragraph(report->out, text);
    if (profile->events_since_ns) {
        snprintf(text, sizeof text, "Events are kept from %s to %s.%s",
                 format_duration(profile->events_since_ns).text,
                 format_duration(profile->end_ns).text,
                 query_needs_blocks(report->query)
                     ? ""
                     : " The size limit dropped earlier ones, but the totals include them.");
        table_print_paragraph(report->out, text);
    }

    uint32_t filter = model->processes.items[model->processes.count > 1].filter;
    if (filter || query_has_filters(report->query)) {
        snprintf(text, sizeof text, "Only blocks that match: %.450s%s%.450s",
                 model_get_string(model, filter), filter ? " " : "",
                 query_get_string(report->query));
        table_print_paragraph(report->out, text);
    }
    struct range times_ns = profile->snapshot_times_ns;
    if (times_ns.high) {
        bool is_range = times_ns.low < times_ns.high;
        snprintf(text, sizeof text, "The blocks are those of the nearest %s %s%s%s.",
                 is_range ? "snapshots, from" : "snapshot, at", format_duration(times_ns.low).text,
                 is_range ? " to " : "", is_range ? format_duration(times_ns.high).text : "");
        table_print_paragraph(report->out, text);
    }
    finding_list warning_list = findings_list_warnings(profile, report->query);
    for (size_t i = 0; i < warning_list.count; i++) {
        fputs(terminal_get_style(report->out, STYLE_BAD), report->out);
        table_print_paragraph(report->out, warning_list.items[i].text);
        fputs(terminal_get_style(report->out, STYLE_PLAIN), report->out);
    }
    array_free(&warning_list);
}

/* State accumulated while printing, which selects the footnotes. */
struct overview_state {
    const struct report *report;
    ARRAY(const struct site *) printed_sites; /* a repeated site's callers are not wrapped again */
    bool has_few_samples, has_unresolved_frame;
    bool reason_printed; /* the reason for unknown values was already printed */
};

static const struct estimate *get_measure_estimate(const struct allocation_stats *stats,
                                                   int measure) {
    if (measure == MEASURE_SHORT_LIVED)
        return &stats->short_lived;
    return measure == MEASURE_GROWTH ? &stats->live
                                     : stats_get_estimate(stats, (enum metric)measure);
}

static bool mark_site_printed(struct overview_state *overview, const struct site *site) {
    enum { MAX_TRACKED_SITES = 64 };
    for (size_t i = 0; i < overview->printed_sites.count; i++)
        if (overview->printed_sites.items[i] == site)
            return false;
    if (overview->printed_sites.count < MAX_TRACKED_SITES)
        array_push(&overview->printed_sites, site);
    return true;
}

/* "2,000 blocks" */
static struct formatted_value format_block_count(const struct profile *profile,
                                                 const struct estimate *estimate) {
    double count = estimate->count;
    struct formatted_value label;
    snprintf(label.text, sizeof label.text, "%s%.27s %s%s",
             weight_get_margin(weight_from_count(estimate)) >= 1 ? "~" : "",
             format_count(count).text,
             profile->capabilities & CAPABILITY_CLASSES ? "object" : "block",
             round(count) == 1 ? "" : "s");
    return label;
}

static void add_row(struct overview_state *overview, struct text_table *table,
                    const struct allocation_stats *stats, int measure, double total_value) {
    const struct profile *profile = overview->report->profile;
    const struct estimate *estimate = get_measure_estimate(stats, measure);
    struct weight weight = site_compute_measure(stats, measure);
    bool is_count = measure == MEASURE_SHORT_LIVED || metric_counts_blocks((enum metric)measure);
    overview->has_few_samples |= table_add_estimate(
        table, weight, is_count ? METRIC_LIVE_COUNT : METRIC_LIVE_BYTES, estimate);
    table_add(table, weight_format_percent(weight.value, total_value));
    if (measure == MEASURE_GROWTH)
        table_add(table, growth_format_rate(stats->growth_bytes_per_second));
    else if (is_count)
        table_add(table, format_size(estimate->bytes));
    else if (profile->capabilities & CAPABILITY_COUNTS)
        table_add(table, format_block_count(profile, estimate));
    else
        table_add_formatted(table, "%s", "");
}

/* Prints the first rows of `ranking`, with percentages of `total_value`, and frees `ranking`. */
static void print_ranking(struct overview_state *overview, const struct sites *sites,
                          site_ranking ranking, int measure, double total_value,
                          size_t default_limit) {
    const struct report *report = overview->report;
    if (ranking.count == 0)
        return;
    struct text_table table = {4};
    size_t row_count = report_limit_rows(report, ranking.count, default_limit);
    /* Omit rows below 0.5% of the total, unless the entire list fits. */
    while (!report->row_limit && row_count > 1 && row_count < ranking.count &&
           site_compute_measure(&ranking.items[row_count - 1]->stats, measure).value <
               total_value / 200)
        row_count--;
    for (size_t row = 0; row < row_count; row++)
        add_row(overview, &table, &ranking.items[row]->stats, measure, total_value);
    for (size_t row = 0; row < row_count; row++) {
        const struct site *site = ranking.items[row];
        table_print_site(report->out, table_print_row(report->out, &table, row), sites, site,
                         measure, mark_site_printed(overview, site));
        overview->has_unresolved_frame |=
            strstr(model_get_string(report->profile->model, site->label), "+0x") != nullptr;
    }
    table_free(&table);
    array_free(&ranking);
}

/* "7.8 MiB ±3% in 2,000 blocks" */
static struct finding_phrase format_estimate(const struct profile *profile,
                                             const struct estimate *estimate) {
    if (estimate->samples == 0)
        return findings_describe_no_samples(profile);
    struct finding_phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "%s in %s",
             weight_format_estimate(weight_from_bytes(estimate), METRIC_LIVE_BYTES).text,
             format_block_count(profile, estimate).text);
    return phrase;
}

static void print_metric(struct overview_state *overview, const char *title, enum metric metric) {
    const struct report *report = overview->report;
    const struct profile *profile = report->profile;
    struct error reason;
    if (!profile_supports_metric(profile, metric, &reason)) {
        table_print_heading(report->out, title, "unknown%s",
                            overview->reason_printed ? ", for the same reason" : "");
        if (!overview->reason_printed)
            table_print_paragraph(report->out, reason.text);
        overview->reason_printed = true;
        return;
    }
    const struct estimate *estimate = stats_get_estimate(&profile->total, metric);
    bool show_time = metric == METRIC_PEAK_BYTES && estimate->samples > 0;
    table_print_heading(report->out, title, "%s%s%s%s", format_estimate(profile, estimate).text,
                        show_time ? ", at " : "",
                        show_time ? format_duration(profile->peak_ns).text : "",
                        findings_has_too_few_samples(estimate) ? " (too few samples)" : "");
    print_ranking(overview, report->sites, sites_rank(report->sites, (int)metric), (int)metric,
                  estimate->bytes, MAIN_ROWS);
}

/* Prints the growing sites for which replacement_may_explain_site returns `is_uncertain`. */
static void print_growth(struct overview_state *overview, bool is_uncertain) {
    const struct report *report = overview->report;
    site_ranking ranking = sites_rank(report->sites, MEASURE_GROWTH), selected = {};
    for (size_t i = 0; i < ranking.count; i++)
        if (replacement_may_explain_site(report->profile, &ranking.items[i]->stats) == is_uncertain)
            array_push(&selected, ranking.items[i]);
    array_free(&ranking);
    if (selected.count > 0 && is_uncertain)
        table_print_heading(report->out, "Growing, or replacing blocks from before the attach",
                            "RSS has not grown as much");
    else if (selected.count > 0)
        table_print_heading(report->out, "Growing steadily", "live bytes, by their recent rate");
    print_ranking(overview, report->sites, selected, MEASURE_GROWTH,
                  report->profile->total.live.bytes, MINOR_ROWS);
}

static void print_lifetimes(struct overview_state *overview) {
    const struct report *report = overview->report;
    const struct allocation_stats *total = &report->profile->total;
    if (total->short_lived.samples > 0 && report_has_metric(report, METRIC_ALLOCATED_COUNT)) {
        struct formatted_value margin =
            weight_format_margin(weight_from_count(&total->short_lived));
        table_print_heading(
            report->out, "Short-lived", "%s%s%s (%s of all) were freed within %s",
            format_block_count(report->profile, &total->short_lived).text, *margin.text ? " " : "",
            margin.text,
            weight_format_percent(total->short_lived.count, total->allocated.count).text,
            format_duration(SHORT_LIVED_NS).text);
        print_ranking(overview, report->sites, sites_rank(report->sites, MEASURE_SHORT_LIVED),
                      MEASURE_SHORT_LIVED, total->short_lived.count, MINOR_ROWS);
    }
    print_growth(overview, false);
    print_growth(overview, true);
}

static void print_mappings(struct overview_state *overview) {
    const struct report *report = overview->report;
    const struct allocation_stats *mapped = &report->profile->mapped;
    if (mapped->peak.samples == 0)
        return;
    table_print_heading(report->out, "Own mappings (mmap)", "%s at their peak, %s %s",
                        format_size(mapped->peak.bytes).text, format_size(mapped->live.bytes).text,
                        findings_describe_live_time(report->profile));
    struct managed_heaps heaps = managed_heaps_find(report->profile);
    for (const struct managed_heap *heap = heaps.items; heap->runtime; heap++)
        table_print_paragraph(report->out, heap->text);
    struct sites *sites = report_regroup(report, BY_FUNCTION, true);
    if (sites)
        print_ranking(overview, sites, sites_rank(sites, METRIC_PEAK_BYTES), METRIC_PEAK_BYTES,
                      mapped->peak.bytes, MINOR_ROWS);
    overview->printed_sites.count = 0;
    sites_free(sites);
}

static void print_process_peaks(struct overview_state *overview) {
    const struct report *report = overview->report;
    if (report->profile->model->processes.count <= 2)
        return;
    struct sites *sites = report_regroup(report, BY_PROCESS, false);
    site_ranking ranking =
        sites_have_own_peaks(sites) ? sites_rank_by_own_peak(sites) : (site_ranking){};
    struct text_table table = {2};
    size_t row_count = 0;
    size_t row_limit = report_limit_rows(report, SIZE_MAX, MINOR_ROWS);
    for (; row_count < ranking.count && row_count < row_limit; row_count++) {
        const struct estimate *peak = site_get_own_peak(sites, ranking.items[row_count]);
        if (!peak || peak->samples == 0)
            break;
        overview->has_few_samples |=
            table_add_estimate(&table, weight_from_bytes(peak), METRIC_PEAK_BYTES, peak);
    }
    if (row_count > 0)
        table_print_heading(report->out, "Largest processes", "each at its own peak");
    for (size_t row = 0; row < row_count; row++)
        table_print_name(report->out, table_print_row(report->out, &table, row),
                         model_get_string(report->profile->model, ranking.items[row]->label));
    table_free(&table);
    array_free(&ranking);
    sites_free(sites);
}

static void print_heap(struct overview_state *overview) {
    const struct report *report = overview->report;
    char live[48];
    snprintf(live, sizeof live, "Live %s", findings_describe_live_time(report->profile));
    if (!findings_is_empty(report->profile)) {
        print_metric(overview, "Peak", METRIC_PEAK_BYTES);
        print_process_peaks(overview);
        print_metric(overview, live, METRIC_LIVE_BYTES);
        if (report->profile->exited_count > 0)
            table_print_heading(
                report->out, "Exited processes", "%s of %s; at their ends, summed: %s",
                format_count((double)report->profile->exited_count).text,
                format_count(
                    (double)(report->profile->exited_count + report->profile->running_count))
                    .text,
                format_estimate(report->profile, &report->profile->exited_live).text);
        print_metric(overview, "Allocated in all", METRIC_ALLOCATED_BYTES);
        print_lifetimes(overview);
    }
    resident_print_text(report);
    print_mappings(overview);
}

static void print_objects(struct overview_state *overview) {
    static const struct {
        const char *title;
        enum grouping grouping;
        enum metric metric;
    } lists[] = {
        {"By gem", BY_GEM},
        {"By file", BY_FILE},
        {"By line", BY_LINE},
        {"By class", BY_CLASS},
        {"Repeated strings", BY_VALUE, METRIC_LIVE_COUNT},
    };
    const struct report *report = overview->report;
    const struct allocation_stats *total = &report->profile->total;
    fprintf(report->out, "Allocated: %s\n",
            format_estimate(report->profile, &total->allocated).text);
    fprintf(report->out, "Retained (live): %s\n",
            format_estimate(report->profile, &total->live).text);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        struct sites *sites = report_regroup(report, lists[i].grouping, false);
        site_ranking ranking = sites ? sites_rank(sites, (int)lists[i].metric) : (site_ranking){};
        if (ranking.count > 0)
            table_print_heading(report->out, lists[i].title, "retained");
        print_ranking(overview, sites, ranking, (int)lists[i].metric,
                      stats_get_value(total, lists[i].metric), RUBY_ROWS);
        overview->printed_sites.count = 0;
        sites_free(sites);
    }
}

/* For inputs that have only one weight per stack. */
static void print_stacks(struct overview_state *overview) {
    const struct report *report = overview->report;
    double total_value = report->profile->total.live.bytes;
    table_print_heading(report->out, "Total", "%s, if the weights are bytes",
                        format_size(total_value).text);
    print_ranking(overview, report->sites, sites_rank(report->sites, METRIC_LIVE_BYTES),
                  METRIC_LIVE_BYTES, total_value, STACK_ROWS);
}

void report_print_overview(const struct report *report) {
    struct overview_state overview = {report};
    const struct profile *profile = report->profile;
    if (profile->capabilities & CAPABILITY_TIMES)
        print_heap(&overview);
    else if (!findings_is_empty(profile))
        (profile->capabilities & CAPABILITY_CLASSES ? print_objects : print_stacks)(&overview);
    array_free(&overview.printed_sites);

    struct error error;
    if (profile->has_graph && fputc('\n', report->out) &&
        !graph_summary_print(report->out, report->inputs, report->query,
                             report_limit_rows(report, SIZE_MAX, MINOR_ROWS), &error))
        print_notice("%s", error.text);
    if (overview.has_few_samples || overview.has_unresolved_frame)
        fputc('\n', report->out);
    if (overview.has_few_samples)
        fputs(TABLE_FEW_SAMPLES_NOTE, report->out);
    if (overview.has_unresolved_frame && profile->model->modules.count > 1)
        fputs("NAME+0x... is code with no symbol: install debug symbols, or pass --debug-dir or "
              "--debuginfod.\n",
              report->out);
}
