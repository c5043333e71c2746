/* Selects the input for each process, and orders the processes by start time and ancestry. */
#include "tool/input/process_inputs.h"

#include <stdlib.h>
#include <string.h>

#define COMPARE(first, second) (((first) > (second)) - ((first) < (second)))

struct input_candidate {
    struct process_input input;
    size_t order;
    bool superseded; /* by a later complete checkpoint in its file */
    uint64_t key;    /* the sort key of compare_keys */
};

typedef ARRAY(struct input_candidate) candidate_list;

static void add_candidates(candidate_list *candidates, struct opened_file *file) {
    struct trace *trace = &file->trace;
    size_t first = candidates->count;
    for (size_t i = 0; i < trace->sections.count; i++) {
        struct section *section = &trace->sections.items[i];
        struct input_candidate *previous =
            candidates->count > first ? &array_last(candidates) : nullptr;
        if (section->head.kind == SECTION_SYMBOLS)
            continue;
        if (previous && section->is_complete && section->head.kind == SECTION_CHECKPOINT &&
            previous->input.section->head.uid == section->head.uid)
            previous->superseded = true;
        struct input_candidate candidate = {{file, section, .is_running = file->loaded.is_locked},
                                            .order = candidates->count};
        array_push(candidates, candidate);
    }
    if (candidates->count > first)
        return;
    /* A file that is truncated before its first section counts as one empty process. */
    array_push(&trace->sections, (struct section){trace,
                                                  {.capabilities = NATIVE_CAPABILITIES},
                                                  .is_complete = true,
                                                  .is_corrupt = true});
    struct section *empty = &array_last(&trace->sections);
    array_push(candidates, (struct input_candidate){{file, empty}, .order = first});
}

/* Among the sections of one process, the most informative comes first. */
static int compare_uid_and_preference(const void *left, const void *right) {
    const struct input_candidate *first = left;
    const struct input_candidate *second = right;
    const struct section *a = first->input.section;
    const struct section *b = second->input.section;
    int orders[] = {
        COMPARE(a->head.uid, b->head.uid),
        COMPARE(first->superseded, second->superseded),
        COMPARE(b->is_complete, a->is_complete),
        COMPARE(a->head.flags & SECTION_FILTERED, b->head.flags & SECTION_FILTERED),
        COMPARE(b->end_ns, a->end_ns),
        COMPARE(a->head.kind, b->head.kind),
        COMPARE(a->is_corrupt, b->is_corrupt),
        /* X.htap before X.snapshot-1.htap */
        COMPARE(strlen(first->input.file->public.name), strlen(second->input.file->public.name)),
    };
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        if (orders[i])
            return orders[i];
    return COMPARE(second->order, first->order);
}

static int compare_keys(const void *left, const void *right) {
    const struct input_candidate *first = left;
    const struct input_candidate *second = right;
    return first->key != second->key ? COMPARE(first->key, second->key)
                                     : COMPARE(first->order, second->order);
}

/* `other` is a less informative section of the same process. They arrive latest first. */
static void add_to_process(struct process_input *input, const struct process_input *other) {
    const struct section *section = other->section;
    const struct section *later =
        input->snapshots.count > 0 ? array_last(&input->snapshots) : input->section;
    input->is_running |= other->is_running;
    if (input_has_only_totals(other) && section->is_complete && !section->is_corrupt &&
        !((section->head.flags ^ input->section->head.flags) & SECTION_FILTERED) &&
        section->end_ns < later->end_ns)
        array_push(&input->snapshots, other->section);
}

static void reverse_snapshots(struct process_input *input) {
    struct section **items = input->snapshots.items;
    for (size_t i = 0, count = input->snapshots.count; i < count / 2; i++) {
        struct section *swapped = items[i];
        items[i] = items[count - 1 - i];
        items[count - 1 - i] = swapped;
    }
}

static void select_candidates(candidate_list *candidates) {
    if (candidates->count < 2)
        return;
    qsort(candidates->items, candidates->count, sizeof *candidates->items,
          compare_uid_and_preference);
    size_t selected_count = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        uint64_t uid = candidates->items[i].input.section->head.uid;
        if (uid ? selected_count == 0 ||
                      candidates->items[selected_count - 1].input.section->head.uid != uid
                : !candidates->items[i].superseded)
            candidates->items[selected_count++] = candidates->items[i];
        else if (uid)
            add_to_process(&candidates->items[selected_count - 1].input,
                           &candidates->items[i].input);
    }
    for (size_t i = 0; i < selected_count; i++)
        reverse_snapshots(&candidates->items[i].input);
    candidates->count = selected_count;
    qsort(candidates->items, selected_count, sizeof *candidates->items, compare_keys);
}

/* A process records the views in HEAPTAP_FILTER with its filters. Views drop no block, so they are
 * moved out of its `filter`. */
static void extract_views(struct inputs *inputs, uint32_t process) {
    uint32_t *filter = &inputs->model->processes.items[process].filter;
    struct query recorded;
    struct error ignored;
    if (query_parse_live(&recorded, model_get_string(inputs->model, *filter), &ignored) &&
        strcmp(query_get_string(&recorded), query_get_full_string(&recorded)) != 0) {
        query_merge_views(&inputs->recorded_views, &recorded);
        *filter = model_intern_string(inputs->model, query_get_string(&recorded));
    }
    query_free(&recorded);
}

static void load_candidates(struct inputs *inputs, candidate_list *candidates) {
    for (size_t i = 0; i < candidates->count; i++) {
        struct process_input *input = &candidates->items[i].input;
        section_load(input->section, inputs->model, true);
        input->process = input->section->process;
        inputs->model->processes.items[input->process].is_running = input->is_running;
        extract_views(inputs, input->process);
        input->capabilities = input->section->head.capabilities;
        uint64_t start_ns = inputs->model->processes.items[input->process].start_ns;
        candidates->items[i].key = start_ns;
        if (start_ns && (!inputs->start_ns || start_ns < inputs->start_ns))
            inputs->start_ns = start_ns;
        /* A file's candidates are adjacent. Its symbols are loaded last, to take precedence. */
        if (i + 1 < candidates->count && candidates->items[i + 1].input.file == input->file)
            continue;
        struct trace *trace = &input->file->trace;
        for (size_t section = 0; section < trace->sections.count; section++)
            if (trace->sections.items[section].head.kind == SECTION_SYMBOLS)
                section_load(&trace->sections.items[section], inputs->model, false);
    }
}

static bool has_inherited(const struct model *model, const struct section *section) {
    for (uint32_t i = 1; i <= section->context_count; i++)
        if (model->contexts.items[section->context_base + i].flags & CONTEXT_INHERITED)
            return true;
    return false;
}

/* Only an earlier process can be a parent, so no input can create a cycle. */
static void find_parents(struct inputs *inputs) {
    ARRAY(uint64_t) uids = {}; /* by process index, then those of absent parents */
    struct hash_index index = {};
    array_extend(&uids, inputs->processes.count);
    for (size_t i = 0; i < inputs->processes.count; i++) {
        struct process_input *input = &inputs->processes.items[i];
        const struct process *process = &inputs->model->processes.items[input->process];
        struct hash_probe probe;
        input->parent = SIZE_MAX;
        if (process->parent_uid && has_inherited(inputs->model, input->section)) {
            probe = hash_index_probe(&index, hash_integer(process->parent_uid));
            uint32_t found = 0;
            while ((found = hash_index_find_next(&index, &probe)) &&
                   uids.items[found - 1] != process->parent_uid)
                continue;
            if (!found) {
                array_push(&uids, process->parent_uid);
                hash_index_add(&index, &probe, found = (uint32_t)uids.count);
                inputs->absent_parents++;
            }
            input->parent = found - 1;
            if (input->parent < inputs->processes.count)
                inputs->processes.items[input->parent].last_fork_ns = input->offset_ns + 1;
        }
        uids.items[i] = process->uid;
        if (process->uid)
            hash_index_insert(&index, hash_integer(process->uid), (uint32_t)i + 1);
    }
    array_free(&uids);
    hash_index_free(&index);
}

void inputs_select_processes(struct inputs *inputs) {
    struct opened_file *first = inputs->files.items[0];
    if (first->importer) {
        uint32_t process = model_add_process(inputs->model, &(struct process){});
        array_push(&inputs->processes,
                   (struct process_input){first, nullptr, process,
                                          first->importer->capabilities | CAPABILITY_ALLOCATED,
                                          .parent = SIZE_MAX});
        return;
    }
    candidate_list candidates = {};
    for (size_t i = 0; i < inputs->files.count; i++)
        add_candidates(&candidates, inputs->files.items[i]);
    select_candidates(&candidates);
    load_candidates(inputs, &candidates);
    if (candidates.count > 1)
        qsort(candidates.items, candidates.count, sizeof *candidates.items, compare_keys);
    for (size_t i = 0; i < candidates.count; i++) {
        struct process_input input = candidates.items[i].input;
        uint64_t start_ns = candidates.items[i].key;
        input.offset_ns = start_ns ? round_down_to_tick(start_ns - inputs->start_ns) : 0;
        array_push(&inputs->processes, input);
    }
    array_free(&candidates);
    find_parents(inputs);
    inputs_number_images(inputs);
}
