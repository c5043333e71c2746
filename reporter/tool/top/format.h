/* Formats the lines of `heaptap top`, with control characters escaped. The caller frees each with
 * memory_free. */
#pragma once
#include "tool/top/state.h"

char *top_format_summary(const struct top *top);
char *top_format_header(const struct top *top);
char *top_format_row(const struct top *top, const struct rate_row *row);

/* Returns a string literal, which is empty unless a process was attached to. */
const char *top_get_attach_note(const struct top *top);
