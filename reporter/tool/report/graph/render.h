/* Renders leaks and holders as text and as JSON (docs/graph.md). */
#pragma once
#include "tool/graph/holders.h"
#include "tool/graph/leaks.h"

#include <jansson.h>
#include <stdio.h>

struct graph_print_options {
    size_t max_entries;
    bool brief; /* one line per entry */
};

/* With `brief`, one line for each entry, and only the coverage gaps that a report does not show. */
void graph_print_leaks(FILE *out, struct heap *heap, const struct leaks *leaks, bool brief);
/* Prints the total for each rule. */
void graph_print_suppressions(FILE *out, const struct leaks *leaks);
void graph_print_holders(FILE *out, struct heap *heap, const struct holders *holders,
                         struct graph_print_options options);
/* Prints a line for each reason why the holders are incomplete. */
void graph_print_caveats(FILE *out, const struct heap *heap);

/* The caller owns the results. */
json_t *graph_leaks_to_json(struct heap *heap, const struct leaks *leaks);
json_t *graph_holders_to_json(struct heap *heap, const struct holders *holders, size_t max_entries);

/* Returns the string id of the first line of the text: "Lost: 280 B in 7 blocks (...)". */
uint32_t graph_intern_leak_summary(const struct heap *heap, const struct leaks *leaks);
/* Both return string ids. A holder's line: "audit_log -> 2,000 blocks from log_event: 7.8 MiB". */
uint32_t graph_intern_leak_name(struct model *model, const struct leak *leak);
uint32_t graph_intern_holder_line(struct heap *heap, const struct holders *holders,
                                  const struct holder_node *holder, const struct root_path *path);

/* Summaries for the report and the viewer, of the `max_entries` largest leaks and holders. Each
 * call replays `inputs` and analyzes the entire graph, so call only if there is one, and cache the
 * result. The JSON has "leaks" and "holders", as those commands print them; the caller owns it. */
bool graph_summary_print(FILE *out, struct inputs *inputs, const struct query *query,
                         size_t max_entries, struct error *error);
json_t *graph_summary_to_json(struct inputs *inputs, const struct query *query, size_t max_entries,
                              struct error *error);
