/* Tables of right-aligned values, where each row ends with a name and a short stack. */
#pragma once
#include "tool/analysis/sites.h"

#include <stdio.h>

#define TABLE_FEW_SAMPLES_NOTE \
    "* Too few samples for a reliable estimate. Record with a lower --rate; --rate 1 is exact.\n"

/* Initialize only `column_count`, then add cells in row-major order. */
struct text_table {
    size_t column_count;
    ARRAY(struct formatted_value) cells;
    int widths[16];
};

void table_add(struct text_table *table, struct formatted_value cell);
[[gnu::format(printf, 2, 3)]] void table_add_formatted(struct text_table *table, const char *format,
                                                       ...);
/* Adds two cells: the value, and its margin of error. Marks the margin with '*' and returns true if
 * `estimate`, which may be NULL, has too few samples. */
bool table_add_estimate(struct text_table *table, struct weight weight, enum metric metric,
                        const struct estimate *estimate);
/* Prints the cells of `row`, omitting empty columns. Returns the resulting cursor column. */
int table_print_row(FILE *out, const struct text_table *table, size_t row);
void table_free(struct text_table *table);

/* These complete the line that table_print_row left at `column`. */
void table_print_name(FILE *out, int column, const char *name);
/* Includes the short stack if sites are code locations. `may_wrap` allows a second line for
 * callers. */
void table_print_site(FILE *out, int column, const struct sites *sites, const struct site *site,
                      int measure, bool may_wrap);

/* Prints a blank line, then "`title`: ..." with the title in bold. */
[[gnu::format(printf, 3, 4)]] void table_print_heading(FILE *out, const char *title,
                                                       const char *format, ...);
/* Prints `text` escaped, and wrapped to the terminal's width. */
void table_print_paragraph(FILE *out, const char *text);
