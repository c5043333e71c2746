#include "shared/pipeline/filter.h"

/* The lower bits of a match are one for each --require, then one for each --span. */
constexpr uint64_t MATCH_FORBIDDEN = 1ULL << 63;
constexpr uint64_t MATCH_KNOWN = 1ULL << 62;
static_assert(QUERY_REQUIRED_LIMIT <= 62, "each needs a bit");

void filter_init(struct filter *filter, const struct query *query, struct model *model) {
    *filter = (struct filter){.query = query,
                              .model = model,
                              .sources = query->sources ? query->sources : ~0U,
                              .mapped_in_total = query->sources >> SOURCE_MMAP & 1,
                              .allocation_positions = {0, UINT64_MAX},
                              .free_positions = {0, UINT64_MAX}};
}

void filter_free(struct filter *filter) {
    array_free(&filter->context_results);
    array_free(&filter->frame_matches);
    array_free(&filter->node_matches);
}

void filter_set_model(struct filter *filter, struct model *model) {
    filter_free(filter);
    filter->model = model;
}

void filter_set_bound_positions(struct filter *filter, const uint64_t *positions) {
    filter->allocation_positions = filter->free_positions = (struct range){0, UINT64_MAX};
    for (size_t i = 0; i < filter->query->bounds.count; i++) {
        unsigned sides = filter->query->bounds.items[i].sides;
        struct range before = {0, positions[i]};
        struct range after = {positions[i] + (positions[i] < UINT64_MAX), UINT64_MAX};
        if (sides & (ALLOCATED_AFTER | ALLOCATED_BEFORE))
            range_intersect(&filter->allocation_positions,
                            sides & ALLOCATED_AFTER ? after : before);
        if (sides & (FREED_AFTER | FREED_BEFORE))
            range_intersect(&filter->free_positions, sides & FREED_AFTER ? after : before);
    }
}

bool filter_accepts_process(const struct query *query, const struct model *model,
                            uint32_t process) {
    for (size_t i = 0; i < query->processes.count; i++)
        if (pattern_matches_process(query->processes.items[i], model, process))
            return true;
    return query->processes.count == 0;
}

bool filter_accepts_thread(const struct query *query, const struct model *model, uint32_t thread) {
    for (size_t i = 0; i < query->threads.count; i++)
        if (pattern_matches_thread(query->threads.items[i], model, thread))
            return true;
    return query->threads.count == 0;
}

static uint64_t get_match_mask(const name_list *patterns, struct model *model, uint32_t frame,
                               size_t position) {
    uint64_t matches = 0;
    for (size_t i = 0; i < patterns->count; i++)
        matches |= (uint64_t)pattern_matches_frame(patterns->items[i], model, frame, position)
                   << i % 64;
    return matches;
}

static uint64_t match_frame(struct filter *filter, uint32_t frame) {
    const struct query *query = filter->query;
    struct model *model = filter->model;
    enum frame_kind kind = model->frames.items[frame].kind;
    uint64_t matches = MATCH_KNOWN;
    if (kind == FRAME_TRUNCATED || (kind != FRAME_SPAN && !query_needs_symbols(query)))
        return matches;
    if (!model->frames.items[frame].resolved)
        model_resolve_frames(model);
    if (!model->frames.items[frame].resolved && model->frames.items[frame].module &&
        model->resolver && model->resolver->keeps_unresolved)
        return matches | ((1ULL << query->require.count) - 1);
    size_t count = model->frames.items[frame].location_count;
    for (size_t position = 0; position == 0 || position < count; position++) {
        matches |= get_match_mask(&query->require, model, frame, position);
        if (get_match_mask(&query->forbid, model, frame, position))
            matches |= MATCH_FORBIDDEN;
        if (kind == FRAME_SPAN)
            matches |= get_match_mask(&query->spans, model, frame, position)
                       << query->require.count;
    }
    return matches;
}

static bool accepts_stack(struct filter *filter, uint32_t stack) {
    const struct query *query = filter->query;
    if (!query_needs_symbols(query) && query->spans.count == 0)
        return true;
    array_extend(&filter->node_matches, 1);
    array_extend(&filter->frame_matches, filter->model->frames.count);
    /* Parents have smaller ids, so one pass computes every node up to `stack`. */
    while (filter->node_matches.count <= stack) {
        struct node node = filter->model->nodes.items[filter->node_matches.count];
        if (!filter->frame_matches.items[node.frame])
            filter->frame_matches.items[node.frame] = match_frame(filter, node.frame);
        uint64_t matches =
            filter->frame_matches.items[node.frame] | filter->node_matches.items[node.parent];
        array_push(&filter->node_matches, matches);
    }
    uint64_t required = (1ULL << (query->require.count + query->spans.count)) - 1;
    return (filter->node_matches.items[stack] & ~MATCH_KNOWN) == required;
}

bool filter_evaluate_context(struct filter *filter, uint32_t context_id) {
    const struct model *model = filter->model;
    struct allocation_context entry = model->contexts.items[context_id];
    bool accepted =
        (filter->sources >> entry.source & 1) &&
        (filter->any_thread || filter_accepts_thread(filter->query, model, entry.thread)) &&
        filter_accepts_process(filter->query, model, model->threads.items[entry.thread].process) &&
        accepts_stack(filter, entry.stack);
    array_extend(&filter->context_results, model->contexts.count);
    filter->context_results.items[context_id] = accepted ? FILTER_RESULT_PASS : FILTER_RESULT_DROP;
    return accepted;
}

bool filter_accepts_unfreed(const struct filter *filter, const struct block *block, uint64_t end_ns,
                            uint64_t position) {
    const struct query *query = filter->query;
    if (end_ns < query->live_through_ns.high ||
        !filter_accepts_end_time(filter, block, end_ns, position))
        return false;
    return query->reach == REACH_ANY ||
           (filter->is_lost && filter->is_lost(filter->user_data, block)) ==
               (query->reach == REACH_LOST);
}
