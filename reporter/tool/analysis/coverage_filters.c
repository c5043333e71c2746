/* Detects the gaps that a filter causes: names that match nothing, and stacks that it cannot
 * evaluate. */
#include "shared/pipeline/filter.h"
#include "tool/analysis/coverage.h"
#include "tool/analysis/findings.h"

#include <string.h>

enum name_target { TARGET_FRAME, TARGET_SPAN, TARGET_THREAD, TARGET_PROCESS };

/* Evaluates a filter of `name` alone, so that it matches exactly as in any other filter. */
static bool has_match(struct model *model, enum name_target target, char **name) {
    struct query query;
    query_init(&query);
    name_list *lists[] = {&query.require, &query.spans, &query.threads, &query.processes};
    *lists[target] = (name_list){name, 1, 1};
    struct filter filter;
    filter_init(&filter, &query, model);
    size_t count = target == TARGET_PROCESS  ? model->processes.count
                   : target == TARGET_THREAD ? model->threads.count
                                             : model->contexts.count;
    bool found = false;
    for (uint32_t id = 1; !found && id < count; id++)
        found = target == TARGET_PROCESS  ? filter_accepts_process(&query, model, id)
                : target == TARGET_THREAD ? filter_accepts_thread(&query, model, id)
                                          : filter_accepts_context(&filter, id);
    filter_free(&filter);
    *lists[target] = (name_list){};
    query_free(&query);
    return found;
}

/* Returns whether any of `names` matches nothing. */
static bool add_unmatched_names(struct coverage *coverage, const struct profile *profile,
                                const char *option, enum name_target target,
                                const name_list *names) {
    static const char *const nouns[] = {"frame", "span", "thread", "process"};
    size_t gap_count = coverage->gaps.count;
    for (size_t i = 0; i < names->count; i++)
        if (!has_match(profile->model, target, &names->items[i]))
            coverage_add_gap(
                coverage, (struct coverage_gap){GAP_UNMATCHED_NAME},
                "--%s '%.200s' matches no %s%s.", option, names->items[i], nouns[target],
                target == TARGET_FRAME && findings_get_max_rate(profile) > 1 ? " of a sampled block"
                                                                             : "");
    return coverage->gaps.count > gap_count;
}

/* Returns the path of a module with an unnamed frame, or NULL. System libraries do not count:
 * nearly every stack has an unnamed frame in one. */
static const char *find_stripped_module(const struct model *model) {
    for (size_t id = 1; id < model->frames.count; id++) {
        const struct frame *frame = &model->frames.items[id];
        const char *path = model_get_string(model, model->modules.items[frame->module].path);
        bool is_named =
            frame->location_count > 0 && model->locations.items[frame->first_location].function;
        if (frame->kind == FRAME_CODE && frame->module && !is_named &&
            strncmp(path, "/usr/lib", strlen("/usr/lib")) != 0 &&
            strncmp(path, "/lib", strlen("/lib")) != 0)
            return path;
    }
    return nullptr;
}

static void add_truncated_stacks(struct coverage *coverage,
                                 const struct allocation_stats *rejected) {
    unsigned too_low = (rejected->live.samples ? QUANTITY_LIVE : 0) |
                       (rejected->allocated.samples ? QUANTITY_PEAK | QUANTITY_ALLOCATED : 0);
    double max_bytes = fmax(rejected->peak.bytes, rejected->live.bytes);
    if (too_low)
        coverage_add_gap(
            coverage,
            (struct coverage_gap){GAP_TRUNCATED_STACKS, 0, too_low, 0, max_bytes,
                                  fmax(rejected->allocated.count, rejected->live.count),
                                  rejected->live.bytes, "Record with a larger --depth."},
            "Blocks of up to %s at a time are not counted: their stacks are truncated, and the "
            "missing outer frames may match --require.",
            format_size(max_bytes).text);
}

static void add_kept_truncated_stacks(struct coverage *coverage,
                                      const struct allocation_stats *kept) {
    unsigned too_high = (kept->live.bytes > 0 ? QUANTITY_LIVE : 0) |
                        (kept->peak.bytes > 0 ? QUANTITY_PEAK : 0) |
                        (kept->allocated.samples ? QUANTITY_ALLOCATED : 0);
    if (too_high)
        coverage_add_gap(
            coverage,
            (struct coverage_gap){
                GAP_TRUNCATED_STACKS, .too_high = too_high,
                .max_bytes = kept->peak.bytes > 0 ? kept->peak.bytes : kept->live.bytes,
                .max_count = fmax(kept->allocated.count, kept->live.count),
                .max_live_bytes = kept->live.bytes, .max_allocated_bytes = kept->allocated.bytes,
                .remedy = "Record with a larger --depth."},
            "Blocks of %s in total are counted although their stacks are truncated, and the "
            "missing outer frames may match --forbid.",
            format_size(fmax(kept->allocated.bytes, kept->live.bytes)).text);
}

void coverage_add_filter_gaps(struct coverage *coverage, const struct profile *profile,
                              const struct query *query) {
    bool lacks_required =
        add_unmatched_names(coverage, profile, "require", TARGET_FRAME, &query->require);
    add_unmatched_names(coverage, profile, "forbid", TARGET_FRAME, &query->forbid);
    add_unmatched_names(coverage, profile, "hide", TARGET_FRAME, &query->hide);
    add_unmatched_names(coverage, profile, "span", TARGET_SPAN, &query->spans);
    add_unmatched_names(coverage, profile, "thread", TARGET_THREAD, &query->threads);
    add_unmatched_names(coverage, profile, "process", TARGET_PROCESS, &query->processes);
    /* A name that matches somewhere shows that its module has symbols. */
    const char *module = lacks_required ? find_stripped_module(profile->model) : nullptr;
    if (module)
        coverage_add_gap(
            coverage,
            (struct coverage_gap){GAP_UNNAMED_FRAMES, 0, QUANTITIES_HEAP,
                                  .remedy = "Keep its symbols, or pass --debug-dir."},
            "%.250s has frames without a name, which may be the function that --require names.",
            module);
    add_truncated_stacks(coverage, &profile->rejected_truncated);
    add_kept_truncated_stacks(coverage, &profile->kept_truncated);
}
