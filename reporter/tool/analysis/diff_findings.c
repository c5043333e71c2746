/* The sentences that summarize a diff, and its warnings. */
#include "tool/analysis/diff.h"

#include "tool/analysis/resident/breakdown.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

enum { MAX_NAMED_SITES = 3 };

/* Returns whether a process image is in both models, and `before` has its later state. */
static bool are_inputs_reversed(const struct model *before, const struct model *after) {
    for (size_t i = 1; i < before->processes.count; i++) {
        const struct process *first = &before->processes.items[i];
        for (size_t k = 1; first->uid && k < after->processes.count; k++) {
            const struct process *second = &after->processes.items[k];
            if (first->uid == second->uid && first->end_ns > second->end_ns)
                return true;
        }
    }
    return false;
}

static void add_input_warnings(finding_list *list, const struct profile *profile,
                               const struct query *query, const char *name, bool is_baseline) {
    struct coverage coverage =
        (is_baseline ? coverage_compute_baseline : coverage_compute)(profile, query);
    finding_list warnings = findings_list_warnings_for(&coverage, profile, query);
    coverage_free(&coverage);
    for (size_t i = 0; i < warnings.count; i++)
        findings_add(list, FINDING_WARNING, "%.200s: %s", name, warnings.items[i].text);
    array_free(&warnings);
}

finding_list diff_list_warnings(const struct profile *before, const struct profile *after,
                                const struct query *query, const char *old_name,
                                const char *new_name) {
    finding_list list = {};
    add_input_warnings(&list, before, query, old_name, true);
    add_input_warnings(&list, after, query, new_name, false);
    if (are_inputs_reversed(before->model, after->model))
        findings_add(&list, FINDING_WARNING,
                     "%.200s was taken after %.200s, so the signs are reversed; pass the older "
                     "input first.",
                     old_name, new_name);
    return list;
}

struct change_text diff_format_change(const struct change *change, enum metric metric) {
    struct change_text result;
    double delta = change->delta.value, margin = weight_get_margin(change->delta);
    snprintf(result.text, sizeof result.text, "%s%s%s%s%s", delta < 0 ? "-" : "+",
             weight_format_value(fabs(delta), metric).text, margin > 0 ? " ±" : "",
             margin > 0 ? weight_format_value(margin, metric).text : "",
             change->significant || delta == 0 ? "" : ", within sampling error");
    return result;
}

static void add_total_change(finding_list *list, const struct change *total, enum metric metric) {
    const char *title = weight_get_metric_title(metric);
    double delta = total->delta.value;
    const char *description = delta == 0            ? "did not change"
                              : !total->significant ? "changed by no more than sampling error"
                              : delta > 0           ? "grew by "
                                                    : "shrank by ";
    findings_add(list, FINDING_LIVE, "%c%s %s%s%s.", toupper(*title), title + 1, description,
                 total->significant ? weight_format_value(fabs(delta), metric).text : "",
                 total->significant && total->may_be_replacement ? DIFF_REPLACEMENT_SUFFIX : "");
}

/* `sign` is 1 for growth and -1 for shrinkage. */
static void add_largest_change(finding_list *list, const struct diff *diff, int sign) {
    enum metric metric = diff->comparison.metric;
    for (size_t i = 0; i < diff->changes.count && diff->changes.items[i].significant; i++) {
        const struct change *change = &diff->changes.items[i];
        if (sign * change->delta.value < 0)
            continue;
        findings_add(list, FINDING_GROWTH, "%s: %.200s, from %s to %s (%s).",
                     change->may_be_replacement ? "Grew" DIFF_REPLACEMENT_SUFFIX
                     : sign > 0                 ? "Grew most"
                                                : "Shrank most",
                     change->label, weight_format_value(change->before.value, metric).text,
                     weight_format_value(change->after.value, metric).text,
                     diff_format_change(change, metric).text)
            ->site = change->new_site;
        return;
    }
}

/* A flame graph has the widths of the newer profile, so it cannot show these sites. */
static void add_vanished_sites(finding_list *list, const struct diff *diff) {
    char names[400];
    int length = 0;
    size_t count = 0;
    for (size_t i = 0; i < diff->changes.count && diff->changes.items[i].significant; i++) {
        const struct change *change = &diff->changes.items[i];
        if (change->after.value == 0 && count++ < MAX_NAMED_SITES)
            length +=
                snprintf(names + length, sizeof names - (size_t)length, "%s%.90s (%.30s)",
                         length ? ", " : "", change->label,
                         weight_format_value(change->before.value, diff->comparison.metric).text);
    }
    if (count > MAX_NAMED_SITES)
        findings_add(list, FINDING_GROWTH, "Only in the older input: %s, and %zu more.", names,
                     count - MAX_NAMED_SITES);
    else if (count > 0)
        findings_add(list, FINDING_GROWTH, "Only in the older input: %s.", names);
}

static void add_resident_change(finding_list *list, const struct diff *diff,
                                const struct query *query) {
    struct resident_breakdown before, after;
    if (!resident_compare(diff->old_sites->profile, diff->new_sites->profile, query, &before,
                          &after) ||
        !resident_is_change_notable(&before, &after))
        return;
    enum resident_part part = resident_find_largest_change(&before, &after, 0);
    double delta = after.parts[part] - before.parts[part];
    findings_add(list, FINDING_RESIDENT,
                 "RSS went from %s to %s. The largest change is %s%s of %s.",
                 format_size(before.total).text, format_size(after.total).text,
                 delta > 0 ? "+" : "", format_size(delta).text, resident_get_part_name(part));
}

finding_list diff_list_findings(const struct diff *diff, const struct query *query) {
    finding_list list = {};
    add_total_change(&list, &diff->total, diff->comparison.metric);
    add_largest_change(&list, diff, 1);
    add_largest_change(&list, diff, -1);
    add_vanished_sites(&list, diff);
    if (list.count == 1)
        findings_add(&list, FINDING_GROWTH, "No site changed%s.",
                     diff->changes.count > 0 ? " by more than sampling error" : "");
    add_resident_change(&list, diff, query);
    return list;
}
