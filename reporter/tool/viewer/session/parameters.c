/* Converts the parameters of a request to a query and to command-line options. */
#include "tool/viewer/session/parameters.h"

#include "tool/support/escape.h"
#include "tool/support/paths.h"

#include <string.h>

void parameters_add(struct parameter_list *parameters, const char *name, const char *value) {
    array_push(parameters, (struct parameter){name, value});
}

void parameters_add_query(struct parameter_list *parameters, const struct query *query) {
    parameters_add(parameters, "filters", query_get_string(query));
    if (query->collapse != COLLAPSE_NONE)
        parameters_add(parameters, "collapse", query->collapse == COLLAPSE_ALL ? "all" : "direct");
    if (query->frames != FRAMES_ALL)
        parameters_add(parameters, "frames", frame_selection_names[query->frames]);
    for (size_t i = 0; i < query->hide.count; i++)
        parameters_add(parameters, "hide", query->hide.items[i]);
}

void parameters_free(struct parameter_list *parameters) {
    array_free(parameters);
}

const char *parameters_get_value(const struct parameter_list *parameters, const char *name) {
    for (size_t i = parameters->count; i-- > 0;)
        if (strcmp(parameters->items[i].name, name) == 0)
            return parameters->items[i].value;
    return "";
}

char *parameters_unescape_pattern(const struct model *model, const char *pattern) {
    const char *unescaped = pattern + (*pattern == '=');
    size_t prefix = (size_t)(unescaped - pattern);
    bool escaped = prefix && strchr(unescaped, '\\');
    for (size_t i = 1; escaped && i < model->strings.count; i++) {
        const char *name = model->strings.items[i].bytes;
        char *printable = escape_to_printable(name);
        if (strcmp(printable, unescaped) == 0) {
            unescaped = name;
            escaped = false;
        }
        memory_free(printable);
    }
    return string_format("%.*s%s", (int)prefix, pattern, unescaped);
}

static bool is_option(const char *name) {
    static const char *const non_options[] = {"part",   "input",  "base",      "by",
                                              "search", "invert", "zoom",      "focus",
                                              "tab",    "exact",  "background"};
    for (size_t i = 0; i < COUNT_OF(non_options); i++)
        if (strcmp(non_options[i], name) == 0)
            return false;
    return true;
}

bool parameters_apply_to_query(const struct parameter_list *parameters, const struct model *model,
                               struct query *query, struct error *error) {
    bool succeeded = true;
    for (size_t i = 0; succeeded && i < parameters->count; i++) {
        struct parameter parameter = parameters->items[i];
        if (strcmp(parameter.name, "filters") == 0) {
            succeeded = query_parse_string(query, parameter.value, error);
        } else if (is_option(parameter.name)) {
            char *value = parameters_unescape_pattern(model, parameter.value);
            succeeded = query_set_option(query, parameter.name, value, error);
            memory_free(value);
        }
    }
    return succeeded;
}

void parameters_print_options(FILE *out, const struct parameter_list *parameters,
                              const struct model *model) {
    for (size_t i = 0; i < parameters->count; i++) {
        struct parameter parameter = parameters->items[i];
        if (strcmp(parameter.name, "filters") == 0) {
            fprintf(out, "%s%s", *parameter.value ? " " : "", parameter.value);
        } else if (is_option(parameter.name) && strcmp(parameter.name, "metric") != 0) {
            char *value = parameters_unescape_pattern(model, parameter.value);
            fprintf(out, " --%s ", parameter.name);
            escape_print_shell(out, value);
            memory_free(value);
        }
    }
}
