#include "tool/analysis/attribution/distinct_labels.h"

#include "shared/core/function_names.h"

#include <string.h>

/* A longer label would be clipped, possibly where it differs. */
enum { MAX_ADDED_BYTES = 56 };

/* By label: 0 if no row has it, 1 + the name of the rows that have it, or AMBIGUOUS. */
typedef ARRAY(uint32_t) label_owners;
constexpr uint32_t AMBIGUOUS = UINT32_MAX;

static void add_owner(label_owners *owners, uint32_t label, uint32_t name) {
    array_extend(owners, (size_t)label + 1);
    uint32_t *owner = &owners->items[label];
    *owner = !*owner || *owner == name + 1 ? name + 1 : AMBIGUOUS;
}

/* Returns the label of `row` with its function in `form`. */
static uint32_t format_label(struct model *model, struct labeled_name row, enum name_form form) {
    const char *name = model_get_string(model, row.name);
    const char *label = model_get_string(model, row.label);
    byte_array text = {};
    size_t short_length = strlen(function_name_format(&text, name, NAME_SHORT));
    bool has_suffix = strncmp(label, (const char *)text.items, short_length) == 0 &&
                      strncmp(label + short_length, " (", 2) == 0;
    text.count = strlen(function_name_format(&text, name, form));
    if (has_suffix)
        byte_array_append(&text, label + short_length, strlen(label + short_length));
    uint32_t result = model_intern_bytes(model, (const char *)text.items, text.count);
    array_free(&text);
    return result;
}

void labels_make_distinct(struct model *model, labeled_name_list *rows, bool are_functions) {
    label_owners owners = {};
    ARRAY(size_t) colliding = {};
    for (size_t i = 0; i < rows->count; i++)
        add_owner(&owners, rows->items[i].label, rows->items[i].name);
    for (size_t i = 0; i < rows->count; i++)
        if (owners.items[rows->items[i].label] == AMBIGUOUS)
            array_push(&colliding, i);

    uint32_t *chosen = memory_allocate(colliding.count * sizeof *chosen);
    uint32_t *candidates = memory_allocate(colliding.count * sizeof *candidates);
    for (enum name_form form = NAME_SHORT + 1; are_functions && form < NAME_FORM_COUNT; form++) {
        /* Rows that already have a label take part too: a pattern matches a name in every form. */
        for (size_t i = 0; i < colliding.count; i++) {
            struct labeled_name row = rows->items[colliding.items[i]];
            add_owner(&owners, candidates[i] = format_label(model, row, form), row.name);
        }
        for (size_t i = 0; i < colliding.count; i++) {
            uint32_t label = rows->items[colliding.items[i]].label;
            if (!chosen[i] && owners.items[candidates[i]] != AMBIGUOUS &&
                model->strings.items[candidates[i]].length <=
                    model->strings.items[label].length + MAX_ADDED_BYTES)
                chosen[i] = candidates[i];
        }
    }
    for (size_t i = 0; i < colliding.count; i++) {
        struct labeled_name *row = &rows->items[colliding.items[i]];
        row->label = chosen[i] ? chosen[i] : row->name;
    }
    memory_free(chosen);
    memory_free(candidates);
    array_free(&colliding);
    array_free(&owners);
}
