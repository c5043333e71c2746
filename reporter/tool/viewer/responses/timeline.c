/* Timeline responses: the profile's timeline, and the stacked bands of its top sites, which require
 * a replay of the inputs. */
#include "tool/analysis/findings.h"
#include "tool/analysis/resident/breakdown.h"
#include "tool/input/selection.h"
#include "tool/input/snapshot_series.h"
#include "tool/viewer/responses/response.h"

#include <math.h>
#include <string.h>

enum { BAND_COUNT = 6, NO_BAND = BAND_COUNT + 1, MAX_ANNOTATIONS = 500 };

/* Returns the timeline step that contains `time_ns`, searching forward from `step`. */
static size_t find_step(const struct profile *profile, size_t step, uint64_t time_ns) {
    while (step + 1 < profile->timeline.count && profile->timeline.items[step].time_ns <= time_ns)
        step++;
    return step;
}

struct top_sites {
    size_t count;
    const struct site *sites[BAND_COUNT];
};

/* Returns the band of `site`, from 1 to BAND_COUNT, or 0 if it is not a top site. */
static size_t find_band(const struct top_sites *top, const struct site *site) {
    size_t band = top->count;
    while (band > 0 && top->sites[band - 1] != site)
        band--;
    return band;
}

/* Returns the most bytes of `site` at any time of the profile's history. */
static double find_highest_bytes(const struct sites *sites, const struct site *site) {
    struct site_history history = sites_get_history(sites, site);
    double bytes = 0;
    for (size_t i = 0; i < HISTORY_POINTS; i++)
        bytes = fmax(bytes, history.measured.bytes[i]);
    return bytes;
}

/* Selects the sites with the most bytes at the peak or at the end, or in a series of snapshots. A
 * single live-mode trace has only the unfreed blocks, so its peak is ignored. */
static struct top_sites select_top_sites(const struct sites *sites) {
    struct top_sites top = {};
    bool has_peak = sites->profile->capabilities & CAPABILITY_EVENTS || sites->profile->has_series;
    for (; top.count < BAND_COUNT; top.count++) {
        double max_bytes = 0;
        for (size_t i = 0; i < sites->list.count; i++) {
            const struct site *site = &sites->list.items[i];
            double bytes = fmax(site->stats.live.bytes, has_peak ? site->stats.peak.bytes : 0);
            if (sites->profile->has_series)
                bytes = fmax(bytes, find_highest_bytes(sites, site));
            if (bytes > max_bytes && !find_band(&top, site)) {
                top.sites[top.count] = site;
                max_bytes = bytes;
            }
        }
        if (max_bytes == 0)
            break;
    }
    return top;
}

static json_t *encode_top_sites(const struct sites *sites) {
    const struct model *model = sites->profile->model;
    struct top_sites top = select_top_sites(sites);
    json_t *list = json_array();
    for (size_t i = 0; i < top.count; i++)
        json_array_append_new(list, encode_site_name(model_get_string(model, top.sites[i]->name),
                                                     model_get_string(model, top.sites[i]->label)));
    return list;
}

static json_t *encode_annotations(const struct profile *profile) {
    json_t *list = json_array();
    /* The number of marks is unbounded, so an evenly spaced subset is sent. */
    size_t stride = 1 + profile->annotations.count / MAX_ANNOTATIONS;
    for (size_t i = 0; i < profile->annotations.count; i += stride) {
        const struct timeline_annotation *annotation = &profile->annotations.items[i];
        json_t *text = annotation->snapshot
                           ? json_sprintf("Snapshot %llu", (unsigned long long)annotation->snapshot)
                           : encode_text(model_get_string(profile->model, annotation->text));
        json_array_append_new(
            list,
            json_pack("{soso}", "time", encode_number((double)annotation->time_ns), "text", text));
    }
    return list;
}

/* Encodes the range of allocation times that `query` selects, or null. */
static json_t *encode_allocated_range(const struct query *query) {
    struct range range = query->allocated_ns;
    if (range_is_unbounded(range))
        return json_null();
    return json_pack("[oo]", encode_number((double)range.low), encode_number((double)range.high));
}

/* Encodes the time at which the blocks that `query` selects are live, or null. */
static json_t *encode_live_time(const struct query *query, const struct profile *unfiltered) {
    switch (query->live_at) {
    case TIME_POINT_TIME:
        return encode_number((double)query->live_at_ns);
    case TIME_POINT_PEAK:
        return encode_number((double)unfiltered->peak_ns);
    case TIME_POINT_END:
        return encode_number((double)unfiltered->end_ns);
    default:
        return json_null();
    }
}

/* Encodes the parts of RSS at each step, or null. */
static json_t *encode_resident_parts(const struct profile *profile, const struct query *query) {
    enum { NOTABLE_BYTES = 16 << 20 };
    static const enum resident_part parts[] = {PART_HEAP, PART_OTHER_SLACK, PART_MAPPINGS,
                                               PART_FILES, PART_PROFILER};
    if (!resident_compute_breakdowns(profile, query, &(struct resident_breakdowns){}))
        return json_null();
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const char *label =
            parts[i] == PART_OTHER_SLACK && findings_has_attached_process(profile->model)
                ? RESIDENT_ATTACHED_SLACK_NAME
                : resident_get_part_name(parts[i]);
        json_array_append_new(list, json_pack("{ss s[]}", "label", label, "values"));
    }
    bool is_notable = false;
    for (size_t step = 0; step < profile->timeline.count; step++) {
        struct resident_breakdown point = resident_divide_point(&profile->timeline.items[step]);
        is_notable |= point.total - point.parts[PART_HEAP] >= fmax(NOTABLE_BYTES, point.total / 2);
        for (size_t i = 0; i < COUNT_OF(parts); i++)
            json_array_append_new(json_object_get(json_array_get(list, i), "values"),
                                  encode_number(point.parts[parts[i]]));
    }
    return json_pack("{so sb}", "parts", list, "isNotable", is_notable);
}

json_t *response_build_timeline(struct request_context *request, struct error *error) {
    struct viewer_view *view = &request->view;
    const struct profile *profile = view->profile;
    if (!(profile->capabilities & CAPABILITY_TIMES) || profile->timeline.count == 0 || view->base)
        return json_null();
    const struct sites *sites = view_cache_get_sites(view->cache, PRIMARY, view->grouping, error);
    const struct profile *unfiltered = sites ? view_get_unfiltered_profile(view, error) : nullptr;
    if (!unfiltered)
        return nullptr;
    json_t *times = json_array(), *live_bytes = json_array(), *resident = json_array();
    json_t *unfiltered_bytes =
        unfiltered != profile && unfiltered->timeline.count ? json_array() : nullptr;
    for (size_t step = 0, unfiltered_step = 0; step < profile->timeline.count; step++) {
        const struct timeline_point *point = &profile->timeline.items[step];
        json_array_append_new(times, encode_number((double)point->time_ns));
        json_array_append_new(live_bytes, encode_number(point->live_bytes));
        json_array_append_new(resident, encode_number((double)point->usage.resident));
        unfiltered_step = find_step(unfiltered, unfiltered_step, point->time_ns - 1);
        if (unfiltered_bytes)
            json_array_append_new(
                unfiltered_bytes,
                encode_number(unfiltered->timeline.items[unfiltered_step].live_bytes));
    }
    json_t *peak_time = profile->capabilities & CAPABILITY_PEAK
                            ? encode_number((double)profile->peak_ns)
                            : json_null();
    return json_pack(
        "{so so so? so so so so so so so sb sb}", "times", times, "liveBytes", live_bytes,
        "unfiltered", unfiltered_bytes, "resident", resident, "residentParts",
        encode_resident_parts(profile, &view->query), "peakTime", peak_time, "annotations",
        encode_annotations(profile), "range", encode_allocated_range(&view->query), "liveAt",
        encode_live_time(&view->query, unfiltered), "sites", encode_top_sites(sites), "unfreedOnly",
        !(profile->capabilities & CAPABILITY_EVENTS), "hasSeries", profile->has_series);
}

/* Tracks the live bytes of each band, and stores their values at each step's highest total. */
struct band_builder {
    struct replay_consumer consumer;
    struct selection selection;
    bool has_filters;
    const struct profile *profile;
    byte_array band_of_context;
    double live[BAND_COUNT + 1], total, max_total;
    size_t step;
    uint64_t step_end_ns;
    double steps[TIMELINE_POINTS][BAND_COUNT + 1];
};

static void advance_step(struct band_builder *builder, uint64_t time_ns) {
    for (size_t last = find_step(builder->profile, builder->step, time_ns); builder->step < last;) {
        memcpy(builder->steps[++builder->step], builder->live, sizeof builder->live);
        builder->max_total = builder->total;
    }
    builder->step_end_ns = builder->profile->timeline.items[builder->step].time_ns;
}

[[gnu::always_inline]] static inline void count_block(void *context, enum event_kind kind,
                                                      const struct block *block, uint64_t time_ns,
                                                      size_t) {
    struct band_builder *builder = context;
    size_t band = block->context_id < builder->band_of_context.count
                      ? builder->band_of_context.items[block->context_id]
                      : NO_BAND;
    if (band == NO_BAND ||
        (builder->has_filters && !selection_accepts_block(&builder->selection, block)))
        return;
    if (time_ns >= builder->step_end_ns)
        advance_step(builder, time_ns);
    double bytes =
        estimate_block(block, &builder->profile->model->contexts.items[block->context_id]).bytes;
    bytes = kind == EVENT_ALLOC ? bytes : -bytes;
    builder->live[band] += bytes;
    builder->total += bytes;
    if (builder->total > builder->max_total) {
        builder->max_total = builder->total;
        memcpy(builder->steps[builder->step], builder->live, sizeof builder->live);
    }
}

static void count_event(struct sink *sink, const struct event *event) {
    if (event->kind == EVENT_ALLOC || event->kind == EVENT_FREE)
        count_block(sink, event->kind, &event->block, event->time_ns, 0);
}

static size_t count_blocks(struct replay_consumer *consumer, const struct block_run *run) {
    return replay_blocks(run, consumer, count_block);
}

/* Unfreed blocks are released when their process exits. */
static void count_unfreed(struct replay_consumer *consumer, const struct block *block,
                          uint64_t end_ns) {
    count_block(consumer, EVENT_FREE, block, end_ns, 0);
}

/* The bands of one snapshot, by the step in which their blocks were allocated. */
struct snapshot_bands {
    struct band_builder *builder;
    double steps[TIMELINE_POINTS][BAND_COUNT + 1];
};

static void count_snapshot_block(void *user_data, const struct block *block) {
    struct snapshot_bands *bands = user_data;
    const struct band_builder *builder = bands->builder;
    const struct profile *profile = builder->profile;
    size_t band = block->context_id < builder->band_of_context.count
                      ? builder->band_of_context.items[block->context_id]
                      : NO_BAND;
    size_t step = block->allocation_time_ns / profile->timeline.items[0].time_ns;
    if (band != NO_BAND)
        bands->steps[step < TIMELINE_POINTS ? step : TIMELINE_POINTS - 1][band] +=
            estimate_block(block, &profile->model->contexts.items[block->context_id]).bytes;
}

/* Adds the nearest snapshot of `input` to each step. Before the first snapshot, a block counts only
 * from its allocation. */
static void add_series(struct band_builder *builder, const struct process_input *input) {
    struct snapshot_bands *bands = memory_allocate(sizeof *bands);
    const struct section *loaded = nullptr;
    uint64_t first_ns = series_get_time(input, input->snapshots.items[0]);
    uint64_t step_ns = builder->profile->timeline.items[0].time_ns;
    for (size_t step = 0; step < builder->profile->timeline.count; step++) {
        uint64_t time_ns = step * step_ns;
        if (!input_was_running_at(input, time_ns))
            continue;
        const struct section *snapshot = series_find_nearest(input, time_ns);
        if (snapshot != loaded) {
            *bands = (struct snapshot_bands){builder};
            series_read_blocks(input, loaded = snapshot, count_snapshot_block, bands);
            for (size_t i = 1; i < TIMELINE_POINTS; i++)
                for (size_t band = 0; band <= BAND_COUNT; band++)
                    bands->steps[i][band] += bands->steps[i - 1][band];
        }
        for (size_t band = 0; band <= BAND_COUNT; band++)
            builder->steps[step][band] +=
                bands->steps[time_ns < first_ns ? step : TIMELINE_POINTS - 1][band];
    }
    memory_free(bands);
}

/* A snapshot's values stand for nearby steps too, whose totals may be lower. The excess is taken
 * from the largest band, as that of a job that has ended. */
static void clamp_bands(struct band_builder *builder) {
    for (size_t step = 0; step < builder->profile->timeline.count; step++) {
        double *bytes = builder->steps[step];
        double excess = -builder->profile->timeline.items[step].live_bytes;
        for (size_t band = 0; band <= BAND_COUNT; band++)
            excess += bytes[band];
        for (size_t pass = 0; excess > 0 && pass <= BAND_COUNT; pass++) {
            double *largest = bytes;
            for (size_t band = 1; band <= BAND_COUNT; band++)
                largest = bytes[band] > *largest ? &bytes[band] : largest;
            double reduction = fmin(excess, *largest);
            *largest -= reduction;
            excess -= reduction;
        }
    }
}

static bool is_drawn_from_snapshots(const struct band_builder *builder,
                                    const struct process_input *input) {
    return input_is_series(input) && input_is_checkpoint(input) &&
           !query_needs_blocks(builder->selection.filter.query) &&
           replay_selects_input(&builder->selection.replay, input);
}

/* Replays the inputs other than the series, and then adds those. */
static bool run_replays(struct band_builder *builder, struct error *error) {
    const struct inputs *inputs = builder->selection.replay.inputs;
    const struct model *model = inputs->model;
    bool *is_series = memory_allocate(model->processes.count);
    for (size_t i = 0; i < inputs->processes.count; i++)
        is_series[inputs->processes.items[i].process] =
            is_drawn_from_snapshots(builder, &inputs->processes.items[i]);
    byte_array all_bands = builder->band_of_context;
    builder->band_of_context = (byte_array){};
    for (size_t id = 0; id < all_bands.count; id++)
        array_push(&builder->band_of_context,
                   is_series[model->threads.items[model->contexts.items[id].thread].process]
                       ? NO_BAND
                       : all_bands.items[id]);
    bool succeeded = selection_run(&builder->selection, &builder->consumer, error);
    array_free(&builder->band_of_context);
    builder->band_of_context = all_bands;
    for (size_t i = 0; succeeded && i < inputs->processes.count; i++)
        if (is_series[inputs->processes.items[i].process])
            add_series(builder, &inputs->processes.items[i]);
    if (builder->profile->has_series)
        clamp_bands(builder);
    memory_free(is_series);
    return succeeded;
}

static bool replay_bands(struct band_builder *builder, struct viewer_view *view,
                         struct error *error) {
    builder->consumer =
        (struct replay_consumer){{count_event}, count_unfreed, nullptr, count_blocks};
    builder->profile = view->profile;
    builder->has_filters = query_has_filters(&view->query);
    struct selection *selection = &builder->selection;
    bool succeeded =
        selection_prepare(selection, view->dataset->inputs, &view->query, false, error);
    selection->replay.in_order = true;
    succeeded = succeeded && run_replays(builder, error);
    selection_free(selection);
    return succeeded;
}

json_t *response_build_bands(struct request_context *request, struct error *error) {
    struct viewer_view *view = &request->view;
    const struct sites *sites = view_cache_get_sites(view->cache, PRIMARY, view->grouping, error);
    if (!sites)
        return nullptr;
    struct top_sites top = select_top_sites(sites);
    if (view->profile->timeline.count == 0)
        return json_pack("{s[]}", "bands");
    struct band_builder *builder = memory_allocate(sizeof *builder);
    for (size_t context_id = 0; context_id < sites->site_of_context.count; context_id++) {
        uint32_t site = sites->site_of_context.items[context_id];
        array_push(&builder->band_of_context,
                   site ? find_band(&top, &sites->list.items[site - 1]) : NO_BAND);
    }
    json_t *result = replay_bands(builder, view, error) ? json_pack("{s[]}", "bands") : nullptr;
    for (size_t i = 0; result && i < top.count; i++) {
        json_t *bytes = json_array();
        for (size_t step = 0; step < view->profile->timeline.count; step++)
            json_array_append_new(bytes, encode_number(builder->steps[step][i + 1]));
        json_array_append_new(json_object_get(result, "bands"), bytes);
    }
    array_free(&builder->band_of_context);
    memory_free(builder);
    return result;
}
