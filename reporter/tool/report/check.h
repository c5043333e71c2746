/* The result of `heaptap check`, and its renderings. */
#pragma once
#include "tool/analysis/diff.h"
#include "tool/graph/leaks.h"

#include <stdio.h>

enum { CHECK_MAX_SITES = 3 };

/* In order of severity. */
enum check_status {
    CHECK_OK,
    CHECK_UNSURE,       /* passes, but sampling could hide a failure */
    CHECK_INCONCLUSIVE, /* a coverage gap could change the result */
    CHECK_FAILED,
};

/* The result for one limit. */
struct check_result {
    const char *option, *title; /* "max-peak", "peak bytes" */
    const char *metric_name;
    enum metric metric; /* selects the unit */
    enum check_status status;
    struct weight value;
    double limit;     /* for growth, a percentage */
    const char *note; /* a clause about the value, or NULL */
    char value_text[160], limit_text[96];
    bool is_growth;
    struct change growth;

    /* The causes of a failure: the first `cause_count` of `ranking`, of the changes in `diff`, or
     * of the report's leaks. */
    size_t cause_count;
    struct sites *sites;
    site_ranking ranking;
    struct diff *diff;
};

struct check_report {
    enum check_status status; /* the most severe one */
    ARRAY(struct check_result) results;
    finding_list warnings;
    struct coverage coverage, base_coverage; /* `base_coverage.model` is NULL without a baseline */
    struct heap *heap;                       /* NULL unless leaks were checked */
    struct leaks leaks;
};

/* All three print to stdout. */
void check_print_text(const struct check_report *report);
void check_print_json(const struct check_report *report);
void check_print_markdown(const struct check_report *report);
void check_report_free(struct check_report *report);
