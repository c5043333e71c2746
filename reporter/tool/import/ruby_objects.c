#include "tool/import/ruby_objects.h"

#include "tool/support/intern.h"

static uint32_t get_site_stack(struct ruby_objects *objects, uint32_t file, uint32_t line) {
    uint32_t id = intern_item(&objects->sites, &objects->site_index, hash_pair(file, line),
                              (&(struct ruby_site){file, line}), offsetof(struct ruby_site, stack));
    uint32_t *stack = &objects->sites.items[id - 1].stack;
    if (*stack)
        return *stack;
    struct model *model = objects->import.model;
    file = file ? file : model_intern_string(model, RUBY_UNKNOWN_FILE);
    uint32_t name = intern_format(model, "%s:%u", model_get_string(model, file), line);
    struct location location = {.function = name, .file = file, .line = line};
    return *stack = model_intern_node(model, 0, model_intern_named_frame(model, &location, 1));
}

void ruby_objects_add(struct ruby_objects *objects, const struct ruby_object *object) {
    struct model *model = objects->import.model;
    struct allocation_context context = {
        .rate_bytes = 1,
        .stack = get_site_stack(objects, object->file, object->line),
        .thread = import_get_thread(&objects->import, 0),
        .class_name = object->class_name ? object->class_name
                                         : model_intern_string(model, RUBY_UNKNOWN_CLASS),
        .value = object->value,
    };
    struct event event = {.kind = EVENT_ALLOC, .thread = context.thread};
    event.block = (struct block){.id = ++objects->count,
                                 .size = object->size_bytes,
                                 .context_id = model_intern_context(model, &context)};
    sink_accept(objects->import.sink, &event);
    if (!object->retained) {
        event.kind = EVENT_FREE;
        sink_accept(objects->import.sink, &event);
    }
}

void ruby_objects_free(struct ruby_objects *objects) {
    array_free(&objects->sites);
    hash_index_free(&objects->site_index);
    import_free(&objects->import);
}
