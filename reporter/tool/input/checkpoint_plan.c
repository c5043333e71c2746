#include "tool/input/checkpoint_plan.h"

#include "tool/input/selection.h"

#include <string.h>

#define ONLY_TOTALS_MESSAGE "a live-mode trace or snapshot has only totals for freed blocks"

/* Whether the filter keeps, and whether it drops, a context of the heap [0] or mappings [1]. */
struct context_summary {
    struct filter *filter;
    bool mapped_in_total; /* in the checkpoint */
    bool kept[2], dropped[2];
    bool kept_mmap;
};

static void classify_context(void *user_data, uint32_t context_id,
                             const struct allocation_stats *totals) {
    struct context_summary *summary = user_data;
    bool is_mmap = summary->filter->model->contexts.items[context_id].source == SOURCE_MMAP;
    bool accepted = filter_accepts_context(summary->filter, context_id);
    if (totals->span_count && !totals->allocated.samples && !totals->peak.samples)
        return;
    (accepted ? summary->kept : summary->dropped)[is_mmap && !summary->mapped_in_total] = true;
    summary->kept_mmap |= accepted && is_mmap;
}

static enum checkpoint_use choose_use_by_context(const struct checkpoint_plan *plan) {
    const struct filter *filter = plan->filter;
    struct context_summary summary = {plan->filter,
                                      plan->section->head.flags & SECTION_MAPPED_IN_TOTAL};
    section_read_totals(plan->section, classify_context, &summary);
    if (summary.kept_mmap && summary.mapped_in_total != filter->mapped_in_total)
        return filter->mapped_in_total && !summary.kept[0] && !summary.dropped[1] ? USE_MAPPINGS
                                                                                  : USE_CONTEXTS;
    return summary.dropped[0] || (summary.dropped[1] && summary.kept[1]) ? USE_CONTEXTS : USE_ALL;
}

static bool selects_only_peak(const struct query *query) {
    struct query rest = *query;
    rest.bounds.count = 0;
    return query->bounds.count == 1 && query_refers_to_peak(query) && !query_needs_blocks(&rest);
}

static enum checkpoint_use choose_use(const struct checkpoint_plan *plan) {
    const struct query *query = plan->filter->query;
    unsigned flags = plan->section->head.flags;
    if (query->never_freed || flags & SECTION_UNFREED_ONLY)
        return USE_UNFREED;
    if (flags & SECTION_MERGED_STACKS && (query_needs_symbols(query) || query->spans.count > 0))
        return USE_LIVE;
    if (!query_needs_blocks(query))
        return query_has_filters(query) || flags & SECTION_MAPPED_IN_TOTAL
                   ? choose_use_by_context(plan)
                   : USE_ALL;
    /* The peak totals of mappings are those at the mappings' own peak. */
    bool has_mappings = plan->filter->mapped_in_total || flags & SECTION_MAPPED_IN_TOTAL;
    return selects_only_peak(query) && !has_mappings ? USE_PEAK : USE_LIVE;
}

/* Whether the query mostly selects freed blocks. A minimum lifetime alone does not. */
static bool selects_freed_blocks(const struct query *query) {
    struct query rest = *query;
    rest.lifetime_ns.low = 0;
    return query_needs_frees(&rest);
}

static bool check_threads_are_known(const struct process_input *checkpoint,
                                    const struct filter *filter, struct error *error) {
    const struct section *section = checkpoint->section;
    for (size_t i = 0; i < filter->query->threads.count; i++) {
        const char *pattern = filter->query->threads.items[i];
        bool known = !(section->head.flags &
                       (name_is_id(pattern) ? SECTION_MERGED_THREADS : SECTION_MERGED_NAMES));
        for (uint32_t thread = 1; name_is_id(pattern) && thread <= section->thread_count; thread++)
            known |= pattern_matches_id(
                pattern, filter->model->threads.items[section_get_thread(section, thread)].tid);
        if (!known)
            return error_set(error,
                             "%s cannot answer --thread %.200s: it has merged its exited threads "
                             "to bound its size; %s",
                             checkpoint->file->public.name, pattern,
                             name_is_id(pattern) ? "use the thread's name" : "record a stream");
    }
    return true;
}

bool checkpoint_plan_init(struct checkpoint_plan *plan, const struct process_input *checkpoint,
                          struct filter *filter, struct error *error) {
    const struct query *query = filter->query;
    *plan = (struct checkpoint_plan){
        .capabilities = checkpoint->capabilities, .filter = filter, .section = checkpoint->section};
    plan->use = checkpoint->substitute ? USE_UNFREED : choose_use(plan);
    plan->has_timeline =
        plan->use == USE_UNFREED ||
        (plan->use <= USE_MAPPINGS && !(checkpoint->section->head.flags & SECTION_NO_TIMELINE));
    if (plan->use == USE_UNFREED)
        plan->capabilities = NATIVE_CAPABILITIES & ~CAPABILITY_EVENTS;
    else if (plan->use == USE_LIVE)
        plan->capabilities =
            (plan->capabilities | CAPABILITY_SIZES) & ~(CAPABILITY_PEAK | CAPABILITY_ALLOCATED);
    else if (plan->use != USE_ALL)
        plan->capabilities &=
            ~(CAPABILITY_SIZES | (plan->use == USE_CONTEXTS ? CAPABILITY_PEAK : 0));

    if (plan->use == USE_LIVE)
        plan->limitation = ONLY_TOTALS_MESSAGE ", and this filter tests individual blocks; use "
                                               "--metric live-bytes, or record a stream";
    else if (plan->use == USE_CONTEXTS)
        plan->limitation = "a live-mode trace or snapshot records only the peak of all its blocks; "
                           "add --live-at peak for their share of that, or record a stream";
    else if (~plan->capabilities & (CAPABILITY_PEAK | CAPABILITY_ALLOCATED))
        plan->limitation = "the filter with which this file was recorded does not preserve it; "
                           "record a stream, and filter that";

    bool has_live_metric =
        query->has_explicit_metric &&
        (query->metric == METRIC_LIVE_BYTES || query->metric == METRIC_LIVE_COUNT ||
         metric_needs_resident_scan(query->metric));
    if (plan->use == USE_LIVE && selects_freed_blocks(query) && !has_live_metric)
        return error_set(error,
                         "%s cannot answer %s: %s; record a stream, set this filter in "
                         "HEAPTAP_FILTER, or add --metric live-bytes for the unfreed blocks",
                         checkpoint->file->public.name, query_get_string(query),
                         ONLY_TOTALS_MESSAGE);
    return plan->use == USE_ALL || check_threads_are_known(checkpoint, filter, error);
}

bool checkpoint_plan_init_rotated(struct checkpoint_plan *plan, const struct process_input *input,
                                  struct selection *selection, bool lists_blocks,
                                  struct error *error) {
    struct filter *filter = &selection->filter;
    *plan = (struct checkpoint_plan){.capabilities = input->capabilities,
                                     .has_timeline = true,
                                     .filter = filter,
                                     .section = input->section};
    plan->use = lists_blocks || query_needs_blocks(filter->query) ? USE_EVENTS : choose_use(plan);
    if (plan->use > USE_CONTEXTS) {
        plan->use = USE_EVENTS;
        plan->omits_dropped_blocks = selection_needs_dropped_blocks(selection, input);
        plan->capabilities = NATIVE_CAPABILITIES;
    } else if (input->section->head.flags & SECTION_NO_TIMELINE) {
        plan->has_timeline = false;
    }
    if (plan->use == USE_MAPPINGS || plan->use == USE_CONTEXTS) {
        plan->capabilities &=
            ~(CAPABILITY_SIZES | (plan->use == USE_CONTEXTS ? CAPABILITY_PEAK : 0));
    }
    if (plan->use == USE_CONTEXTS)
        plan->limitation =
            "the size limit dropped the oldest events, of which only the peak of all "
            "blocks is recorded; add --freed with a range that has events";
    else if (~plan->capabilities & (CAPABILITY_PEAK | CAPABILITY_ALLOCATED))
        plan->limitation = "the size limit dropped the oldest events, and their totals do not "
                           "determine it; add --freed with a range that has events";
    return plan->use == USE_ALL || check_threads_are_known(input, filter, error);
}

struct totals_visitor {
    const struct checkpoint_plan *plan;
    stats_visitor *visit;
    void *user_data;
};

static void filter_totals(void *user_data, uint32_t context_id,
                          const struct allocation_stats *stored) {
    const struct totals_visitor *visitor = user_data;
    const struct checkpoint_plan *plan = visitor->plan;
    if (!filter_accepts_context(plan->filter, context_id))
        return;
    const struct allocation_context *context = &plan->filter->model->contexts.items[context_id];
    struct allocation_stats totals = {.span_count = stored->span_count,
                                      .span_self_ns = stored->span_self_ns};
    if (plan->use <= USE_CONTEXTS)
        totals = *stored;
    if (plan->use == USE_PEAK) {
        totals.peak = stored->peak;
        totals.allocated = context->flags ? totals.allocated : stored->peak;
    }
    if (!(plan->capabilities & CAPABILITY_PEAK))
        totals.peak = (struct estimate){};
    if (plan->use <= USE_CONTEXTS || totals.allocated.samples || totals.peak.samples ||
        totals.span_count)
        visitor->visit(visitor->user_data, context_id, &totals);
}

void checkpoint_plan_read_totals(const struct checkpoint_plan *plan, stats_visitor *visit,
                                 void *user_data) {
    section_read_totals(plan->section, filter_totals,
                        &(struct totals_visitor){plan, visit, user_data});
}

static void add_peak_bytes(void *user_data, uint32_t, const struct allocation_stats *totals) {
    *(double *)user_data += totals->peak.bytes;
}

void checkpoint_plan_read_overview(const struct checkpoint_plan *plan, struct profile *overview) {
    section_read_overview(plan->section, overview);
    bool keeps_heap = plan->use == USE_ALL;
    bool keeps_mapped = keeps_heap && plan->filter->sources >> SOURCE_MMAP & 1;
    for (size_t i = 0; i < overview->timeline.count; i++) {
        struct timeline_point *point = &overview->timeline.items[i];
        if (!keeps_heap)
            point->live_bytes = plan->use == USE_MAPPINGS ? point->mapped_bytes : 0;
        point->mapped_bytes = keeps_mapped ? point->mapped_bytes : 0;
    }
    if (!keeps_heap) {
        memset(overview->by_size, 0, sizeof overview->by_size);
        memset(overview->by_lifetime, 0, sizeof overview->by_lifetime);
        overview->total.peak.bytes = 0;
        overview->live_bytes_at_max_resident =
            plan->use == USE_MAPPINGS ? overview->mapped_bytes_at_max_resident : 0;
    }
    if (plan->use == USE_MAPPINGS || plan->use == USE_PEAK)
        checkpoint_plan_read_totals(plan, add_peak_bytes, &overview->total.peak.bytes);
    if (plan->use == USE_MAPPINGS)
        overview->peak_ns = overview->mapped_peak_ns;
    if (!keeps_mapped)
        overview->mapped.peak.bytes = overview->mapped_bytes_at_max_resident = 0;
    if (!(plan->capabilities & CAPABILITY_PEAK))
        overview->total.peak.bytes = overview->mapped.peak.bytes = 0;
}
