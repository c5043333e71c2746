/* A subcommand's definition, from which parsing, help, the man page and completion are derived. */
#pragma once
#include "tool/input/input.h"
#include "tool/support/registry.h"

enum exit_status { STATUS_OK, STATUS_CHECK_FAILED, STATUS_BAD_INPUT };

struct command_option {
    const char *name;     /* "output" */
    char letter;          /* 'o', or 0 */
    const char *argument; /* "FILE"; NULL for a flag */
    const char *help;
    const char *choices; /* for completion and help: "function line file", or NULL */
};

/* Shared option sets that a command can accept in addition to its own. */
enum option_group {
    OPTIONS_QUERY = 1,    /* filters and views */
    OPTIONS_SYMBOLS = 2,  /* --debug-dir, --debuginfod */
    OPTIONS_SETTINGS = 4, /* the HEAPTAP_ settings */
};

struct option_value {
    const char *name, *value;
};

/* A parsed command line. */
struct invocation {
    char **operands; /* NULL-terminated */
    size_t operand_count;
    struct query query;
    bool help_requested;
    int exit_status; /* a command that succeeds may set it */

    /* Private. */
    ARRAY(struct option_value) values;
    ARRAY(const char *) debug_dirs;
    struct resolver *resolver; /* created on first use */
};

struct command {
    const char *name;
    int order;               /* sort key in help */
    const char *operands;    /* "OLD [NEW]", "INPUT..."; also defines how many are accepted */
    const char *summary;     /* one short line with no full stop */
    const char *description; /* wrapped on output; '\n' separates paragraphs */
    const char *examples[8]; /* command lines, terminated by an unused entry */
    struct command_option options[16]; /* terminated by an unused entry */
    unsigned groups;
    /* The operands are a program's command line: option parsing stops at the first operand, and
     * inherited signal dispositions are preserved. */
    bool wraps_program;
    /* On failure, main prints `error` unless it is empty, and exits with STATUS_BAD_INPUT. */
    bool (*run)(struct invocation *, struct error *);
};
REGISTRY(command);

/* Parses the `arguments` after the command name, which must outlive `invocation`. The caller frees
 * `invocation` even on failure. */
bool invocation_parse(struct invocation *invocation, const struct command *command,
                      char **arguments, size_t count, struct error *error);
void invocation_free(struct invocation *invocation);

/* Returns the last value of option `name` ("" for a flag), or NULL if it was not given. */
const char *invocation_get_value(const struct invocation *invocation, const char *name);
/* Returns the value at `index` of a repeated option, or NULL past the last. */
const char *invocation_get_value_at(const struct invocation *invocation, const char *name,
                                    size_t index);
/* Parses option `name` as a count. Leaves `count` unchanged if the option was not given. */
bool invocation_parse_count(const struct invocation *invocation, const char *name, uint64_t *count,
                            struct error *error);
/* Returns options for inputs_open, with the configured symbolizer, and warnings and progress on
 * stderr. They are valid for the lifetime of `invocation`. */
struct input_options invocation_get_input_options(struct invocation *invocation);
