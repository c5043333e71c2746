/* Writes the pointer graph as a .heapsnapshot. Viewers compute dominators themselves, so the graph
 * is structured to give them the same retained sizes as `heaptap holders`.
 *
 * The nodes, in order: the super root, the roots, a node that points to the lost blocks, the
 * blocks, the extra slices of blocks over SLICE_BYTES, and an empty node, because VS Code fails if
 * the last node retains another. */
#include "tool/analysis/call_tree/tree.h"
#include "tool/export/exporter.h"
#include "tool/export/heapsnapshot_writer.h"
#include "tool/graph/heap.h"
#include "tool/support/intern.h"

#include <inttypes.h>

/* Indexes into node_types and edge_types of HEADER. */
enum { NODE_NATIVE = 8, NODE_SYNTHETIC = 9, EDGE_ELEMENT = 1, EDGE_WEAK = 6 };

enum { CACHED_SIZE_COUNT = 4096 };

/* DevTools keeps sizes in 32 bits. */
constexpr uint64_t SLICE_BYTES = UINT32_MAX;

#define HEADER                                                                                     \
    "{\"snapshot\":{\"meta\":{\n"                                                                  \
    "\"node_fields\":[\"type\",\"name\",\"id\",\"self_size\",\"edge_count\",\"trace_node_id\","    \
    "\"detachedness\"],\n"                                                                         \
    "\"node_types\":[[\"hidden\",\"array\",\"string\",\"object\",\"code\",\"closure\",\"regexp\"," \
    "\"number\",\"native\",\"synthetic\",\"concatenated string\",\"sliced string\",\"symbol\","    \
    "\"bigint\",\"object shape\"],\"string\",\"number\",\"number\",\"number\",\"number\","         \
    "\"number\"],\n"                                                                               \
    "\"edge_fields\":[\"type\",\"name_or_index\",\"to_node\"],\n"                                  \
    "\"edge_types\":[[\"context\",\"element\",\"property\",\"internal\",\"hidden\",\"shortcut\","  \
    "\"weak\"],\"string_or_number\",\"node\"],\n"                                                  \
    "\"trace_function_info_fields\":[\"function_id\",\"name\",\"script_name\",\"script_id\","      \
    "\"line\",\"column\"],\n"                                                                      \
    "\"trace_node_fields\":[\"id\",\"function_info_index\",\"count\",\"size\",\"children\"],\n"    \
    "\"sample_fields\":[\"timestamp_us\",\"last_assigned_id\"],\n"                                 \
    "\"location_fields\":[\"object_index\",\"script_id\",\"line\",\"column\"]},\n"                 \
    "\"node_count\":%" PRIu64 ",\"edge_count\":%" PRIu64 ",\"trace_function_count\":%zu}}"

struct function_row {
    uint32_t name, file, line;
};

struct heapsnapshot_export {
    struct heap *heap;
    struct model *model;
    struct heapsnapshot_writer *writer;
    uint64_t first_block, direct_count, possibly_lost_count, slice_count, nodes_written;
    ARRAY(uint32_t) strings;            /* string ids, in the file's order */
    ARRAY(uint32_t) index_by_string_id; /* 0 for "", and for a string not yet used */
    uint32_t name_by_size[CACHED_SIZE_COUNT];
    /* With --stacks: */
    struct tree *tree;
    ARRAY(struct estimate) allocated; /* by node of the tree */
    ARRAY(struct function_row) functions;
    ARRAY(uint32_t) function_by_node;
};

static uint32_t get_string_index(struct heapsnapshot_export *export, uint32_t string_id) {
    array_extend(&export->index_by_string_id, string_id + 1);
    uint32_t *index = &export->index_by_string_id.items[string_id];
    if (string_id && !*index) {
        *index = (uint32_t)export->strings.count;
        array_push(&export->strings, string_id);
    }
    return *index;
}

static uint64_t get_filtered_bytes(const struct heapsnapshot_export *export, uint32_t block) {
    return heap_passes_filter(export->heap, block) ? export->heap->graph.sizes.items[block] : 0;
}

static uint64_t count_extra_slices(const struct heapsnapshot_export *export, uint32_t block) {
    uint64_t bytes = get_filtered_bytes(export, block);
    return bytes ? (bytes - 1) / SLICE_BYTES : 0;
}

static void write_node(struct heapsnapshot_export *export, struct heapsnapshot_node node) {
    node.id = 2 * export->nodes_written++ + 1;
    node.name = get_string_index(export, (uint32_t)node.name);
    heapsnapshot_add_node(export->writer, &node);
}

static void write_synthetic(struct heapsnapshot_export *export, uint32_t name, uint64_t edges) {
    write_node(export, (struct heapsnapshot_node){NODE_SYNTHETIC, name, .edge_count = edges});
}

static uint32_t intern_size_name(struct heapsnapshot_export *export, uint64_t size) {
    uint32_t uncached = 0,
             *name = size < CACHED_SIZE_COUNT ? &export->name_by_size[size] : &uncached;
    if (!*name)
        *name = intern_format(export->model, "(no stack) %" PRIu64 " B", size);
    return *name;
}

static void write_block(struct heapsnapshot_export *export, uint32_t block, uint64_t bytes,
                        uint64_t edges) {
    struct heap *heap = export->heap;
    uint32_t name = heap_get_site(heap, block),
             stack = export->model->contexts.items[heap->contexts[block]].stack;
    if (!name)
        name = intern_size_name(export, heap->graph.sizes.items[block]);
    uint64_t call = 0;
    if (export->tree && stack && stack < export->tree->node_of_stack.count)
        call = export->tree->node_of_stack.items[stack] + 1;
    write_node(export, (struct heapsnapshot_node){NODE_NATIVE, name, 0, bytes, edges, call});
}

static void write_nodes(struct heapsnapshot_export *export) {
    const struct graph *graph = &export->heap->graph;
    uint32_t block_count = graph_count_blocks(graph);
    write_synthetic(export, 0, export->first_block);
    for (uint32_t root = 0; root < graph->roots.count; root++)
        write_synthetic(export, heap_intern_root_name(export->heap, &graph->roots.items[root]),
                        graph_count_edges(graph, block_count + root));
    const char *lost = graph_is_complete(graph) ? "(lost: no root reaches these)"
                                                : "(not reached: the graph is partial)";
    write_synthetic(export, model_intern_string(export->model, lost), export->direct_count);
    if (export->possibly_lost_count > 0)
        write_synthetic(export, model_intern_string(export->model, "(possibly lost)"),
                        export->possibly_lost_count);
    for (uint32_t block = 0; block < block_count; block++) {
        uint64_t slices = count_extra_slices(export, block);
        write_block(export, block, get_filtered_bytes(export, block) - slices * SLICE_BYTES,
                    graph_count_edges(graph, block) + slices);
    }
    for (uint32_t block = 0; export->slice_count > 0 && block < block_count; block++)
        for (uint64_t slices = count_extra_slices(export, block); slices > 0; slices--)
            write_block(export, block, SLICE_BYTES, 0);
    write_synthetic(export, model_intern_string(export->model, "(end)"), 0);
}

/* A pointer from a lost block to one that is not lost is weak, so that it retains nothing. */
static void write_pointers(struct heapsnapshot_export *export, uint32_t node, uint32_t weak_name) {
    const struct graph *graph = &export->heap->graph;
    const uint8_t *reach = export->heap->reachability.reach;
    FOR_EDGES (graph, node, edge) {
        uint32_t target = graph->edges.items[edge];
        bool weak = !heap_is_lost(export->heap, target) && reach[target] > reach[node];
        heapsnapshot_add_edge(export->writer, weak ? EDGE_WEAK : EDGE_ELEMENT,
                              weak ? weak_name : edge - graph->first_edge.items[node],
                              export->first_block + target);
    }
}

static void write_edges_by_reach(struct heapsnapshot_export *export, enum block_reach reach) {
    for (uint32_t block = 0, edge_index = 0; block < graph_count_blocks(&export->heap->graph);
         block++)
        if (export->heap->reachability.reach[block] == reach)
            heapsnapshot_add_edge(export->writer, EDGE_ELEMENT, edge_index++,
                                  export->first_block + block);
}

static void write_edges(struct heapsnapshot_export *export) {
    const struct graph *graph = &export->heap->graph;
    uint32_t block_count = graph_count_blocks(graph);
    uint32_t weak_name =
        get_string_index(export, model_intern_string(export->model, "from a lost block"));
    heapsnapshot_begin_section(export->writer, SECTION_EDGES);
    for (uint64_t node = 1; node < export->first_block; node++)
        heapsnapshot_add_edge(export->writer, EDGE_ELEMENT, node, node);
    heapsnapshot_add_edge(export->writer, EDGE_ELEMENT, 0, export->nodes_written - 1);
    for (uint32_t root = block_count; root < graph_get_super_root(graph); root++)
        write_pointers(export, root, weak_name);
    write_edges_by_reach(export, BLOCK_LOST_DIRECT);
    write_edges_by_reach(export, BLOCK_POSSIBLY_LOST);
    uint64_t next_slice = export->first_block + block_count;
    for (uint32_t block = 0; block < block_count; block++) {
        write_pointers(export, block, weak_name);
        for (uint64_t i = 0; i < count_extra_slices(export, block); i++)
            heapsnapshot_add_edge(export->writer, EDGE_ELEMENT, graph_count_edges(graph, block) + i,
                                  next_slice++);
    }
}

static void list_functions(struct heapsnapshot_export *export) {
    struct hash_index index = {};
    struct function_row row = {model_intern_string(export->model, "(root)")};

    array_push(&export->functions, row);
    array_push(&export->function_by_node, 0);
    for (uint32_t node = 1; node < export->tree->nodes.count; node++) {
        struct location location = tree_get_location(export->tree, node);
        row = (struct function_row){export->tree->nodes.items[node].name, location.file,
                                    location.line};
        uint32_t id =
            intern_item(&export->functions, &index, hash_bytes(&row, sizeof row), &row, sizeof row);
        array_push(&export->function_by_node, id - 1);
    }
    hash_index_free(&index);
}

static bool build_call_tree(struct heapsnapshot_export *export, const struct export_job *job,
                            struct error *error) {
    const struct profile *profile = export_get_profile(job, job->inputs, error);
    if (!profile)
        return false;
    export->tree = tree_new(
        profile, &(struct tree_options){job->query, .by_call_site = true, .every_stack = true});
    array_extend(&export->allocated, export->tree->nodes.count);
    for (uint32_t context_id = 1; context_id < export->model->contexts.count; context_id++) {
        struct allocation_stats stats;
        uint32_t stack = export->model->contexts.items[context_id].stack;
        if (profile_get_stats(profile, context_id, &stats))
            estimate_add(&export->allocated.items[export->tree->node_of_stack.items[stack]],
                         &stats.allocated);
    }
    list_functions(export);
    return true;
}

static void write_stacks(struct heapsnapshot_export *export) {
    heapsnapshot_begin_section(export->writer, SECTION_FUNCTIONS);
    for (size_t i = 0; i < export->functions.count; i++) {
        const struct function_row *row = &export->functions.items[i];
        heapsnapshot_add_function(export->writer, i, get_string_index(export, row->name),
                                  get_string_index(export, row->file), row->line);
    }
    heapsnapshot_begin_section(export->writer, SECTION_CALL_TREE);
    size_t depth = 0, open_count = 0;
    uint32_t node = 0;
    do {
        for (; open_count > depth; open_count--)
            heapsnapshot_end_call(export->writer);
        const struct estimate *allocated = &export->allocated.items[node];
        heapsnapshot_begin_call(export->writer, node + 1, export->function_by_node.items[node],
                                (uint64_t)(allocated->count + 0.5),
                                (uint64_t)(allocated->bytes + 0.5));
        open_count++;
    } while ((node = tree_get_next_node(export->tree, node, true, &depth)));
    for (; open_count > 0; open_count--)
        heapsnapshot_end_call(export->writer);
}

static void write_file(struct heapsnapshot_export *export, FILE *out) {
    const struct graph *graph = &export->heap->graph;
    for (uint32_t block = 0; block < graph_count_blocks(graph); block++) {
        export->direct_count += export->heap->reachability.reach[block] == BLOCK_LOST_DIRECT;
        export->possibly_lost_count +=
            export->heap->reachability.reach[block] == BLOCK_POSSIBLY_LOST;
        export->slice_count += count_extra_slices(export, block);
    }
    uint64_t group_count = 1 + (export->possibly_lost_count > 0);
    export->first_block = 1 + graph->roots.count + group_count;
    char header[sizeof HEADER + 64];
    int length = snprintf(header, sizeof header, HEADER,
                          export->first_block + graph_count_blocks(graph) + export->slice_count + 1,
                          graph->edges.count + 1 + group_count + export->possibly_lost_count +
                              export->direct_count + export->slice_count,
                          export->functions.count);
    export->writer = heapsnapshot_begin(out, header, (size_t)length);
    array_push(&export->strings, 0);
    write_nodes(export);
    write_edges(export);
    if (export->tree)
        write_stacks(export);
    heapsnapshot_begin_section(export->writer, SECTION_STRINGS);
    for (size_t i = 0; i < export->strings.count; i++) {
        struct interned_string text = export->model->strings.items[export->strings.items[i]];
        heapsnapshot_add_string(export->writer, text.bytes, text.length);
    }
    heapsnapshot_end(export->writer);
}

static bool write_heapsnapshot(const struct export_job *job, FILE *out, struct error *error) {
    struct heapsnapshot_export export = {heap_load(job->inputs, job->query, error),
                                         inputs_get_model(job->inputs)};
    if (!export.heap)
        return false;
    bool succeeded = !job->stacks || build_call_tree(&export, job, error);
    if (succeeded)
        write_file(&export, out);
    if (export.tree)
        tree_free(export.tree);
    array_free(&export.allocated);
    array_free(&export.functions);
    array_free(&export.function_by_node);
    array_free(&export.strings);
    array_free(&export.index_by_string_id);
    heap_free(export.heap);
    return succeeded;
}

static const struct exporter heapsnapshot = {
    .name = "heapsnapshot",
    .suffixes = ".heapsnapshot",
    .next_step = "Load it in the Memory panel of Chrome DevTools, or open it in VS Code",
    .option = "stacks",
    .write = write_heapsnapshot,
};
REGISTER(exporter, heapsnapshot);
