#include "shared/pipeline/id_remapper.h"

static uint32_t find_id(const struct id_map *map, uint32_t id) {
    return id < map->ids.count ? map->ids.items[id] : 0;
}

static uint32_t map_id(struct id_map *map, uint32_t id, uint32_t new_id) {
    array_extend(&map->ids, (size_t)id + 1);
    array_push(&map->mapped_ids, id);
    return map->ids.items[id] = new_id;
}

void remapper_start(struct id_remapper *remapper, const struct model *from,
                    const struct process *process) {
    /* Clears only the entries that were set, because one model may be split into thousands. */
    struct id_map *maps[] = {&remapper->frames, &remapper->nodes, &remapper->threads,
                             &remapper->contexts};
    for (size_t i = 0; i < COUNT_OF(maps); i++)
        while (maps[i]->mapped_ids.count > 0)
            maps[i]->ids.items[maps[i]->mapped_ids.items[--maps[i]->mapped_ids.count]] = 0;
    remapper->from = from;
    remapper->to = model_new();
    remapper->to->resolver = from->resolver;
    if (!process)
        return;
    struct process copy = *process;
    uint32_t *strings[] = {&copy.program, &copy.hostname, &copy.architecture, &copy.allocator,
                           &copy.filter};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        *strings[i] = remap_string(remapper, *strings[i]);
    model_add_process(remapper->to, &copy);
}

void remapper_free(struct id_remapper *remapper) {
    struct id_map *maps[] = {&remapper->frames, &remapper->nodes, &remapper->threads,
                             &remapper->contexts};
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        array_free(&maps[i]->ids);
        array_free(&maps[i]->mapped_ids);
    }
    array_free(&remapper->path);
    array_free(&remapper->locations);
}

uint32_t remap_string(struct id_remapper *remapper, uint32_t string_id) {
    const struct interned_string *entry = &remapper->from->strings.items[string_id];
    return model_intern_bytes(remapper->to, entry->bytes, entry->length);
}

static uint32_t remap_module(struct id_remapper *remapper, uint32_t module) {
    struct module copy = remapper->from->modules.items[module];
    copy.path = remap_string(remapper, copy.path);
    copy.build_id = remap_string(remapper, copy.build_id);
    return module ? model_intern_module(remapper->to, &copy) : 0;
}

static uint32_t copy_frame(struct id_remapper *remapper, const struct frame *frame) {
    struct model *to = remapper->to;
    if (frame->kind == FRAME_TRUNCATED)
        return model_intern_marker_frame(to,
                                         model_get_string(remapper->from, (uint32_t)frame->offset));
    if (frame->kind == FRAME_SPAN)
        return model_intern_span_frame(to, remap_string(remapper, (uint32_t)frame->offset));
    remapper->locations.count = 0;
    for (size_t i = 0; i < frame->location_count; i++) {
        struct location location = remapper->from->locations.items[frame->first_location + i];
        location.function = remap_string(remapper, location.function);
        location.file = remap_string(remapper, location.file);
        location.definition_file = remap_string(remapper, location.definition_file);
        array_push(&remapper->locations, location);
    }
    if (frame->kind == FRAME_NAMED)
        return model_intern_script_frame(to, model_get_frame_language(frame),
                                         remapper->locations.items, frame->location_count);
    uint32_t copy =
        model_intern_code_frame(to, remap_module(remapper, frame->module), frame->offset);
    if (frame->resolved || (frame->location_count && !to->frames.items[copy].resolved)) {
        model_set_frame_locations(to, copy, remapper->locations.items, frame->location_count);
        to->frames.items[copy].resolved = frame->resolved;
    }
    return copy;
}

uint32_t remap_frame(struct id_remapper *remapper, uint32_t frame) {
    uint32_t copy = find_id(&remapper->frames, frame);
    if (copy || !frame)
        return copy;
    copy = copy_frame(remapper, &remapper->from->frames.items[frame]);
    return map_id(&remapper->frames, frame, copy);
}

uint32_t remap_stack(struct id_remapper *remapper, uint32_t stack) {
    const struct node *nodes = remapper->from->nodes.items;
    for (; stack && !find_id(&remapper->nodes, stack); stack = nodes[stack].parent)
        array_push(&remapper->path, stack);
    uint32_t copy = find_id(&remapper->nodes, stack);
    while (remapper->path.count > 0) {
        uint32_t node = remapper->path.items[--remapper->path.count];
        copy = model_intern_node(remapper->to, copy, remap_frame(remapper, nodes[node].frame));
        map_id(&remapper->nodes, node, copy);
    }
    return copy;
}

void remap_thread_to(struct id_remapper *remapper, uint32_t thread, uint32_t new_thread) {
    map_id(&remapper->threads, thread, new_thread);
}

uint32_t remap_thread(struct id_remapper *remapper, uint32_t thread) {
    uint32_t copy = find_id(&remapper->threads, thread);
    if (copy || !thread)
        return copy;
    const struct thread *entry = &remapper->from->threads.items[thread];
    struct thread new_entry = {1, entry->tid, remap_string(remapper, entry->name)};
    return map_id(&remapper->threads, thread, model_add_thread(remapper->to, &new_entry));
}

uint32_t remapper_find_context(const struct id_remapper *remapper, uint32_t context_id) {
    return find_id(&remapper->contexts, context_id);
}

uint32_t remap_context_to(struct id_remapper *remapper, uint32_t context_id,
                          const struct allocation_context *new_context) {
    return map_id(&remapper->contexts, context_id, model_intern_context(remapper->to, new_context));
}

uint32_t remap_context(struct id_remapper *remapper, uint32_t context_id) {
    if (remapper_find_context(remapper, context_id))
        return remapper_find_context(remapper, context_id);
    struct allocation_context copy = remapper->from->contexts.items[context_id];
    copy.stack = remap_stack(remapper, copy.stack);
    copy.thread = remap_thread(remapper, copy.thread);
    copy.task = remap_string(remapper, copy.task);
    copy.class_name = remap_string(remapper, copy.class_name);
    copy.value = copy.value ? 1 + remap_string(remapper, copy.value - 1) : 0;
    return remap_context_to(remapper, context_id, &copy);
}

void remap_event(struct id_remapper *remapper, struct event *event) {
    event->thread = remap_thread(remapper, event->thread);
    if (event->kind == EVENT_ALLOC)
        event->block.context_id = remap_context(remapper, event->block.context_id);
    else if (event->kind == EVENT_SPAN_BEGIN || event->kind == EVENT_SPAN_END)
        event->span.context_id = remap_context(remapper, event->span.context_id);
    else if (event->kind == EVENT_THREAD_NAME || event->kind == EVENT_MARK)
        event->text = remap_string(remapper, event->text);
    else if (event->kind == EVENT_TASK)
        event->task.name = remap_string(remapper, event->task.name);
}

struct event remap_standalone_event(struct id_remapper *remapper, const struct event *event) {
    struct event copy = *event;
    remap_event(remapper, &copy);
    if (copy.kind == EVENT_FREE)
        copy.block.context_id = remap_context(remapper, event->block.context_id);
    if (copy.kind == EVENT_THREAD_NAME)
        remapper->to->threads.items[copy.thread].name = copy.text;
    return copy;
}
