#include "tool/report/check.h"

#include "tool/report/diff.h"
#include "tool/report/graph/render.h"
#include "tool/report/markdown.h"
#include "tool/report/table.h"
#include "tool/support/escape.h"
#include "tool/support/json_output.h"
#include "tool/support/terminal.h"

#include <string.h>

enum { MAX_MARKDOWN_RULES = 50 };

static const char *const status_labels[] = {"ok", "unsure", "unsure", "FAIL"};
static const char *const status_names[] = {"ok", "unsure", "inconclusive", "failed"};

/* A site or leak that contributes to a failure. For growth, `value` is the change. */
struct cause {
    const char *name;
    struct weight value;
};

static struct cause get_cause(const struct check_report *report, const struct check_result *result,
                              size_t index) {
    if (result->diff) {
        const struct change *change = &result->diff->changes.items[index];
        return (struct cause){change->label, change->delta};
    }
    if (result->sites) {
        const struct site *site = result->ranking.items[index];
        return (struct cause){model_get_string(result->sites->profile->model, site->label),
                              weight_from_stats(&site->stats, result->metric)};
    }
    struct model *model = report->heap->graph.model;
    const struct leak *leak = &report->leaks.lost.entries.items[index];
    return (struct cause){model_get_string(model, graph_intern_leak_name(model, leak)),
                          {(double)leak->total.bytes}};
}

static void print_causes(const struct check_report *report, const struct check_result *result) {
    if (result->diff) {
        diff_print_changes(stdout, result->diff, result->metric, 0, result->cause_count,
                           result->cause_count);
        return;
    }
    struct text_table table = {2};
    for (size_t row = 0; row < result->cause_count; row++)
        table_add_estimate(&table, get_cause(report, result, row).value, result->metric, nullptr);
    for (size_t row = 0; row < result->cause_count; row++) {
        int column = table_print_row(stdout, &table, row);
        if (result->sites)
            table_print_site(stdout, column, result->sites, result->ranking.items[row],
                             (int)result->metric, true);
        else
            table_print_name(stdout, column, get_cause(report, result, row).name);
    }
    table_free(&table);
}

void check_print_text(const struct check_report *report) {
    for (size_t i = 0; i < report->results.count; i++) {
        const struct check_result *result = &report->results.items[i];
        printf("%s%-6s%s %s: %s, limit %s%s%s\n",
               terminal_get_style(stdout, result->status == CHECK_FAILED ? STYLE_BAD : STYLE_GOOD),
               status_labels[result->status], terminal_get_style(stdout, STYLE_PLAIN),
               result->title, result->value_text, result->limit_text, result->note ? "; " : "",
               result->note ? result->note : "");
        print_causes(report, result);
    }
    if (report->leaks.suppressions.count > 0)
        graph_print_suppressions(stdout, &report->leaks);
}

static json_t *text_to_json(const char *text) {
    return escape_to_json(text, strlen(text));
}

static json_t *result_to_json(const struct check_report *report,
                              const struct check_result *result) {
    json_t *sites = json_array();
    for (size_t i = 0; i < result->cause_count; i++) {
        struct cause cause = get_cause(report, result, i);
        json_array_append_new(sites, json_pack("{so so}", "name", text_to_json(cause.name),
                                               result->is_growth ? "delta" : "value",
                                               json_make_integer(cause.value.value)));
    }
    bool is_growth = result->is_growth;
    return json_pack(
        "{ss ss ss so so so* so* so so}", "option", result->option, "metric", result->metric_name,
        "status", status_names[result->status], "value", json_make_integer(result->value.value),
        "error", json_make_integer(ceil(weight_get_margin(result->value))), "base",
        is_growth ? json_make_integer(result->growth.before.value) : nullptr, "delta",
        is_growth ? json_make_integer(result->growth.delta.value) : nullptr,
        is_growth ? "limit_percent" : "limit",
        is_growth ? json_real(result->limit) : json_make_integer(result->limit), "sites", sites);
}

void check_print_json(const struct check_report *report) {
    json_t *results = json_array(), *warnings = json_array();
    for (size_t i = 0; i < report->results.count; i++)
        json_array_append_new(results, result_to_json(report, &report->results.items[i]));
    for (size_t i = 0; i < report->warnings.count; i++)
        json_array_append_new(warnings, text_to_json(report->warnings.items[i].text));
    json_output_print(json_pack(
        "{ss so so so so*}", "status", status_names[report->status], "checks", results, "warnings",
        warnings, "coverage",
        report->base_coverage.model
            ? coverage_pair_to_json(&report->base_coverage, &report->coverage)
            : coverage_to_json(&report->coverage),
        "leaks", report->heap ? graph_leaks_to_json(report->heap, &report->leaks) : nullptr));
}

static void print_markdown_causes(const struct check_report *report,
                                  const struct check_result *result) {
    printf("\n| Site | %s%s |\n| --- | ---: |\n", result->is_growth ? "Growth in " : "Share of ",
           result->title);
    for (size_t i = 0; i < result->cause_count; i++) {
        struct cause cause = get_cause(report, result, i);
        fputs("| ", stdout);
        markdown_print_code(stdout, cause.name, true);
        printf(" | %s%s |\n", result->is_growth ? "+" : "",
               weight_format_estimate(cause.value, result->metric).text);
    }
}

static void print_markdown_suppressions(const struct leaks *leaks) {
    fputs("\n| Suppression | Bytes | Blocks |\n| --- | ---: | ---: |\n", stdout);
    for (size_t i = 0; i < leaks->suppressions.count && i < MAX_MARKDOWN_RULES; i++) {
        const struct suppression_result *result = &leaks->suppressions.items[i];
        fputs("| ", stdout);
        markdown_print_code(stdout, result->rule->pattern, true);
        printf(" | %s | %s |\n", format_size((double)result->total.bytes).text,
               format_count((double)result->total.count).text);
    }
    if (leaks->suppressions.count > MAX_MARKDOWN_RULES)
        printf("| and %zu more | | |\n", leaks->suppressions.count - MAX_MARKDOWN_RULES);
}

void check_print_markdown(const struct check_report *report) {
    printf("### heaptap check: %s\n\n| Result | Measure | Value | Limit |\n| --- | --- | --- | --- "
           "|\n",
           report->status <= CHECK_UNSURE ? "passed" : status_names[report->status]);
    for (size_t i = 0; i < report->results.count; i++) {
        const struct check_result *result = &report->results.items[i];
        printf(result->status == CHECK_FAILED ? "| **%s** " : "| %s ",
               status_labels[result->status]);
        printf("| %s | %s%s%s | %s |\n", result->title, result->value_text,
               result->note ? "; " : "", result->note ? result->note : "", result->limit_text);
    }
    for (size_t i = 0; i < report->results.count; i++)
        if (report->results.items[i].cause_count > 0)
            print_markdown_causes(report, &report->results.items[i]);
    if (report->leaks.suppressions.count > 0)
        print_markdown_suppressions(&report->leaks);
    markdown_print_warnings(stdout, &report->warnings);
}

void check_report_free(struct check_report *report) {
    for (size_t i = 0; i < report->results.count; i++) {
        struct check_result *result = &report->results.items[i];
        array_free(&result->ranking);
        if (result->sites)
            sites_free(result->sites);
        diff_free(result->diff);
    }
    array_free(&report->results);
    array_free(&report->warnings);
    coverage_free(&report->coverage);
    coverage_free(&report->base_coverage);
    leaks_free(&report->leaks);
    if (report->heap)
        heap_free(report->heap);
}
