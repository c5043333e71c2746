#include "tool/support/terminal.h"

#include "tool/support/escape.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { PIPE_COLUMNS = 100, PROGRESS_DELAY_MS = 500, PROGRESS_INTERVAL_MS = 100 };

/* Time of the next progress update; 0 when idle. Atomic because the viewer's threads share them. */
static _Atomic long progress_due_ms;
static atomic_bool progress_shown;

/* Caches isatty for stdout and stderr, since it is needed several times per table row. */
static bool is_terminal(FILE *stream) {
    enum { UNKNOWN, NO, YES };
    static atomic_int cache[2];
    if (stream != stdout && stream != stderr)
        return isatty(fileno(stream));
    atomic_int *cached = &cache[stream == stderr];
    if (*cached == UNKNOWN)
        *cached = isatty(fileno(stream)) ? YES : NO;
    return *cached == YES;
}

bool terminal_is_interactive(FILE *stream) {
    const char *term = is_terminal(stream) ? getenv("TERM") : nullptr;
    return term && *term && strcmp(term, "dumb") != 0;
}

static bool is_colour_enabled(FILE *stream) {
    if (!terminal_is_interactive(stream))
        return false;
    const char *no_color = getenv("NO_COLOR");
    return !no_color || !*no_color;
}

const char *terminal_get_style(FILE *stream, enum text_style style) {
    static const char *const sequences[] = {
        [STYLE_PLAIN] = "\033[0m", [STYLE_BOLD] = "\033[1m", [STYLE_DIM] = "\033[2m",
        [STYLE_GOOD] = "\033[32m", [STYLE_BAD] = "\033[31m", [STYLE_NAME] = "\033[36m",
    };
    return is_colour_enabled(stream) ? sequences[style] : "";
}

int terminal_get_width(FILE *stream) {
    struct winsize size;
    bool known =
        is_terminal(stream) && ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
    return known ? size.ws_col : PIPE_COLUMNS;
}

int terminal_count_columns(const char *text, size_t length) {
    int columns = 0;
    for (size_t i = 0; i < length; i++)
        columns += !utf8_is_continuation_byte(text[i]);
    return columns;
}

void terminal_print_wrapped(FILE *out, const char *text, int indent, int width) {
    for (int column = indent; *text;) {
        size_t length = strcspn(text, " \n");
        int columns = terminal_count_columns(text, length);
        if (column > indent && column + 1 + columns > width) {
            fprintf(out, "\n%*s", indent, "");
            column = indent;
        }
        fprintf(out, "%s%.*s", column > indent ? " " : "", (int)length, text);
        column += (column > indent) + columns;
        text += length;
        size_t space_count = strspn(text, " \n");
        if (memchr(text, '\n', space_count) && text[space_count]) {
            fprintf(out, "\n\n%*s", indent, "");
            column = indent;
        }
        text += space_count;
    }
    fputc('\n', out);
}

long terminal_get_time_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void clear_progress(void) {
    if (atomic_exchange(&progress_shown, false))
        fputs("\r\033[K", stderr);
}

/* Flushes stdout so that the order is preserved when both streams go to the same file. */
static void begin_message(void) {
    fflush(stdout);
    clear_progress();
}

void print_notice(const char *format, ...) {
    char message[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    flockfile(stderr); /* the resolver thread prints warnings while progress is shown */
    begin_message();
    fputs("heaptap: ", stderr);
    escape_print(stderr, message);
    fputc('\n', stderr);
    funlockfile(stderr);
}

void print_next_command(const char *label, const char *command, const char *path) {
    begin_message();
    fprintf(stderr, "%s%s:%s %s", terminal_get_style(stderr, STYLE_DIM), label,
            terminal_get_style(stderr, STYLE_PLAIN), command);
    fputs(*path == '-' && path[1] ? " ./" : " ", stderr);
    escape_print_shell(stderr, path);
    fputc('\n', stderr);
}

void terminal_show_progress(const char *activity, double fraction) {
    if (fraction >= 1) {
        progress_due_ms = 0;
        clear_progress();
        fflush(stderr);
        return;
    }
    long now_ms = terminal_get_time_ms();
    if (!progress_due_ms)
        progress_due_ms = now_ms + PROGRESS_DELAY_MS;
    if (now_ms < progress_due_ms)
        return;
    progress_due_ms = now_ms + PROGRESS_INTERVAL_MS;
    if (!terminal_is_interactive(stderr))
        return;
    flockfile(stderr);
    progress_shown = true;
    fprintf(stderr, "\r%s %d%%\033[K", activity, (int)(fraction * 100));
    fflush(stderr);
    funlockfile(stderr);
}
