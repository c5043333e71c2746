#include "tool/cli/framework/graph_command.h"

#include "tool/cli/framework/loaded_profile.h"

enum { DEFAULT_TEXT_ENTRIES = 15, DEFAULT_JSON_ENTRIES = 1000 };

bool invocation_read_suppressions(const struct invocation *invocation, suppression_list *rules,
                                  struct error *error) {
    const char *path;
    for (size_t i = 0; (path = invocation_get_value_at(invocation, "suppressions", i)); i++)
        if (!suppressions_read(rules, path, error))
            return false;
    return true;
}

bool graph_command_run(struct invocation *invocation, graph_printer *print, struct error *error) {
    size_t max_entries;
    if (!invocation_parse_row_limit(invocation, &max_entries, error))
        return false;
    if (!max_entries)
        max_entries =
            invocation_get_value(invocation, "json") ? DEFAULT_JSON_ENTRIES : DEFAULT_TEXT_ENTRIES;
    struct input_options options = invocation_get_input_options(invocation);
    struct inputs *inputs =
        inputs_open(invocation->operands, invocation->operand_count, &options, error);
    if (!inputs)
        return false;
    struct heap *heap = heap_load(inputs, &invocation->query, error);
    bool succeeded = heap && print(invocation, heap, max_entries, error);
    if (heap)
        heap_free(heap);
    inputs_close(inputs);
    return succeeded ||
           (invocation->operand_count == 1 && error_wrap(error, "%s", invocation->operands[0]));
}