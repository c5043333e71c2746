/* Parses a command's arguments against its option table. Abbreviations are rejected, so that a new
 * option never changes the meaning of an existing script. */
#include "shared/core/units.h"
#include "tool/cli/framework/catalog.h"
#include "tool/cli/framework/suggestion.h"
#include "tool/graph/heap.h"
#include "tool/support/terminal.h"
#include "tool/symbols/symbolizer.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct argument_parser {
    struct invocation *invocation;
    const struct command *command;
    option_list known_options;
    char **next, **end;
};

/* Finds an option by `name`, or by `letter` if `name` is NULL. */
static const struct listed_option *find_option(const option_list *options, const char *name,
                                               char letter) {
    for (size_t i = 0; i < options->count; i++) {
        const struct command_option *option = &options->items[i].option;
        if (name ? strcmp(option->name, name) == 0 : option->letter == letter)
            return &options->items[i];
    }
    return nullptr;
}

static bool report_unknown_option(const struct argument_parser *parser, const char *argument,
                                  const char *name, struct error *error) {
    struct suggestion suggestion = {.input = name};
    for (size_t i = 0; i < parser->known_options.count; i++)
        suggestion_add_candidate(&suggestion, parser->known_options.items[i].option.name);
    const char *command = parser->command->name;
    int length = (int)strcspn(argument, "=");
    if (suggestion.best_match)
        return error_set(error, "%s has no option %.*s; did you mean --%s?", command, length,
                         argument, suggestion.best_match);
    return error_set(error, "%s has no option %.*s; 'heaptap help %s' lists them", command, length,
                     argument, command);
}

/* --name, --name=VALUE, --name VALUE, -x, -xVALUE or -x VALUE. */
static bool parse_option(struct argument_parser *parser, const char *argument,
                         struct error *error) {
    bool is_long = argument[1] == '-';
    const char *start = argument + 1 + is_long;
    size_t length = strcspn(start, "=");
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)length, start);

    const struct listed_option *listed = find_option(&parser->known_options, name, 0);
    const char *value = start[length] ? start + length + 1 : nullptr;
    if (!is_long) {
        /* "-output" is a typo for "--output", not -o with the value "utput". */
        listed = listed ? nullptr : find_option(&parser->known_options, nullptr, argument[1]);
        value = argument[2] ? argument + 2 + (argument[2] == '=') : nullptr;
    }
    if (!listed)
        return report_unknown_option(parser, argument, name, error);

    const struct command_option *option = &listed->option;
    if (!option->argument && value)
        return error_set(error, "--%s takes no value", option->name);
    if (option->argument && !value) {
        if (parser->next == parser->end || strcmp(*parser->next, "--") == 0)
            return error_set(error, "--%s requires a value: --%s %s", option->name, option->name,
                             option->argument);
        value = *parser->next++;
    }
    if (value && strcmp(option->name, "debug-dir") == 0 && access(value, R_OK) != 0)
        return error_set(error, "--%s %s: %s", option->name, value, strerror(errno));
    struct option_value parsed = {option->name, value ? value : ""};
    array_push(&parser->invocation->values, parsed);
    return listed->group != OPTIONS_QUERY ||
           query_set_option(&parser->invocation->query, parsed.name, parsed.value, error);
}

static bool parse_arguments(struct argument_parser *parser, struct error *error) {
    struct invocation *invocation = parser->invocation;
    bool options_ended = false;
    while (parser->next != parser->end) {
        char *argument = *parser->next++;
        if (options_ended || argument[0] != '-' || !argument[1]) {
            invocation->operands[invocation->operand_count++] = argument;
            options_ended = options_ended || parser->command->wraps_program;
        } else if (strcmp(argument, "--") == 0) {
            options_ended = true;
        } else if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0) {
            invocation->help_requested = true;
        } else if (!parse_option(parser, argument, error)) {
            return false;
        }
    }
    return true;
}

/* In command->operands, a word in brackets is optional, and "..." allows any number. */
static bool check_operands(const struct invocation *invocation, const struct command *command,
                           struct error *error) {
    size_t min_count = 0, max_count = 0;
    for (const char *word = command->operands; *word; word += strspn(word, " "), max_count++) {
        min_count += *word != '[';
        word += strcspn(word, " ");
    }
    struct help_text usage = catalog_format_usage(command);
    if (invocation->operand_count < min_count)
        return error_set(error, "%s: missing operand; usage: %s", command->name, usage.text);
    return invocation->operand_count <= max_count || strstr(command->operands, "...") ||
           error_set(error, "unexpected operand '%.200s'; usage: %s",
                     invocation->operands[max_count], usage.text);
}

bool invocation_parse(struct invocation *invocation, const struct command *command,
                      char **arguments, size_t count, struct error *error) {
    *invocation = (struct invocation){.operands = memory_allocate((count + 1) * sizeof(char *))};
    query_init(&invocation->query);
    struct argument_parser parser = {invocation, command,
                                     catalog_list_options(command->options, command->groups),
                                     arguments, arguments + count};
    bool parsed = parse_arguments(&parser, error) && check_operands(invocation, command, error);
    array_free(&parser.known_options);
    return parsed;
}

void invocation_free(struct invocation *invocation) {
    symbolizer_free(invocation->resolver);
    array_free(&invocation->values);
    array_free(&invocation->debug_dirs);
    memory_free(invocation->operands);
    query_free(&invocation->query);
}

const char *invocation_get_value_at(const struct invocation *invocation, const char *name,
                                    size_t index) {
    for (size_t i = 0; i < invocation->values.count; i++)
        if (strcmp(invocation->values.items[i].name, name) == 0 && index-- == 0)
            return invocation->values.items[i].value;
    return nullptr;
}

const char *invocation_get_value(const struct invocation *invocation, const char *name) {
    for (size_t i = invocation->values.count; i-- > 0;)
        if (strcmp(invocation->values.items[i].name, name) == 0)
            return invocation->values.items[i].value;
    return nullptr;
}

bool invocation_parse_count(const struct invocation *invocation, const char *name, uint64_t *count,
                            struct error *error) {
    const char *value = invocation_get_value(invocation, name);
    return !value || parse_count(value, count, error) || error_wrap(error, "--%s", name);
}

static void print_warning(void *, const char *message) {
    print_notice("%s", message);
}

static void show_progress(void *, double fraction) {
    terminal_show_progress("Reading", fraction);
}

struct input_options invocation_get_input_options(struct invocation *invocation) {
    if (!invocation->resolver) {
        for (size_t i = 0; i < invocation->values.count; i++)
            if (strcmp(invocation->values.items[i].name, "debug-dir") == 0)
                array_push(&invocation->debug_dirs, invocation->values.items[i].value);
        invocation->resolver = symbolizer_new(&(struct symbolizer_options){
            .debug_dirs = invocation->debug_dirs.items,
            .debug_dir_count = invocation->debug_dirs.count,
            .debuginfod = invocation_get_value(invocation, "debuginfod") != nullptr,
            .warn = print_warning,
        });
    }
    return (struct input_options){.resolver = invocation->resolver,
                                  .warn = print_warning,
                                  .progress = show_progress,
                                  .find_lost = heap_find_lost_samples,
                                  .query = &invocation->query};
}
