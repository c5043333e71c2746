/* The list of gaps, its effect on a gate, and its renderings. coverage_gaps.c detects the gaps. */
#include "tool/analysis/coverage.h"

#include "tool/support/escape.h"
#include "tool/support/json_output.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_WARNINGS_PER_CAUSE = 3 };

static const char *const gap_kind_names[GAP_KIND_COUNT] = {
    [GAP_UNTRACED_ALLOCATOR] = "untraced_allocator",
    [GAP_UNTRACED_PROCESS] = "untraced_process",
    [GAP_BEFORE_ATTACH] = "before_attach",
    [GAP_INCOMPLETE_TRACE] = "incomplete_trace",
    [GAP_LOST_EVENTS] = "lost_events",
    [GAP_DROPPED_HISTORY] = "dropped_history",
    [GAP_SKIPPED_INPUT] = "skipped_input",
    [GAP_STALE_INPUT] = "stale_input",
    [GAP_UNEXPLAINED_RESIDENT] = "unexplained_resident",
    [GAP_MISSING_GRAPH] = "missing_graph",
    [GAP_INCOMPLETE_GRAPH] = "incomplete_graph",
    [GAP_UNSAMPLED_BLOCKS] = "unsampled_blocks",
    [GAP_UNNAMED_FRAMES] = "unnamed_frames",
    [GAP_TRUNCATED_STACKS] = "truncated_stacks",
    [GAP_MISSING_SCRIPT_FRAMES] = "missing_script_frames",
    [GAP_UNMATCHED_NAME] = "unmatched_name",
};

void coverage_add_gap(struct coverage *coverage, struct coverage_gap gap, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(gap.message, sizeof gap.message, format, arguments);
    va_end(arguments);
    array_push(&coverage->gaps, gap);
}

void coverage_free(struct coverage *coverage) {
    array_free(&coverage->gaps);
}

enum quantity coverage_get_quantity(enum metric metric) {
    return metric == METRIC_LIVE_BYTES || metric == METRIC_LIVE_COUNT ||
                   metric_needs_resident_scan(metric)
               ? QUANTITY_LIVE
           : metric == METRIC_PEAK_BYTES || metric == METRIC_PEAK_COUNT ? QUANTITY_PEAK
                                                                        : QUANTITY_ALLOCATED;
}

static double get_gap_error(const struct coverage_gap *gap, enum quantity quantity,
                            bool counts_blocks, bool too_high) {
    double bound = counts_blocks                                          ? gap->max_count
                   : quantity == QUANTITY_ALLOCATED                       ? gap->max_allocated_bytes
                   : quantity == QUANTITY_LIVE && gap->max_live_bytes > 0 ? gap->max_live_bytes
                                                                          : gap->max_bytes;
    return !((too_high ? gap->too_high : gap->too_low) & quantity) ? 0
           : bound > 0                                             ? bound
                                                                   : INFINITY;
}

double coverage_get_max_error(const struct coverage *coverage, enum quantity quantity,
                              bool counts_blocks, bool too_high) {
    double sum = 0;
    for (size_t i = 0; i < coverage->gaps.count; i++)
        sum += get_gap_error(&coverage->gaps.items[i], quantity, counts_blocks, too_high);
    return sum;
}

/* Whether `base` is an earlier state of the same attachment as `gap`, which is of `coverage`.
 * Blocks from before the attach can only have been freed since, so they hide no growth. */
static bool has_same_attachment(const struct coverage *base, const struct coverage *coverage,
                                const struct coverage_gap *gap) {
    const struct process *process = &coverage->model->processes.items[gap->process];
    for (size_t i = 1; gap->kind == GAP_BEFORE_ATTACH && i < base->model->processes.count; i++)
        if (base->model->processes.items[i].uid == process->uid)
            return base->model->processes.items[i].end_ns <= process->end_ns;
    return false;
}

/* `base` is NULL unless the limit is on growth. */
static const struct coverage_gap *find_decisive_gap(const struct coverage *base,
                                                    const struct coverage *coverage,
                                                    struct gate_limit limit) {
    const struct coverage_gap *largest = nullptr;
    double largest_error = 0, sum = 0;
    for (size_t i = 0; i < coverage->gaps.count; i++) {
        const struct coverage_gap *gap = &coverage->gaps.items[i];
        if (base && has_same_attachment(base, coverage, gap))
            continue;
        double error = get_gap_error(gap, limit.quantity, limit.counts_blocks, false);
        sum += error;
        if (error > largest_error) {
            largest = gap;
            largest_error = error;
        }
    }
    return round(limit.value) <= limit.limit && round(limit.value + sum) > limit.limit ? largest
                                                                                       : nullptr;
}

const struct coverage_gap *coverage_find_decisive_gap(const struct coverage *coverage,
                                                      struct gate_limit limit) {
    return find_decisive_gap(nullptr, coverage, limit);
}

const struct coverage_gap *coverage_find_decisive_growth_gap(const struct coverage *base,
                                                             const struct coverage *current,
                                                             enum metric metric, double growth,
                                                             double headroom) {
    enum quantity quantity = coverage_get_quantity(metric);
    bool counts_blocks = metric_counts_blocks(metric);
    /* Only a baseline that is too high can hide growth. */
    double base_error = 0;
    for (size_t i = 0; i < base->gaps.count; i++) {
        base_error +=
            (1 + growth) * get_gap_error(&base->gaps.items[i], quantity, counts_blocks, true);
        if (base_error > 0 && base_error > headroom)
            return &base->gaps.items[i];
    }
    return find_decisive_gap(base, current,
                             (struct gate_limit){quantity, counts_blocks, base_error, headroom});
}

const struct coverage_gap *coverage_find_baseline_attach_gap(const struct coverage *base,
                                                             enum metric metric, double growth,
                                                             double excess) {
    for (size_t i = 0; i < base->gaps.count; i++) {
        const struct coverage_gap *gap = &base->gaps.items[i];
        double error =
            get_gap_error(gap, coverage_get_quantity(metric), metric_counts_blocks(metric), false);
        if (gap->kind == GAP_BEFORE_ATTACH && error > 0 &&
            (isinf(error) || (excess -= growth * error) <= 0))
            return gap;
    }
    return nullptr;
}

const struct coverage_gap *coverage_find_excess_gap(const struct coverage *coverage,
                                                    enum quantity quantity, bool counts_blocks,
                                                    double excess) {
    for (size_t i = 0; i < coverage->gaps.count; i++) {
        const struct coverage_gap *gap = &coverage->gaps.items[i];
        double error = get_gap_error(gap, quantity, counts_blocks, true);
        if (gap->kind == GAP_TRUNCATED_STACKS && error > 0 && round(excess - error) <= 0)
            return gap;
    }
    return nullptr;
}

static json_t *quantities_to_json(unsigned quantities) {
    static const char *const names[] = {"live", "peak", "allocated", "leaked", "resident"};
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (quantities >> i & 1)
            json_array_append_new(list, json_string(names[i]));
    return list;
}

static json_t *gap_to_json(const struct model *model, const struct coverage_gap *gap) {
    const struct process *process = &model->processes.items[gap->process];
    return json_pack("{ss so? so? so? so so so ss?}", "kind", gap_kind_names[gap->kind], "program",
                     gap->process ? json_make_string(model, process->program) : nullptr, "pid",
                     gap->process ? json_integer(process->pid) : nullptr, "max_bytes",
                     gap->max_bytes > 0 ? json_make_integer(gap->max_bytes) : nullptr, "too_low",
                     quantities_to_json(gap->too_low), "too_high",
                     quantities_to_json(gap->too_high), "message",
                     escape_to_json(gap->message, strlen(gap->message)), "remedy", gap->remedy);
}

/* Returns whether no gap affects a quantity. `input` may be NULL. */
static bool append_gaps(json_t *list, const struct coverage *coverage, const char *input) {
    bool complete = true;
    for (size_t i = 0; i < coverage->gaps.count; i++) {
        const struct coverage_gap *gap = &coverage->gaps.items[i];
        complete &= !gap->too_low && !gap->too_high;
        json_t *object = gap_to_json(coverage->model, gap);
        if (input)
            json_object_set_new(object, "input", json_string(input));
        json_array_append_new(list, object);
    }
    return complete;
}

json_t *coverage_to_json(const struct coverage *coverage) {
    json_t *gaps = json_array();
    return json_pack("{sb so}", "complete", append_gaps(gaps, coverage, nullptr), "gaps", gaps);
}

json_t *coverage_pair_to_json(const struct coverage *before, const struct coverage *after) {
    json_t *gaps = json_array();
    bool complete = append_gaps(gaps, before, "old");
    complete &= append_gaps(gaps, after, "new");
    return json_pack("{sb so}", "complete", complete, "gaps", gaps);
}

static bool have_same_cause(const struct coverage_gap *left, const struct coverage_gap *right) {
    return left->kind == right->kind && left->remedy == right->remedy &&
           left->is_expected == right->is_expected && left->kind != GAP_UNMATCHED_NAME;
}

/* Formats the gaps from index `first` that have its cause, and marks them in `is_formatted`. */
static void format_cause(coverage_warning_list *list, const struct coverage *coverage, size_t first,
                         bool *is_formatted) {
    const struct coverage_gap *gaps = coverage->gaps.items;
    struct coverage_warning warning = {gaps[first].kind};
    size_t gap_count = 0;
    for (size_t i = first; i < coverage->gaps.count; i++) {
        if (i > first && !have_same_cause(&gaps[first], &gaps[i]))
            continue;
        is_formatted[i] = true;
        const char *remedy = i == first ? gaps[i].remedy : nullptr;
        snprintf(warning.text, sizeof warning.text, "%s%s%s", gaps[i].message, remedy ? " " : "",
                 remedy ? remedy : "");
        if (++gap_count <= MAX_WARNINGS_PER_CAUSE)
            array_push(list, warning);
    }
    if (gap_count > MAX_WARNINGS_PER_CAUSE) {
        snprintf(warning.text, sizeof warning.text,
                 "The same holds for %zu more; --json lists them under \"coverage\".",
                 gap_count - MAX_WARNINGS_PER_CAUSE);
        array_push(list, warning);
    }
}

coverage_warning_list coverage_format_warnings(const struct coverage *coverage) {
    coverage_warning_list list = {};
    bool *is_formatted = memory_allocate(coverage->gaps.count + 1);
    for (size_t i = 0; i < coverage->gaps.count; i++)
        if (!is_formatted[i] && !coverage->gaps.items[i].is_expected)
            format_cause(&list, coverage, i, is_formatted);
    memory_free(is_formatted);
    return list;
}

coverage_warning_list coverage_list_warnings(const struct profile *profile,
                                             const struct query *query) {
    struct coverage coverage = coverage_compute(profile, query);
    coverage_warning_list list = coverage_format_warnings(&coverage);
    coverage_free(&coverage);
    return list;
}
