/* The renderers of `heaptap report`, and the summary that `heaptap run` prints. */
#pragma once
#include "tool/analysis/findings.h"
#include "tool/input/input.h"

#include <jansson.h>
#include <stdio.h>

/* Prints the main findings as a few sentences. */
void report_print_summary(FILE *out, const struct profile *profile, const struct query *query);

/* Prints on stderr why the results may be inaccurate, prefixed with `input_name` if not NULL. */
void report_print_warnings(const struct profile *profile, const struct query *query,
                           const char *input_name);

struct report {
    FILE *out;
    struct inputs *inputs;
    const struct query *query;
    const struct profile *profile;
    const struct sites *sites;
    size_t row_limit; /* rows per list; 0 for each list's default */
};

/* Prints the program, its termination reason, the sampling rate and all warnings. */
void report_print_header(const struct report *report);
void report_print_overview(const struct report *report);
/* Prints one table of sites, ranked by the query's metric. */
void report_print_table(const struct report *report);
/* Merges the members of `extras` into the report, and releases `extras`. */
void report_print_json(const struct report *report, json_t *extras);

/* Prints the direct callers, or else callees, of the functions that match `pattern`. */
bool report_print_calls(const struct report *report, const char *pattern, bool callers,
                        struct error *error);
json_t *report_build_calls_json(const struct report *report, const char *pattern, bool callers,
                                struct error *error);

/* Groups the profile again with the same attribution. Returns NULL if the input does not support
 * it. */
struct sites *report_regroup(const struct report *report, enum grouping grouping, bool mapped);
/* Returns how many of `count` rows to show. */
size_t report_limit_rows(const struct report *report, size_t count, size_t default_limit);
bool report_has_metric(const struct report *report, enum metric metric);
/* Prints each finding on stderr, and frees the list. */
void report_print_findings(finding_list findings);
/* Warns of the names in `query` that match nothing, for a command that prints no other
 * warnings. Only the first call has an effect, so that it can be made for each snapshot. */
void report_print_unmatched_names(struct model *model, const struct query *query);
