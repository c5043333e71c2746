#include "tool/cli/framework/catalog.h"

#include "shared/core/settings.h"
#include "tool/cli/framework/suggestion.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char catalog_inputs_help[] =
    "An INPUT is a file in any format that heaptap reads, a directory of such files, or - for "
    "standard input. Multiple inputs are merged, and a process is counted once even if both its "
    "trace and its snapshots are given.";

const char catalog_exit_status_help[] =
    "The exit status is 0 on success, 1 if a check failed or leaks were found, and 2 for invalid "
    "usage or unreadable input. Colour is used only on a terminal, and never when NO_COLOR is set.";

const struct group_heading group_headings[GROUP_COUNT] = {
    {OPTIONS_SETTINGS, "Settings",
     "Each setting is also an environment variable, for a program started with LD_PRELOAD. Sizes "
     "are written like 65536, 64K or 1.5M, and times like 250us, 10ms, 1.5s, 2m or 1h."},
    {OPTIONS_QUERY, "Filters and views",
     "A block must match all filters. A RANGE is A..B, inclusive; either bound may be omitted. "
     "NAME matches any function name that contains it, and =NAME only that exact name. "
     "Any label that a report shows is a valid NAME."},
    {OPTIONS_SYMBOLS, "Symbols",
     "Symbols are read from the trace if it embeds them, and otherwise from the matching binaries "
     "and debug files."},
};

static const struct command_option symbol_options[] = {
    {"debug-dir", 0, "DIRECTORY",
     "Also search this directory for binaries and debug files; repeatable"},
    {"debuginfod", 0, nullptr, "Fetch missing debug files from the servers in DEBUGINFOD_URLS"},
    {},
};

static int compare_commands(const void *left, const void *right) {
    const struct command *a = *(const struct command *const *)left;
    const struct command *b = *(const struct command *const *)right;
    return a->order != b->order ? a->order - b->order : strcmp(a->name, b->name);
}

command_list catalog_list_commands(void) {
    command_list commands = {};
    FOR_REGISTERED (command, cursor)
        array_push(&commands, *cursor);
    qsort(commands.items, commands.count, sizeof(const struct command *), compare_commands);
    return commands;
}

static void append_options(option_list *list, const struct command_option *options,
                           unsigned group) {
    for (; options && options->name; options++)
        array_push(list, (struct listed_option){.option = *options, .group = group});
}

option_list catalog_list_options(const struct command_option *own_options, unsigned groups) {
    option_list list = {};
    append_options(&list, own_options, 0);
    for (size_t i = 0; groups & OPTIONS_SETTINGS && i < setting_count; i++) {
        const struct setting *setting = &setting_table[i];
        struct command_option option = {setting->option, 0, setting->argument, setting->help};
        if (strcmp(option.name, "output") == 0)
            option.letter = 'o';
        array_push(&list, (struct listed_option){option, OPTIONS_SETTINGS, setting->variable,
                                                 setting->argument ? setting->initial : nullptr});
    }
    for (size_t i = 0; groups & OPTIONS_QUERY && i < query_option_count; i++) {
        const struct query_option *filter = &query_options[i];
        struct command_option option = {filter->name, 0, filter->argument, filter->help,
                                        filter->choices};
        array_push(&list, (struct listed_option){.option = option, .group = OPTIONS_QUERY});
    }
    if (groups & OPTIONS_SYMBOLS)
        append_options(&list, symbol_options, OPTIONS_SYMBOLS);
    return list;
}

const struct command *catalog_find_command(const char *name, struct error *error) {
    struct suggestion suggestion = {.input = name};
    FOR_REGISTERED (command, cursor) {
        if (strcmp((*cursor)->name, name) == 0)
            return *cursor;
        suggestion_add_candidate(&suggestion, (*cursor)->name);
    }
    if (suggestion.best_match)
        error_set(error, "'%.200s' is not a command; did you mean '%s'?", name,
                  suggestion.best_match);
    else
        error_set(error, "'%.200s' is not a command; 'heaptap help' lists them", name);
    return nullptr;
}

void help_text_append(struct help_text *help_text, const char *format, ...) {
    size_t used = strlen(help_text->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(help_text->text + used, sizeof help_text->text - used, format, arguments);
    va_end(arguments);
}

struct help_text catalog_format_usage(const struct command *command) {
    struct help_text usage = {""};
    help_text_append(&usage, "heaptap %s", command->name);
    if (command->options[0].name || command->groups)
        help_text_append(&usage, " [OPTIONS]");
    help_text_append(&usage, " %s", command->operands);
    return usage;
}

struct help_text catalog_format_option_syntax(const struct listed_option *listed) {
    struct help_text syntax = {""};
    if (listed->option.letter)
        help_text_append(&syntax, "-%c, ", listed->option.letter);
    help_text_append(&syntax, "--%s", listed->option.name);
    if (listed->option.argument)
        help_text_append(&syntax, " %s", listed->option.argument);
    return syntax;
}

struct help_text catalog_format_option_help(const struct listed_option *listed) {
    struct help_text description = {""};
    help_text_append(&description, "%s", listed->option.help);
    const char *choices = listed->option.choices;
    for (const char *choice = choices; choice && *choice;) {
        size_t length = strcspn(choice, " ");
        help_text_append(&description, "%s%.*s", choice == choices ? ": " : ", ", (int)length,
                         choice);
        choice += length + strspn(choice + length, " ");
    }
    if (listed->default_value && *listed->default_value)
        help_text_append(&description, " (default %s)", listed->default_value);
    if (listed->variable)
        help_text_append(&description, " [%s]", listed->variable);
    return description;
}
