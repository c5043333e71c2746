/* `heaptap help`, and what --help prints. */
#include "tool/cli/commands/help.h"

#include "tool/cli/framework/catalog.h"
#include "tool/support/terminal.h"

#include <string.h>
#include <sys/param.h>

enum { MAX_TEXT_WIDTH = 100, COMMAND_COLUMN = 14, OPTION_COLUMN = 27 };

static void print_wrapped(FILE *out, const char *text, int indent) {
    terminal_print_wrapped(out, text, indent, MIN(terminal_get_width(out), MAX_TEXT_WIDTH));
}

static void print_heading(FILE *out, const char *title) {
    fprintf(out, "\n%s%s%s\n", terminal_get_style(out, STYLE_BOLD), title,
            terminal_get_style(out, STYLE_PLAIN));
}

static void print_entry(FILE *out, const char *term, const char *description, int column) {
    fprintf(out, "  %s%s%s", terminal_get_style(out, STYLE_NAME), term,
            terminal_get_style(out, STYLE_PLAIN));
    int padding = column - 2 - (int)strlen(term);
    if (padding < 2)
        fputc('\n', out);
    fprintf(out, "%*s", padding < 2 ? column : padding, "");
    print_wrapped(out, description, column);
}

static void print_options(FILE *out, const struct command_option *own_options, unsigned group) {
    option_list options = catalog_list_options(own_options, group);
    for (size_t i = 0; i < options.count; i++) {
        const struct listed_option *listed = &options.items[i];
        print_entry(out, catalog_format_option_syntax(listed).text,
                    catalog_format_option_help(listed).text, OPTION_COLUMN);
    }
    array_free(&options);
}

void help_print_overview(FILE *out) {
    fprintf(out, "heaptap: %s\n\nUsage: heaptap COMMAND [OPTIONS] ...\n", CATALOG_TAGLINE);
    print_heading(out, "Commands");
    command_list commands = catalog_list_commands();
    for (size_t i = 0; i < commands.count; i++)
        print_entry(out, commands.items[i]->name, commands.items[i]->summary, COMMAND_COLUMN);
    array_free(&commands);
    print_heading(out, "Start here");
    fputs("  heaptap run -- ./app\n  heaptap report heaptap.app.4242.htap\n\n", out);
    print_wrapped(out, catalog_inputs_help, 0);
    print_wrapped(out, catalog_exit_status_help, 0);
    fputs("\n'heaptap help COMMAND' shows its options and examples; --version, the version.\n",
          out);
}

void help_print_command(FILE *out, const struct command *command) {
    fprintf(out, "Usage: %s\n\n", catalog_format_usage(command).text);
    print_wrapped(out, command->description, 0);
    print_heading(out, "Examples");
    for (const char *const *example = command->examples; *example; example++)
        fprintf(out, "  %s\n", *example);
    if (command->options[0].name) {
        print_heading(out, "Options");
        print_options(out, command->options, 0);
    }
    for (size_t i = 0; i < GROUP_COUNT; i++) {
        if (!(command->groups & group_headings[i].group))
            continue;
        print_heading(out, group_headings[i].title);
        fputs("  ", out);
        print_wrapped(out, group_headings[i].introduction, 2);
        print_options(out, nullptr, group_headings[i].group);
    }
}

static bool run_help(struct invocation *invocation, struct error *error) {
    const char *name = invocation->operands[0];
    const struct command *command = name ? catalog_find_command(name, error) : nullptr;
    if (command)
        help_print_command(stdout, command);
    else if (!name)
        help_print_overview(stdout);
    return command || !name;
}

static const struct command help = {
    .name = "help",
    .order = 1000,
    .operands = "[COMMAND]",
    .summary = "Show the commands, or one command's options and examples",
    .description = "Lists the commands, or describes one. 'heaptap COMMAND --help' is equivalent.",
    .examples = {"heaptap help run"},
    .run = run_help,
};
REGISTER(command, help);
