/* Lists all commands and options, for the parser, help, the manual and completion. */
#pragma once
#include "tool/cli/framework/command.h"

struct listed_option {
    struct command_option option;
    unsigned group;            /* an enum option_group, or 0 for a command's own */
    const char *variable;      /* a setting's environment variable, or NULL */
    const char *default_value; /* a setting's default; NULL or "" for none */
};

typedef ARRAY(struct listed_option) option_list;
typedef ARRAY(const struct command *) command_list;

struct group_heading {
    enum option_group group;
    const char *title, *introduction;
};

enum { GROUP_COUNT = 3 };
extern const struct group_heading group_headings[GROUP_COUNT];
#define CATALOG_TAGLINE "a sampling heap profiler for unmodified Linux programs"
extern const char catalog_inputs_help[], catalog_exit_status_help[];

/* Sorted as in help. The caller frees both lists with array_free. */
command_list catalog_list_commands(void);
/* Lists `own_options`, which may be NULL, followed by the options of `groups`. */
option_list catalog_list_options(const struct command_option *own_options, unsigned groups);

/* Returns NULL for an unknown `name`; `error` then suggests the closest match. */
const struct command *catalog_find_command(const char *name, struct error *error);

/* A fixed-size string that can be returned by value. */
struct help_text {
    char text[512];
};

[[gnu::format(printf, 2, 3)]] void help_text_append(struct help_text *help_text, const char *format,
                                                    ...);

struct help_text
catalog_format_usage(const struct command *command); /* "heaptap top [OPTIONS] PID" */
struct help_text
catalog_format_option_syntax(const struct listed_option *); /* "-o, --output FILE" */
struct help_text
catalog_format_option_help(const struct listed_option *); /* with choices, default, variable */
