/* The distinct functions of a model. Static functions, overloads and the functions of separate
 * modules can share a name, so a function is identified by its name and its definition. */
#pragma once
#include "shared/pipeline/inline_frames.h"

/* All fields but `line` are string ids. */
struct function_definition {
    uint32_t name;
    uint32_t path;   /* its source file or, if that is unknown, its module */
    uint32_t line;   /* 0 if unknown */
    uint32_t module; /* 0 if `line` is known: a header's function is the same in every module */
    /* Private. */
    uint32_t next_with_name, qualifier;
};

struct function_table {
    struct model *model;
    ARRAY(struct function_definition) list; /* function id N is at index N - 1 */
    uint32_t *id_of_inline_frame;           /* 0 for inline frame 0 */
    ARRAY(uint32_t) first_with_name;        /* by string id */
};

struct function_table function_table_new(struct model *model, const struct inline_frames *frames);
void function_table_free(struct function_table *table);
/* Returns 0 if no other function has the name of function `id`. Otherwise returns the string id of
 * the shortest end of its path that tells it from those in other files: "net/util.c". */
uint32_t function_table_get_qualifier(struct function_table *table, uint32_t id);
/* Returns the number of trailing components that two paths have in common. */
size_t path_count_common_components(const char *first, const char *second);
