#include "tool/analysis/attribution/function_table.h"

#include "shared/core/function_names.h"
#include "tool/support/intern.h"

#include <stddef.h>
#include <sys/param.h>

static struct function_definition describe_function(const struct model *model, uint32_t frame,
                                                    uint32_t position, uint32_t name) {
    struct location location = model_get_location(model, frame, position);
    uint32_t module = model->modules.items[model->frames.items[frame].module].path;
    uint32_t file = location.definition_file ? location.definition_file : location.file;
    /* A function without a symbol is named for its module and address, whatever its file. */
    return (struct function_definition){name, file && location.function ? file : module,
                                        location.definition_line,
                                        location.definition_line ? 0 : module};
}

struct function_table function_table_new(struct model *model, const struct inline_frames *frames) {
    enum { KEY_BYTES = offsetof(struct function_definition, next_with_name) };
    struct function_table table = {
        model, .id_of_inline_frame = memory_allocate(frames->list.count * sizeof(uint32_t))};
    struct hash_index index = {};
    for (uint32_t frame = 1; frame < model->frames.count; frame++) {
        uint32_t first = frames->first.items[frame];
        for (uint32_t inline_id = first; inline_id < frames->first.items[frame + 1]; inline_id++) {
            struct function_definition function = describe_function(
                model, frame, inline_id - first, frames->list.items[inline_id].name);
            array_extend(&table.first_with_name, (size_t)function.name + 1);
            function.next_with_name = table.first_with_name.items[function.name];
            size_t previous_count = table.list.count;
            uint32_t id = intern_item(&table.list, &index, hash_bytes(&function, KEY_BYTES),
                                      &function, KEY_BYTES);
            if (id > previous_count)
                table.first_with_name.items[function.name] = id;
            table.id_of_inline_frame[inline_id] = id;
        }
    }
    hash_index_free(&index);
    return table;
}

void function_table_free(struct function_table *table) {
    array_free(&table->list);
    array_free(&table->first_with_name);
    memory_free(table->id_of_inline_frame);
}

size_t path_count_common_components(const char *first, const char *second) {
    size_t count = 0, first_length = strlen(first), second_length = strlen(second);
    while (first_length && second_length && first[first_length - 1] == second[second_length - 1]) {
        count += first[--first_length] == '/';
        second_length--;
    }
    /* The first component of a relative path has no slash before it. */
    return count + ((!first_length || first[first_length - 1] == '/') &&
                    (!second_length || second[second_length - 1] == '/'));
}

uint32_t function_table_get_qualifier(struct function_table *table, uint32_t id) {
    struct function_definition *function = &table->list.items[id - 1];
    uint32_t other_id = table->first_with_name.items[function->name];
    if (function->qualifier || (other_id == id && !function->next_with_name))
        return function->qualifier;
    const char *path = model_get_string(table->model, function->path);
    size_t common_count = 0;
    while (other_id) {
        const struct function_definition *other = &table->list.items[other_id - 1];
        if (other->path != function->path) {
            size_t count =
                path_count_common_components(path, model_get_string(table->model, other->path));
            common_count = MAX(common_count, count);
        } else if (other != function && function->module && other->module) {
            return function->qualifier = model_intern_string(
                       table->model,
                       path_get_basename(model_get_string(table->model, function->module)));
        }
        other_id = other->next_with_name;
    }
    const char *suffix = path + strlen(path);
    while (suffix > path && (suffix[-1] != '/' || common_count-- > 0))
        suffix--;
    return function->qualifier = model_intern_string(table->model, suffix);
}
