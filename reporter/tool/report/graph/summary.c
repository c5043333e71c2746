#include "tool/report/graph/render.h"
#include "tool/support/escape.h"

#include <stdlib.h>

bool graph_summary_print(FILE *out, struct inputs *inputs, const struct query *query,
                         size_t max_entries, struct error *error) {
    struct heap *heap = heap_load(inputs, query, error);
    if (!heap)
        return false;
    struct leaks leaks;
    bool succeeded = leaks_find(&leaks, heap, (struct leak_options){max_entries}, error);
    if (succeeded) {
        struct holders holders = holders_find(heap);
        graph_print_leaks(out, heap, &leaks, true);
        graph_print_holders(out, heap, &holders, (struct graph_print_options){max_entries, true});
        graph_print_caveats(out, heap);
        array_free(&holders.nodes);
    }
    leaks_free(&leaks);
    heap_free(heap);
    return succeeded;
}

static json_t *caveats_to_json(const struct heap *heap) {
    char *text = nullptr;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return nullptr;
    graph_print_caveats(out, heap);
    fclose(out);
    json_t *caveats = escape_to_json(text, length);
    free(text);
    return caveats;
}

json_t *graph_summary_to_json(struct inputs *inputs, const struct query *query, size_t max_entries,
                              struct error *error) {
    struct heap *heap = heap_load(inputs, query, error);
    if (!heap)
        return nullptr;
    struct leaks leaks;
    json_t *result = nullptr;
    if (leaks_find(&leaks, heap, (struct leak_options){max_entries}, error)) {
        struct holders holders = holders_find(heap);
        result = json_pack("{sososo}", "leaks", graph_leaks_to_json(heap, &leaks), "holders",
                           graph_holders_to_json(heap, &holders, max_entries), "caveats",
                           caveats_to_json(heap));
        array_free(&holders.nodes);
    }
    leaks_free(&leaks);
    heap_free(heap);
    return result;
}
