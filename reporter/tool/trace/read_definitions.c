/* Adds a section's definitions to a model: all of them, before any event is read. */
#include "tool/trace/reader.h"

#include <string.h>

struct loaded_node {
    uint32_t id;            /* in the model */
    uint32_t parent, frame; /* in the file */
    uint32_t depth;
};

struct definition_loader {
    struct chunk_reader reader;
    struct section *section;
    struct model *model;
    ARRAY(uint32_t) modules, frames;
    ARRAY(struct loaded_node) nodes;
    ARRAY(struct location) locations;
    struct node_predictor predictor;
    bool nodes_are_new; /* the model had no nodes, so no lookup is needed */
    uint64_t frame_offset;
    struct allocation_context previous; /* with the file's stack and thread ids */
    uint32_t last_stack;
    /* For a section that continues another: the other's thread with each tid. */
    struct hash_index previous_threads;
};

static bool check_table_limit(struct definition_loader *loader, size_t count) {
    if (count >= TABLE_LIMIT)
        chunk_reader_fail(&loader->reader, "a table exceeds the limit of 134 million entries");
    return !loader->reader.parse_error;
}

static void load_string(struct definition_loader *loader) {
    size_t length = read_bounded(&loader->reader, DEFINITION_RECORDS, STRING_LIMIT_BYTES + 1);
    const char *bytes = (const char *)read_bytes(&loader->reader, DEFINITION_STRINGS, length);
    if (check_table_limit(loader, loader->section->strings.count))
        array_push(&loader->section->strings, model_intern_bytes(loader->model, bytes, length));
}

static void load_module(struct definition_loader *loader) {
    struct module module;
    module.path = read_string_id(&loader->reader, DEFINITION_RECORDS);
    module.build_id = read_string_id(&loader->reader, DEFINITION_RECORDS);
    module.file_bytes = read_varint(&loader->reader, DEFINITION_RECORDS);
    module.modified_ns = read_varint(&loader->reader, DEFINITION_RECORDS);
    if (check_table_limit(loader, loader->modules.count))
        array_push(&loader->modules, model_intern_module(loader->model, &module));
}

static bool has_lines(const struct location *locations, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (locations[i].line)
            return true;
    return false;
}

/* Several files may symbolize one frame. The later locations win, unless they have less detail. */
static void update_frame_locations(struct definition_loader *loader, uint32_t id) {
    const struct frame *frame = &loader->model->frames.items[id];
    const struct location *current = &loader->model->locations.items[frame->first_location];
    const struct location *loaded = loader->locations.items;
    size_t count = loader->locations.count;
    if (frame->resolved &&
        (count == 0 || (has_lines(current, frame->location_count) && !has_lines(loaded, count)) ||
         (count == frame->location_count && memcmp(current, loaded, count * sizeof *loaded) == 0)))
        return;
    model_set_frame_locations(loader->model, id, loaded, count);
}

static void load_frame(struct definition_loader *loader) {
    struct chunk_reader *reader = &loader->reader;
    uint64_t kind = read_bounded(reader, DEFINITION_RECORDS, FRAME_TRUNCATED + 1);
    uint32_t module =
        loader->modules.items[read_bounded(reader, DEFINITION_RECORDS, loader->modules.count)];
    uint64_t location_code = read_bounded(reader, DEFINITION_RECORDS, UINT16_MAX + 2);
    uint64_t offset = loader->frame_offset +=
        zigzag_decode(read_varint(reader, DEFINITION_OFFSETS));
    for (loader->locations.count = 0;
         loader->locations.count + 1 < location_code && !reader->parse_error;) {
        struct location location = {};
        location.function = read_string_id(reader, DEFINITION_LOCATIONS);
        location.file = read_string_id(reader, DEFINITION_LOCATIONS);
        location.line = read_uint32(reader, DEFINITION_LOCATIONS);
        location.first_column = (uint16_t)read_varint(reader, DEFINITION_LOCATIONS);
        location.last_column = (uint16_t)read_varint(reader, DEFINITION_LOCATIONS);
        array_push(&loader->locations, location);
    }
    if (kind == FRAME_SPAN && offset >= loader->section->strings.count)
        chunk_reader_fail(reader, "a span has no name");
    if (!check_table_limit(loader, loader->frames.count))
        return;
    uint32_t frame = 0;
    if (kind == FRAME_TRUNCATED && loader->locations.count > 0)
        frame = model_intern_marker_frame(
            loader->model, model_get_string(loader->model, loader->locations.items[0].function));
    else if (kind == FRAME_TRUNCATED)
        frame = model_intern_truncated_frame(loader->model);
    else if (kind == FRAME_SPAN)
        frame = model_intern_span_frame(loader->model, loader->section->strings.items[offset]);
    else if (kind == FRAME_NAMED)
        frame = model_intern_script_frame(
            loader->model, offset < LANGUAGE_COUNT ? (enum language)offset : LANGUAGE_OTHER,
            loader->locations.items, loader->locations.count);
    else
        frame = model_intern_code_frame(loader->model, module, offset);
    if (kind == FRAME_CODE && location_code)
        update_frame_locations(loader, frame);
    array_push(&loader->frames, frame);
}

static void load_process(struct definition_loader *loader) {
    struct chunk_reader *reader = &loader->reader;
    struct process process = {.uid = loader->section->head.uid};
    process.parent_uid = read_varint(reader, DEFINITION_RECORDS);
    process.start_ns = read_bounded(reader, DEFINITION_RECORDS, TIME_LIMIT_NS);
    process.rate_bytes = read_varint(reader, DEFINITION_RECORDS);
    process.pid = read_uint32(reader, DEFINITION_RECORDS);
    process.parent_pid = read_uint32(reader, DEFINITION_RECORDS);
    process.program = read_string_id(reader, DEFINITION_RECORDS);
    process.hostname = read_string_id(reader, DEFINITION_RECORDS);
    process.allocator = read_string_id(reader, DEFINITION_RECORDS);
    process.filter = read_string_id(reader, DEFINITION_RECORDS);
    process.flags = read_uint32(reader, DEFINITION_RECORDS);
    if (!reader->parse_error)
        loader->model->processes.items[loader->section->process] = process;
}

static uint32_t find_thread(struct definition_loader *loader, struct hash_probe *probe,
                            uint32_t tid) {
    uint32_t thread = 0;
    while ((thread = hash_index_find_next(&loader->previous_threads, probe)) &&
           loader->model->threads.items[thread].tid != tid)
        continue;
    return thread;
}

/* Each tid gets the latest thread that had it. */
static void index_threads(struct definition_loader *loader, const struct section *previous) {
    for (size_t i = previous->threads.count; i-- > 0;) {
        uint32_t thread = previous->threads.items[i];
        uint32_t tid = loader->model->threads.items[thread].tid;
        struct hash_probe probe = hash_index_probe(&loader->previous_threads, hash_integer(tid));
        if (tid && !find_thread(loader, &probe, tid))
            hash_index_add(&loader->previous_threads, &probe, thread);
    }
}

static void add_thread(struct definition_loader *loader, uint32_t tid, uint32_t name) {
    struct section *section = loader->section;
    uint32_t thread = 0;
    if (section->thread_count < section->head.initial_thread_count) {
        struct hash_probe probe = hash_index_probe(&loader->previous_threads, hash_integer(tid));
        thread = find_thread(loader, &probe, tid);
    }
    if (thread)
        loader->model->threads.items[thread].name = name;
    else
        thread = model_add_thread(loader->model, &(struct thread){section->process, tid, name});
    array_push(&section->threads, thread);
    section->thread_count++;
}

static void load_thread(struct definition_loader *loader, bool is_new) {
    struct section *section = loader->section;
    uint32_t number = read_uint32(&loader->reader, DEFINITION_RECORDS);
    uint32_t name = read_string_id(&loader->reader, DEFINITION_RECORDS);
    if (!is_new && number > section->thread_count)
        chunk_reader_fail(&loader->reader, "an unknown thread is renamed");
    if (!check_table_limit(loader, loader->model->threads.count))
        return;
    if (is_new)
        add_thread(loader, number, name);
    else if (number)
        loader->model->threads.items[section_get_thread(section, number)].name = name;
}

static void load_record(struct definition_loader *loader) {
    uint64_t kind = read_bounded(&loader->reader, DEFINITION_RECORDS, DEFINITION_KIND_COUNT);
    if (kind == DEFINE_STRING)
        load_string(loader);
    else if (kind == DEFINE_MODULE)
        load_module(loader);
    else if (kind == DEFINE_FRAME)
        load_frame(loader);
    else if (!loader->section->process)
        chunk_reader_fail(&loader->reader, "a symbol section defines a process");
    else if (kind == DEFINE_PROCESS)
        load_process(loader);
    else if (kind == DEFINE_ARCHITECTURE)
        loader->model->processes.items[loader->section->process].architecture =
            read_string_id(&loader->reader, DEFINITION_RECORDS);
    else if (kind == DEFINE_ATTACHMENT)
        loader->model->processes.items[loader->section->process].pre_attach_bytes =
            read_bounded(&loader->reader, DEFINITION_RECORDS, INT64_MAX);
    else
        load_thread(loader, kind == DEFINE_THREAD);
}

static uint32_t read_parent(struct definition_loader *loader) {
    uint64_t node = loader->nodes.count;
    uint64_t code = read_bounded(&loader->reader, NODE_PARENTS, NODE_ANCESTOR_LIMIT + node + 1);
    if (code > NODE_ANCESTOR_LIMIT)
        return (uint32_t)(node - (code - NODE_ANCESTOR_LIMIT));
    uint32_t ancestor = (uint32_t)node - 1;
    for (; code > 0; code--)
        ancestor = loader->nodes.items[ancestor].parent;
    return ancestor;
}

static void load_node(struct definition_loader *loader) {
    struct chunk_reader *reader = &loader->reader;
    unsigned code = *reader->columns[NODE_CODES].next++;
    unsigned rank = code & NODE_FRAME_MASK;
    struct loaded_node node;
    node.parent =
        code & NODE_STARTS_CHAIN ? read_parent(loader) : (uint32_t)loader->nodes.count - 1;
    const struct loaded_node *parent = &loader->nodes.items[node.parent];
    struct callees *callees = &loader->predictor.callees.items[parent->frame];
    if (rank < CALLEE_CAPACITY)
        node.frame = callees->frames[rank];
    else if (rank == NODE_NEW_FRAME)
        node.frame = loader->predictor.max_frame + 1;
    else
        node.frame = read_uint32(reader, NODE_FRAMES);
    node.depth = parent->depth + 1;
    if (node.frame == 0 || node.frame >= loader->frames.count)
        chunk_reader_fail(reader, "a stack has an unknown frame");
    if (node.depth > STACK_DEPTH_LIMIT)
        chunk_reader_fail(reader, "a stack exceeds the limit of a million frames");
    if (!check_table_limit(loader, loader->nodes.count) ||
        !check_table_limit(loader, loader->model->nodes.count))
        return;
    predictor_record_callee(&loader->predictor, callees, rank, node.frame);
    uint32_t frame = loader->frames.items[node.frame];
    node.id = loader->nodes_are_new ? model_append_node(loader->model, parent->id, frame)
                                    : model_intern_node(loader->model, parent->id, frame);
    array_push(&loader->nodes, node);
}

static void read_context_fields(struct definition_loader *loader, unsigned code) {
    struct chunk_reader *reader = &loader->reader;
    struct allocation_context *context = &loader->previous;
    if (code & CONTEXT_HAS_THREAD)
        context->thread = read_bounded(reader, CONTEXT_FIELDS, loader->section->thread_count + 1);
    if (code & CONTEXT_HAS_KIND) {
        context->rate_bytes = read_bounded(reader, CONTEXT_FIELDS, QUANTITY_LIMIT);
        context->source = read_bounded(reader, CONTEXT_FIELDS, SOURCE_COUNT);
        context->flags = read_bounded(reader, CONTEXT_FIELDS, 2 * CONTEXT_REMAINDER);
    }
    if (code & CONTEXT_HAS_STRINGS) {
        context->task = read_string_id(reader, CONTEXT_FIELDS);
        context->class_name = read_string_id(reader, CONTEXT_FIELDS);
        uint64_t value = read_bounded(reader, CONTEXT_FIELDS, loader->section->strings.count + 1);
        context->value = value ? 1 + loader->section->strings.items[value - 1] : 0;
    }
}

static void load_context(struct definition_loader *loader) {
    struct chunk_reader *reader = &loader->reader;
    unsigned code = *reader->columns[CONTEXT_CODES].next++;
    uint64_t stack = loader->last_stack + 1;
    if (code & CONTEXT_HAS_STACK)
        stack = loader->previous.stack + zigzag_decode(read_varint(reader, CONTEXT_STACKS));
    else
        while (stack + 1 < loader->nodes.count && loader->nodes.items[stack + 1].parent == stack)
            stack++;
    read_context_fields(loader, code);
    if (stack >= loader->nodes.count)
        chunk_reader_fail(reader, "an allocation context has an unknown stack");
    if (!check_table_limit(loader, loader->model->contexts.count))
        return;
    loader->previous.stack = (uint32_t)stack;
    if (stack > loader->last_stack)
        loader->last_stack = (uint32_t)stack;
    struct allocation_context context = loader->previous;
    context.stack = loader->nodes.items[stack].id;
    context.thread = section_get_thread(loader->section, context.thread);
    /* Its thread belongs to this process, so only a section that this one continues can have
     * defined the same context. Such duplicates are summed like any contexts of one site. */
    model_append_context(loader->model, &context);
    loader->section->context_count++;
}

static void load_chunk(struct definition_loader *loader) {
    struct chunk_reader *reader = &loader->reader;
    if (reader->kind == CHUNK_DEFINITIONS) {
        while (column_has_data(reader, DEFINITION_RECORDS))
            load_record(loader);
    } else if (reader->kind == CHUNK_NODES) {
        array_extend(&loader->predictor.callees, loader->frames.count);
        while (column_has_data(reader, NODE_CODES))
            load_node(loader);
    } else {
        while (column_has_data(reader, CONTEXT_CODES))
            load_context(loader);
    }
}

static void load_section(struct section *section, const struct section *previous,
                         struct model *model, bool with_stacks) {
    struct definition_loader loader = {
        .section = section, .model = model, .nodes_are_new = model->nodes.count == 1};
    section->model = model;
    if (previous) {
        section->process = previous->process;
        index_threads(&loader, previous);
    } else if (section->head.kind != SECTION_SYMBOLS) {
        section->process = model_add_process(model, &(struct process){.uid = section->head.uid});
    }
    section->context_base = (uint32_t)model->contexts.count - 1;
    array_extend(&section->strings, 1);
    array_extend(&loader.modules, 1);
    array_extend(&loader.frames, 1);
    array_extend(&loader.nodes, 1);
    unsigned kinds = 1U << CHUNK_DEFINITIONS;
    if (with_stacks && section->process)
        kinds |= 1U << CHUNK_NODES | 1U << CHUNK_CONTEXTS;
    for (chunk_reader_begin(&loader.reader, section); chunk_reader_advance(&loader.reader, kinds);)
        load_chunk(&loader);
    if (section->process && section->thread_count == 0)
        add_thread(&loader, model->processes.items[section->process].pid, 0);
    chunk_reader_end(&loader.reader);
    array_free(&loader.modules);
    array_free(&loader.frames);
    array_free(&loader.nodes);
    array_free(&loader.locations);
    array_free(&loader.predictor.callees);
    hash_index_free(&loader.previous_threads);
}

void section_load(struct section *first, struct model *model, bool with_stacks) {
    for (struct section *previous = nullptr, *section = first; section;
         previous = section, section = section->next) {
        load_section(section, previous, model, with_stacks);
        first->is_corrupt |= section->is_corrupt;
    }
}

void section_unload(struct section *section) {
    array_free(&section->strings);
    array_free(&section->threads);
}
