/* `heaptap leaks`: lists unreachable blocks. */
#include "tool/cli/framework/graph_command.h"
#include "tool/support/json_output.h"

static bool print_leaks(struct invocation *invocation, struct heap *heap, size_t max_entries,
                        struct error *error) {
    static const enum exit_status statuses[] = {[LEAKS_NONE] = STATUS_OK,
                                                [LEAKS_FOUND] = STATUS_CHECK_FAILED,
                                                [LEAKS_INCONCLUSIVE] = STATUS_BAD_INPUT};
    suppression_list rules = {};
    struct leaks leaks = {};
    bool succeeded = invocation_read_suppressions(invocation, &rules, error) &&
                     leaks_find(&leaks, heap, (struct leak_options){max_entries, &rules}, error) &&
                     (leaks.examined_count > 0 || graph_check_complete(&heap->graph, error));
    if (succeeded && invocation_get_value(invocation, "json"))
        json_output_print(graph_leaks_to_json(heap, &leaks));
    else if (succeeded)
        graph_print_leaks(stdout, heap, &leaks, false);
    invocation->exit_status = statuses[leaks.outcome];
    leaks_free(&leaks);
    suppressions_free(&rules);
    return succeeded;
}

static bool run_leaks(struct invocation *invocation, struct error *error) {
    return graph_command_run(invocation, print_leaks, error);
}

static const struct command leaks = {
    .name = "leaks",
    .order = 80,
    .operands = "INPUT...",
    .summary = "List unreachable blocks, by stack",
    .description =
        "Requires a snapshot or trace recorded with --graph (HEAPTAP_GRAPH=1). Every lost block is "
        "counted, at any sampling rate; an indirectly lost block is referenced only by other lost "
        "blocks. A block that only a tagged, unaligned or one-past-the-end pointer reaches is "
        "possibly lost, which is not a leak.\n"
        "Exits with 1 if there are leaks. Otherwise exits with 2 if a leak could have been missed, "
        "for example in a process with no graph.",
    .examples = {"heaptap run --graph --rate 1 -o app.htap -- ./app", "heaptap leaks app.htap",
                 "heaptap leaks --suppressions leaks.supp app.htap"},
    .options = {GRAPH_COMMAND_OPTIONS, SUPPRESSIONS_OPTION},
    .groups = OPTIONS_QUERY | OPTIONS_SYMBOLS,
    .run = run_leaks,
};
REGISTER(command, leaks);
