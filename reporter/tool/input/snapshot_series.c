#include "tool/input/snapshot_series.h"

#include "shared/core/units.h"
#include "shared/pipeline/filter.h"
#include "shared/pipeline/id_remapper.h"

#include <sys/param.h>

static uint64_t get_distance(uint64_t first_ns, uint64_t second_ns) {
    return first_ns > second_ns ? first_ns - second_ns : second_ns - first_ns;
}

const struct section *series_find_nearest(const struct process_input *input, uint64_t time_ns) {
    const struct section *nearest =
        input_is_checkpoint(input) ? input->section : input->snapshots.items[0];
    for (size_t i = 0; i < input->snapshots.count; i++)
        if (get_distance(series_get_time(input, input->snapshots.items[i]), time_ns) <=
            get_distance(series_get_time(input, nearest), time_ns))
            nearest = input->snapshots.items[i];
    return nearest;
}

/* A merged thread has only a name. */
static uint64_t get_thread_key(const struct thread *thread) {
    return thread->tid ? thread->tid : (uint64_t)thread->name << 32;
}

static uint32_t find_thread(const struct model *model, struct hash_index *index, uint64_t key) {
    struct hash_probe probe = hash_index_probe(index, hash_integer(key));
    uint32_t id = 0;
    while ((id = hash_index_find_next(index, &probe)) &&
           get_thread_key(&model->threads.items[id]) != key)
        continue;
    return id;
}

/* Maps each thread to the same one of `process`, or to the one that it was since merged into. */
static void map_threads(struct id_remapper *remapper, uint32_t process) {
    struct model *model = remapper->to;
    struct hash_index index = {};
    for (uint32_t id = 1; id < model->threads.count; id++)
        if (model->threads.items[id].process == process)
            hash_index_insert(&index, hash_integer(get_thread_key(&model->threads.items[id])), id);
    for (uint32_t id = 1; id < remapper->from->threads.count; id++) {
        const struct thread *source = &remapper->from->threads.items[id];
        struct thread thread = {process, source->tid, remap_string(remapper, source->name)};
        uint32_t found = find_thread(model, &index, get_thread_key(&thread));
        if (!found)
            found =
                find_thread(model, &index, get_thread_key(&(struct thread){.name = thread.name}));
        remap_thread_to(remapper, id, found ? found : model_add_thread(model, &thread));
    }
    hash_index_free(&index);
}

void series_read_blocks(const struct process_input *input, const struct section *snapshot,
                        void (*visit)(void *user_data, const struct block *), void *user_data) {
    /* A temporary model, so that the inputs' model gains only the contexts that it lacks. */
    struct model *model = model_new();
    struct section section = {snapshot->trace, snapshot->head, snapshot->extent, snapshot->end_ns,
                              .is_complete = true};
    section_load(&section, model, true);
    struct id_remapper remapper = {model, input->section->model};
    map_threads(&remapper, input->process);
    struct event_reader reader;
    struct event events[64];
    event_reader_begin_checkpoint(&reader, &section, input->offset_ns);
    for (size_t count; (count = event_reader_read(&reader, events, COUNT_OF(events)));)
        for (struct event *event = events; event < events + count; event++)
            if (event->kind == EVENT_ALLOC) {
                event->block.context_id = remap_context(&remapper, event->block.context_id);
                visit(user_data, &event->block);
            }
    event_reader_end(&reader);
    remapper_free(&remapper);
    section_unload(&section);
    model_free(model);
}

/* Whether --live-at TIME is the only filter of `query` that depends on frees. */
static bool selects_one_time(const struct query *query) {
    struct query rest = *query;
    rest.live_through_ns = (struct range){UINT64_MAX, 0};
    return query->live_through_ns.low == query->live_through_ns.high && query->bounds.count == 0 &&
           !query_needs_frees(&rest);
}

static uint64_t get_longest_interval(const struct process_input *input) {
    uint64_t longest_ns = 0;
    for (size_t i = 0; i < input->snapshots.count; i++) {
        const struct section *next =
            i + 1 < input->snapshots.count ? input->snapshots.items[i + 1] : input->section;
        longest_ns = MAX(longest_ns, next->end_ns - input->snapshots.items[i]->end_ns);
    }
    return longest_ns;
}

bool series_select_substitutes(struct inputs *inputs, const struct query *query,
                               struct error *error) {
    if (!selects_one_time(query))
        return true;
    uint64_t time_ns = query->live_through_ns.low, tolerance_ns = 0;
    struct process_input *first = inputs->processes.items, *end = first + inputs->processes.count;
    for (struct process_input *input = first; input < end; input++)
        if (input_is_series(input))
            tolerance_ns = MAX(tolerance_ns, get_longest_interval(input));
    for (struct process_input *input = first; tolerance_ns && input < end; input++) {
        if (!(input_has_only_totals(input) ||
              (input_is_series(input) && time_ns < input_get_events_start(input))) ||
            !filter_accepts_process(query, inputs->model, input->process))
            continue;
        input->substitute = series_find_nearest(input, time_ns);
        input->substitute_ns = time_ns;
        uint64_t snapshot_ns = series_get_time(input, input->substitute);
        if (input_was_running_at(input, time_ns) &&
            get_distance(snapshot_ns, time_ns) > tolerance_ns)
            return error_set(error,
                             "--live-at %s: the nearest snapshot of %s is at %s; choose a time "
                             "that has snapshots, or raise HEAPTAP_KEEP",
                             format_duration(time_ns).text, input->file->public.name,
                             format_duration(snapshot_ns).text);
    }
    return true;
}

void series_clear_substitutes(struct inputs *inputs) {
    for (size_t i = 0; i < inputs->processes.count; i++)
        inputs->processes.items[i].substitute = nullptr;
}
