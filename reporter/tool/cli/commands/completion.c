/* `heaptap completion`: scripts for bash and zsh, from the same tables as help. */
#include "tool/cli/framework/catalog.h"

#include <stdio.h>
#include <string.h>

/* How each shell completes a value, by the placeholder that help shows for it. */
static const struct completer {
    const char *placeholder, *bash_slot, *zsh_action;
} completers[] = {
    {"PROGRAM", "program", "_normal"}, {"COMMAND", "command", "_heaptap_commands"},
    {"PID", "pid", "_pids"},           {"DIRECTORY", "directory", "_files -/"},
    {"FILE", "file", "_files"},        {"PATH", "file", "_files"},
    {"INPUT", "file", "_files"},       {"OLD", "file", "_files"},
    {"PREFIX", "file", "_files"},      {"", "text", " "},
};

static const struct completer *find_completer(const char *placeholder) {
    const struct completer *completer = completers;
    while (!strstr(placeholder, completer->placeholder)) /* the last entry matches anything */
        completer++;
    return completer;
}

/* Operands written as "bash|zsh" list their choices. */
static struct help_text get_operand_choices(const struct command *command) {
    struct help_text choices = {""};
    if (strchr(command->operands, '|'))
        help_text_append(&choices, "%s", command->operands);
    for (char *bar; (bar = strchr(choices.text, '|'));)
        *bar = ' ';
    return choices;
}

/* --- bash: a table for each command, and one function that reads it --- */

static const char bash_function[] =
    "_heaptap() {\n"
    "    local word=${COMP_WORDS[COMP_CWORD]} slot=command i flags\n"
    "    local -A slots=()\n"
    "    [[ $word == = ]] && word=\n"
    "    ((COMP_CWORD > 1)) && _heaptap_table \"${COMP_WORDS[1]}\"\n"
    "    for ((i = 2; i < COMP_CWORD; i++)); do\n"
    "        if [[ ${COMP_WORDS[i]} == -* && ${slots[${COMP_WORDS[i]}]-} ]]; then\n"
    "            local expected=${slots[${COMP_WORDS[i]}]}\n"
    "            [[ ${COMP_WORDS[i + 1]} == = ]] && ((i++))\n"
    "            ((++i >= COMP_CWORD)) && slot=$expected flags=\n"
    "        elif [[ $slot == program && ${COMP_WORDS[i]} != -* ]]; then\n"
    "            slot='file' flags=\n"
    "            break\n"
    "        fi\n"
    "    done\n"
    "    [[ $word == -* && ${flags-} ]] && slot=\"choice $flags\"\n"
    "    case $slot in\n"
    "    choice*) mapfile -t COMPREPLY < <(compgen -W \"${slot#choice }\" -- \"$word\") ;;\n"
    "    command) mapfile -t COMPREPLY < <(compgen -W \"$_heaptap_commands\" -- \"$word\") ;;\n"
    "    program) mapfile -t COMPREPLY < <(compgen -c -- \"$word\") ;;\n"
    "    pid) mapfile -t COMPREPLY < <(cd /proc && compgen -d -X '*[^0-9]*' -- \"$word\") ;;\n"
    "    directory) mapfile -t COMPREPLY < <(compgen -d -- \"$word\") ;;\n"
    "    file) mapfile -t COMPREPLY < <(compgen -f -- \"$word\") ;;\n"
    "    *) COMPREPLY=() ;;\n"
    "    esac\n"
    "    case $slot in file | directory | program) compopt -o filenames 2>/dev/null ;; esac\n"
    "    return 0\n"
    "}\n"
    "complete -F _heaptap heaptap\n";

static void print_bash_slot(const char *placeholder, const char *choices) {
    if (choices && *choices)
        printf("'choice %s'", choices);
    else
        printf("'%s'", find_completer(placeholder)->bash_slot);
}

static void print_bash_table(const struct command *command) {
    option_list options = catalog_list_options(command->options, command->groups);
    printf("    %s)\n        slot=", command->name);
    print_bash_slot(command->operands, get_operand_choices(command).text);
    fputs("\n        flags='--help", stdout);
    for (size_t i = 0; i < options.count; i++)
        printf(" --%s", options.items[i].option.name);
    fputs("'\n        slots=(", stdout);
    for (size_t i = 0; i < options.count; i++) {
        const struct command_option *option = &options.items[i].option;
        if (!option->argument)
            continue;
        printf(" [--%s]=", option->name);
        print_bash_slot(option->argument, option->choices);
        if (option->letter) {
            printf(" [-%c]=", option->letter);
            print_bash_slot(option->argument, option->choices);
        }
    }
    puts(" )\n        ;;");
    array_free(&options);
}

static void print_bash(const command_list *commands) {
    fputs("# shellcheck shell=bash\n_heaptap_commands='", stdout);
    for (size_t i = 0; i < commands->count; i++)
        printf("%s%s", i ? " " : "", commands->items[i]->name);
    puts("'\n\n_heaptap_table() {\n    case $1 in");
    for (size_t i = 0; i < commands->count; i++)
        print_bash_table(commands->items[i]);
    printf("    *) slot=text ;;\n    esac\n}\n\n%s", bash_function);
}

/* --- zsh: specifications for _arguments --- */

/* Escapes `text` for a description in a single-quoted _arguments specification. */
static void print_zsh_text(const char *text) {
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr("[]:\\", *text) ? "\\" : "", *text);
    }
}

static void print_zsh_slot(const char *placeholder, const char *choices) {
    fputs(strstr(placeholder, "PROGRAM") ? "::" : ":", stdout);
    print_zsh_text(placeholder);
    if (choices && *choices)
        printf(":(%s)'", choices);
    else
        printf(":%s'", find_completer(placeholder)->zsh_action);
}

static void print_zsh_option(const struct command_option *option, const char *syntax) {
    printf(" \\\n            '*%s[", syntax);
    print_zsh_text(option->help);
    putchar(']');
    if (option->argument)
        print_zsh_slot(option->argument, option->choices);
    else
        putchar('\'');
}

static void print_zsh_table(const struct command *command) {
    option_list options = catalog_list_options(command->options, command->groups);
    printf("    %s)\n        _arguments -S '--help[Show help]'", command->name);
    for (size_t i = 0; i < options.count; i++) {
        const struct command_option *option = &options.items[i].option;
        struct help_text syntax = {""};
        help_text_append(&syntax, "--%s%s", option->name, option->argument ? "=" : "");
        print_zsh_option(option, syntax.text);
        if (option->letter)
            print_zsh_option(option, (char[]){'-', option->letter, option->argument ? '+' : 0, 0});
    }
    fputs(command->wraps_program ? " \\\n            '(-)*:" : " \\\n            '*", stdout);
    print_zsh_slot(command->operands, get_operand_choices(command).text);
    puts("\n        ;;");
    array_free(&options);
}

static void print_zsh(const command_list *commands) {
    puts("#compdef heaptap\n\n_heaptap_commands() {\n    local -a names=(");
    for (size_t i = 0; i < commands->count; i++) {
        printf("        '%s:", commands->items[i]->name);
        print_zsh_text(commands->items[i]->summary);
        puts("'");
    }
    puts("    )\n    _describe command names\n}\n\n_heaptap() {\n"
         "    if ((CURRENT == 2)); then\n        _heaptap_commands\n        return\n    fi\n"
         "    shift words\n    ((CURRENT--))\n    case $words[1] in");
    for (size_t i = 0; i < commands->count; i++)
        print_zsh_table(commands->items[i]);
    puts("    esac\n}\n\n"
         "if [[ $zsh_eval_context[-1] == loadautofunc ]]; then\n    _heaptap \"$@\"\n"
         "else\n    compdef _heaptap heaptap\nfi");
}

static bool run_completion(struct invocation *invocation, struct error *error) {
    const char *shell = invocation->operands[0];
    bool is_bash = strcmp(shell, "bash") == 0;
    if (!is_bash && strcmp(shell, "zsh") != 0)
        return error_set(error, "unknown shell '%.200s'; expected bash or zsh", shell);
    command_list commands = catalog_list_commands();
    (is_bash ? print_bash : print_zsh)(&commands);
    array_free(&commands);
    return true;
}

static const struct command completion = {
    .name = "completion",
    .order = 1020,
    .operands = "bash|zsh",
    .summary = "Print a shell's completion script",
    .description = "Prints a script that completes commands, options and their values. 'make "
                   "install' installs the scripts for both shells.",
    .examples = {"source <(heaptap completion bash)"},
    .run = run_completion,
};
REGISTER(command, completion);
