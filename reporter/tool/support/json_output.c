#include "tool/support/json_output.h"

#include "tool/support/escape.h"

#include <math.h>
#include <string.h>

enum { DUMP_FLAGS = JSON_ENSURE_ASCII | JSON_REAL_PRECISION(4) };

json_t *json_make_string(const struct model *model, uint32_t string_id) {
    return escape_to_json(model_get_string(model, string_id),
                          model->strings.items[string_id].length);
}

json_t *json_make_integer(double value) {
    return fabs(value) < 0x1p63 ? json_integer(llround(value)) : json_real(value);
}

/* Prints `value` without its last `omitted_bytes`, and releases it. */
static void print_value(json_t *value, size_t flags, size_t omitted_bytes) {
    char *text = json_dumps(value, DUMP_FLAGS | flags);
    fwrite(text, 1, strlen(text) - omitted_bytes, stdout);
    memory_free(text);
    json_decref(value);
}

void json_output_print(json_t *value) {
    print_value(value, JSON_INDENT(1), 0);
    putchar('\n');
}

void json_output_begin_list(json_t *object, const char *key) {
    json_object_set_new(object, key, json_array());
    print_value(object, JSON_INDENT(1), strlen("]\n}"));
}

void json_output_print_item(json_t *item, size_t index) {
    fputs(index ? ",\n  " : "\n  ", stdout);
    print_value(item, 0, 0);
}

void json_output_end_list(void) {
    puts("\n ]\n}");
}
