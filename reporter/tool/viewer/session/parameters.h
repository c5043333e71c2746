/* The URL parameters of one request, in order. Filters and view options have the names of their
 * command-line options. The others are `part`, `input`, `base`, `by`, `search`, `invert`, `zoom`,
 * `focus` and `tab`. */
#pragma once
#include "shared/core/model.h"
#include "shared/pipeline/query.h"

#include <stdio.h>

struct parameter {
    const char *name, *value; /* not owned */
};

struct parameter_list {
    struct parameter *items; /* the layout of ARRAY */
    size_t count, capacity;
};

void parameters_add(struct parameter_list *parameters, const char *name, const char *value);
/* Adds the filters, --hide, --frames and --collapse of `query`, which must outlive `parameters`. */
void parameters_add_query(struct parameter_list *parameters, const struct query *query);
void parameters_free(struct parameter_list *parameters);

/* Returns the last value of the parameter `name`, or "". */
const char *parameters_get_value(const struct parameter_list *parameters, const char *name);
/* Applies the filters and view options to `query`. Escaped names are looked up in `model`. */
bool parameters_apply_to_query(const struct parameter_list *parameters, const struct model *model,
                               struct query *query, struct error *error);
/* Prints all options except --metric, quoted for a shell, each preceded by a space. */
void parameters_print_options(FILE *out, const struct parameter_list *parameters,
                              const struct model *model);
/* The page receives names with unprintable bytes in escaped form. Converts "=ESCAPED" back to
 * "=NAME", and copies any other pattern. The caller frees the result with memory_free. */
char *parameters_unescape_pattern(const struct model *model, const char *pattern);
