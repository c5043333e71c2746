#include "tool/report/report.h"

#include "tool/analysis/findings.h"
#include "tool/report/table.h"
#include "tool/support/terminal.h"

struct sites *report_regroup(const struct report *report, enum grouping grouping, bool mapped) {
    struct error ignored;
    return sites_new(
        report->profile,
        &(struct sites_options){report->query, grouping, mapped, report->sites->attribution},
        &ignored);
}

size_t report_limit_rows(const struct report *report, size_t count, size_t default_limit) {
    size_t limit = report->row_limit ? report->row_limit : default_limit;
    return count < limit ? count : limit;
}

bool report_has_metric(const struct report *report, enum metric metric) {
    struct error ignored;
    return profile_supports_metric(report->profile, metric, &ignored);
}

void report_print_findings(finding_list findings) {
    for (size_t i = 0; i < findings.count; i++)
        if (!findings.items[i].is_on_stderr)
            print_notice("%s", findings.items[i].text);
    array_free(&findings);
}

void report_print_warnings(const struct profile *profile, const struct query *query,
                           const char *input_name) {
    finding_list warnings = findings_list_warnings(profile, query);
    for (size_t i = 0; i < warnings.count; i++)
        if (!warnings.items[i].is_on_stderr)
            print_notice("%s%s%s", input_name ? input_name : "", input_name ? ": " : "",
                         warnings.items[i].text);
    array_free(&warnings);
}

void report_print_unmatched_names(struct model *model, const struct query *query) {
    static bool was_called;
    if (was_called)
        return;
    was_called = true;
    struct coverage coverage = {model};
    coverage_add_filter_gaps(&coverage, &(struct profile){model}, query);
    for (size_t i = 0; i < coverage.gaps.count; i++)
        print_notice("%s", coverage.gaps.items[i].message);
    coverage_free(&coverage);
}

void report_print_summary(FILE *out, const struct profile *profile, const struct query *query) {
    struct error ignored;
    struct sites *sites = sites_new(profile, &(struct sites_options){query, BY_FUNCTION}, &ignored);
    finding_list findings =
        sites ? findings_list_all(sites, query) : findings_list_warnings(profile, query);
    for (size_t i = 0; i < findings.count; i++)
        table_print_paragraph(out, findings.items[i].text);
    array_free(&findings);
    sites_free(sites);
}
