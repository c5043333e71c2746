/* The aggregator's slow paths: weighted blocks, unfreed blocks, the timeline and other events. */
#include "shared/pipeline/aggregator.h"

#include <string.h>

struct aggregator *aggregator_new(struct model *model, bool mapped_in_total) {
    struct aggregator *aggregator = memory_allocate(sizeof *aggregator);
    aggregator->profile.model = model;
    aggregator->mapped_in_total = mapped_in_total;
    aggregator->step_ns = aggregator->step_end_ns = TICK_NS;
    array_reserve(&aggregator->points, TIMELINE_POINTS);
    array_extend(&aggregator->points, 1);
    array_reserve(&aggregator->rows, model->contexts.count);
    return aggregator;
}

static struct aggregated_process *get_process(struct aggregator *aggregator, uint32_t thread) {
    uint32_t process = aggregator->profile.model->threads.items[thread].process;
    array_extend(&aggregator->processes, (size_t)process + 1);
    return &aggregator->processes.items[process];
}

struct counter_row *aggregator_get_row(struct aggregator *aggregator, uint32_t context_id) {
    array_extend(&aggregator->rows, (size_t)context_id + 1);
    struct counter_row *row = &aggregator->rows.items[context_id];
    if (!row->kind) {
        const struct allocation_context *context =
            &aggregator->profile.model->contexts.items[context_id];
        row->kind =
            ROW_INITIALIZED | (context->rate_bytes != 1 ? ROW_ESTIMATED : 0) |
            (context->source == SOURCE_MMAP && !aggregator->mapped_in_total ? ROW_MAPPED : 0) |
            (context->flags ? ROW_UNCOUNTED : 0) |
            (get_process(aggregator, context->thread)->has_totals ? ROW_HAS_TOTALS : 0);
    }
    return row;
}

struct estimated_counters *aggregator_get_estimated(struct aggregator *aggregator,
                                                    struct counter_row *row, uint32_t epoch) {
    if (!row->estimate) {
        row->estimate = aggregator->estimates.count + 1;
        array_extend(&aggregator->estimates, aggregator->estimates.count + 1);
    }
    struct estimated_counters *estimate = &aggregator->estimates.items[row->estimate - 1];
    if (estimate->epoch != epoch) {
        estimate->epoch = epoch;
        estimate->peak = estimate->live;
    }
    return estimate;
}

struct extra_counters *aggregator_get_extra(struct aggregator *aggregator, size_t key) {
    array_extend(&aggregator->extra_ids, key + 1);
    if (!aggregator->extra_ids.items[key]) {
        array_extend(&aggregator->extras, aggregator->extras.count + 1);
        aggregator->extra_ids.items[key] = (uint32_t)aggregator->extras.count;
    }
    return &aggregator->extras.items[aggregator->extra_ids.items[key] - 1];
}

/* --- Blocks --- */

enum counter_change { ALLOCATED = 1, BECOMES_LIVE = 2, ENDS_LIVE = 4, SHORT_LIVED = 8 };

struct counter_update {
    struct counter_row *row, *size_row; /* mappings have no size classes */
    struct peak_counter *counter;
    struct estimate weight;
    uint64_t size;
};

/* Computing a weight takes a chain of divisions, and few sizes are common. */
static struct estimate get_weight(struct aggregator *aggregator, const struct block *block) {
    const struct allocation_context *context =
        &aggregator->profile.model->contexts.items[block->context_id];
    if (context->rate_bytes <= 1)
        return estimate_block(block, context);
    struct cached_weight *cached =
        &aggregator->weights[hash_integer(block->size) >> (32 - WEIGHT_CACHE_BITS)];
    if (cached->size != block->size || cached->rate_bytes != context->rate_bytes)
        *cached = (struct cached_weight){block->size, context->rate_bytes,
                                         estimate_sampled_block(block, context)};
    return cached->weight;
}

static struct counter_update prepare_update(struct aggregator *aggregator,
                                            const struct block *block) {
    struct counter_row *row = aggregator_get_row(aggregator, block->context_id);
    struct estimate weight = get_weight(aggregator, block);
    if (row->kind & ROW_MAPPED)
        return (struct counter_update){row, nullptr, &aggregator->mapped, weight, block->size};
    struct counter_row *size_row = &aggregator->sizes[get_histogram_bucket(block->size)];
    return (struct counter_update){row, size_row, &aggregator->heap, weight, block->size};
}

static void update_row(struct aggregator *aggregator, const struct counter_update *update,
                       struct counter_row *row, unsigned changes) {
    if (update->row->kind & ROW_ESTIMATED) {
        struct estimated_counters *estimate =
            aggregator_get_estimated(aggregator, row, update->counter->epoch);
        if (changes & ALLOCATED)
            estimate_add(&estimate->allocated, &update->weight);
        if (changes & BECOMES_LIVE)
            estimate_add(&estimate->live, &update->weight);
        if (changes & ENDS_LIVE)
            estimate_subtract(&estimate->live, &update->weight);
        if (changes & SHORT_LIVED)
            estimate_add(&estimate->short_lived, &update->weight);
        return;
    }
    exact_sum delta = {update->size, 1};
    exact_sum none = {0, 0};
    row_add(row_enter_epoch(row, update->counter->epoch), changes & ALLOCATED ? delta : none,
            changes & SHORT_LIVED ? delta : none,
            (changes & BECOMES_LIVE ? delta : none) - (changes & ENDS_LIVE ? delta : none));
}

static void apply_update(struct aggregator *aggregator, const struct counter_update *update,
                         unsigned changes) {
    update_row(aggregator, update, update->row, changes);
    if (update->size_row)
        update_row(aggregator, update, update->size_row, changes);
    if (changes & ENDS_LIVE)
        update->counter->live_bytes -= update->weight.bytes;
}

bool aggregator_alloc_slow_path(struct aggregator *aggregator, uint32_t context_id, uint64_t size,
                                double weight_bytes, uint64_t time_ns) {
    struct block block = {.size = size, .weight_bytes = weight_bytes, .context_id = context_id};
    struct counter_update update = prepare_update(aggregator, &block);
    if (update.row->kind & ROW_HAS_TOTALS)
        return false;
    apply_update(aggregator, &update,
                 update.row->kind & ROW_UNCOUNTED ? BECOMES_LIVE : BECOMES_LIVE | ALLOCATED);
    return peak_counter_add(update.counter, update.weight.bytes, time_ns) &&
           update.counter == &aggregator->heap;
}

static void record_block_end(struct aggregator *aggregator, const struct block *block,
                             uint64_t lifetime_ns, unsigned changes) {
    struct counter_update update = prepare_update(aggregator, block);
    if (update.row->kind & ROW_HAS_TOTALS)
        return;
    /* The lifetime of a block that was allocated elsewhere is unknown. */
    if (!(update.row->kind & ROW_UNCOUNTED)) {
        changes |= lifetime_ns <= SHORT_LIVED_NS ? SHORT_LIVED : 0;
        if (update.size_row)
            estimate_add(&aggregator->estimated_lifetimes[get_histogram_bucket(lifetime_ns)],
                         &update.weight);
    }
    apply_update(aggregator, &update, changes);
}

void aggregator_free_slow_path(struct aggregator *aggregator, uint32_t context_id, uint64_t size,
                               double weight_bytes, uint64_t lifetime_ns) {
    struct block block = {.size = size, .weight_bytes = weight_bytes, .context_id = context_id};
    record_block_end(aggregator, &block, lifetime_ns, ENDS_LIVE);
}

void aggregator_record_lifetime(struct aggregator *aggregator, const struct block *block,
                                uint64_t time_ns) {
    record_block_end(aggregator, block, time_ns - block->allocation_time_ns, 0);
}

void aggregator_discard_block(struct aggregator *aggregator, const struct block *block) {
    struct counter_update update = prepare_update(aggregator, block);
    if (!(update.row->kind & ROW_HAS_TOTALS))
        apply_update(aggregator, &update, ENDS_LIVE);
}

void aggregator_record_unfreed(struct aggregator *aggregator, const struct block *block) {
    struct counter_update update = prepare_update(aggregator, block);
    if (!(update.row->kind & ROW_HAS_TOTALS))
        apply_update(aggregator, &update, ENDS_LIVE);
    size_t keys[] = {HISTOGRAM_BUCKETS + (size_t)block->context_id,
                     get_histogram_bucket(block->size)};
    for (size_t i = 0; i < (update.size_row ? 2U : 1U); i++)
        estimate_add(&aggregator_get_extra(aggregator, keys[i])->unfreed, &update.weight);
}

/* --- The timeline --- */

void aggregator_advance_timeline(struct aggregator *aggregator, uint64_t time_ns) {
    struct timeline_point *points = aggregator->points.items;
    array_last(&aggregator->points).live_bytes = aggregator->heap.step_max_bytes;
    array_last(&aggregator->points).mapped_bytes = aggregator->mapped.step_max_bytes;
    struct timeline_point idle = {0, aggregator->heap.live_bytes, aggregator->mapped.live_bytes,
                                  aggregator->usage};
    for (; time_ns / aggregator->step_ns >= TIMELINE_POINTS; aggregator->step_ns *= 2) {
        for (size_t i = 0; i < aggregator->points.count; i += 2) {
            points[i / 2] = points[i];
            timeline_point_merge_max(&points[i / 2],
                                     i + 1 < aggregator->points.count ? &points[i + 1] : &idle);
        }
        aggregator->points.count = (aggregator->points.count + 1) / 2;
    }
    while (aggregator->points.count <= time_ns / aggregator->step_ns)
        array_push(&aggregator->points, idle);
    aggregator->heap.step_max_bytes = array_last(&aggregator->points).live_bytes;
    aggregator->mapped.step_max_bytes = array_last(&aggregator->points).mapped_bytes;
    aggregator->step_end_ns = aggregator->points.count * aggregator->step_ns;
    struct aggregator_timer *timer = aggregator->timer;
    if (timer && time_ns >= timer->due_ns)
        timer->expire(timer, time_ns);
    if (timer && timer->due_ns < aggregator->step_end_ns)
        aggregator->step_end_ns = timer->due_ns;
}

static void replace_usage(struct aggregator *aggregator, struct memory_usage *previous,
                          const struct memory_usage *current) {
    memory_usage_add(&aggregator->usage, current, 1);
    memory_usage_add(&aggregator->usage, previous, -1);
    *previous = *current;
}

static void record_usage(struct aggregator *aggregator, const struct event *event) {
    struct profile *profile = &aggregator->profile;
    replace_usage(aggregator, &get_process(aggregator, event->thread)->usage, &event->usage);
    timeline_point_merge_max(&array_last(&aggregator->points),
                             &(struct timeline_point){.usage = aggregator->usage});
    profile_update_resident_sample(profile, &aggregator->usage, aggregator->heap.live_bytes,
                                   aggregator->mapped.live_bytes, event->time_ns);
}

void aggregator_end_process(struct aggregator *aggregator, uint32_t process) {
    if (process < aggregator->processes.count)
        replace_usage(aggregator, &aggregator->processes.items[process].usage,
                      &(struct memory_usage){});
}

/* --- Other events --- */

static void add_annotation(struct profile *profile, const struct event *event) {
    if (profile->annotations.count == ANNOTATION_LIMIT) {
        /* Drops many at once, so that the cost of the memmove is amortized over many marks. */
        struct timeline_annotation *latest = profile->annotations.items + ANNOTATION_LIMIT / 2;
        memmove(latest, latest + ANNOTATION_LIMIT / 8, ANNOTATION_LIMIT * 3 / 8 * sizeof *latest);
        profile->annotations.count -= ANNOTATION_LIMIT / 8;
        profile->annotations_dropped = true;
    }
    bool is_mark = event->kind == EVENT_MARK;
    array_push(&profile->annotations,
               (struct timeline_annotation){
                   event->time_ns, profile->model->threads.items[event->thread].process,
                   is_mark ? event->text : 0, is_mark ? 0 : event->number});
}

void aggregator_record_span(struct aggregator *aggregator, const struct event *end) {
    size_t key = HISTOGRAM_BUCKETS + (size_t)end->span.context_id;
    if (key >= aggregator->extra_ids.count || !aggregator->extra_ids.items[key]) {
        aggregator_get_row(aggregator, end->span.context_id);
        aggregator_get_extra(aggregator, key);
    }
    struct extra_counters *extras = &aggregator->extras.items[aggregator->extra_ids.items[key] - 1];
    extras->span_count++;
    extras->span_self_ns += end->span.self_ns;
}

void aggregator_record_event(struct aggregator *aggregator, const struct event *event) {
    struct profile *profile = &aggregator->profile;
    aggregator_advance_time(aggregator, event->time_ns);
    switch (event->kind) {
    case EVENT_USAGE:
        record_usage(aggregator, event);
        break;
    case EVENT_MARK:
    case EVENT_SNAPSHOT:
        add_annotation(profile, event);
        break;
    case EVENT_SPAN_END:
        aggregator_record_span(aggregator, event);
        break;
    case EVENT_MISUSE:
        if (event->number < MISUSE_COUNT)
            profile->misuses[event->number]++;
        break;
    case EVENT_LOSS:
        profile->lost_events += event->number;
        break;
    case EVENT_GRAPH:
        profile->has_graph = true;
        break;
    default:
        break;
    }
}
