/* Renders the parts of RSS, for a report and for a diff. */
#pragma once
#include "tool/analysis/diff.h"
#include "tool/report/report.h"

void resident_print_text(const struct report *report);
/* Sets the members `resident` and `resident_at_end` of `object`. */
void resident_add_json(const struct report *report, json_t *object);

/* Prints to stdout, and only a notable change. */
void resident_print_diff(const struct diff *diff, const struct query *query, bool as_markdown);
json_t *resident_diff_to_json(const struct diff *diff, const struct query *query);
