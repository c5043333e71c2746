#include "shared/core/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { POOL_BYTES = 16 * 1024 };

const char *const source_names[SOURCE_COUNT] = {"heap",  "custom", "mmap",
                                                "minor", "major",  "external"};

struct model *model_new(void) {
    struct model *model = memory_allocate(sizeof *model);
    array_push(&model->strings, (struct interned_string){"", 0});
    array_extend(&model->modules, 1);
    array_extend(&model->locations, 1);
    array_push(&model->frames, (struct frame){.resolved = true});
    array_extend(&model->nodes, 1);
    array_extend(&model->processes, 1);
    array_extend(&model->threads, 1);
    array_extend(&model->contexts, 1);
    return model;
}

void model_free(struct model *model) {
    if (!model)
        return;
    for (size_t i = 0; i < model->string_pools.count; i++)
        memory_free(model->string_pools.items[i]);
    array_free(&model->string_pools);
    array_free(&model->strings);
    array_free(&model->modules);
    array_free(&model->locations);
    array_free(&model->frames);
    array_free(&model->nodes);
    array_free(&model->processes);
    array_free(&model->threads);
    array_free(&model->contexts);
    hash_index_free(&model->string_index);
    hash_index_free(&model->module_index);
    hash_index_free(&model->frame_index);
    hash_index_free(&model->node_index);
    hash_index_free(&model->context_index);
    memory_free(model);
}

/* Returns zeroed memory that never moves. A long string gets its own pool, to limit waste. */
static char *allocate_string(struct model *model, size_t bytes) {
    if (bytes > model->pool_free_bytes) {
        bool is_dedicated = bytes > POOL_BYTES / 8;
        array_reserve(&model->string_pools, model->string_pools.count + 1);
        char *pool = memory_allocate(is_dedicated ? bytes : POOL_BYTES);
        array_push(&model->string_pools, pool);
        if (is_dedicated)
            return pool;
        model->pool_next = pool;
        model->pool_free_bytes = POOL_BYTES;
    }
    model->pool_free_bytes -= bytes;
    model->pool_next += bytes;
    return model->pool_next - bytes;
}

static uint32_t find_string(struct model *model, const char *bytes, size_t length,
                            struct hash_probe *probe) {
    *probe = hash_index_probe(&model->string_index, hash_bytes(bytes, length));
    for (uint32_t id; (id = hash_index_find_next(&model->string_index, probe));) {
        const struct interned_string *string = &model->strings.items[id];
        if (string->length == length && memcmp(string->bytes, bytes, length) == 0)
            return id;
    }
    return 0;
}

bool model_has_bytes(struct model *model, const char *bytes, size_t length) {
    return length == 0 || find_string(model, bytes, length, &(struct hash_probe){});
}

uint32_t model_intern_bytes(struct model *model, const char *bytes, size_t length) {
    if (length == 0)
        return 0;
    struct hash_probe probe;
    uint32_t id = find_string(model, bytes, length, &probe);
    if (id)
        return id;
    char *copy = memcpy(allocate_string(model, length + 1), bytes, length);
    array_push(&model->strings, (struct interned_string){copy, (uint32_t)length});
    model->string_bytes += length;
    return hash_index_add(&model->string_index, &probe, (uint32_t)model->strings.count - 1);
}

uint32_t model_intern_string(struct model *model, const char *string) {
    return model_intern_bytes(model, string, strlen(string));
}

uint32_t model_intern_module(struct model *model, const struct module *module) {
    uint32_t key = module->build_id ? module->build_id : module->path;
    struct hash_probe probe = hash_index_probe(&model->module_index, hash_integer(key));
    for (uint32_t id; (id = hash_index_find_next(&model->module_index, &probe));) {
        const struct module *entry = &model->modules.items[id];
        if (module->build_id ? entry->build_id == module->build_id
                             : memcmp(entry, module, sizeof *entry) == 0)
            return id;
    }
    struct module copy = *module;
    array_push(&model->modules, copy);
    return hash_index_add(&model->module_index, &probe, (uint32_t)model->modules.count - 1);
}

static uint32_t add_frame(struct model *model, const struct hash_probe *probe, struct frame frame) {
    array_push(&model->frames, frame);
    return hash_index_add(&model->frame_index, probe, (uint32_t)model->frames.count - 1);
}

static uint32_t intern_frame(struct model *model, enum frame_kind kind, uint32_t module,
                             uint64_t offset) {
    uint32_t hash = hash_integer(offset ^ (uint64_t)module << 40 ^ (uint64_t)kind << 62);
    struct hash_probe probe = hash_index_probe(&model->frame_index, hash);
    for (uint32_t id; (id = hash_index_find_next(&model->frame_index, &probe));) {
        const struct frame *entry = &model->frames.items[id];
        if (entry->offset == offset && entry->module == module && entry->kind == kind)
            return id;
    }
    return add_frame(model, &probe,
                     (struct frame){.offset = offset, .module = module, .kind = kind});
}

uint32_t model_intern_code_frame(struct model *model, uint32_t module, uint64_t offset) {
    return intern_frame(model, FRAME_CODE, module, offset);
}

static uint32_t intern_label_frame(struct model *model, enum frame_kind kind, uint32_t name) {
    array_reserve(&model->locations, model->locations.count + 1); /* or add no frame */
    uint32_t frame = intern_frame(model, kind, 0, name);
    if (!model->frames.items[frame].resolved)
        model_set_frame_locations(model, frame, &(struct location){.function = name}, 1);
    return frame;
}

uint32_t model_intern_span_frame(struct model *model, uint32_t name) {
    return intern_label_frame(model, FRAME_SPAN, name);
}

uint32_t model_intern_marker_frame(struct model *model, const char *label) {
    return intern_label_frame(model, FRAME_TRUNCATED, model_intern_string(model, label));
}

uint32_t model_intern_truncated_frame(struct model *model) {
    return model_intern_marker_frame(model, "[stack cut]");
}

uint32_t model_intern_named_frame(struct model *model, const struct location *locations,
                                  size_t count) {
    return model_intern_script_frame(model, LANGUAGE_NONE, locations, count);
}

uint32_t model_intern_script_frame(struct model *model, enum language language,
                                   const struct location *locations, size_t count) {
    size_t bytes = count * sizeof *locations;
    struct hash_probe probe = hash_index_probe(&model->frame_index, hash_bytes(locations, bytes));
    for (uint32_t id; (id = hash_index_find_next(&model->frame_index, &probe));) {
        const struct frame *entry = &model->frames.items[id];
        if (entry->kind == FRAME_NAMED && entry->offset == language &&
            entry->location_count == count &&
            (count == 0 ||
             memcmp(&model->locations.items[entry->first_location], locations, bytes) == 0))
            return id;
    }
    array_reserve(&model->locations, model->locations.count + count); /* or add no frame */
    uint32_t frame =
        add_frame(model, &probe, (struct frame){.offset = language, .kind = FRAME_NAMED});
    model->languages |= language == LANGUAGE_NONE ? 0 : 1U << language;
    model_set_frame_locations(model, frame, locations, count);
    return frame;
}

/* Most nodes have the id after their parent's and are found there. Only the others are indexed. */
static void index_new_nodes(struct model *model) {
    for (; model->indexed_node_count < model->nodes.count; model->indexed_node_count++) {
        struct node node = model->nodes.items[model->indexed_node_count];
        if (node.parent + 1 < model->indexed_node_count)
            hash_index_insert(&model->node_index, hash_pair(node.parent, node.frame),
                              (uint32_t)model->indexed_node_count);
    }
}

uint32_t model_intern_node(struct model *model, uint32_t parent, uint32_t frame) {
    if (parent + 1 == model->nodes.count)
        return model_append_node(model, parent, frame);
    const struct node *nodes = model->nodes.items;
    if (nodes[parent + 1].parent == parent && nodes[parent + 1].frame == frame)
        return parent + 1;
    index_new_nodes(model);
    struct hash_probe probe = hash_index_probe(&model->node_index, hash_pair(parent, frame));
    for (uint32_t id; (id = hash_index_find_next(&model->node_index, &probe));)
        if (nodes[id].parent == parent && nodes[id].frame == frame)
            return id;
    model_append_node(model, parent, frame);
    return hash_index_add(&model->node_index, &probe, (uint32_t)model->indexed_node_count++);
}

uint32_t model_intern_context(struct model *model, const struct allocation_context *context) {
    static_assert(sizeof *context == 32, "compared as bytes, so it must have no padding");
    for (uint32_t id; (id = (uint32_t)model->indexed_context_count + 1) < model->contexts.count;) {
        hash_index_insert(&model->context_index,
                          hash_bytes(&model->contexts.items[id], sizeof *context), id);
        model->indexed_context_count = id;
    }
    struct hash_probe probe =
        hash_index_probe(&model->context_index, hash_bytes(context, sizeof *context));
    for (uint32_t id; (id = hash_index_find_next(&model->context_index, &probe));)
        if (memcmp(&model->contexts.items[id], context, sizeof *context) == 0)
            return id;
    model_append_context(model, context);
    return hash_index_add(&model->context_index, &probe, (uint32_t)++model->indexed_context_count);
}

uint32_t model_append_context(struct model *model, const struct allocation_context *context) {
    struct allocation_context copy = *context;
    array_push(&model->contexts, copy);
    return (uint32_t)model->contexts.count - 1;
}

uint32_t model_add_process(struct model *model, const struct process *process) {
    struct process copy = *process;
    array_push(&model->processes, copy);
    return (uint32_t)model->processes.count - 1;
}

uint32_t model_add_thread(struct model *model, const struct thread *thread) {
    struct thread copy = *thread;
    array_push(&model->threads, copy);
    return (uint32_t)model->threads.count - 1;
}

void model_set_frame_locations(struct model *model, uint32_t frame,
                               const struct location *locations, size_t count) {
    array_reserve(&model->locations, model->locations.count + count);
    struct frame *entry = &model->frames.items[frame];
    entry->first_location = (uint32_t)model->locations.count;
    entry->location_count = (uint16_t)count;
    entry->resolved = true;
    for (size_t i = 0; i < entry->location_count; i++)
        array_push(&model->locations, locations[i]);
}

void model_resolve_frames(struct model *model) {
    if (!model->resolver || model->submitted_frame_count == model->frames.count)
        return;
    ARRAY(uint32_t) frames = {};
    array_reserve(&frames, model->frames.count - model->submitted_frame_count);
    for (size_t id = model->submitted_frame_count; id < model->frames.count; id++)
        if (id && model->frames.items[id].kind == FRAME_CODE)
            array_push(&frames, (uint32_t)id);
    model->submitted_frame_count = model->frames.count;
    if (frames.count > 0)
        model->resolver->resolve(model->resolver, model, frames.items, frames.count);
    array_free(&frames);
}

uint32_t model_intern_frame_name(struct model *model, uint32_t frame, size_t position) {
    const struct frame *entry = &model->frames.items[frame];
    if (position < entry->location_count) {
        uint32_t function = model->locations.items[entry->first_location + position].function;
        if (function || entry->kind != FRAME_CODE)
            return function;
    }
    const char *path = model_get_string(model, model->modules.items[entry->module].path);
    const char *slash = strrchr(path, '/');
    char name[320];
    snprintf(name, sizeof name, "%.255s%s0x%" PRIx64, slash ? slash + 1 : path, *path ? "+" : "",
             entry->offset);
    return model_intern_string(model, name);
}

size_t model_get_memory_size(const struct model *model) {
    const struct hash_index *indexes[] = {&model->string_index, &model->frame_index,
                                          &model->node_index, &model->context_index};
    size_t bytes = model->string_bytes + model->strings.count * sizeof(struct interned_string) +
                   model->locations.count * sizeof(struct location) +
                   model->frames.count * sizeof(struct frame) +
                   model->nodes.count * sizeof(struct node) +
                   model->threads.count * sizeof(struct thread) +
                   model->contexts.count * sizeof(struct allocation_context);
    for (size_t i = 0; i < COUNT_OF(indexes); i++)
        bytes += indexes[i]->mask * sizeof(struct hash_slot);
    return bytes;
}
