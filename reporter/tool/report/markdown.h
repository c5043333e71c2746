/* GitHub Flavored Markdown, for a comment on a pull request. */
#pragma once
#include "tool/analysis/findings.h"

#include <stdio.h>

/* Prints `text` as a code span, in which nothing is markup, a mention or a link. A long text is
 * truncated, since comments have a size limit. `in_table`: the span is in a table cell. */
void markdown_print_code(FILE *out, const char *text, bool in_table);
/* Prints the first warnings as a list, if there are any. */
void markdown_print_warnings(FILE *out, const finding_list *warnings);
