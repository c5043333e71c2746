#include "tool/graph/leaks.h"

#include "tool/support/intern.h"

#include <stdlib.h>

enum { SEVERAL_SITES = UINT32_MAX };

/* The state of an unreachable block. Higher values are FIRST_RULE + the index of its suppression.
 */
enum { REPORTED, UNEVALUATED, FIRST_RULE };

struct list_builder {
    struct heap *heap;
    struct leak_list *list;
    struct hash_index index;       /* its ids are 1 + an index in `list->entries` */
    ARRAY(uint32_t) leak_by_stack; /* the same ids, by stack */
};

static uint32_t get_stack(const struct heap *heap, uint32_t block) {
    return heap->graph.model->contexts.items[heap->contexts[block]].stack;
}

static uint32_t intern_leak(struct list_builder *builder, const struct leak *key) {
    uint32_t hash = hash_bytes(key->stack, sizeof key->stack) ^ hash_integer(key->size);
    return intern_item(&builder->list->entries, &builder->index, hash, key,
                       offsetof(struct leak, likely_site));
}

static struct leak *get_leak_by_stack(struct list_builder *builder, uint32_t block) {
    struct heap *heap = builder->heap;
    uint32_t stack = get_stack(heap, block);
    array_extend(&builder->leak_by_stack, heap->graph.model->nodes.count);
    uint32_t *id = &builder->leak_by_stack.items[stack];
    if (*id == 0) {
        struct leak key = {.stack = {heap_get_site(heap, block)}};
        struct stack_position positions[LEAK_STACK_DEPTH];
        attribution_list_callers(heap->attribution, stack, positions, LEAK_STACK_DEPTH);
        for (size_t depth = 1; depth < LEAK_STACK_DEPTH && positions[depth].node; depth++) {
            struct source_location caller =
                attribution_get_location(heap->attribution, positions[depth]);
            key.stack[depth] = source_location_format(heap->graph.model, &caller);
        }
        *id = intern_leak(builder, &key);
    }
    return &builder->list->entries.items[*id - 1];
}

static void add_block(struct list_builder *builder, uint32_t block) {
    struct heap *heap = builder->heap;
    struct block_total total = {heap->graph.sizes.items[block], 1};
    uint32_t id = intern_leak(builder, &(struct leak){.size = total.bytes});
    struct leak *leak = &builder->list->entries.items[id - 1];
    uint32_t site = heap_get_site(heap, block);
    if (site) {
        leak->likely_site = !leak->likely_site || leak->likely_site == site ? site : SEVERAL_SITES;
        leak = get_leak_by_stack(builder, block);
    }
    block_total_add(&leak->total, total);
    if (heap_is_lost(heap, block))
        block_total_add(heap->reachability.reach[block] == BLOCK_LOST_DIRECT ? &leak->direct
                                                                             : &leak->indirect,
                        total);
}

static int compare_leaks(const void *first, const void *second) {
    const struct leak *a = first, *b = second;
    if (a->total.bytes != b->total.bytes)
        return a->total.bytes > b->total.bytes ? -1 : 1;
    return (a->direct.bytes < b->direct.bytes) - (a->direct.bytes > b->direct.bytes);
}

static void finish_list(struct list_builder *builder, size_t max_entries) {
    hash_index_free(&builder->index);
    array_free(&builder->leak_by_stack);
    struct leak_list *list = builder->list;
    struct leak *entries = list->entries.items;
    size_t count = 0;
    for (size_t i = 0; i < list->entries.count; i++) {
        if (entries[i].likely_site == SEVERAL_SITES)
            entries[i].likely_site = 0;
        block_total_add(&list->total, entries[i].total);
        block_total_add(&list->direct, entries[i].direct);
        block_total_add(&list->indirect, entries[i].indirect);
        if (entries[i].total.count > 0)
            entries[count++] = entries[i];
    }
    if (count > 0)
        qsort(entries, count, sizeof *entries, compare_leaks);
    list->entries.count = count < max_entries ? count : max_entries;
    list->omitted_count = count - list->entries.count;
    for (size_t i = list->entries.count; i < count; i++)
        block_total_add(&list->omitted, entries[i].total);
}

struct suppression_marker {
    const struct heap *heap;
    uint32_t *states; /* by block */
};

static bool inherit_state(void *context, uint32_t source, uint32_t target) {
    const struct suppression_marker *marker = context;
    if (heap_is_reachable(marker->heap, target) || marker->states[target] != REPORTED)
        return false;
    marker->states[target] = marker->states[source];
    return true;
}

/* As in LeakSanitizer, a rule also suppresses all that a matching block leads to. So a block with
 * no stack leaves the state of those blocks unknown, like its own. */
static void apply_suppressions(const struct heap *heap, const suppression_list *rules,
                               uint32_t *states) {
    struct suppression_matcher matcher = {rules, heap->graph.model};
    struct suppression_marker marker = {heap, states};
    uint32_t block_count = graph_count_blocks(&heap->graph);
    block_stack stack = {};
    for (uint32_t block = 0; block < block_count; block++) {
        uint32_t rule = heap_is_reachable(heap, block)
                            ? 0
                            : suppression_matcher_find_rule(&matcher, get_stack(heap, block));
        if (rule) {
            states[block] = FIRST_RULE + rule - 1;
            array_push(&stack, block);
        }
    }
    reachability_propagate(&heap->graph, &stack, inherit_state, &marker);
    for (uint32_t block = 0; block < block_count; block++) {
        if (heap_is_lost(heap, block) && !heap_is_sampled(heap, block) &&
            states[block] == REPORTED) {
            states[block] = UNEVALUATED;
            array_push(&stack, block);
        }
    }
    reachability_propagate(&heap->graph, &stack, inherit_state, &marker);
    array_free(&stack);
    suppression_matcher_free(&matcher);
}

static void classify_blocks(struct leaks *leaks, struct heap *heap, const uint32_t *states,
                            size_t max_entries) {
    struct list_builder lost = {heap, &leaks->lost}, possibly_lost = {heap, &leaks->possibly_lost};
    for (size_t i = 0; i < heap->graph.processes.count; i++) {
        const struct graph_process *process = &heap->graph.processes.items[i];
        if (process->incomplete_reason != INCOMPLETE_NONE)
            continue;
        leaks->examined_count += process->end_block - process->first_block;
        for (uint32_t block = process->first_block; block < process->end_block; block++) {
            if (heap_is_reachable(heap, block) || !heap_passes_graph_filter(heap, block))
                continue;
            bool passes = heap_passes_filter(heap, block);
            if (!passes && (heap_is_sampled(heap, block) || !heap_is_lost(heap, block)))
                continue;
            struct block_total total = {heap->graph.sizes.items[block], 1};
            uint32_t state = states ? states[block] : REPORTED;
            if (state >= FIRST_RULE) {
                block_total_add(&leaks->suppressed, total);
                block_total_add(&leaks->suppressions.items[state - FIRST_RULE].total, total);
            } else if (!heap_is_lost(heap, block)) {
                add_block(&possibly_lost, block);
            } else if (state == UNEVALUATED || !passes) {
                block_total_add(&leaks->unevaluated, total);
            } else {
                add_block(&lost, block);
            }
        }
    }
    finish_list(&lost, max_entries);
    finish_list(&possibly_lost, max_entries);
}

static void add_graph_gaps(struct coverage *coverage, const struct heap *heap) {
    const struct graph *graph = &heap->graph;
    const struct graph_process *next = graph->processes.items;
    for (uint32_t process = 1; process < graph->model->processes.count; process++) {
        const struct process *entry = &graph->model->processes.items[process];
        if (next == graph->processes.items + graph->processes.count || next->process != process) {
            coverage_add_missing_graph(coverage, heap->query, process);
            continue;
        }
        if (next->incomplete_reason != INCOMPLETE_NONE)
            coverage_add_gap(coverage,
                             (struct coverage_gap){GAP_INCOMPLETE_GRAPH, process, QUANTITY_LEAKED},
                             "The leaks of %.100s (pid %u) are unknown: %s.",
                             model_get_string(graph->model, entry->program), entry->pid,
                             graph_describe_incomplete_reason(next->incomplete_reason));
        next++;
    }
}

static void add_suppression_gaps(struct leaks *leaks, const struct heap *heap) {
    struct block_total total = leaks->unevaluated;
    if (total.count > 0)
        coverage_add_gap(
            &leaks->coverage,
            (struct coverage_gap){
                GAP_UNSAMPLED_BLOCKS, 0, QUANTITY_LEAKED, .max_bytes = (double)total.bytes,
                .max_count = (double)total.count, .remedy = "Record with --rate 1."},
            "Lost but not counted: %s in %s, for which the %s stacks that were not sampled.",
            format_size((double)total.bytes).text, format_blocks(total.count).text,
            heap->needs_samples ? "filter needs" : "suppressions need");
    /* A rule may be meant for the blocks that could not be evaluated. */
    for (size_t i = 0; total.count == 0 && i < leaks->suppressions.count; i++) {
        const struct suppression *rule = leaks->suppressions.items[i].rule;
        if (leaks->suppressions.items[i].total.count == 0)
            coverage_add_gap(
                &leaks->coverage, (struct coverage_gap){GAP_UNMATCHED_NAME},
                "The suppression leak:%.150s (%.150s:%u) matches nothing that is lost%s.",
                rule->pattern, rule->path, rule->line,
                leaks->suppressed.count > 0 ? " and not suppressed by another rule" : "");
    }
}

bool leaks_find(struct leaks *leaks, struct heap *heap, struct leak_options options,
                struct error *error) {
    *leaks = (struct leaks){};
    uint32_t *states = nullptr;
    if (options.suppressions && options.suppressions->count > 0) {
        for (size_t i = 0; i < options.suppressions->count; i++)
            array_push(&leaks->suppressions,
                       (struct suppression_result){&options.suppressions->items[i]});
        states = graph_allocate_table(graph_count_blocks(&heap->graph), sizeof *states);
        apply_suppressions(heap, options.suppressions, states);
    }
    classify_blocks(leaks, heap, states, options.max_entries);
    memory_free(states);

    struct query query = *heap->query;
    query.reach = REACH_ANY;
    struct profile *built = nullptr;
    if (!options.profile &&
        !(options.profile = built = inputs_build_profile(heap->inputs, &query, error)))
        return false;
    leaks->coverage = coverage_compute(options.profile, &query);
    leaks->first_graph_gap = leaks->coverage.gaps.count;
    profile_free(built);
    add_graph_gaps(&leaks->coverage, heap);
    add_suppression_gaps(leaks, heap);
    struct gate_limit limit = {QUANTITY_LEAKED, true, (double)leaks->lost.total.count, 0};
    leaks->outcome = leaks->lost.total.count > 0                           ? LEAKS_FOUND
                     : coverage_find_decisive_gap(&leaks->coverage, limit) ? LEAKS_INCONCLUSIVE
                                                                           : LEAKS_NONE;
    return true;
}

void leaks_free(struct leaks *leaks) {
    array_free(&leaks->lost.entries);
    array_free(&leaks->possibly_lost.entries);
    array_free(&leaks->suppressions);
    coverage_free(&leaks->coverage);
}
