/* The two queries on the inputs: a profile, and a replay of the events. */
#include "shared/core/units.h"
#include "shared/pipeline/aggregator.h"
#include "tool/input/checkpoint_plan.h"
#include "tool/input/history_builder.h"
#include "tool/input/resident_input.h"
#include "tool/input/selection.h"
#include "tool/input/snapshot_series.h"

#include <sys/param.h>

struct profile_builder {
    struct replay_consumer consumer;
    struct aggregator *aggregator;
    struct selection selection;
    struct history_builder history;
    struct resident_builder resident;
    struct checkpoint_plan *plans;    /* by process index */
    bool *uses_overview;              /* by process index: see struct replay */
    struct block_observer *observer;  /* may be NULL */
    struct estimate *live_by_process; /* by process id; NULL for a single process */
    uint32_t run_process;             /* during count_blocks */
    bool has_filters, has_timeline, finds_peak;
    uint64_t peak_position; /* if `finds_peak` */
};

/* These functions follow aggregator_advance_time. */
[[gnu::always_inline]] static inline void
add_to_aggregator(struct profile_builder *builder, enum event_kind kind, const struct block *block,
                  uint64_t time_ns, size_t index, bool with_histograms) {
    if (kind == EVENT_FREE)
        aggregator_count_free(builder->aggregator, block, time_ns - block->allocation_time_ns,
                              with_histograms);
    else if (aggregator_count_alloc(builder->aggregator, block, time_ns, with_histograms))
        builder->peak_position = builder->selection.replay.position + index + 1;
}

[[gnu::always_inline]] static inline void count_block(void *builder, enum event_kind kind,
                                                      const struct block *block, uint64_t time_ns,
                                                      size_t index) {
    add_to_aggregator(builder, kind, block, time_ns, index, true);
}

[[gnu::always_inline]] static inline void
count_block_without_histograms(void *builder, enum event_kind kind, const struct block *block,
                               uint64_t time_ns, size_t index) {
    add_to_aggregator(builder, kind, block, time_ns, index, false);
}

static inline bool counts_in_total(const struct aggregator *aggregator, uint32_t context_id) {
    return aggregator->mapped_in_total ||
           aggregator->profile.model->contexts.items[context_id].source != SOURCE_MMAP;
}

static inline void notify_observer(const struct profile_builder *builder, enum event_kind kind,
                                   const struct block *block, uint64_t time_ns) {
    if (counts_in_total(builder->aggregator, block->context_id))
        builder->observer->on_block(builder->observer, kind, block, time_ns);
}

static inline bool accepts_block(void *builder, enum event_kind, const struct block *block,
                                 size_t) {
    return selection_accepts_block(&((struct profile_builder *)builder)->selection, block);
}

static inline void add_to_process(struct profile_builder *builder, uint32_t process,
                                  enum event_kind kind, const struct block *block) {
    struct profile *profile = &builder->aggregator->profile;
    if (!counts_in_total(builder->aggregator, block->context_id))
        return;
    struct estimate weight =
        estimate_block(block, &profile->model->contexts.items[block->context_id]);
    struct estimate *live = &builder->live_by_process[process];
    (kind == EVENT_ALLOC ? estimate_add : estimate_subtract)(live, &weight);
    if (live->bytes > profile->process_peaks.items[process].peak.bytes)
        profile->process_peaks.items[process].peak = *live;
}

static void count_process_block(void *user_data, uint32_t process, enum event_kind kind,
                                const struct block *block) {
    struct profile_builder *builder = user_data;
    if (!builder->has_filters || selection_accepts_block(&builder->selection, block))
        add_to_process(builder, process, kind, block);
}

/* The general case of count_blocks. */
[[gnu::always_inline]] static inline void count_block_and_notify(void *user_data,
                                                                 enum event_kind kind,
                                                                 const struct block *block,
                                                                 uint64_t time_ns, size_t index) {
    struct profile_builder *builder = user_data;
    if (builder->live_by_process)
        add_to_process(builder, builder->run_process, kind, block);
    count_block(builder, kind, block, time_ns, index);
    if (builder->observer)
        notify_observer(builder, kind, block, time_ns);
}

static size_t count_blocks(struct replay_consumer *consumer, const struct block_run *run) {
    struct profile_builder *builder = (struct profile_builder *)consumer;
    const struct replay *replay = &builder->selection.replay;
    builder->run_process = run->process;
    if (builder->finds_peak)
        live_series_update(&replay->inputs->live_series, builder->aggregator, run->time_ns,
                           replay->position, replay->end_ns);
    aggregator_advance_time(builder->aggregator, run->time_ns);
    if (builder->observer || builder->live_by_process)
        return replay_accepted_blocks(run, builder, builder->has_filters ? accepts_block : nullptr,
                                      count_block_and_notify);
    if (builder->has_filters)
        return replay_accepted_blocks(run, builder, accepts_block, count_block);
    return replay->inputs->options.omits_histograms
               ? replay_blocks(run, builder, count_block_without_histograms)
               : replay_blocks(run, builder, count_block);
}

static void record_heap_resident(struct process *process, const struct memory_usage *usage) {
    uint64_t other_bytes =
        usage->resident_files + usage->resident_profiler + usage->resident_mapped;
    if (usage->resident > other_bytes + process->max_heap_resident_bytes)
        process->max_heap_resident_bytes = usage->resident - other_bytes;
}

static void count_event(struct sink *sink, const struct event *event) {
    struct profile_builder *builder = (struct profile_builder *)sink;
    aggregator_advance_time(builder->aggregator, event->time_ns);
    if (event->kind <= EVENT_FREE)
        count_block(builder, event->kind, &event->block, event->time_ns, SINGLE_EVENT_INDEX);
    else
        aggregator_record_event(builder->aggregator, event);
    struct model *model = builder->aggregator->profile.model;
    if (event->kind == EVENT_USAGE)
        record_heap_resident(&model->processes.items[model->threads.items[event->thread].process],
                             &event->usage);
    if (builder->observer && event->kind <= EVENT_PROMOTE)
        notify_observer(builder, event->kind, &event->block, event->time_ns);
}

static void count_unfreed(struct replay_consumer *consumer, const struct block *block,
                          uint64_t end_ns) {
    struct profile_builder *builder = (struct profile_builder *)consumer;
    aggregator_advance_time(builder->aggregator, end_ns);
    struct profile *profile = &builder->aggregator->profile;
    const struct process_input *input = builder->selection.replay.ending_input;
    if (profile->exited_count > 0 && !input->is_running) {
        struct estimate weight =
            estimate_block(block, &profile->model->contexts.items[block->context_id]);
        if (counts_in_total(builder->aggregator, block->context_id))
            estimate_add(&profile->exited_live, &weight);
        aggregator_discard_block(builder->aggregator, block);
        return;
    }
    history_builder_add_unfreed(&builder->history, input, block, end_ns);
    aggregator_record_unfreed(builder->aggregator, block);
    resident_builder_add_block(&builder->resident, input, block);
}

struct totals_target {
    struct aggregator *aggregator;
    unsigned peaks;
    struct estimate own_peak;
};

static void add_totals(void *user_data, uint32_t context_id,
                       const struct allocation_stats *totals) {
    struct totals_target *target = user_data;
    if (counts_in_total(target->aggregator, context_id))
        estimate_add(&target->own_peak, &totals->peak);
    aggregator_add_totals(target->aggregator, context_id, totals, target->peaks);
}

static void end_process(struct replay_consumer *consumer, const struct process_input *input) {
    struct profile_builder *builder = (struct profile_builder *)consumer;
    const struct replay *replay = &builder->selection.replay;
    struct profile *profile = &builder->aggregator->profile;
    uint64_t end_ns = input->offset_ns + profile->model->processes.items[input->process].end_ns;
    profile->complete &= input->complete;
    profile->end_ns = end_ns > profile->end_ns ? end_ns : profile->end_ns;
    aggregator_advance_time(builder->aggregator, end_ns);
    resident_builder_end_process(&builder->resident, input);
    aggregator_end_process(builder->aggregator, input->process);
    const struct checkpoint_plan *plan = &builder->plans[input - replay->inputs->processes.items];
    struct process_peak *own = &profile->process_peaks.items[input->process];
    own->is_known = plan->capabilities & CAPABILITY_PEAK;
    if (!input_is_checkpoint(input) && !input_is_rotated(input))
        return;
    struct profile *overview = memory_allocate(sizeof *overview);
    checkpoint_plan_read_overview(plan, overview);
    record_heap_resident(&profile->model->processes.items[input->process],
                         &overview->usage_at_max_resident);
    if (!profile->residents.items[input->process].usage.resident)
        profile->residents.items[input->process].usage = overview->last_usage;
    overview->peak_ns = round_down_to_tick(overview->peak_ns);
    unsigned peaks =
        aggregator_add_overview(builder->aggregator, overview, input->offset_ns, replay->end_ns);
    struct totals_target target = {builder->aggregator, peaks};
    checkpoint_plan_read_totals(plan, add_totals, &target);
    if (input_is_rotated(input) ? target.own_peak.bytes >= own->peak.bytes
                                : plan->use != USE_UNFREED)
        own->peak = target.own_peak;
    overview_free(overview);
    memory_free(overview);
}

/* Totals cannot be ordered against the events of a concurrent process, so the peak is unknown. */
static bool has_overlapping_totals(const struct profile_builder *builder) {
    const struct replay *replay = &builder->selection.replay;
    uint64_t busy_until_ns = 0;
    uint64_t totals_until_ns = 0;
    for (size_t i = 0; i < replay->inputs->processes.count; i++) {
        const struct process_input *input = &replay->inputs->processes.items[i];
        if (!input->section || !replay_selects_input(replay, input))
            continue;
        bool has_totals = (input_is_checkpoint(input) || input_is_rotated(input)) &&
                          builder->plans[i].use < USE_UNFREED;
        if (input->offset_ns < (has_totals ? busy_until_ns : totals_until_ns))
            return true;
        uint64_t end_ns = input->offset_ns + input->section->end_ns;
        end_ns = input->last_fork_ns > end_ns ? input->last_fork_ns : end_ns;
        end_ns = input->capabilities & CAPABILITY_TIMES ? end_ns : UINT64_MAX;
        busy_until_ns = end_ns > busy_until_ns ? end_ns : busy_until_ns;
        totals_until_ns = has_totals && end_ns > totals_until_ns ? end_ns : totals_until_ns;
    }
    return false;
}

static bool plan_rotated_input(struct profile_builder *builder, size_t index, struct error *error) {
    const struct process_input *input = &builder->selection.replay.inputs->processes.items[index];
    struct profile *profile = &builder->aggregator->profile;
    struct checkpoint_plan *plan = &builder->plans[index];
    if (!checkpoint_plan_init_rotated(plan, input, &builder->selection, builder->observer, error))
        return false;
    builder->uses_overview[index] = plan->use <= USE_MAPPINGS;
    profile->omits_dropped_blocks |= plan->omits_dropped_blocks;
    if (input_get_events_start(input) > profile->events_since_ns)
        profile->events_since_ns = input_get_events_start(input);
    return true;
}

static bool plan_inputs(struct profile_builder *builder, struct error *error) {
    const struct replay *replay = &builder->selection.replay;
    struct profile *profile = &builder->aggregator->profile;
    profile->capabilities = NATIVE_CAPABILITIES;
    for (size_t i = 0; i < replay->inputs->processes.count; i++) {
        const struct process_input *input = &replay->inputs->processes.items[i];
        struct checkpoint_plan *plan = &builder->plans[i];
        if (!replay_selects_input(replay, input))
            continue;
        *plan = (struct checkpoint_plan){.capabilities = input->capabilities, .has_timeline = true};
        if (input_is_checkpoint(input)) {
            if (!checkpoint_plan_init(plan, input, &builder->selection.filter, error))
                return false;
            if (plan->use != USE_UNFREED)
                aggregator_expect_totals(builder->aggregator, input->process);
        } else if (input_is_rotated(input) && !plan_rotated_input(builder, i, error)) {
            return false;
        }
        profile->capabilities &= plan->capabilities | CAPABILITY_CLASSES;
        profile->capabilities |= plan->capabilities & CAPABILITY_CLASSES;
        profile->limitation = profile->limitation ? profile->limitation : plan->limitation;
        builder->has_timeline &= plan->has_timeline;
    }
    if (profile->capabilities & CAPABILITY_PEAK && has_overlapping_totals(builder)) {
        profile->capabilities &= ~CAPABILITY_PEAK;
        profile->limitation =
            profile->events_since_ns
                ? "of the events that a size limit dropped, each process records only its own "
                  "peak; "
                  "choose one with --process, or add --freed with a range that has events"
                : "each live-mode trace or snapshot records only its own peak, and these overlap; "
                  "choose one with --process, or record streams";
    }
    return true;
}

/* Sets what `live` stands for: the running processes, or the snapshots nearest to --live-at. */
static void classify_processes(struct profile *profile, const struct selection *selection) {
    const struct inputs *inputs = selection->replay.inputs;
    const struct query *query = selection->filter.query;
    struct range *times_ns = &profile->snapshot_times_ns;
    size_t selected_count = 0;
    for (size_t i = 0; i < inputs->processes.count; i++) {
        const struct process_input *input = &inputs->processes.items[i];
        if (!replay_selects_input(&selection->replay, input))
            continue;
        selected_count++;
        profile->running_count += input->is_running;
        profile->has_series |= input_is_series(input);
        if (input->substitute && input_was_running_at(input, input->substitute_ns)) {
            uint64_t time_ns = series_get_time(input, input->substitute);
            times_ns->low = times_ns->high ? MIN(times_ns->low, time_ns) : time_ns;
            times_ns->high = MAX(times_ns->high, time_ns);
        }
    }
    /* A leak is one whether or not its process has exited. */
    if (profile->running_count > 0 && query->reach == REACH_ANY && !times_ns->high)
        profile->exited_count = selected_count - profile->running_count;
}

/* Finding the peak's position slows a replay slightly, and saves --live-at peak a replay. The same
 * replay fills the series for previews. Later ones may be interrupted, so none refills it. */
static bool should_find_peak(const struct profile_builder *builder, const struct inputs *inputs) {
    bool eligible = inputs->options.expect_many_queries && inputs->event_count == 0 &&
                    !builder->observer && !builder->has_filters &&
                    !builder->aggregator->mapped_in_total;
    for (size_t i = 0; i < inputs->processes.count; i++)
        eligible &= !input_is_checkpoint(&inputs->processes.items[i]) &&
                    !input_is_rotated(&inputs->processes.items[i]);
    return eligible;
}

/* Symbolizes during the replay, unless a filter, observer or importer may use names meanwhile. */
static bool replay_and_resolve(struct profile_builder *builder, struct error *error) {
    struct inputs *inputs = builder->selection.replay.inputs;
    if (!builder->has_filters && !builder->observer && inputs->processes.items->section)
        background_resolver_start(&inputs->background_resolver, inputs->model);
    bool succeeded = selection_run(&builder->selection, &builder->consumer, error);
    background_resolver_join(&inputs->background_resolver);
    return succeeded;
}

static struct profile *build_profile(struct inputs *inputs, const struct query *query,
                                     struct block_observer *observer, struct error *error) {
    struct profile_builder builder = {{{count_event}, count_unfreed, end_process, count_blocks},
                                      .observer = observer,
                                      .has_timeline = true};
    struct profile *profile = nullptr;
    if (selection_prepare(&builder.selection, inputs, query, false, error)) {
        builder.selection.replay.in_order |= observer != nullptr;
        if (observer) /* it sees the order of allocations, which a summary lacks */
            builder.selection.replay.period.low = builder.selection.filter.query->allocated_ns.low;
        builder.aggregator =
            aggregator_new(inputs->model, builder.selection.filter.mapped_in_total);
        builder.plans = memory_allocate(inputs->processes.count * sizeof *builder.plans);
        builder.selection.replay.uses_overview = builder.uses_overview =
            memory_allocate(inputs->processes.count * sizeof(bool));
        builder.aggregator->profile.complete = true;
        builder.resident.aggregator = builder.aggregator;
        builder.has_filters = query_has_filters(builder.selection.filter.query);
        if ((builder.finds_peak = should_find_peak(&builder, inputs)))
            live_series_free(&inputs->live_series);
        array_extend(&builder.aggregator->profile.process_peaks, inputs->model->processes.count);
        if (inputs->processes.count > 1) {
            builder.live_by_process =
                memory_allocate(inputs->model->processes.count * sizeof(struct estimate));
            builder.selection.replay.on_process_block = count_process_block;
            builder.selection.replay.user_data = &builder;
        }
        classify_processes(&builder.aggregator->profile, &builder.selection);
        history_builder_start(&builder.history, builder.aggregator, &builder.selection);
        if (plan_inputs(&builder, error) && replay_and_resolve(&builder, error)) {
            history_builder_finish(&builder.history);
            profile = &builder.aggregator->profile;
        } else {
            profile_free(&builder.aggregator->profile);
        }
    }
    selection_free(&builder.selection);
    memory_free(builder.plans);
    memory_free(builder.uses_overview);
    memory_free(builder.live_by_process);
    resident_builder_finish(&builder.resident, profile);
    if (!profile)
        return nullptr;
    if (builder.finds_peak) {
        inputs->positions.peak_position = builder.peak_position;
        inputs->event_count = builder.selection.replay.position;
    }
    if (!(profile->capabilities & CAPABILITY_PEAK))
        aggregator_clear_peak(builder.aggregator);
    aggregator_get_profile(builder.aggregator);
    if (inputs->processes.count == 1)
        profile->process_peaks.items[inputs->processes.items->process].peak = profile->total.peak;
    profile->start_ns = inputs->start_ns;
    profile->defects = &inputs->defects;
    if (!builder.has_timeline)
        profile->timeline.count = 0;
    model_resolve_frames(inputs->model);
    return profile;
}

/* Returns an array indexed by stack id, which the caller frees. */
static bool *find_truncated_stacks(const struct model *model) {
    bool *is_truncated = memory_allocate(model->nodes.count);
    for (size_t id = 1; id < model->nodes.count; id++) {
        struct node node = model->nodes.items[id];
        is_truncated[id] =
            is_truncated[node.parent] || model->frames.items[node.frame].kind == FRAME_TRUNCATED;
    }
    return is_truncated;
}

/* A forbidden function may be among the outer frames that a truncated stack lacks. */
static void measure_kept_truncated(const struct model *model, struct profile *profile) {
    bool *is_truncated = find_truncated_stacks(model);
    struct allocation_stats stats;
    for (uint32_t id = 1; id < model->contexts.count; id++)
        if (is_truncated[model->contexts.items[id].stack] && profile_get_stats(profile, id, &stats))
            stats_add(&profile->kept_truncated, &stats);
    memory_free(is_truncated);
}

/* A required function may be among the outer frames that a truncated stack lacks. Only if the
 * filter rejects such a stack does this replay the inputs again, without --require. */
static void measure_rejected_truncated(struct inputs *inputs, const struct query *query,
                                       struct profile *profile) {
    struct model *model = inputs->model;
    struct query relaxed = *query;
    relaxed.require = (name_list){};
    struct filter filter;
    filter_init(&filter, query, model);
    bool *is_truncated = find_truncated_stacks(model);
    struct profile *all = nullptr;
    struct allocation_stats stats, *sum = &profile->rejected_truncated;
    for (uint32_t id = 1, count = (uint32_t)model->contexts.count; id < count; id++) {
        if (!is_truncated[model->contexts.items[id].stack] || filter_accepts_context(&filter, id))
            continue;
        if (!all) {
            /* The cache of filter results is keyed by the string, which `relaxed` shares. */
            inputs->cached_results.filter = 0;
            all = build_profile(inputs, &relaxed, nullptr, &(struct error){});
            inputs->cached_results.filter = 0;
        }
        if (!all)
            break;
        if (profile_get_stats(all, id, &stats))
            stats_add(sum, &stats);
    }
    bool has_smaller_peak = all && (all->capabilities & CAPABILITY_PEAK) &&
                            all->total.peak.bytes < sum->allocated.bytes;
    sum->peak = has_smaller_peak ? all->total.peak : sum->allocated;
    profile_free(all);
    memory_free(is_truncated);
    filter_free(&filter);
}

struct profile *inputs_build_profile_with_observer(struct inputs *inputs, const struct query *query,
                                                   struct block_observer *observer,
                                                   struct error *error) {
    struct profile *profile = build_profile(inputs, query, observer, error);
    if (profile && query->require.count > 0)
        measure_rejected_truncated(inputs, query, profile);
    if (profile && query->forbid.count > 0)
        measure_kept_truncated(inputs->model, profile);
    return profile;
}

struct profile *inputs_build_profile(struct inputs *inputs, const struct query *query,
                                     struct error *error) {
    return inputs_build_profile_with_observer(inputs, query, nullptr, error);
}

bool query_selects_only_contexts(const struct query *query) {
    return query_has_filters(query) && !query_needs_blocks(query) && !query->sources &&
           !query->processes.count;
}

struct profile *inputs_build_preview(struct inputs *inputs, const struct profile *unfiltered,
                                     const struct query *query) {
    /* A shorter replay takes about as long as drawing its result. */
    enum { MIN_EVENT_COUNT = 8 * 1000 * 1000 };
    bool is_possible = inputs->event_count >= MIN_EVENT_COUNT &&
                       inputs->live_series.instants.count > 0 &&
                       unfiltered->capabilities == NATIVE_CAPABILITIES;
    for (size_t i = 0; i < inputs->processes.count; i++)
        is_possible &= !inputs->model->processes.items[inputs->processes.items[i].process].filter;
    if (!is_possible)
        return nullptr;
    struct filter filter;
    filter_init(&filter, query, inputs->model);
    struct profile *preview = live_series_build_preview(&inputs->live_series, unfiltered, &filter);
    filter_free(&filter);
    return preview;
}

struct forwarder {
    struct replay_consumer consumer;
    struct sink *sink;
};

static void forward_event(struct sink *sink, const struct event *event) {
    sink_accept(((struct forwarder *)sink)->sink, event);
}

bool inputs_replay(struct inputs *inputs, const struct query *query, bool resolve_first,
                   struct sink *sink, struct error *error) {
    struct selection selection;
    bool succeeded = selection_prepare(&selection, inputs, query, true, error);
    for (size_t i = 0; succeeded && i < inputs->processes.count; i++) {
        const struct process_input *input = &inputs->processes.items[i];
        struct checkpoint_plan plan;
        if (input_is_checkpoint(input) && replay_selects_input(&selection.replay, input))
            succeeded = checkpoint_plan_init(&plan, input, &selection.filter, error);
        if (replay_selects_input(&selection.replay, input) &&
            selection_needs_dropped_blocks(&selection, input))
            inputs_warn(inputs,
                        "%s: its size limit dropped the events before %s, except for the "
                        "allocations of the blocks that were then live",
                        input->file->public.name,
                        format_duration(input_get_events_start(input)).text);
    }
    if (succeeded && resolve_first)
        model_resolve_frames(inputs->model);
    succeeded =
        succeeded &&
        selection_run(&selection, &(struct forwarder){{{forward_event}}, sink}.consumer, error);
    selection_free(&selection);
    return succeeded;
}
