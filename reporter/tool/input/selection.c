#include "tool/input/selection.h"

#include "shared/core/estimate.h"
#include "shared/core/units.h"
#include "tool/input/snapshot_series.h"

#include <string.h>

/* --- Capabilities --- */

static bool check_capabilities(const struct process_input *input, const struct query *query,
                               struct error *error) {
    bool by_time = !range_is_unbounded(query->allocated_ns) ||
                   !range_is_unbounded(query->freed_ns) ||
                   !range_is_unbounded(query->lifetime_ns) ||
                   query->live_through_ns.low <= query->live_through_ns.high;
    const struct {
        bool is_required;
        unsigned capability;
        const char *description, *options;
    } requirements[] = {
        {by_time, CAPABILITY_TIMES, "times",
         "--allocated, --freed, --lifetime or --live-at a time"},
        {query_refers_to_peak(query), CAPABILITY_PEAK, "peak", "--live-at peak"},
        {!range_is_unbounded(query->size_bytes), CAPABILITY_SIZES, "sizes of blocks", "--size"},
        {query->threads.count > 0, CAPABILITY_THREADS, "threads", "--thread"},
    };
    /* A checkpoint's live blocks have all of these; checkpoint_plan_init checks its totals. */
    for (size_t i = 0; i < COUNT_OF(requirements) && !input_is_checkpoint(input); i++)
        if (requirements[i].is_required && !(input->capabilities & requirements[i].capability))
            return error_set(error, "%s has no %s, so it cannot answer %s",
                             input->file->public.name, requirements[i].description,
                             requirements[i].options);
    return true;
}

/* --- Marks and the peak --- */

struct index_builder {
    struct replay_consumer consumer;
    struct replay replay;
    double live_bytes, peak_bytes;
};

static inline void index_block(void *user_data, enum event_kind kind, const struct block *block,
                               uint64_t time_ns, size_t index) {
    struct index_builder *builder = user_data;
    double bytes = estimate_heap_bytes(builder->replay.inputs->model, block);
    builder->live_bytes += kind == EVENT_ALLOC ? bytes : -bytes;
    if (kind == EVENT_ALLOC && builder->live_bytes > builder->peak_bytes) {
        builder->peak_bytes = builder->live_bytes;
        builder->replay.inputs->positions.peak_position = builder->replay.position + index + 1;
        builder->replay.inputs->positions.peak_ns = time_ns;
    }
}

static size_t index_blocks(struct replay_consumer *consumer, const struct block_run *run) {
    return replay_blocks(run, consumer, index_block);
}

static void index_event(struct sink *sink, const struct event *event) {
    struct index_builder *builder = (struct index_builder *)sink;
    struct position_index *positions = &builder->replay.inputs->positions;
    if (event->kind <= EVENT_FREE) {
        index_block(builder, event->kind, &event->block, event->time_ns, SINGLE_EVENT_INDEX);
    } else if (event->kind == EVENT_MARK && !builder->replay.marks_dropped) {
        array_extend(&positions->mark_positions, (size_t)event->text + 1);
        array_extend(&positions->mark_times_ns, (size_t)event->text + 1);
        if (!positions->mark_positions.items[event->text]) {
            positions->mark_positions.items[event->text] = builder->replay.position;
            positions->mark_times_ns.items[event->text] = event->time_ns;
        }
    }
}

static void index_unfreed(struct replay_consumer *consumer, const struct block *block, uint64_t) {
    struct index_builder *builder = (struct index_builder *)consumer;
    builder->live_bytes -= estimate_heap_bytes(builder->replay.inputs->model, block);
}

static bool build_position_index(struct inputs *inputs, struct error *error) {
    if (inputs->positions.done)
        return true;
    struct index_builder builder = {
        {{index_event}, index_unfreed, nullptr, index_blocks},
        {inputs, &builder.consumer, .merges_inherited = true, .in_order = true}};
    uint64_t known_peak_position = inputs->positions.peak_position;
    inputs->positions.done = replay_run(&builder.replay, error);
    inputs->positions.peak_bytes = builder.peak_bytes;
    inputs->positions.marks_dropped = builder.replay.marks_dropped;
    if (!inputs->positions.done)
        inputs->positions.peak_position = known_peak_position;
    else if (input_has_only_totals(inputs->processes.items))
        inputs->positions.peak_position = builder.replay.checkpoint_peak_position;
    return inputs->positions.done;
}

static bool check_peak_is_known(const struct inputs *inputs, struct error *error) {
    for (size_t i = 0; i < inputs->processes.count; i++) {
        const struct process_input *input = &inputs->processes.items[i];
        if (input_has_only_totals(input) &&
            (inputs->processes.count > 1 || !(input->capabilities & CAPABILITY_PEAK)))
            return error_set(
                error,
                "--live-at peak: %s is a live-mode trace or snapshot, from which %s "
                "record a stream",
                input->file->public.name,
                inputs->processes.count > 1
                    ? "the peak of several processes cannot be determined; read it alone, or"
                    : "the peak was filtered away;");
    }
    return true;
}

/* The position index has the peak of the events that remain, which an earlier one may exceed. */
static bool check_peak_is_retained(const struct inputs *inputs, struct error *error) {
    for (size_t i = 0; i < inputs->processes.count; i++) {
        const struct process_input *input = &inputs->processes.items[i];
        if (!input_is_rotated(input))
            continue;
        struct profile *overview = memory_allocate(sizeof *overview);
        section_read_overview(input->section, overview);
        bool is_retained = inputs->positions.peak_bytes > overview->total.peak.bytes &&
                           input->capabilities & CAPABILITY_PEAK;
        overview_free(overview);
        memory_free(overview);
        if (!is_retained || inputs->processes.count > 1)
            return error_set(error,
                             "--live-at peak: %s has no events before %s, which its size limit "
                             "dropped, so %s",
                             input->file->public.name,
                             format_duration(input_get_events_start(input)).text,
                             inputs->processes.count > 1
                                 ? "the peak of several processes is unknown; read it alone"
                                 : "it has only totals of the peak; use --metric peak-bytes");
    }
    return true;
}

static bool find_mark(struct inputs *inputs, const char *mark, uint64_t *position,
                      uint64_t *time_ns, struct error *error) {
    const struct position_index *positions = &inputs->positions;
    uint32_t text = model_intern_string(inputs->model, mark);
    *position = text < positions->mark_positions.count ? positions->mark_positions.items[text] : 0;
    if (*position) {
        *time_ns = positions->mark_times_ns.items[text];
        return true;
    }
    if (positions->marks_dropped)
        return error_set(error,
                         "'%.200s' is not among the first %d marks, the only ones that a live-mode "
                         "trace or snapshot can filter by; write a time like 1.5s",
                         mark, ANNOTATION_LIMIT / 2);
    return error_set(error,
                     "'%.200s' is neither a time nor a mark in the trace; write a time like 250ms "
                     "or 1.5s, or a range like 1s..2s",
                     mark);
}

static bool resolve_bounds(struct selection *selection, struct error *error) {
    struct inputs *inputs = selection->replay.inputs;
    const struct query *query = selection->filter.query;
    if (query->bounds.count == 0)
        return true;
    uint64_t *positions = memory_allocate(query->bounds.count * sizeof *positions);
    bool resolved = !query_refers_to_peak(query) || check_peak_is_known(inputs, error);
    for (size_t i = 0; resolved && i < query->bounds.count; i++) {
        const char *mark = query->bounds.items[i].mark;
        resolved =
            (!mark && inputs->positions.peak_position) || build_position_index(inputs, error);
        positions[i] = inputs->positions.peak_position;
        uint64_t time_ns = inputs->positions.peak_ns;
        resolved = resolved && (mark ? find_mark(inputs, mark, &positions[i], &time_ns, error)
                                     : check_peak_is_retained(inputs, error));
        unsigned sides = query->bounds.items[i].sides;
        range_intersect(
            &selection->period,
            (struct range){sides & (ALLOCATED_AFTER | FREED_AFTER) ? time_ns : 0,
                           sides & (ALLOCATED_BEFORE | FREED_BEFORE) ? time_ns : UINT64_MAX});
    }
    filter_set_bound_positions(&selection->filter, positions);
    memory_free(positions);
    return resolved;
}

/* --- Rotated inputs --- */

bool selection_needs_dropped_blocks(const struct selection *selection,
                                    const struct process_input *input) {
    return input_is_rotated(input) && !input->substitute &&
           selection->period.low < input_get_events_start(input) &&
           selection->period.high >= input->offset_ns;
}

static bool check_period_is_retained(const struct selection *selection, struct error *error) {
    const struct inputs *inputs = selection->replay.inputs;
    for (size_t i = 0; i < inputs->processes.count; i++) {
        const struct process_input *input = &inputs->processes.items[i];
        if (replay_selects_input(&selection->replay, input) &&
            selection_needs_dropped_blocks(selection, input) &&
            selection->period.high < input_get_events_start(input))
            return error_set(error,
                             "%s cannot answer %.200s: its size limit dropped the events before "
                             "%s; choose a later time, add --freed never, or raise "
                             "HEAPTAP_MAX_SIZE",
                             input->file->public.name, query_get_string(selection->filter.query),
                             format_duration(input_get_events_start(input)).text);
    }
    return true;
}

/* --- --reach --- */

static bool is_lost(void *user_data, const struct block *block) {
    const struct replay *replay = user_data;
    return id_set_contains(&replay->inputs->lost, block->id ^ replay->id_mask);
}

static bool load_lost_set(struct inputs *inputs, struct error *error) {
    if (inputs->has_lost_set)
        return true;
    if (!inputs->options.find_lost)
        return error_set(error, "--reach needs a pointer graph; record with HEAPTAP_GRAPH=1");
    lost_list lost = {};
    inputs->has_lost_set = inputs->options.find_lost(inputs, &lost, error);
    size_t *input_indexes = memory_allocate(inputs->model->processes.count * sizeof *input_indexes);
    for (size_t i = 0; i < inputs->processes.count; i++)
        input_indexes[inputs->processes.items[i].process] = i;
    for (size_t i = 0; inputs->has_lost_set && i < lost.count; i++)
        id_set_add(
            &inputs->lost,
            lost.items[i].id ^
                inputs_get_id_mask(inputs, input_indexes[lost.items[i].process], lost.items[i].id));
    memory_free(input_indexes);
    array_free(&lost);
    return inputs->has_lost_set;
}

/* --- The preliminary replay, which evaluates each block --- */

static inline bool accepts_allocation(void *user_data, enum event_kind kind,
                                      const struct block *block, size_t index) {
    struct selection *selection = user_data;
    return kind == EVENT_FREE || filter_accepts_allocation(&selection->filter, block,
                                                           selection->replay.position + index + 1);
}

static inline void evaluate_block(void *user_data, enum event_kind kind, const struct block *block,
                                  uint64_t time_ns, size_t index) {
    struct selection *selection = user_data;
    if (kind == EVENT_ALLOC)
        id_set_add(&selection->results.accepted, block->id ^ selection->replay.id_mask);
    else if (!filter_accepts_free(&selection->filter, block, time_ns,
                                  selection->replay.position + index + 1))
        id_set_remove(&selection->results.accepted, block->id ^ selection->replay.id_mask);
}

static void evaluate_event(struct sink *sink, const struct event *event) {
    if (event->kind <= EVENT_FREE &&
        accepts_allocation(sink, event->kind, &event->block, SINGLE_EVENT_INDEX))
        evaluate_block(sink, event->kind, &event->block, event->time_ns, SINGLE_EVENT_INDEX);
}

static size_t evaluate_blocks(struct replay_consumer *consumer, const struct block_run *run) {
    return replay_accepted_blocks(run, consumer, accepts_allocation, evaluate_block);
}

static void evaluate_unfreed(struct replay_consumer *consumer, const struct block *block,
                             uint64_t end_ns) {
    struct selection *selection = (struct selection *)consumer;
    if (!filter_accepts_unfreed(&selection->filter, block, end_ns, selection->replay.position + 1))
        id_set_remove(&selection->results.accepted, block->id ^ selection->replay.id_mask);
}

/* A caller may modify a copy of a query, which does not update query_get_string. */
static bool has_same_limits(const struct query *first, const struct query *second) {
    const struct range ranges[][5] = {{first->allocated_ns, first->freed_ns, first->lifetime_ns,
                                       first->size_bytes, first->live_through_ns},
                                      {second->allocated_ns, second->freed_ns, second->lifetime_ns,
                                       second->size_bytes, second->live_through_ns}};
    return memcmp(ranges[0], ranges[1], sizeof ranges[0]) == 0 &&
           first->never_freed == second->never_freed && first->sources == second->sources &&
           first->reach == second->reach;
}

static bool evaluate_all_blocks(struct selection *selection, struct error *error) {
    struct inputs *inputs = selection->replay.inputs;
    const struct query *query = selection->filter.query;
    uint32_t filter = model_intern_string(inputs->model, query_get_string(query));
    if (filter && inputs->cached_results.filter == filter &&
        has_same_limits(&inputs->cached_results.query, query)) {
        selection->results = inputs->cached_results;
        inputs->cached_results = (struct filter_results){};
        return true;
    }
    bool succeeded = replay_run(&selection->replay, error);
    selection->results.filter = succeeded ? filter : 0;
    selection->results.query = *query;
    return succeeded;
}

/* --- The replay for the consumer --- */

bool selection_accepts_input_block(struct selection *selection, const struct process_input *input,
                                   const struct block *block) {
    const struct inputs *inputs = selection->replay.inputs;
    selection->replay.id_mask =
        inputs_get_id_mask(inputs, (size_t)(input - inputs->processes.items), block->id);
    return selection_accepts_block(selection, block);
}

static void forward_event(struct sink *sink, const struct event *event) {
    struct selection *selection = (struct selection *)sink;
    bool is_span = event->kind == EVENT_SPAN_BEGIN || event->kind == EVENT_SPAN_END;
    if (event->kind <= EVENT_PROMOTE
            ? selection_accepts_block(selection, &event->block)
            : !is_span || filter_accepts_context(&selection->filter, event->span.context_id))
        sink_accept(&selection->consumer->sink, event);
}

static void forward_unfreed(struct replay_consumer *consumer, const struct block *block,
                            uint64_t end_ns) {
    struct selection *selection = (struct selection *)consumer;
    if (selection_accepts_block(selection, block))
        selection->consumer->on_unfreed(selection->consumer, block, end_ns);
}

static size_t forward_blocks(struct replay_consumer *consumer, const struct block_run *run) {
    struct replay_consumer *next = ((struct selection *)consumer)->consumer;
    return next->consume_blocks(next, run);
}

static void forward_process_end(struct replay_consumer *consumer,
                                const struct process_input *input) {
    struct replay_consumer *next = ((struct selection *)consumer)->consumer;
    next->on_process_end(next, input);
}

static enum promotion get_promotion_mode(unsigned sources) {
    bool minor = sources >> SOURCE_MINOR & 1;
    bool major = sources >> SOURCE_MAJOR & 1;
    if (minor == major)
        return BOTH_HEAPS;
    return minor ? MINOR_HEAP_ONLY : MAJOR_HEAP_ONLY;
}

/* Files that were recorded with --source mmap count their mappings in the total by default. */
static bool all_have_mapped_in_total(const struct inputs *inputs) {
    for (size_t i = 0; i < inputs->processes.count; i++) {
        const struct section *section = inputs->processes.items[i].section;
        if (!section || !(section->head.flags & SECTION_MAPPED_IN_TOTAL))
            return false;
    }
    return true;
}

/* Files that were recorded with the same filter hold only blocks that pass it, but may lack the
 * data to evaluate it again. */
static bool is_applied_already(const struct inputs *inputs, const struct query *query) {
    for (size_t i = 0; i < inputs->processes.count; i++) {
        uint32_t filter = inputs->model->processes.items[inputs->processes.items[i].process].filter;
        if (!filter ||
            strcmp(model_get_string(inputs->model, filter), query_get_string(query)) != 0)
            return false;
    }
    return true;
}

bool selection_prepare(struct selection *selection, struct inputs *inputs,
                       const struct query *query, bool emit_copies, struct error *error) {
    *selection =
        (struct selection){.stage = {{evaluate_event}, evaluate_unfreed, nullptr, evaluate_blocks}};
    query_init(&selection->no_filter);
    query = is_applied_already(inputs, query) ? &selection->no_filter : query;
    struct replay *replay = &selection->replay;
    *replay = (struct replay){inputs,
                              &selection->stage,
                              query,
                              .promotion = get_promotion_mode(query->sources),
                              .merges_inherited = true,
                              .in_order = query->bounds.count > 0};
    filter_init(&selection->filter, query, inputs->model);
    selection->filter.mapped_in_total |= !query->sources && all_have_mapped_in_total(inputs);
    /* A checkpoint does not record which mappings existed at the heap's peak, so it shows none. */
    if (query_refers_to_peak(query) && input_has_only_totals(inputs->processes.items) &&
        !selection->filter.mapped_in_total)
        selection->filter.sources &= ~(1U << SOURCE_MMAP);
    selection->filter.is_lost = is_lost;
    selection->filter.user_data = replay;
    for (size_t i = 0; i < inputs->processes.count; i++)
        if (replay_selects_input(replay, &inputs->processes.items[i]) &&
            !check_capabilities(&inputs->processes.items[i], query, error))
            return false;
    selection->period = replay->period = query_get_period(query);
    if ((query->reach != REACH_ANY && !load_lost_set(inputs, error)) ||
        !series_select_substitutes(inputs, query, error) || !resolve_bounds(selection, error) ||
        !check_period_is_retained(selection, error))
        return false;
    /* A bound is a position, which counts every event. */
    replay->has_period = query->bounds.count == 0;

    /* Copies of an inherited block differ in context, but need the result of the counted copy. */
    bool has_copies = false;
    for (size_t i = 0; emit_copies && i < inputs->processes.count; i++)
        has_copies |= inputs->processes.items[i].parent != SIZE_MAX;
    selection->uses_results = query_needs_frees(query) || query->bounds.count > 0 ||
                              (has_copies && query_has_filters(query));
    if (selection->uses_results && !evaluate_all_blocks(selection, error))
        return false;
    replay->merges_inherited = !emit_copies;
    /* A summary lacks the task and the order of its allocations, which a list of events shows. */
    if (emit_copies)
        replay->period.low = query->allocated_ns.low;
    replay->in_order |= emit_copies || query->never_freed;
    for (size_t i = 0; i < inputs->processes.count; i++)
        replay->in_order |= input_is_checkpoint(&inputs->processes.items[i]) &&
                            !input_has_only_totals(&inputs->processes.items[i]);
    return true;
}

bool selection_run(struct selection *selection, struct replay_consumer *consumer,
                   struct error *error) {
    selection->consumer = consumer;
    selection->stage =
        (struct replay_consumer){{forward_event},
                                 consumer->on_unfreed ? forward_unfreed : nullptr,
                                 consumer->on_process_end ? forward_process_end : nullptr,
                                 consumer->consume_blocks ? forward_blocks : nullptr};
    selection->replay.consumer =
        query_has_filters(selection->filter.query) ? &selection->stage : consumer;
    return replay_run(&selection->replay, error);
}

void selection_free(struct selection *selection) {
    filter_free(&selection->filter);
    struct inputs *inputs = selection->replay.inputs;
    if (inputs)
        series_clear_substitutes(inputs);
    if (!inputs || !selection->results.filter) {
        id_set_free(&selection->results.accepted);
        return;
    }
    id_set_free(&inputs->cached_results.accepted);
    inputs->cached_results = selection->results;
}
