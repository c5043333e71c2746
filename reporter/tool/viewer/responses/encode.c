#include "tool/viewer/responses/encode.h"

#include "shared/core/function_names.h"
#include "tool/support/escape.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>

json_t *encode_text(const char *text) {
    char *printable = escape_to_printable(text);
    json_t *string = json_string_nocheck(printable);
    memory_free(printable);
    return string;
}

json_t *encode_number(double value) {
    if (!isfinite(value))
        return json_integer(0);
    double rounded = fabs(value) < 100 ? round(value * 1000) / 1000 : round(value);
    bool is_integer = rounded == round(rounded) && fabs(rounded) < 0x1p62;
    return is_integer ? json_integer((json_int_t)rounded) : json_real(rounded);
}

json_t *encode_formatted(const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return encode_text(text);
}

json_t *encode_estimate(const struct estimate *estimate) {
    return json_pack("{sosososo}", "bytes", encode_number(estimate->bytes), "count",
                     encode_number(estimate->count), "error",
                     encode_number(estimate_get_error_bytes(estimate)), "countError",
                     encode_number(weight_get_margin(weight_from_count(estimate))));
}

json_t *encode_stats(const struct allocation_stats *stats) {
    return json_pack("{sososososososo}", "peak", encode_estimate(&stats->peak), "live",
                     encode_estimate(&stats->live), "allocated", encode_estimate(&stats->allocated),
                     "shortLived", encode_estimate(&stats->short_lived), "resident",
                     encode_estimate(&stats->resident), "pinned", encode_estimate(&stats->pinned),
                     "spanTime", encode_number((double)stats->span_self_ns));
}

json_t *encode_change(struct change change) {
    return json_pack("{sosososb}", "before", encode_number(change.before.value), "after",
                     encode_number(change.after.value), "error",
                     encode_number(weight_get_margin(change.delta)), "significant",
                     change.significant);
}

json_t *encode_error(const struct error *error) {
    return json_pack("{so}", "error", encode_text(error->text));
}

json_t *encode_site_name(const char *name, const char *label) {
    return json_pack("{soso}", "name", encode_text(name), "label", encode_text(label));
}

struct name_table name_table_new(void) {
    return (struct name_table){json_object()};
}

void name_table_free(struct name_table *names) {
    json_decref(names->entries);
    array_free(&names->flags);
    array_free(&names->functions);
}

enum { HAS_ENTRY = 1, IS_SITE = 2, IS_FUNCTION = 4 };

/* Sets `flag` for `id`, and returns the previous flags. */
static unsigned add_flag(struct name_table *names, uint32_t id, unsigned char flag) {
    array_extend(&names->flags, (size_t)id + 1);
    unsigned previous = names->flags.items[id];
    names->flags.items[id] |= flag | HAS_ENTRY;
    return previous;
}

static void set_entry(struct name_table *names, struct model *model, uint32_t id, uint32_t name,
                      uint32_t label, uint32_t short_name) {
    json_t *entry = encode_text(model_get_string(model, name));
    if (label != name || short_name != name)
        entry = json_pack("[ooo*]", encode_text(model_get_string(model, label)), entry,
                          short_name != label ? encode_text(model_get_string(model, short_name))
                                              : nullptr);
    char key[16];
    snprintf(key, sizeof key, "%u", id);
    json_object_set_new_nocheck(names->entries, key, entry);
}

json_t *encode_site_id(struct name_table *names, struct model *model, uint32_t id, uint32_t name,
                       uint32_t label) {
    if (!(add_flag(names, id, IS_SITE) & IS_SITE))
        set_entry(names, model, id, name, label, function_name_shorten(model, name));
    return json_integer(id);
}

json_t *encode_function_id(struct name_table *names, struct model *model, uint32_t name) {
    if (!(add_flag(names, name, IS_FUNCTION) & IS_FUNCTION))
        array_push(&names->functions,
                   (struct labeled_name){name, function_name_shorten(model, name)});
    return json_integer(name);
}

void name_table_label_functions(struct name_table *names, struct model *model) {
    if (names->labeled_count == names->functions.count)
        return;
    labeled_name_list distinct = {};
    for (size_t i = 0; i < names->functions.count; i++)
        array_push(&distinct, names->functions.items[i]);
    labels_make_distinct(model, &distinct, true);
    for (size_t i = 0; i < distinct.count; i++) {
        struct labeled_name row = distinct.items[i];
        uint32_t short_name = names->functions.items[i].label;
        if (!(names->flags.items[row.name] & IS_SITE) &&
            (i >= names->labeled_count || row.label != short_name))
            set_entry(names, model, row.name, row.name, row.label, short_name);
    }
    names->labeled_count = distinct.count;
    array_free(&distinct);
}

json_t *encode_location_id(struct name_table *names, struct model *model, uint32_t file,
                           uint32_t line) {
    uint32_t location = file;
    if (file && line) {
        char text[PATH_MAX + 16];
        snprintf(text, sizeof text, "%.*s:%u", PATH_MAX, model_get_string(model, file), line);
        location = model_intern_string(model, text);
    }
    if (!add_flag(names, location, HAS_ENTRY))
        set_entry(names, model, location, location, location, location);
    return json_integer(location);
}
