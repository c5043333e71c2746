/* `heaptap holders`: lists the roots that retain reachable memory. */
#include "tool/cli/framework/graph_command.h"
#include "tool/report/report.h"
#include "tool/support/json_output.h"

static bool print_holders(struct invocation *invocation, struct heap *heap, size_t max_entries,
                          struct error *error) {
    if (heap->query->reach == REACH_LOST)
        return error_set(error, "lost blocks have no holder; 'heaptap leaks' lists them");
    report_print_unmatched_names(heap->graph.model, heap->query);
    struct holders holders = holders_find(heap);
    if (invocation_get_value(invocation, "json")) {
        json_output_print(graph_holders_to_json(heap, &holders, max_entries));
    } else {
        graph_print_holders(stdout, heap, &holders, (struct graph_print_options){max_entries});
        graph_print_caveats(stdout, heap);
    }
    array_free(&holders.nodes);
    return true;
}

static bool run_holders(struct invocation *invocation, struct error *error) {
    return graph_command_run(invocation, print_holders, error);
}

static const struct command holders = {
    .name = "holders",
    .order = 90,
    .operands = "INPUT...",
    .summary = "Show which variables and threads keep memory alive",
    .description =
        "Requires a snapshot or trace recorded with --graph (HEAPTAP_GRAPH=1). Each line is either "
        "a root with the memory that only it retains, or blocks that several roots share, with the "
        "shortest path to them. With a filter, only matching blocks are counted.",
    .examples = {"heaptap run --graph -o app.htap -- ./app", "heaptap holders app.htap",
                 "heaptap holders --require parse_request app.htap"},
    .options = {GRAPH_COMMAND_OPTIONS},
    .groups = OPTIONS_QUERY | OPTIONS_SYMBOLS,
    .run = run_holders,
};
REGISTER(command, holders);
