#include "tool/graph/decoder.h"

#include "tool/support/intern.h"

#include <stdlib.h>
#include <string.h>

/* Node and edge indexes have 32 bits, and a process has at most 2^48 bytes of address space. */
constexpr uint64_t ITEM_LIMIT = 1ULL << 31;
constexpr uint64_t HEAP_BYTES_LIMIT = 1ULL << 48;

/* A pointer in a root. A global's name is known only once the model is resolved. */
struct root_edge {
    struct graph_root root;
    uint32_t target;
    uint32_t frame, scan_order; /* of a global: its address, and its index in `root_edges` */
};

struct graph_decoder {
    struct graph *graph;
    ARRAY(struct root_edge) root_edges;
    /* Of the process being read: */
    uint32_t process, first_block;
    uint64_t heap_bytes, min_block_count;
};

struct graph_chunk {
    const unsigned char *next, *end;
    bool is_corrupt; /* also set by a read past `end`, which returns 0 */
    uint64_t sequence, kind;
};

static inline bool has_more_bytes(const struct graph_chunk *chunk) {
    return chunk->next < chunk->end;
}

static inline uint64_t read_varint(struct graph_chunk *chunk) {
    uint64_t value;
    bool is_valid = varint_decode(&chunk->next, chunk->end, &value);
    chunk->is_corrupt |= !is_valid;
    return is_valid ? value : 0;
}

/* One pointer of a GRAPH_CHUNK_GLOBALS. Its address is interned as a code frame, so that the
 * variable's name is resolved and embedded in the same way as a function's. */
struct global_pointer {
    uint32_t module, frame;
    uint64_t elf_address, target;
};

static struct graph_chunk open_chunk(const unsigned char *bytes, size_t length) {
    struct graph_chunk chunk = {bytes, bytes + length};
    chunk.sequence = read_varint(&chunk);
    chunk.kind = read_varint(&chunk);
    return chunk;
}

static uint32_t read_string(struct graph_chunk *chunk, struct model *model) {
    uint64_t length = read_varint(chunk);
    if (length > (uint64_t)(chunk->end - chunk->next)) {
        chunk->is_corrupt = true;
        return 0;
    }
    chunk->next += length;
    return model_intern_bytes(model, (const char *)chunk->next - length, length);
}

static bool read_global(struct graph_chunk *chunk, struct model *model,
                        struct global_pointer *pointer) {
    if (pointer->module == 0) {
        struct module module;
        module.path = read_string(chunk, model);
        module.build_id = read_string(chunk, model);
        module.file_bytes = read_varint(chunk);
        module.modified_ns = read_varint(chunk);
        pointer->module = model_intern_module(model, &module);
    }
    if (!has_more_bytes(chunk))
        return false;
    pointer->elf_address += read_varint(chunk);
    pointer->target = read_varint(chunk);
    pointer->frame = model_intern_code_frame(model, pointer->module, pointer->elf_address);
    return !chunk->is_corrupt;
}

void graph_intern_global_frames(struct model *model, const struct event *event) {
    struct graph_chunk chunk = open_chunk(event->payload.bytes, event->payload.length);
    struct global_pointer pointer = {};
    while (chunk.kind == GRAPH_CHUNK_GLOBALS && read_global(&chunk, model, &pointer)) {
    }
}

void graph_chunks_add(struct graph_chunks *chunks, uint32_t process, const struct event *event) {
    array_extend(&chunks->by_process, process + 1);
    byte_array *bytes = &chunks->by_process.items[process];
    if (open_chunk(event->payload.bytes, event->payload.length).sequence == 0)
        bytes->count = 0;
    byte_array_append(bytes, &event->payload.length, sizeof(size_t));
    byte_array_append(bytes, event->payload.bytes, event->payload.length);
}

void graph_chunks_free(struct graph_chunks *chunks) {
    for (size_t i = 0; i < chunks->by_process.count; i++)
        array_free(&chunks->by_process.items[i]);
    array_free(&chunks->by_process);
}

static struct graph_chunk open_next_chunk(const byte_array *bytes, size_t *offset) {
    size_t length;
    memcpy(&length, bytes->items + *offset, sizeof length);
    *offset += sizeof length + length;
    return open_chunk(bytes->items + *offset - length, length);
}

/* Targets are checked once the number of blocks is known. */
static uint32_t get_target_node(struct graph_decoder *decoder, uint64_t rank) {
    if (rank >= decoder->min_block_count)
        decoder->min_block_count = rank < ITEM_LIMIT ? rank + 1 : UINT64_MAX;
    return decoder->first_block + (uint32_t)rank;
}

static void read_globals(struct graph_decoder *decoder, struct graph_chunk *chunk) {
    for (struct global_pointer pointer = {}; read_global(chunk, decoder->graph->model, &pointer);) {
        struct graph_root root = {0, pointer.module, decoder->process, ROOT_GLOBAL};
        struct root_edge edge = {root, get_target_node(decoder, pointer.target), pointer.frame,
                                 (uint32_t)decoder->root_edges.count};
        array_push(&decoder->root_edges, edge);
    }
}

static uint32_t intern_root_name(struct model *model, enum root_kind kind, uint32_t tid,
                                 uint32_t name_id) {
    static const char *const parts[ROOT_KIND_COUNT] = {[ROOT_THREAD_LOCAL] = "thread-local storage",
                                                       [ROOT_STACK] = "stack",
                                                       [ROOT_REGISTERS] = "registers"};
    const char *name = model_get_string(model, name_id);
    if (parts[kind])
        return intern_format(model, "%s of thread %u (%.64s)", parts[kind], tid, name);
    if (kind == ROOT_RUNTIME)
        return name_id ? name_id : model_intern_string(model, "the C library's records");
    if (strcmp(name, "[heap]") == 0)
        return model_intern_string(model, "memory from sbrk");
    return intern_format(model, name_id ? "mapping of %.300s" : "anonymous mappings", name);
}

static void read_root(struct graph_decoder *decoder, struct graph_chunk *chunk) {
    struct model *model = decoder->graph->model;
    uint64_t kind = read_varint(chunk);
    uint32_t tid = (uint32_t)read_varint(chunk), name_id = read_string(chunk, model);
    if (kind == ROOT_GLOBAL || kind >= ROOT_KIND_COUNT) {
        chunk->is_corrupt = true;
        return;
    }
    struct graph_root root = {intern_root_name(model, kind, tid, name_id), 0, decoder->process,
                              kind};
    while (has_more_bytes(chunk))
        array_push(&decoder->root_edges,
                   (struct root_edge){root, get_target_node(decoder, read_varint(chunk))});
}

static void read_blocks(struct graph_decoder *decoder, struct graph_chunk *chunk) {
    struct graph *graph = decoder->graph;
    uint64_t id = 0, target = 0;
    while (has_more_bytes(chunk) && !chunk->is_corrupt) {
        uint64_t encoded = read_varint(chunk), value = encoded >> TOKEN_BITS;
        enum graph_token token = encoded & ((1 << TOKEN_BITS) - 1);
        uint32_t block = graph_count_blocks(graph) - 1;
        if (token == TOKEN_BLOCK) {
            chunk->is_corrupt |= (decoder->heap_bytes += value) > HEAP_BYTES_LIMIT;
            array_push(&graph->sizes, value);
            array_push(&graph->first_edge, (uint32_t)graph->edges.count);
        } else if (graph_count_blocks(graph) == decoder->first_block) {
            chunk->is_corrupt = true;
        } else if (token == TOKEN_SAMPLE) {
            id = delta_decode(read_varint(chunk), id);
            array_push(&graph->samples, (struct graph_sample){id, decoder->process, block});
        } else {
            uint64_t base = token == TOKEN_EDGE ? block - decoder->first_block : target;
            target = delta_decode(value, base);
            array_push(&graph->edges, get_target_node(decoder, target));
        }
    }
}

/* Skips an extension that this version does not know. */
static void read_extension(struct graph_decoder *decoder, struct graph_chunk *chunk) {
    struct graph *graph = decoder->graph;
    if (read_varint(chunk) != GRAPH_EXTENSION_AMBIGUOUS_EDGES)
        return;
    for (uint64_t source = 0; has_more_bytes(chunk) && !chunk->is_corrupt;) {
        source += read_varint(chunk);
        uint32_t target = get_target_node(decoder, delta_decode(read_varint(chunk), source));
        if (source == 0)
            array_push(&graph->ambiguous_root_targets, target);
        else
            array_push(&graph->ambiguous_edges,
                       (struct ambiguous_edge){get_target_node(decoder, source - 1), target});
    }
}

/* Returns the reason in the end chunk, or INCOMPLETE_UNFINISHED if any chunk is missing. */
static enum incomplete_reason get_incomplete_reason(const byte_array *bytes) {
    struct graph_chunk chunk = {};
    for (size_t offset = 0, sequence = 0; offset < bytes->count; sequence++)
        if ((chunk = open_next_chunk(bytes, &offset)).sequence != sequence)
            return INCOMPLETE_UNFINISHED;
    uint64_t reason = read_varint(&chunk);
    bool is_valid = chunk.kind == GRAPH_CHUNK_END && !chunk.is_corrupt;
    return is_valid && reason < INCOMPLETE_REASON_COUNT ? reason : INCOMPLETE_UNFINISHED;
}

/* Each varint ends with one byte below 0x80, so counting those bounds the tokens of each kind.
 * Unused capacity is never touched, and so never becomes resident. */
static void reserve_tables(struct graph *graph, const struct graph_chunks *chunks) {
    size_t varint_count = 2;
    for (size_t process = 0; process < chunks->by_process.count; process++) {
        const byte_array *bytes = &chunks->by_process.items[process];
        for (size_t i = 0; i < bytes->count; i++)
            varint_count += bytes->items[i] < 0x80;
    }
    graph->sizes.capacity = graph->edges.capacity = graph->first_edge.capacity = varint_count;
    graph->sizes.items = graph_allocate_table(varint_count, sizeof(uint64_t));
    graph->edges.items = graph_allocate_table(varint_count, sizeof(uint32_t));
    graph->first_edge.items = graph_allocate_table(varint_count, sizeof(uint32_t));
}

static bool read_process(struct graph_decoder *decoder, const byte_array *bytes,
                         struct error *error) {
    struct graph *graph = decoder->graph;
    decoder->heap_bytes = decoder->min_block_count = 0;
    for (size_t offset = 0; offset < bytes->count;) {
        struct graph_chunk chunk = open_next_chunk(bytes, &offset);
        if (chunk.sequence == 0 &&
            (chunk.kind != GRAPH_CHUNK_BEGIN || read_varint(&chunk) != GRAPH_VERSION))
            return error_set(error, "the pointer graph is in a newer format; update heaptap");
        if (chunk.kind == GRAPH_CHUNK_GLOBALS)
            read_globals(decoder, &chunk);
        else if (chunk.kind == GRAPH_CHUNK_ROOT)
            read_root(decoder, &chunk);
        else if (chunk.kind == GRAPH_CHUNK_BLOCKS)
            read_blocks(decoder, &chunk);
        else if (chunk.kind == GRAPH_CHUNK_EXTENSION && chunk.sequence > 0)
            read_extension(decoder, &chunk);
        if (chunk.is_corrupt || chunk.kind > GRAPH_CHUNK_END)
            return error_set(error, "graph chunk %zu is corrupt; take another snapshot",
                             (size_t)chunk.sequence);
        if (graph->sizes.count >= ITEM_LIMIT / 2 ||
            graph->edges.count + decoder->root_edges.count >= ITEM_LIMIT)
            return error_set(error, "the pointer graph has over 2^30 blocks or 2^31 pointers");
    }
    if (decoder->min_block_count > graph_count_blocks(graph) - decoder->first_block)
        return error_set(error, "a graph edge points to an undefined block; take another snapshot");
    graph->process_count++;
    return true;
}

/* Globals keep the order of the scan: a program's before its libraries', and the pointers of one
 * variable together. */
static int compare_roots(const void *first, const void *second) {
    const struct root_edge *a = first, *b = second;
    const uint32_t keys[][2] = {{a->root.process, b->root.process},
                                {a->root.kind, b->root.kind},
                                {a->scan_order, b->scan_order},
                                {a->root.name, b->root.name},
                                {a->target, b->target}};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

static void add_roots(struct graph_decoder *decoder) {
    struct graph *graph = decoder->graph;
    struct root_edge *edges = decoder->root_edges.items;
    size_t count = decoder->root_edges.count;
    model_resolve_frames(graph->model);
    if (count > 0)
        qsort(edges, count, sizeof *edges, compare_roots);
    for (size_t i = 0; i < count; i++) {
        if (edges[i].frame)
            edges[i].root.name = model_intern_frame_name(graph->model, edges[i].frame, 0);
        if (i == 0 || memcmp(&edges[i].root, &edges[i - 1].root, sizeof(struct graph_root)) != 0) {
            array_push(&graph->roots, edges[i].root);
            array_push(&graph->first_edge, (uint32_t)graph->edges.count);
        } else if (edges[i].target == edges[i - 1].target) {
            continue;
        }
        array_push(&graph->edges, edges[i].target);
    }
    array_push(&graph->first_edge, (uint32_t)graph->edges.count);
    for (uint32_t root = graph_count_blocks(graph); root < graph_get_super_root(graph); root++)
        array_push(&graph->edges, root);
    array_push(&graph->first_edge, (uint32_t)graph->edges.count);
}

bool graph_decode(struct graph *graph, struct model *model, const struct graph_chunks *chunks,
                  struct error *error) {
    struct graph_decoder decoder = {graph};
    graph->model = model;
    reserve_tables(graph, chunks);
    bool succeeded = true;
    for (uint32_t process = 0; succeeded && process < chunks->by_process.count; process++) {
        const byte_array *bytes = &chunks->by_process.items[process];
        if (bytes->count == 0)
            continue;
        enum incomplete_reason reason = get_incomplete_reason(bytes);
        if (reason != INCOMPLETE_NONE) {
            graph->incomplete_reason = reason;
            graph->incomplete_process = process;
        }
        decoder.process = process;
        decoder.first_block = graph_count_blocks(graph);
        if (reason == INCOMPLETE_NONE || reason >= INCOMPLETE_FIRST_PARTIAL)
            succeeded = read_process(&decoder, bytes, error);
        array_push(&graph->processes, (struct graph_process){process, decoder.first_block,
                                                             graph_count_blocks(graph), reason});
    }
    if (succeeded)
        add_roots(&decoder);
    array_free(&decoder.root_edges);
    if (!succeeded || graph->process_count > 0)
        return succeeded;
    for (size_t i = 1; i < model->processes.count; i++)
        if (model->processes.items[i].pre_attach_bytes)
            return error_set(
                error, "leaks are unknown after an attach, because a block from before it may "
                       "point to any other; restart the program with `heaptap run --graph`, or "
                       "look for growth with `heaptap report` or `diff`");
    return graph_check_complete(graph, error) &&
           error_set(error,
                     "the input has no pointer graph; trace with HEAPTAP_GRAPH=1 or `heaptap run "
                     "--graph`. Each snapshot then has one, and so has the trace if the program "
                     "exits, but not if it crashes, is killed or still runs");
}
