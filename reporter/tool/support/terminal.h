/* Terminal output: colour, word wrapping, messages on stderr and the progress line. */
#pragma once
#include <stdio.h>

enum text_style { STYLE_PLAIN, STYLE_BOLD, STYLE_DIM, STYLE_GOOD, STYLE_BAD, STYLE_NAME };

/* Returns whether `stream` is a terminal that supports cursor movement. */
bool terminal_is_interactive(FILE *stream);
/* Returns the escape sequence for `style`, or "" if `stream` is not interactive or NO_COLOR is
 * set. */
const char *terminal_get_style(FILE *stream, enum text_style style);
/* Returns the width in columns, or 100 if `stream` is not a terminal. */
int terminal_get_width(FILE *stream);

static inline bool utf8_is_continuation_byte(char byte) {
    return (byte & 0xc0) == 0x80;
}
/* Counts one column for each UTF-8 character in `length` bytes. */
int terminal_count_columns(const char *text, size_t length);
/* Word-wraps `text` and ends the line. The cursor must be at `indent`; '\n' starts a paragraph. */
void terminal_print_wrapped(FILE *out, const char *text, int indent, int width);

/* Reads a coarse monotonic clock, for scheduling redraws. */
long terminal_get_time_ms(void);
/* Prints a line "heaptap: ..." on stderr, with control characters escaped. */
[[gnu::format(printf, 1, 2)]] void print_notice(const char *format, ...);
/* Prints "`label`: `command` `path`" on stderr, with `path` quoted for a shell. */
void print_next_command(const char *label, const char *command, const char *path);
/* Shows progress on an interactive stderr after 500 ms of work. A `fraction` of 1 clears it. */
void terminal_show_progress(const char *activity, double fraction);
