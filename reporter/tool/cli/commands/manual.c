/* `heaptap manual`: the man page and docs/commands.md, from the same tables as help. */
#include "tool/cli/framework/catalog.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* The markup of one output format. Each pair is the text before and after an element. */
struct markup {
    const char *name;
    const char *prologue, *epilogue;
    const char *section[2], *subsection[2], *paragraph[2], *code[2];
    const char *list[2], *term[2], *definition[2];
    void (*print_prose)(const char *text, size_t length);
    void (*print_code)(const char *text, size_t length);
};

static void print_roff(const char *text, size_t length) {
    fputs("\\&", stdout); /* otherwise a leading dot would start a roff request */
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '-')
            fputs("\\-", stdout);
        else if (text[i] == '\\')
            fputs("\\e", stdout);
        else if (text[i] == '\'')
            fputs("\\(aq", stdout);
        else
            putchar(text[i]);
    }
}

/* Formats options as code, and escapes characters that Markdown would interpret. */
static void print_markdown(const char *text, size_t length) {
    for (size_t i = 0; i < length; i++) {
        if (strncmp(text + i, "--", 2) == 0 && islower((unsigned char)text[i + 2])) {
            int option_length = (int)strspn(text + i, "-abcdefghijklmnopqrstuvwxyz");
            printf("`%.*s`", option_length, text + i);
            i += (size_t)option_length - 1;
        } else {
            printf("%s%c", strchr("\\*<|`", text[i]) ? "\\" : "", text[i]);
        }
    }
}

static void print_verbatim(const char *text, size_t length) {
    fwrite(text, 1, length, stdout);
}

static const struct markup markups[] = {
    {.name = "man",
     .prologue = ".TH HEAPTAP 1 \"\" \"heaptap " HEAPTAP_VERSION "\"\n.nh\n.ad l\n.SH NAME\n"
                 "heaptap \\- " CATALOG_TAGLINE "\n",
     .epilogue = ".SH SEE ALSO\nThe recipes and the reference pages in\n"
                 ".IR share/doc/heaptap ,\n.BR ld.so (8)\n",
     .section = {".SH ", "\n"},
     .subsection = {".SS ", "\n"},
     .paragraph = {".PP\n", "\n"},
     .code = {".PP\n.RS 4\n.nf\n", ".fi\n.RE\n"},
     .list = {"", ""},
     .term = {".TP\n\\fB", "\\fR\n"},
     .definition = {"", "\n"},
     .print_prose = print_roff,
     .print_code = print_roff},
    {.name = "markdown",
     .prologue = "<!-- Written by `make reference` from the tables of options. -->\n"
                 "# Commands and settings\n",
     .epilogue = "",
     .section = {"\n## ", "\n"},
     .subsection = {"\n### ", "\n"},
     .paragraph = {"\n", "\n"},
     .code = {"\n```\n", "```\n"},
     .list = {"\n| Name | Meaning |\n| --- | --- |\n", ""},
     .term = {"| `", "` | "},
     .definition = {"", " |\n"},
     .print_prose = print_markdown,
     .print_code = print_verbatim},
};

static void print_delimited(const char *const delimiters[2], void (*print)(const char *, size_t),
                            const char *text) {
    for (size_t length; (length = strcspn(text, "\n")) > 0;
         text += length + strspn(text + length, "\n")) {
        fputs(delimiters[0], stdout);
        print(text, length);
        fputs(delimiters[1], stdout);
    }
}

static void print_text(const struct markup *markup, const char *const delimiters[2],
                       const char *text) {
    print_delimited(delimiters, markup->print_prose, text);
}

static void print_block(const struct markup *markup, const char *const *lines) {
    fputs(markup->code[0], stdout);
    for (; *lines; lines++)
        print_delimited((const char *const[]){"", "\n"}, markup->print_code, *lines);
    fputs(markup->code[1], stdout);
}

static void print_entry(const struct markup *markup, const char *term, const char *definition) {
    print_delimited(markup->term, markup->print_code, term);
    print_text(markup, markup->definition, definition);
}

static void print_options(const struct markup *markup, const struct command_option *own_options,
                          unsigned group) {
    option_list options = catalog_list_options(own_options, group);
    fputs(markup->list[0], stdout);
    for (size_t i = 0; i < options.count; i++)
        print_entry(markup, catalog_format_option_syntax(&options.items[i]).text,
                    catalog_format_option_help(&options.items[i]).text);
    fputs(markup->list[1], stdout);
    array_free(&options);
}

static void print_command(const struct markup *markup, const struct command *command) {
    print_text(markup, markup->subsection, command->name);
    struct help_text usage = catalog_format_usage(command);
    print_block(markup, (const char *const[]){usage.text, nullptr});
    print_text(markup, markup->paragraph, command->description);
    if (command->options[0].name)
        print_options(markup, command->options, 0);
    struct help_text group_list = {""};
    for (size_t i = 0; i < GROUP_COUNT; i++)
        if (command->groups & group_headings[i].group)
            help_text_append(&group_list, "%s\"%s\"",
                             *group_list.text ? " and " : "It accepts the options under ",
                             group_headings[i].title);
    if (command->groups)
        help_text_append(&group_list, ".");
    print_text(markup, markup->paragraph, group_list.text);
    print_block(markup, command->examples);
}

static void print_manual(const struct markup *markup) {
    command_list commands = catalog_list_commands();
    fputs(markup->prologue, stdout);
    print_text(markup, markup->section, "Synopsis");
    print_block(markup, (const char *const[]){"heaptap COMMAND [OPTIONS] ...", "heaptap --version",
                                              "LD_PRELOAD=libheaptap.so PROGRAM", nullptr});
    fputs(markup->list[0], stdout);
    for (size_t i = 0; i < commands.count; i++)
        print_entry(markup, commands.items[i]->name, commands.items[i]->summary);
    fputs(markup->list[1], stdout);
    print_text(markup, markup->paragraph, catalog_inputs_help);
    print_text(markup, markup->paragraph, catalog_exit_status_help);
    print_text(markup, markup->section, "Commands");
    for (size_t i = 0; i < commands.count; i++)
        print_command(markup, commands.items[i]);
    for (size_t i = 0; i < GROUP_COUNT; i++) {
        print_text(markup, markup->section, group_headings[i].title);
        print_text(markup, markup->paragraph, group_headings[i].introduction);
        print_options(markup, nullptr, group_headings[i].group);
    }
    fputs(markup->epilogue, stdout);
    array_free(&commands);
}

static bool run_manual(struct invocation *invocation, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(markups); i++) {
        if (strcmp(invocation->operands[0], markups[i].name) == 0) {
            print_manual(&markups[i]);
            return true;
        }
    }
    return error_set(error, "unknown format '%.200s'; expected man or markdown",
                     invocation->operands[0]);
}

static const struct command manual = {
    .name = "manual",
    .order = 1010,
    .operands = "man|markdown",
    .summary = "Print the manual of all commands",
    .description = "Prints the help of every command, as a man page or as Markdown.",
    .examples = {"heaptap manual man | man -l -"},
    .run = run_manual,
};
REGISTER(command, manual);
