#include "tool/report/markdown.h"

#include "tool/support/escape.h"
#include "tool/support/terminal.h"

#include <string.h>

enum { MAX_CODE_BYTES = 520, MAX_WARNINGS = 20 };

void markdown_print_code(FILE *out, const char *text, bool in_table) {
    char *printable = escape_to_printable(text);
    size_t length = strlen(printable), fence_length = 1;
    if (length > MAX_CODE_BYTES) {
        for (length = MAX_CODE_BYTES - strlen("..."); utf8_is_continuation_byte(printable[length]);)
            length--;
        length = (size_t)(stpcpy(printable + length, "...") - printable);
    }
    /* The fence must be longer than any run of backticks in the text. */
    for (size_t i = 0; i < length; i++)
        if (strspn(printable + i, "`") >= fence_length)
            fence_length = strspn(printable + i, "`") + 1;
    char fence[MAX_CODE_BYTES + 2] = "";
    memset(fence, '`', fence_length);
    const char *padding = fence_length > 1 || length == 0 ? " " : "";
    fprintf(out, "%s%s", fence, padding);
    for (size_t i = 0; i < length; i++) {
        if (in_table && printable[i] == '|')
            fputc('\\', out);
        fputc(printable[i], out);
    }
    fprintf(out, "%s%s", padding, fence);
    memory_free(printable);
}

void markdown_print_warnings(FILE *out, const finding_list *warnings) {
    if (warnings->count > 0)
        fputs("\n**Warnings**\n\n", out);
    for (size_t i = 0; i < warnings->count && i < MAX_WARNINGS; i++) {
        fputs("- ", out);
        markdown_print_code(out, warnings->items[i].text, false);
        fputc('\n', out);
    }
    if (warnings->count > MAX_WARNINGS)
        fprintf(out, "- and %zu more\n", warnings->count - MAX_WARNINGS);
}
