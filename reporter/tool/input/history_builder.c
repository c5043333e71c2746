#include "tool/input/history_builder.h"

#include "tool/input/snapshot_series.h"

#include <sys/param.h>

enum { LAST_POINT = HISTORY_POINTS - 1, MIN_SNAPSHOTS = 3 };

/* The time from each point to the end, relative to the first point's. Uneven steps find a leak that
 * starts late, and cannot alias with a periodic workload. */
static const double point_ages[HISTORY_POINTS] = {
    1, 0.86, 0.72, 0.58, 0.46, 0.37, 0.29, 0.22, 0.16, 0.115, 0.08, 0.056, 0.038, 0.025, 0.014, 0};

/* The first eighth of a run or process is its start-up, during which every heap grows. */
static uint64_t get_startup_end(uint64_t start_ns, uint64_t end_ns) {
    return start_ns + (MAX(start_ns, end_ns) - start_ns) / 8;
}

static void set_times(struct history_table *table, uint64_t first_ns, uint64_t end_ns) {
    for (size_t i = 0; i < HISTORY_POINTS; i++)
        table->times_ns[i] =
            end_ns - (uint64_t)(point_ages[i] * (double)(end_ns - MIN(first_ns, end_ns)));
}

static struct history_row *get_row(struct history_table *table, size_t key) {
    array_extend(&table->row_ids, key + 1);
    if (!table->row_ids.items[key]) {
        array_extend(&table->rows, table->rows.count + 1);
        table->row_ids.items[key] = (uint32_t)table->rows.count;
    }
    return &table->rows.items[table->row_ids.items[key] - 1];
}

static bool is_mapping(const struct history_builder *builder, const struct block *block) {
    return !builder->aggregator->mapped_in_total &&
           builder->aggregator->profile.model->contexts.items[block->context_id].source ==
               SOURCE_MMAP;
}

static double get_bytes(const struct history_builder *builder, const struct block *block) {
    const struct model *model = builder->aggregator->profile.model;
    return estimate_block(block, &model->contexts.items[block->context_id]).bytes;
}

/* Adds `block` to the points from `first` to `last` of its context and its size class. */
static void add_block(const struct history_builder *builder, struct history_table *table,
                      const struct block *block, size_t first, size_t last) {
    double bytes = get_bytes(builder, block);
    size_t keys[] = {HISTOGRAM_BUCKETS + (size_t)block->context_id,
                     get_histogram_bucket(block->size)};
    for (size_t i = 0; i < (is_mapping(builder, block) ? 1U : 2U); i++) {
        struct history_row *row = get_row(table, keys[i]);
        for (size_t point = first; point <= last; point++)
            row->bytes[point] += bytes;
    }
}

static void sample_live_bytes(struct aggregator_timer *timer, uint64_t time_ns) {
    struct history_builder *builder = (struct history_builder *)timer;
    struct aggregator *aggregator = builder->aggregator;
    struct history_table *table = &aggregator->profile.history.measured;
    size_t first = builder->next_point;
    while (builder->next_point < LAST_POINT && table->times_ns[builder->next_point] <= time_ns)
        builder->next_point++;
    timer->due_ns =
        builder->next_point < LAST_POINT ? table->times_ns[builder->next_point] : UINT64_MAX;
    for (size_t key = 0; key < HISTOGRAM_BUCKETS + aggregator->rows.count; key++) {
        double bytes = aggregator_get_running_bytes(aggregator, key);
        for (size_t point = first; bytes > 0 && point < builder->next_point; point++)
            get_row(table, key)->bytes[point] += bytes;
    }
}

static bool has_measurable_series(const struct process_input *input) {
    return input_has_only_totals(input) && input->snapshots.count >= MIN_SNAPSHOTS;
}

static bool is_filtered_by_time(const struct query *query) {
    struct query rest = *query;
    rest.size_bytes = (struct range){0, UINT64_MAX};
    return query_needs_blocks(&rest);
}

void history_builder_start(struct history_builder *builder, struct aggregator *aggregator,
                           struct selection *selection) {
    *builder = (struct history_builder){{sample_live_bytes}, aggregator, selection, UINT64_MAX};
    struct live_history *history = &aggregator->profile.history;
    history->selects_by_time = is_filtered_by_time(selection->filter.query);
    const struct inputs *inputs = selection->replay.inputs;
    const struct process_input *series = nullptr; /* the one with the most snapshots */
    uint64_t first_ns = 0, end_ns = 0;
    for (size_t i = 0; i < inputs->processes.count; i++) {
        const struct process_input *input = &inputs->processes.items[i];
        if (!replay_selects_input(&selection->replay, input))
            continue;
        builder->start_ns = MIN(builder->start_ns, input->offset_ns);
        if (!input->section) /* its duration is known only after the replay */
            return;
        end_ns = MAX(end_ns, input->offset_ns + input->section->end_ns);
        history->selects_by_time |=
            input->section->head.flags &
            (input_is_checkpoint(input) ? SECTION_UNFREED_ONLY : SECTION_FILTERED);
        if (input_is_rotated(input))
            first_ns = MAX(first_ns, input_get_events_start(input));
        if (has_measurable_series(input) &&
            (!series || input->snapshots.count > series->snapshots.count))
            series = input;
    }
    if (history->selects_by_time || end_ns == 0)
        return;
    if (series)
        first_ns = MAX(first_ns, series_get_time(series, series->snapshots.items[0]));
    uint64_t startup_end_ns = get_startup_end(builder->start_ns, end_ns);
    history->covers_run = first_ns <= 2 * startup_end_ns - builder->start_ns;
    uint64_t *times_ns = history->measured.times_ns;
    set_times(&history->measured, MAX(first_ns, startup_end_ns), end_ns);
    for (size_t i = 0; series && i < LAST_POINT; i++)
        if (times_ns[i] <= series_get_time(series, series->section))
            times_ns[i] =
                MAX(first_ns, series_get_time(series, series_find_nearest(series, times_ns[i])));
    builder->timer.due_ns = times_ns[0];
    aggregator->timer = &builder->timer;
}

static size_t find_point(const struct history_table *table, uint64_t time_ns) {
    size_t point = 0;
    while (point < LAST_POINT && table->times_ns[point] < time_ns)
        point++;
    return point;
}

void history_builder_add_unfreed(struct history_builder *builder, const struct process_input *input,
                                 const struct block *block, uint64_t end_ns) {
    struct live_history *history = &builder->aggregator->profile.history;
    uint64_t run_end_ns = builder->selection->replay.end_ns;
    /* The exit of a process frees its blocks, unless it is part of the whole tree's shutdown. */
    uint64_t duration_ns = run_end_ns - builder->start_ns;
    if (end_ns < run_end_ns &&
        (run_end_ns - end_ns > duration_ns / 8 || end_ns - input->offset_ns < duration_ns / 2) &&
        !(input_is_checkpoint(input) && run_end_ns - end_ns <= duration_ns / 64))
        return;
    bool is_measured =
        builder->aggregator->timer && (!input_is_checkpoint(input) || has_measurable_series(input));
    if (is_measured)
        add_block(builder, &history->measured, block,
                  input_is_checkpoint(input) ? find_point(&history->measured, end_ns + 1)
                                             : builder->next_point,
                  LAST_POINT);
    if (!history->unfreed.times_ns[LAST_POINT])
        set_times(&history->unfreed, get_startup_end(builder->start_ns, run_end_ns), run_end_ns);
    size_t point = find_point(&history->unfreed, block->allocation_time_ns);
    if (!is_mapping(builder, block))
        history->unfreed_total.bytes[point] += get_bytes(builder, block);
    /* A young worker may have replaced one that is not among the inputs. */
    if (block->allocation_time_ns <= get_startup_end(input->offset_ns, end_ns))
        point = 0;
    add_block(builder, &history->unfreed, block, point, point);
}

struct snapshot_points {
    struct history_builder *builder;
    size_t first, last;
};

static void add_snapshot_block(void *user_data, const struct block *block) {
    const struct snapshot_points *points = user_data;
    struct history_builder *builder = points->builder;
    if (filter_accepts_block(&builder->selection->filter, block))
        add_block(builder, &builder->aggregator->profile.history.measured, block, points->first,
                  points->last);
}

static void add_series(struct history_builder *builder, const struct process_input *input) {
    const struct history_table *table = &builder->aggregator->profile.history.measured;
    uint64_t end_ns =
        input->is_running ? table->times_ns[LAST_POINT] : series_get_time(input, input->section);
    size_t end = find_point(table, end_ns + 1);
    for (size_t first = find_point(table, input->offset_ns), last; first < end; first = last + 1) {
        const struct section *snapshot = series_find_nearest(input, table->times_ns[first]);
        for (last = first;
             last + 1 < end && series_find_nearest(input, table->times_ns[last + 1]) == snapshot;)
            last++;
        series_read_blocks(input, snapshot, add_snapshot_block,
                           &(struct snapshot_points){builder, first, last});
    }
}

void history_builder_finish(struct history_builder *builder) {
    const struct replay *replay = &builder->selection->replay;
    for (size_t i = 0; builder->aggregator->timer && i < replay->inputs->processes.count; i++) {
        const struct process_input *input = &replay->inputs->processes.items[i];
        if (has_measurable_series(input) && replay_selects_input(replay, input))
            add_series(builder, input);
    }
    builder->aggregator->timer = nullptr;
}
