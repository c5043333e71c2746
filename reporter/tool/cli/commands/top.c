/* `heaptap top`: option parsing, and the plain-text output used without a terminal. */
#include "tool/cli/framework/command.h"
#include "tool/support/terminal.h"
#include "tool/top/format.h"
#include "tool/top/screen.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

static const uint64_t min_delay_ns = 50ULL * 1000 * 1000;
static const uint64_t max_delay_ns = 24ULL * 3600 * 1000 * 1000 * 1000;

/* Prints and frees `line`. */
static void print_line(char *line) {
    puts(line);
    memory_free(line);
}

static void print_table(struct top *top, uint64_t max_rows) {
    print_line(top_format_summary(top));
    if (*top_get_attach_note(top))
        puts(top_get_attach_note(top));
    print_line(top_format_header(top));
    rate_rows rows = top_build_rows(top);
    for (size_t i = 0; i < rows.count && (i < max_rows || max_rows == 0); i++)
        print_line(top_format_row(top, &rows.items[i]));
    array_free(&rows);
    putchar('\n');
}

/* Sleeps before each table, so that the first one has rates too. */
static bool print_tables(struct top *top, uint64_t count, uint64_t max_rows, struct error *error) {
    struct timespec delay = {(time_t)(top->delay_ns / 1000000000),
                             (long)(top->delay_ns % 1000000000)};
    bool was_stopped = false;
    for (uint64_t printed = 0; (count == 0 || printed < count) && fflush(stdout) == 0;) {
        nanosleep(&delay, nullptr);
        enum remote_status status = top_refresh(top, error);
        if (status == REMOTE_FAILED)
            return false;
        if (status == REMOTE_EXITED) {
            if (printed == 0)
                print_table(top, max_rows);
            print_notice("process %d has exited", top->pid);
            break;
        }
        if (status == REMOTE_OK) {
            print_table(top, max_rows);
            printed++;
        } else if (!was_stopped) {
            print_notice("%s", error->text);
        }
        was_stopped = status == REMOTE_STOPPED;
    }
    return true;
}

static bool parse_options(struct top *top, const struct invocation *invocation,
                          struct error *error) {
    const char *delay = invocation_get_value(invocation, "delay");
    if (!parse_duration(delay ? delay : "1s", &top->delay_ns, error))
        return error_wrap(error, "--delay");
    if (top->delay_ns < min_delay_ns || top->delay_ns > max_delay_ns)
        return error_set(error, "--delay must be between 50ms and 24h");
    const char *order = invocation_get_value(invocation, "sort");
    while (order && strcmp(order, top_order_names[top->order]) != 0)
        if (++top->order == RATE_ORDER_COUNT)
            return error_set(error, "--sort: '%.200s' is none of: " TOP_ORDER_CHOICES, order);
    return remote_parse_pid(invocation->operands[0], &top->pid, error);
}

static bool run_top(struct invocation *invocation, struct error *error) {
    struct top top = {&invocation->query, invocation_get_input_options(invocation),
                      invocation_get_value(invocation, "by")};
    top.with_children = invocation_get_value(invocation, "children");
    top.input_options.progress = nullptr;
    uint64_t count = 0, max_rows = 20;
    bool succeeded = parse_options(&top, invocation, error) &&
                     invocation_parse_count(invocation, "count", &count, error) &&
                     invocation_parse_count(invocation, "rows", &max_rows, error) &&
                     top_refresh(&top, error) == REMOTE_OK;
    if (succeeded && !top.with_children)
        remote_print_traced_children(top.pid);
    if (succeeded &&
        !(terminal_is_interactive(stdout) && isatty(STDIN_FILENO) && top_screen_run(&top, count)))
        succeeded = print_tables(&top, count, max_rows, error);
    top_free(&top);
    return succeeded;
}

static const struct command top = {
    .name = "top",
    .order = 30,
    .operands = "PID",
    .summary = "Watch the largest and fastest-growing sites of a running process",
    .description =
        "Shows the sites that hold a traced process's live heap, and each site's growth and "
        "allocation rate over the last 5 to 10 seconds. It sends no signal and writes no file.\n"
        "The keys l, g, a and b sort by live bytes, growth, allocation and blocks. Up and Down "
        "select a row; Enter shows its source lines and then their callers, and Left goes back. p "
        "pauses and q quits. Without a terminal, it prints one table after each delay.",
    .examples = {"heaptap top 4242", "heaptap top --sort growth --delay 5s --count 1 4242 | head"},
    .options = {{"children", 0, nullptr, "Include all traced descendants"},
                {"sort", 's', "COLUMN", "Sort by this column, descending", TOP_ORDER_CHOICES},
                {"by", 0, "KIND", "Group by", "function line file module thread process span task"},
                {"delay", 'd', "TIME", "Refresh interval (default 1s)"},
                {"count", 'n', "N", "Stop after this many tables"},
                {"rows", 0, "N", "Rows per table without a terminal; 0 for all (default 20)"}},
    .groups = OPTIONS_QUERY | OPTIONS_SYMBOLS,
    .run = run_top,
};
REGISTER(command, top);
