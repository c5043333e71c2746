/* Renders a diff as text, Markdown or JSON. */
#pragma once
#include "tool/analysis/diff.h"

#include <stdio.h>

/* Prints up to `max_rows` of the `count` changes starting at index `first`, with short stacks. */
void diff_print_changes(FILE *out, const struct diff *diff, enum metric metric, size_t first,
                        size_t count, size_t max_rows);
/* Returns, for example, "7.8 MiB -> 15.6 MiB, +7.8 MiB ±512.0 KiB (+100%)". */
struct change_text diff_format_total(const struct change *total, enum metric metric);
/* Both print to stdout. A `row_limit` of 0 selects the default. */
void diff_print_text(const struct diff *diff, enum metric metric, size_t row_limit,
                     bool as_markdown);
void diff_print_json(const struct diff *diff, const struct query *query, size_t row_limit);
