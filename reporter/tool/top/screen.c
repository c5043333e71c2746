#include "tool/top/screen.h"

#include "tool/support/escape.h"
#include "tool/support/paths.h"
#include "tool/support/terminal.h"
#include "tool/top/format.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <wchar.h>

enum { FIRST_ROW_LINE = 3, KEY_ESCAPE = 27, ESCAPE_DELAY_MS = 50 };

struct top_screen {
    struct top *top;
    rate_rows rows;
    char *selected_key; /* the cursor follows this row; NULL keeps it on the first row */
    long cursor, first_visible_row;
    bool paused, exited;
    struct error refresh_error; /* of the last refresh */
};

static long get_page_rows(void) {
    return MAX(LINES - FIRST_ROW_LINE - 1, 1);
}

/* Draws as much of `text` as fits on `line`, and frees `text`. */
static void draw_line(int line, attr_t attributes, char *text) {
    attrset(attributes);
    mvhline(line, 0, ' ' | attributes, COLS);
    size_t remaining_bytes = strlen(text);
    for (int column = 0; remaining_bytes > 0;) {
        const char *next = text + strlen(text) - remaining_bytes;
        wchar_t character;
        size_t length = mbrtowc(&character, next, remaining_bytes, &(mbstate_t){});
        if (length > remaining_bytes || wcwidth(character) < 0) {
            /* Not in the locale: one substitute per UTF-8 sequence keeps the columns aligned. */
            character = strncmp(next, "±", strlen("±")) == 0 ? L'~' : L'?';
            for (length = 1; utf8_is_continuation_byte(next[length]);)
                length++;
        }
        if ((column += wcwidth(character)) > COLS)
            break;
        addnwstr(&character, 1);
        remaining_bytes -= length;
    }
    memory_free(text);
}

/* Formats the drill-down path, eliding its first entries if it is wider than the screen. */
static char *format_path(const struct top *top) {
    char *text = string_format("%s", "");
    for (size_t i = top->path_labels.count; i-- > 0;) {
        const char *label = top->path_labels.items[i];
        bool fits = !*text || strlen(label) + strlen(text) + 8 <= (size_t)COLS;
        char *longer = string_format("%s%s%s", fits ? label : "...", *text ? " < " : "", text);
        memory_free(text);
        text = longer;
        if (!fits)
            break;
    }
    return text;
}

static void draw_screen(struct top_screen *screen) {
    const struct top *top = screen->top;
    long count = (long)screen->rows.count;
    screen->first_visible_row =
        MIN(screen->first_visible_row, MIN(screen->cursor, MAX(count - get_page_rows(), 0)));
    screen->first_visible_row =
        MAX(screen->first_visible_row, screen->cursor - get_page_rows() + 1);
    erase();
    draw_line(0, A_BOLD, top_format_summary(top));
    if (screen->refresh_error.text[0])
        draw_line(1, A_BOLD, escape_to_printable(screen->refresh_error.text));
    else if (top->path_labels.count)
        draw_line(1, A_NORMAL, format_path(top));
    else
        draw_line(1, A_NORMAL, string_format("%s", top_get_attach_note(top)));
    draw_line(2, A_UNDERLINE, top_format_header(top));
    for (long i = screen->first_visible_row;
         i < MIN(count, screen->first_visible_row + get_page_rows()); i++)
        draw_line((int)(FIRST_ROW_LINE + i - screen->first_visible_row),
                  i == screen->cursor ? A_REVERSE : A_NORMAL,
                  top_format_row(top, &screen->rows.items[i]));
    if (count == 0)
        draw_line(FIRST_ROW_LINE, A_NORMAL, string_format("No sampled block is live here."));
    draw_line(LINES - 1, A_DIM,
              string_format("q quit  Enter callers  Left back  p %s  sort: l live g growth a alloc "
                            "b blocks",
                            screen->paused ? "RESUME" : "pause"));
    refresh();
}

static void select_row(struct top_screen *screen, long row_index) {
    memory_free(screen->selected_key);
    screen->cursor = MAX(MIN(row_index, (long)screen->rows.count - 1), 0);
    screen->selected_key =
        screen->cursor ? string_format("%s", screen->rows.items[screen->cursor].key) : nullptr;
}

static void rebuild_rows(struct top_screen *screen) {
    array_free(&screen->rows);
    screen->rows = top_build_rows(screen->top);
    long row_index = screen->cursor;
    for (size_t i = 0; screen->selected_key && i < screen->rows.count; i++)
        if (strcmp(screen->rows.items[i].key, screen->selected_key) == 0)
            row_index = (long)i;
    select_row(screen, row_index);
}

static void enter_row(struct top_screen *screen) {
    if (!screen->rows.count || screen->rows.items[screen->cursor].is_leaf)
        return;
    top_descend(screen->top, &screen->rows.items[screen->cursor]);
    select_row(screen, 0);
    rebuild_rows(screen);
}

static void leave_row(struct top_screen *screen) {
    struct top *top = screen->top;
    if (!top->path_keys.count)
        return;
    select_row(screen, 0);
    screen->selected_key = string_format("%s", top->path_keys.items[top->path_keys.count - 1]);
    top_ascend(top);
    rebuild_rows(screen);
}

static void handle_key(struct top_screen *screen, int key) {
    long row_count = (long)screen->rows.count;
    const struct {
        int key;
        long distance;
    } moves[] = {{KEY_UP, -1},
                 {'k', -1},
                 {KEY_DOWN, 1},
                 {'j', 1},
                 {KEY_HOME, -row_count},
                 {KEY_END, row_count},
                 {KEY_PPAGE, -get_page_rows()},
                 {KEY_NPAGE, get_page_rows()}};
    for (size_t i = 0; i < COUNT_OF(moves); i++)
        if (key == moves[i].key)
            select_row(screen, screen->cursor + moves[i].distance);
    for (int order = 0; order < RATE_ORDER_COUNT; order++) {
        if (key == top_order_names[order][0]) {
            screen->top->order = order;
            select_row(screen, 0);
            rebuild_rows(screen);
        }
    }
    if (key == '\n' || key == KEY_ENTER || key == KEY_RIGHT)
        enter_row(screen);
    else if (key == KEY_LEFT || key == KEY_BACKSPACE || key == KEY_ESCAPE)
        leave_row(screen);
    else if (key == 'p' || key == ' ')
        screen->paused = !screen->paused;
}

/* After the process exits, its last snapshot stays on the screen. */
static void refresh_snapshot(struct top_screen *screen) {
    enum remote_status status = top_refresh(screen->top, &screen->refresh_error);
    if (status == REMOTE_OK) {
        screen->refresh_error.text[0] = '\0';
        rebuild_rows(screen);
    } else if (status == REMOTE_EXITED) {
        screen->exited = true;
        error_set(&screen->refresh_error, "The process has exited; this is its last snapshot.");
    }
    redrawwin(stdscr); /* a symbol warning may have overwritten the screen */
}

static bool has_hung_up(void) {
    struct pollfd input = {.fd = STDIN_FILENO};
    return poll(&input, 1, 0) > 0;
}

bool top_screen_run(struct top *top, uint64_t count) {
    setlocale(LC_CTYPE, "");
    SCREEN *terminal = newterm(nullptr, stdout, stdin);
    if (!terminal)
        return false;
    cbreak();
    noecho();
    keypad(stdscr, TRUE);
    curs_set(0);
    set_escdelay(ESCAPE_DELAY_MS);

    struct top_screen screen = {.top = top};
    rebuild_rows(&screen);
    long delay_ms = (long)(top->delay_ns / 1000000);
    long due_ms = terminal_get_time_ms() + delay_ms;
    for (uint64_t shown = 1;;) {
        draw_screen(&screen);
        bool idle = screen.paused || screen.exited;
        timeout(idle ? -1 : (int)MAX(due_ms - terminal_get_time_ms(), 0));
        int key = getch();
        if (key == 'q' || has_hung_up())
            break;
        if (key != ERR) {
            handle_key(&screen, key);
        } else if (!idle) {
            if (shown++ == count)
                break;
            refresh_snapshot(&screen);
            due_ms = terminal_get_time_ms() + delay_ms;
        }
    }
    endwin();
    delscreen(terminal);
    array_free(&screen.rows);
    memory_free(screen.selected_key);
    return true;
}
