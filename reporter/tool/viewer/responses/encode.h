/* JSON encodings of values and names for the page. All functions return new references. */
#pragma once
#include "tool/analysis/attribution/distinct_labels.h"
#include "tool/analysis/diff.h"

#include <jansson.h>

/* Flags for json_dumps. */
enum { ENCODE_FLAGS = JSON_COMPACT | JSON_REAL_PRECISION(15) };

/* Escapes unprintable bytes. */
json_t *encode_text(const char *text);
[[gnu::format(printf, 1, 2)]] json_t *encode_formatted(const char *format, ...);
/* Rounds to an integer, except for small values, which can be fractional in folded stacks. */
json_t *encode_number(double value);
/* {bytes, count, error, countError} */
json_t *encode_estimate(const struct estimate *estimate);
json_t *encode_stats(const struct allocation_stats *stats);
/* {before, after, error, significant} */
json_t *encode_change(struct change change);
/* {error} */
json_t *encode_error(const struct error *error);
/* {name, label} */
json_t *encode_site_name(const char *name, const char *label);

/* The strings that responses refer to by their id in the model, so that each is sent once. */
struct name_table {
    /* By id: the string, or [label, string], with its shortened form appended if that differs. */
    json_t *entries;
    byte_array flags; /* by id: not zero if a response refers to it */

    /* Private. */
    labeled_name_list functions;
    size_t labeled_count; /* of `functions` */
};

struct name_table name_table_new(void);
void name_table_free(struct name_table *names);
/* Completes `entries` with a distinct label for each function. Call it after each response. */
void name_table_label_functions(struct name_table *names, struct model *model);

/* These return a string id, and add the string to `names`. A site's `id` is its unique name. */
json_t *encode_site_id(struct name_table *names, struct model *model, uint32_t id, uint32_t name,
                       uint32_t label);
json_t *encode_function_id(struct name_table *names, struct model *model, uint32_t name);
/* "file:line", "file" if the line is 0, or "". */
json_t *encode_location_id(struct name_table *names, struct model *model, uint32_t file,
                           uint32_t line);
