/* The shared implementation of `leaks` and `holders`. */
#pragma once
#include "tool/cli/framework/command.h"
#include "tool/report/graph/render.h"

#define GRAPH_COMMAND_OPTIONS           \
    {"json", 0, nullptr, "Print JSON"}, \
        {"top", 'n', "N", "Number of entries, or all (default 15; 1000 in JSON)"}
#define SUPPRESSIONS_OPTION \
    {"suppressions", 0, "FILE", "Ignore the leaks that match a leak:PATTERN line (repeatable)"}

/* Reads each --suppressions file. The caller frees `rules` even on failure. */
bool invocation_read_suppressions(const struct invocation *invocation, suppression_list *rules,
                                  struct error *error);

/* Prints at most `max_entries` results. */
typedef bool graph_printer(struct invocation *, struct heap *, size_t max_entries, struct error *);
/* Loads the pointer graph of the inputs, and calls `print` on it. */
bool graph_command_run(struct invocation *invocation, graph_printer *print, struct error *error);
