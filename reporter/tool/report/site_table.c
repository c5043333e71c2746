/* The report as one table: a row for each site, and a column for each metric the input has. */
#include "tool/analysis/findings.h"
#include "tool/report/report.h"
#include "tool/report/table.h"

enum { DEFAULT_ROWS = 20 };

struct site_table_columns {
    enum metric metrics[4];
    size_t count;
    bool spans, self_time; /* whether to add the span count and self time */
    bool own_peak;         /* whether to begin with each process's own peak */
};

/* `first` is the metric that the rows are ranked by. */
static struct site_table_columns choose_columns(const struct report *report, enum metric first) {
    static const enum metric default_metrics[] = {METRIC_LIVE_BYTES, METRIC_PEAK_BYTES,
                                                  METRIC_ALLOCATED_BYTES, METRIC_ALLOCATED_COUNT};
    struct site_table_columns columns = {{first}, 1, report->sites->grouping == BY_SPAN};
    columns.own_peak = sites_have_own_peaks(report->sites);
    columns.self_time = columns.spans && first != METRIC_SPAN_TIME;
    for (size_t i = 0; i < COUNT_OF(default_metrics) && columns.count < COUNT_OF(columns.metrics);
         i++)
        if (default_metrics[i] != first && report_has_metric(report, default_metrics[i]) &&
            (report->profile->capabilities & CAPABILITY_COUNTS))
            columns.metrics[columns.count++] = default_metrics[i];
    return columns;
}

static void add_titles(struct text_table *table, const struct site_table_columns *columns) {
    static const char *const titles[METRIC_COUNT] = {"live",           "live blocks", "at peak",
                                                     "blocks at peak", "allocated",   "allocations",
                                                     "self time",      "resident",    "pinned"};
    table_add_formatted(table, "%s", columns->own_peak ? "own peak" : "");
    table_add_formatted(table, "%s", "");
    for (size_t i = 0; i < columns->count; i++) {
        table_add_formatted(table, "%s", titles[columns->metrics[i]]);
        table_add_formatted(table, "%s", "");
    }
    table_add_formatted(table, "%s", columns->spans ? "entered" : "");
    table_add_formatted(table, "%s", columns->self_time ? "self time" : "");
}

static bool add_row(struct text_table *table, const struct site_table_columns *columns,
                    const struct allocation_stats *stats, const struct estimate *own_peak) {
    bool has_few_samples = false;
    if (columns->own_peak && own_peak && (own_peak->samples || stats->allocated.variance == 0)) {
        has_few_samples =
            table_add_estimate(table, weight_from_bytes(own_peak), METRIC_PEAK_BYTES, own_peak);
    } else {
        table_add_formatted(table, "%s", "");
        table_add_formatted(table, "%s", "");
    }
    for (size_t i = 0; i < columns->count; i++) {
        enum metric metric = columns->metrics[i];
        const struct estimate *estimate = stats_get_estimate(stats, metric);
        if (estimate && estimate->samples == 0 && stats->allocated.variance > 0) {
            /* Zero samples do not imply a value of zero. */
            table_add_formatted(table, "-");
            table_add_formatted(table, "%s", "");
        } else {
            has_few_samples |=
                table_add_estimate(table, weight_from_stats(stats, metric), metric, estimate);
        }
    }
    table_add_formatted(table, "%s",
                        columns->spans ? format_count((double)stats->span_count).text : "");
    table_add_formatted(table, "%s",
                        columns->self_time ? format_duration(stats->span_self_ns).text : "");
    return has_few_samples;
}

void report_print_table(const struct report *report) {
    const struct sites *sites = report->sites;
    FILE *out = report->out;
    if (findings_is_empty(report->profile))
        return;
    enum metric metric = report->query->metric;
    if (sites->grouping == BY_VALUE && !report->query->has_explicit_metric)
        metric = METRIC_LIVE_COUNT;
    struct site_table_columns columns = choose_columns(report, metric);
    bool ranks_by_own_peak =
        columns.own_peak && (metric == METRIC_PEAK_BYTES || !report->query->has_explicit_metric);
    site_ranking ranking =
        ranks_by_own_peak ? sites_rank_by_own_peak(sites) : sites_rank_all(sites, metric);
    size_t row_count = report_limit_rows(report, ranking.count, DEFAULT_ROWS);
    struct text_table table = {2 * columns.count + 4};
    add_titles(&table, &columns);
    bool has_few_samples = false;
    struct allocation_stats omitted = {};
    for (size_t row = 0; row < ranking.count; row++) {
        if (row < row_count)
            has_few_samples |= add_row(&table, &columns, &ranking.items[row]->stats,
                                       site_get_own_peak(sites, ranking.items[row]));
        else
            stats_add(&omitted, &ranking.items[row]->stats);
    }
    add_row(&table, &columns, &omitted, nullptr);
    add_row(&table, &columns, &report->profile->total, nullptr);

    fputc('\n', out);
    table_print_row(out, &table, 0);
    fprintf(out, "%s\n", grouping_names[sites->grouping]);
    for (size_t row = 0; row < row_count; row++)
        table_print_name(out, table_print_row(out, &table, row + 1),
                         model_get_string(report->profile->model, ranking.items[row]->label));
    if (row_count < ranking.count) {
        table_print_row(out, &table, row_count + 1);
        fprintf(out, "%s more (--top all)\n",
                format_count((double)(ranking.count - row_count)).text);
    }
    table_print_row(out, &table, row_count + 2);
    fputs(sites->grouping == BY_VALUE ? "all objects\n" : "total\n", out);
    const struct allocation_stats *total = &report->profile->total;
    if (report->profile->model->processes.count > 2 &&
        report_has_metric(report, METRIC_PEAK_BYTES) && total->live.bytes > total->peak.bytes)
        fprintf(out, "\nLive bytes are measured %s; the peak is a single point in time.\n",
                findings_describe_live_time(report->profile));
    if (columns.own_peak && report_has_metric(report, METRIC_PEAK_BYTES))
        fputs("\n\"At peak\" is a process's share of the combined peak; its own peak may be at "
              "another time.\n",
              out);
    if (has_few_samples)
        fputs("\n" TABLE_FEW_SAMPLES_NOTE, out);
    table_free(&table);
    array_free(&ranking);
}
