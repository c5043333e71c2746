#include "tool/report/table.h"

#include "shared/core/function_names.h"
#include "tool/analysis/findings.h"
#include "tool/support/escape.h"
#include "tool/support/terminal.h"

#include <stdarg.h>
#include <string.h>

enum { MIN_CALLER_WIDTH = 16 };

void table_add(struct text_table *table, struct formatted_value cell) {
    int *width = &table->widths[table->cells.count % table->column_count];
    int cell_width = terminal_count_columns(cell.text, strlen(cell.text));
    *width = cell_width > *width ? cell_width : *width;
    array_push(&table->cells, cell);
}

void table_add_formatted(struct text_table *table, const char *format, ...) {
    struct formatted_value cell;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cell.text, sizeof cell.text, format, arguments);
    va_end(arguments);
    table_add(table, cell);
}

bool table_add_estimate(struct text_table *table, struct weight weight, enum metric metric,
                        const struct estimate *estimate) {
    bool has_few_samples = estimate && findings_has_too_few_samples(estimate);
    table_add(table, weight_format_value(weight.value, metric));
    table_add_formatted(table, "%s%s", has_few_samples ? "*" : "",
                        weight_format_margin(weight).text);
    return has_few_samples;
}

int table_print_row(FILE *out, const struct text_table *table, size_t row) {
    int cursor_column = 2;
    for (size_t column = 0; column < table->column_count; column++) {
        const char *text = table->cells.items[row * table->column_count + column].text;
        if (table->widths[column] == 0)
            continue;
        fprintf(out, "  %*s%s", table->widths[column] - terminal_count_columns(text, strlen(text)),
                "", text);
        cursor_column += 2 + table->widths[column];
    }
    fputs("  ", out);
    return cursor_column;
}

void table_free(struct text_table *table) {
    array_free(&table->cells);
}

/* Returns the width available after `column`. It has a minimum, so that a narrow terminal wraps
 * lines instead of truncating names. */
static int get_available_width(FILE *out, int column) {
    enum { MIN_NAME_WIDTH = 44 };
    int available_width = terminal_get_width(out) - column;
    return available_width > MIN_NAME_WIDTH ? available_width : MIN_NAME_WIDTH;
}

/* Elides the middle of `name` if it exceeds `max_width`. Returns the printed width. */
static int print_clipped(FILE *out, const char *name, int max_width) {
    char *printable = escape_to_printable(name);
    size_t length = strlen(printable), head = length, tail = length;
    int width = terminal_count_columns(printable, length);
    if (width > max_width) {
        head = (size_t)max_width / 4;
        tail = length - ((size_t)max_width - head - strlen("..."));
        while (utf8_is_continuation_byte(printable[head]))
            head--;
        while (utf8_is_continuation_byte(printable[tail]))
            tail++;
    }
    fprintf(out, "%s%.*s%s%s%s", terminal_get_style(out, STYLE_NAME), (int)head, printable,
            width > max_width ? "..." : "", printable + tail, terminal_get_style(out, STYLE_PLAIN));
    memory_free(printable);
    return width > max_width ? max_width : width;
}

void table_print_name(FILE *out, int column, const char *name) {
    /* A file or pipe has no width limit, and its reader may need the full name. */
    print_clipped(out, name,
                  terminal_is_interactive(out) ? get_available_width(out, column) : 1000);
    fputc('\n', out);
}

/* Formats " < caller (61%)". The percentage appears only if it drops by over 5 points. */
static char *format_caller(struct model *model, const struct short_stack *stack, size_t depth) {
    char share[48] = "", text[200];
    if (stack->shares[depth] < stack->shares[depth - 1] - 0.05)
        snprintf(share, sizeof share, " (%s)", weight_format_percent(stack->shares[depth], 1).text);
    snprintf(text, sizeof text, " < %.120s%s",
             model_get_string(model, function_name_shorten(model, stack->calls[depth].function)),
             share);
    return escape_to_printable(text);
}

static void print_callers(FILE *out, struct model *model, const struct short_stack *stack,
                          int column, int available_width, bool may_wrap) {
    for (size_t depth = 1; depth < stack->depth && available_width > 0; depth++) {
        char *caller = format_caller(model, stack, depth);
        int width = terminal_count_columns(caller, strlen(caller));
        bool wraps = width > available_width && depth == 1 && may_wrap;
        if (wraps) {
            fprintf(out, "\n%*s", column, "");
            available_width = get_available_width(out, column);
        }
        if (width <= available_width || wraps)
            fputs(caller, out);
        available_width -= width;
        memory_free(caller);
    }
}

/* Returns "function (file:line)", with any detail that tells `site` from a similar one. */
static uint32_t format_site_location(const struct sites *sites, const struct site *site,
                                     const struct source_location *location) {
    struct model *model = sites->profile->model;
    uint32_t plain = source_location_format(model, location);
    uint32_t short_name = function_name_shorten(model, location->function);
    const char *label = model_get_string(model, site->label),
               *text = model_get_string(model, plain);
    size_t short_length = model->strings.items[short_name].length;
    /* The label of a script's function has a file but no line: "<module> (job.py)". */
    if (site->label == short_name || (location->is_script && location->file))
        return plain;
    if (sites->grouping == BY_LINE || site->unique_name != site->name ||
        strncmp(text, model_get_string(model, short_name), short_length) != 0)
        return site->label;
    char combined[2048];
    snprintf(combined, sizeof combined, "%s%s", label, text + short_length);
    return model_intern_string(model, combined);
}

void table_print_site(FILE *out, int column, const struct sites *sites, const struct site *site,
                      int measure, bool may_wrap) {
    struct model *model = sites->profile->model;
    struct short_stack stack = {};
    if (sites->grouping <= BY_LINE)
        stack = sites_build_short_stack(sites, site, measure);
    if (stack.depth == 0) {
        table_print_name(out, column, model_get_string(model, site->label));
        return;
    }
    int available_width = get_available_width(out, column);
    available_width -= print_clipped(
        out, model_get_string(model, format_site_location(sites, site, &stack.calls[0])),
        terminal_is_interactive(out) ? available_width : 2 * available_width);
    fputs(terminal_get_style(out, STYLE_DIM), out);
    const char *via = model_get_string(model, function_name_shorten(model, stack.via));
    int via_width = (int)(strlen(" via ") + strlen(via));
    if (*via && (via_width + MIN_CALLER_WIDTH <= available_width ||
                 (may_wrap && via_width <= available_width))) {
        fputs(" via ", out);
        escape_print(out, via);
        available_width -= via_width;
    }
    print_callers(out, model, &stack, column, available_width > 0 ? available_width : 1, may_wrap);
    fprintf(out, "%s\n", terminal_get_style(out, STYLE_PLAIN));
}

void table_print_heading(FILE *out, const char *title, const char *format, ...) {
    fprintf(out, "\n%s", terminal_get_style(out, STYLE_BOLD));
    escape_print(out, title);
    fprintf(out, "%s: ", terminal_get_style(out, STYLE_PLAIN));
    va_list arguments;
    va_start(arguments, format);
    vfprintf(out, format, arguments);
    va_end(arguments);
    fputc('\n', out);
}

void table_print_paragraph(FILE *out, const char *text) {
    char *printable = escape_to_printable(text);
    terminal_print_wrapped(out, printable, 0,
                           terminal_is_interactive(out) ? terminal_get_width(out) : INT32_MAX);
    memory_free(printable);
}
