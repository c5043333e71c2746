#include "tool/report/diff.h"

#include "tool/analysis/coverage.h"
#include "tool/report/markdown.h"
#include "tool/report/resident.h"
#include "tool/report/table.h"
#include "tool/support/escape.h"
#include "tool/support/json_output.h"

#include <math.h>
#include <string.h>

enum { DEFAULT_ROWS = 10, INSIGNIFICANT_ROWS = 3 };

static struct formatted_value format_signed(double value, enum metric metric) {
    struct formatted_value label;
    snprintf(label.text, sizeof label.text, "%s%.38s", value > 0 ? "+" : "",
             weight_format_value(value, metric).text);
    return label;
}

void diff_print_changes(FILE *out, const struct diff *diff, enum metric metric, size_t first,
                        size_t count, size_t max_rows) {
    size_t row_count = count < max_rows ? count : max_rows;
    struct text_table table = {4};
    for (size_t row = 0; row < row_count; row++) {
        const struct change *change = &diff->changes.items[first + row];
        double margin = weight_get_margin(change->delta);
        table_add(&table, format_signed(change->delta.value, metric));
        table_add_formatted(&table, margin > 0 ? "±%s" : "%.0s",
                            weight_format_value(margin, metric).text);
        table_add_formatted(&table, "%s ->",
                            weight_format_value(change->before.value, metric).text);
        table_add(&table, weight_format_value(change->after.value, metric));
    }
    for (size_t row = 0; row < row_count; row++) {
        const struct change *change = &diff->changes.items[first + row];
        int column = table_print_row(out, &table, row);
        bool use_new_site = change->after.value > 0;
        const struct sites *sites = use_new_site ? diff->new_sites : diff->old_sites;
        struct site site = *(use_new_site ? change->new_site : change->old_site);
        if (sites->grouping != BY_LINE)
            site.label = model_intern_string(sites->profile->model, change->label);
        table_print_site(out, column, sites, &site, (int)metric, true);
    }
    table_free(&table);
}

struct change_text diff_format_total(const struct change *total, enum metric metric) {
    char margin[48] = "", percentage[32] = "";
    if (total->delta.variance > 0)
        snprintf(margin, sizeof margin, " ±%.24s",
                 weight_format_value(weight_get_margin(total->delta), metric).text);
    if (total->before.value > 0)
        snprintf(percentage, sizeof percentage, " (%+.1f%%)",
                 100 * total->delta.value / total->before.value);
    struct change_text result;
    snprintf(result.text, sizeof result.text, "%.28s -> %.28s, %.28s%.32s%s",
             weight_format_value(total->before.value, metric).text,
             weight_format_value(total->after.value, metric).text,
             format_signed(total->delta.value, metric).text, margin, percentage);
    return result;
}

/* In the order of diff.changes. */
enum change_kind {
    CHANGE_GREW,
    CHANGE_GREW_OR_REPLACED,
    CHANGE_SHRANK,
    CHANGE_INSIGNIFICANT,
    CHANGE_KIND_COUNT
};

static enum change_kind classify_change(const struct change *change) {
    return !change->significant         ? CHANGE_INSIGNIFICANT
           : change->may_be_replacement ? CHANGE_GREW_OR_REPLACED
           : change->delta.value > 0    ? CHANGE_GREW
                                        : CHANGE_SHRANK;
}

static void print_markdown_changes(const struct diff *diff, enum metric metric, size_t first,
                                   size_t count) {
    fputs("\n| Site | Change | Before | After |\n| --- | ---: | ---: | ---: |\n", stdout);
    for (size_t i = first; i < first + count; i++) {
        const struct change *change = &diff->changes.items[i];
        fputs("| ", stdout);
        markdown_print_code(stdout, change->label, true);
        printf(" | %s", format_signed(change->delta.value, metric).text);
        if (change->delta.variance > 0)
            printf(" ±%s", weight_format_value(weight_get_margin(change->delta), metric).text);
        printf(" | %s | %s |\n", weight_format_value(change->before.value, metric).text,
               weight_format_value(change->after.value, metric).text);
    }
}

void diff_print_text(const struct diff *diff, enum metric metric, size_t row_limit,
                     bool as_markdown) {
    static const char *const titles[CHANGE_KIND_COUNT] = {"Grew", ("Grew" DIFF_REPLACEMENT_SUFFIX),
                                                          "Shrank", "Within sampling error"};
    const struct change *total = &diff->total;
    printf("%sTotal %s: %s", as_markdown ? "### heaptap diff\n\n" : "",
           weight_get_metric_title(metric), diff_format_total(total, metric).text);
    if (total->delta.variance > 0)
        printf(", %s sampling error", total->significant ? "beyond" : "within");
    if (classify_change(total) == CHANGE_GREW_OR_REPLACED)
        fputs("; this may only replace blocks from before the attach", stdout);
    puts(diff->changes.count > 0 ? "" : "\nNo site changed.");
    size_t end = 0;
    for (enum change_kind kind = CHANGE_GREW; kind < CHANGE_KIND_COUNT; kind++) {
        size_t first = end, max_rows = row_limit                      ? row_limit
                                       : kind == CHANGE_INSIGNIFICANT ? INSIGNIFICANT_ROWS
                                                                      : DEFAULT_ROWS;
        while (end < diff->changes.count && classify_change(&diff->changes.items[end]) == kind)
            end++;
        if (end == first)
            continue;
        if (as_markdown) {
            size_t count = end - first;
            printf("\n**%s**: %zu site%s\n", titles[kind], count, count > 1 ? "s" : "");
            print_markdown_changes(diff, metric, first, count < max_rows ? count : max_rows);
            continue;
        }
        table_print_heading(stdout, titles[kind], "%zu site%s%s", end - first,
                            end - first > 1 ? "s" : "",
                            end - first > max_rows ? " (--top all shows the rest)" : "");
        diff_print_changes(stdout, diff, metric, first, end - first, max_rows);
    }
}

static json_t *change_to_json(const struct change *change) {
    return json_pack(
        "{so so so so so sb so*}", "name", escape_to_json(change->name, strlen(change->name)),
        "before", json_make_integer(change->before.value), "after",
        json_make_integer(change->after.value), "delta", json_make_integer(change->delta.value),
        "error", json_make_integer(ceil(weight_get_margin(change->delta))), "significant",
        change->significant, "may_be_replacement",
        change->may_be_replacement ? json_true() : nullptr);
}

void diff_print_json(const struct diff *diff, const struct query *query, size_t row_limit) {
    struct coverage before = coverage_compute_baseline(diff->old_sites->profile, query);
    struct coverage after = coverage_compute(diff->new_sites->profile, query);
    json_output_begin_list(
        json_pack("{sb so ss ss so so}", "complete",
                  diff->old_sites->profile->complete && diff->new_sites->profile->complete,
                  "coverage", coverage_pair_to_json(&before, &after), "metric",
                  metric_names[query->metric], "by", grouping_names[diff->new_sites->grouping],
                  "total", change_to_json(&diff->total), "resident",
                  resident_diff_to_json(diff, query)),
        "sites");
    coverage_free(&before);
    coverage_free(&after);
    for (size_t i = 0; i < diff->changes.count && (!row_limit || i < row_limit); i++)
        json_output_print_item(change_to_json(&diff->changes.items[i]), i);
    json_output_end_list();
}
