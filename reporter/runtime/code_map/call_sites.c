#include "runtime/code_map/call_sites.h"

#include "runtime/base/arena.h"
#include "runtime/base/mutex.h"
#include "runtime/base/timeouts.h"
#include "runtime/buffers/journal.h"
#include "runtime/code_map/modules.h"
#include "runtime/elf/real_functions.h"
#include "runtime/threads/private_stack.h"

/* Call sites are never freed, and a program can generate code without end. So script frames add no
 * more names of generated code, then no names, and then nothing, from these sizes on. */
enum {
    GENERATED_NAME_LIMIT_BYTES = 8 << 20,
    SCRIPT_NAME_LIMIT_BYTES = 24 << 20,
    SCRIPT_FRAME_LIMIT_BYTES = 32 << 20,
};

static struct {
    struct mutex mutex;
    struct model *model; /* a call site's id is that of its frame here */
    struct private_stack stack;
    struct channel journal;
    size_t journaled_module_count, journaled_frame_count, journaled_string_count;
    size_t script_bytes; /* what script frames have added to the model */
    byte_array journal_entry;
} call_sites = {{RANK_CALL_SITES}};

static void create_model(void *) {
    call_sites.model = model_new();
    model_intern_truncated_frame(call_sites.model); /* CALL_SITE_TRUNCATED */
    modules_start();
}

bool call_sites_start(void) {
    return private_stack_prepare(&call_sites.stack) && run_with_oom_handler(create_model, nullptr);
}

void call_sites_run_locked(void (*function)(void *), void *argument) {
    if (!mutex_lock_with_timeout(&call_sites.mutex, HOOK_LOCK_TIMEOUT_MS))
        return;
    private_stack_run(&call_sites.stack, function, argument);
    mutex_unlock(&call_sites.mutex);
}

static void write_string(struct serializer *serializer, uint32_t id) {
    const struct interned_string *string = &call_sites.model->strings.items[id];
    serialize_count(serializer, string->length);
    byte_array_append(serializer->output, string->bytes, string->length);
}

static void write_script_frame(struct serializer *serializer, struct frame frame) {
    struct location location = call_sites.model->locations.items[frame.first_location];
    while (call_sites.journaled_string_count <= location.function ||
           call_sites.journaled_string_count <= location.file) {
        serialize_number(serializer, JOURNAL_ENTRY_STRING, UINT64_MAX);
        write_string(serializer, (uint32_t)call_sites.journaled_string_count++);
    }
    serialize_number(serializer, JOURNAL_ENTRY_SCRIPT_FRAME, UINT64_MAX);
    SERIALIZE(serializer, frame.offset);
    SERIALIZE(serializer, location.function);
    SERIALIZE(serializer, location.file);
    SERIALIZE(serializer, location.line);
}

/* Before any record refers to a new call site. */
static void update_journal(void *) {
    const struct model *model = call_sites.model;
    struct serializer serializer = {&call_sites.journal_entry};
    if (!call_sites.journal.newest)
        return;
    call_sites.journal_entry.count = 0;
    for (size_t i = call_sites.journaled_module_count; i < model->modules.count; i++) {
        struct module module = model->modules.items[i];
        serialize_number(&serializer, JOURNAL_ENTRY_MODULE, UINT64_MAX);
        write_string(&serializer, module.path);
        write_string(&serializer, module.build_id);
        SERIALIZE(&serializer, module.file_bytes);
        SERIALIZE(&serializer, module.modified_ns);
    }
    for (size_t i = call_sites.journaled_frame_count; i < model->frames.count; i++) {
        struct frame frame = model->frames.items[i];
        if (frame.kind == FRAME_NAMED) {
            write_script_frame(&serializer, frame);
            continue;
        }
        if (frame.kind == FRAME_TRUNCATED) {
            serialize_number(&serializer, JOURNAL_ENTRY_MARKER, UINT64_MAX);
            write_string(&serializer, (uint32_t)frame.offset);
            continue;
        }
        serialize_number(&serializer, JOURNAL_ENTRY_CALL_SITE, UINT64_MAX);
        SERIALIZE(&serializer, frame.module);
        SERIALIZE(&serializer, frame.offset);
    }
    call_sites.journaled_module_count = model->modules.count;
    call_sites.journaled_frame_count = model->frames.count;
    if (!channel_append(&call_sites.journal, serializer.output->items, serializer.output->count))
        journal_invalidate();
}

void call_sites_start_journal(void) {
    mutex_lock(&call_sites.mutex);
    call_sites.journaled_module_count = call_sites.journaled_string_count = 1;
    call_sites.journaled_frame_count = CALL_SITE_TRUNCATED + 1;
    if (!channel_open(&call_sites.journal, false) || !run_with_oom_handler(update_journal, nullptr))
        journal_invalidate();
    mutex_unlock(&call_sites.mutex);
}

void call_sites_stop_journal(void) {
    mutex_lock(&call_sites.mutex);
    call_sites.journal = (struct channel){};
    array_free(&call_sites.journal_entry);
    mutex_unlock(&call_sites.mutex);
}

uint64_t call_sites_get_journal_channel(void) {
    return call_sites.journal.id;
}

uint32_t call_sites_intern(const struct elf_image *image, uintptr_t address) {
    if (image && image->map == known_images.heaptap.map)
        return CALL_SITE_NONE;
    uint32_t id = image ? modules_intern_frame(image, address, call_sites.model)
                        : model_intern_code_frame(call_sites.model, 0, address);
    update_journal(nullptr);
    return id;
}

uint32_t call_sites_intern_marker(const char *label) {
    uint32_t id = model_intern_marker_frame(call_sites.model, label);
    update_journal(nullptr);
    return id;
}

static uint32_t add_script_frame(const struct script_call_site *site) {
    struct model *model = call_sites.model;
    size_t previous_bytes = model_get_memory_size(model);
    struct location location = {
        model_intern_bytes(model, site->function.bytes, site->function.length),
        model_intern_bytes(model, site->file.bytes, site->file.length), site->line};
    uint32_t id = model_intern_script_frame(model, site->language, &location, 1);
    call_sites.script_bytes += model_get_memory_size(model) - previous_bytes;
    update_journal(nullptr);
    return id;
}

uint32_t call_sites_intern_script(const struct script_call_site *site) {
    /* Generated code has no file, or one like "<string>". */
    bool is_generated = site->file.length == 0 || site->file.bytes[0] == '<';
    size_t limit_bytes = is_generated ? GENERATED_NAME_LIMIT_BYTES : SCRIPT_NAME_LIMIT_BYTES;
    if (call_sites.script_bytes >= limit_bytes &&
        model_has_bytes(call_sites.model, site->function.bytes, site->function.length) &&
        model_has_bytes(call_sites.model, site->file.bytes, site->file.length))
        limit_bytes = SCRIPT_FRAME_LIMIT_BYTES;
    return call_sites.script_bytes < limit_bytes ? add_script_frame(site) : CALL_SITE_NONE;
}

uint32_t call_sites_intern_unnamed(enum language language) {
    static const char name[] = "[unnamed]";
    return add_script_frame(&(struct script_call_site){language, {name, sizeof name - 1}});
}

uint32_t call_sites_get_count(void) {
    mutex_lock(&call_sites.mutex);
    uint32_t count = (uint32_t)call_sites.model->frames.count;
    mutex_unlock(&call_sites.mutex);
    return count;
}

struct frame_copy {
    uint32_t call_site, frame;
    struct model *model;
};

static void copy_frame(void *argument) {
    struct frame_copy *copy = argument;
    const struct model *source = call_sites.model;
    const struct frame *frame = &source->frames.items[copy->call_site];
    if (frame->kind == FRAME_NAMED) {
        struct location location = source->locations.items[frame->first_location];
        location.function =
            model_intern_string(copy->model, model_get_string(source, location.function));
        location.file = model_intern_string(copy->model, model_get_string(source, location.file));
        copy->frame =
            model_intern_script_frame(copy->model, model_get_frame_language(frame), &location, 1);
        return;
    }
    if (frame->kind == FRAME_TRUNCATED) {
        copy->frame = model_intern_marker_frame(copy->model,
                                                model_get_string(source, (uint32_t)frame->offset));
        return;
    }
    struct module module = source->modules.items[frame->module];
    module.path = model_intern_string(copy->model, model_get_string(source, module.path));
    module.build_id = model_intern_string(copy->model, model_get_string(source, module.build_id));
    uint32_t module_id = frame->module ? model_intern_module(copy->model, &module) : 0;
    copy->frame = model_intern_code_frame(copy->model, module_id, frame->offset);
    modules_copy_frame_name(source, frame, copy->model, copy->frame);
}

uint32_t call_sites_copy_frame(uint32_t call_site, struct model *model) {
    if (call_site <= CALL_SITE_TRUNCATED)
        return call_site == CALL_SITE_TRUNCATED ? model_intern_truncated_frame(model) : 0;
    struct frame_copy copy = {call_site, .model = model};
    mutex_lock(&call_sites.mutex);
    bool copied = run_with_oom_handler(copy_frame, &copy);
    mutex_unlock(&call_sites.mutex);
    if (!copied)
        arena_raise_oom();
    return copy.frame;
}

void call_sites_before_fork(void) {
    if (mutex_lock_with_timeout(&call_sites.mutex, HOOK_LOCK_TIMEOUT_MS))
        mutex_unlock_and_reserve(&call_sites.mutex);
}

void call_sites_after_fork_in_parent(void) {
    mutex_cancel_reservation(&call_sites.mutex);
}

bool call_sites_after_fork_in_child(void) {
    call_sites.journal = (struct channel){};
    return !mutex_reset_after_fork(&call_sites.mutex);
}
