#include "tool/graph/heap.h"

#include "shared/pipeline/filter.h"
#include "tool/graph/decoder.h"
#include "tool/support/intern.h"

struct unfreed_sample {
    uint64_t id;
    uint32_t process, context_id;
};

/* Collects, in one replay, the graph chunks and the sampled blocks that were never freed. */
struct heap_loader {
    struct sink sink;
    struct model *model;
    const struct query *query;
    struct graph_chunks chunks;
    ARRAY(struct unfreed_sample) unfreed_samples; /* from index 1 */
    struct hash_index index;
    ARRAY(uint32_t) parents; /* by process; 0 if it is not among the inputs */
};

static void collect_event(struct sink *sink, const struct event *event) {
    struct heap_loader *loader = (struct heap_loader *)sink;
    uint32_t process = loader->model->threads.items[event->thread].process;
    if (event->kind == EVENT_GRAPH && filter_accepts_process(loader->query, loader->model, process))
        graph_chunks_add(&loader->chunks, process, event);
    else if (event->kind == EVENT_ALLOC)
        array_push(&loader->unfreed_samples,
                   (struct unfreed_sample){event->block.id, process, event->block.context_id});
}

/* Returns an index in `unfreed_samples`, or 0 after leaving `probe` at a free slot. */
static uint32_t probe_sample(struct heap_loader *loader, uint32_t process, uint64_t id,
                             struct hash_probe *probe) {
    /* Adjacent blocks mostly have consecutive ids, which this hash keeps in one cache line. */
    *probe = hash_index_probe(&loader->index,
                              hash_integer(id >> 3 ^ (uint64_t)process << 40) + (id & 7));
    const struct unfreed_sample *samples = loader->unfreed_samples.items;
    for (uint32_t i; (i = hash_index_find_next(&loader->index, probe));)
        if (samples[i].id == id && samples[i].process == process)
            return i;
    return 0;
}

static void index_samples(struct heap_loader *loader) {
    for (uint32_t i = 1; i < loader->unfreed_samples.count; i++) {
        const struct unfreed_sample *sample = &loader->unfreed_samples.items[i];
        struct hash_probe probe;
        if (!probe_sample(loader, sample->process, sample->id, &probe))
            hash_index_add(&loader->index, &probe, i);
    }
    const struct model *model = loader->model;
    array_extend(&loader->parents, model->processes.count);
    for (uint32_t child = 1; child < model->processes.count; child++) {
        uint64_t parent_uid = model->processes.items[child].parent_uid;
        for (uint32_t other = 1; parent_uid && other < model->processes.count; other++)
            if (model->processes.items[other].uid == parent_uid && other != child)
                loader->parents.items[child] = other;
    }
}

/* An inherited block's event is in the trace of the ancestor that allocated it. 0 if none is. */
static uint32_t find_context(struct heap_loader *loader, const struct graph_sample *sample) {
    enum { GENERATION_LIMIT = 64 };
    uint32_t process = sample->process;
    for (int generation = 0; process && generation < GENERATION_LIMIT; generation++) {
        uint32_t index = probe_sample(loader, process, sample->id, &(struct hash_probe){});
        if (index)
            return loader->unfreed_samples.items[index].context_id;
        process = loader->parents.items[process];
    }
    return 0;
}

static void assign_contexts(struct heap *heap, struct heap_loader *loader) {
    const struct graph *graph = &heap->graph;
    heap->contexts = graph_allocate_table(graph_count_blocks(graph), sizeof *heap->contexts);
    index_samples(loader);
    heap->sampled_bits = graph_allocate_table(graph_count_blocks(graph) / 64, sizeof(uint64_t));
    for (size_t i = 0; i < graph->samples.count; i++) {
        uint32_t block = graph->samples.items[i].block;
        heap->contexts[block] = find_context(loader, &graph->samples.items[i]);
        /* With no filter, a sample lacks a context only if its event is missing from the inputs. */
        if (heap->contexts[block] || heap->needs_samples)
            heap->sampled_bits[block / 64] |= 1ULL << block % 64;
    }
    array_extend(&loader->chunks.by_process, graph->model->processes.count);
    for (size_t i = 1; i < graph->model->processes.count; i++)
        heap->graphless_count +=
            loader->chunks.by_process.items[i].count == 0 &&
            filter_accepts_process(heap->query, graph->model, (uint32_t)i) &&
            graph->model->processes.items[i].termination_reason != TERMINATION_EXEC;
}

struct heap *heap_load(struct inputs *inputs, const struct query *query, struct error *error) {
    struct heap *heap = memory_allocate(sizeof *heap);
    heap->query = query;
    heap->inputs = inputs;
    /* Size, process and reachability are filtered on the graph, which has them for every block. */
    struct query sample_query = *query;
    sample_query.size_bytes = (struct range){0, UINT64_MAX};
    sample_query.reach = REACH_ANY;
    sample_query.processes = (name_list){};
    sample_query.never_freed = false;
    heap->needs_samples = query_has_filters(&sample_query);
    sample_query.never_freed = true;

    struct heap_loader loader = {{collect_event}, inputs_get_model(inputs), query};
    array_extend(&loader.unfreed_samples, 1);
    bool loaded = inputs_replay(inputs, &sample_query, false, &loader.sink, error) &&
                  graph_decode(&heap->graph, loader.model, &loader.chunks, error);
    loaded = loaded && (query->reach == REACH_ANY || graph_check_complete(&heap->graph, error));
    if (loaded)
        assign_contexts(heap, &loader);
    graph_chunks_free(&loader.chunks);
    array_free(&loader.unfreed_samples);
    array_free(&loader.parents);
    hash_index_free(&loader.index);
    if (!loaded) {
        heap_free(heap);
        return nullptr;
    }
    heap->reachability = reachability_find(&heap->graph);
    heap->attribution = attribution_new(heap->graph.model, query);
    array_extend(&heap->site_by_context, heap->graph.model->contexts.count);
    return heap;
}

void heap_free(struct heap *heap) {
    graph_free(&heap->graph);
    reachability_free(&heap->reachability);
    memory_free(heap->contexts);
    memory_free(heap->sampled_bits);
    if (heap->attribution)
        attribution_free(heap->attribution);
    array_free(&heap->site_by_context);
    memory_free(heap);
}

uint32_t heap_get_site(struct heap *heap, uint32_t block) {
    uint32_t context_id = heap->contexts[block], *site = &heap->site_by_context.items[context_id];
    if (context_id && !*site)
        *site = attribution_format_stack(heap->attribution,
                                         heap->graph.model->contexts.items[context_id].stack);
    return *site;
}

uint32_t heap_intern_root_name(const struct heap *heap, const struct graph_root *root) {
    struct model *model = heap->graph.model;
    if (heap->graph.process_count == 1)
        return root->name;
    const struct process *process = &model->processes.items[root->process];
    return intern_format(model, "%.800s in %.100s (pid %u)", model_get_string(model, root->name),
                         model_get_string(model, process->program), process->pid);
}

bool heap_find_lost_samples(struct inputs *inputs, lost_list *lost, struct error *error) {
    struct query query;
    query_init(&query);
    query.reach = REACH_LOST;
    struct heap *heap = heap_load(inputs, &query, error);
    if (!heap)
        return error_wrap(error, "--reach");
    for (size_t i = 0; i < heap->graph.samples.count; i++) {
        const struct graph_sample *sample = &heap->graph.samples.items[i];
        if (heap_is_lost(heap, sample->block))
            array_push(lost, (struct lost_sample){sample->process, sample->id});
    }
    heap_free(heap);
    return true;
}
