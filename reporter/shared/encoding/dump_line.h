/* One event as a line of `heaptap dump`, in text or JSON.  */
#pragma once
#include "shared/core/event.h"
#include "shared/encoding/stack_path.h"
#include "shared/pipeline/query.h"

/* Machine-readable names, by enum misuse and enum termination_reason. */
extern const char *const misuse_names[MISUSE_COUNT];
extern const char *const termination_reason_names[TERMINATION_UNKNOWN + 1];

/* Zero it, set the first three members, and free it with dump_writer_free. */
struct dump_writer {
    struct model *model;
    const struct query *query; /* for --hide; may be NULL */
    /* Appends a string as a JSON literal. If NULL, the lines are plain text. */
    void (*append_json_string)(byte_array *, const struct interned_string *);
    byte_array line;

    /* Private. */
    ARRAY(uint32_t) formatted_strings, formatted_frames; /* 1 + a string id, or 0 */
    struct stack_path path;
    byte_array stack;         /* the path's names, each followed by a separator */
    ARRAY(size_t) stack_ends; /* offsets in `stack`, by depth */
    byte_array thread_fields; /* the formatted fields for the three values below */
    uint32_t thread, thread_name;
    uint64_t task_id;
};

/* Sets `writer->line` to the event's line, with its newline and no NUL. */
void dump_format_line(struct dump_writer *writer, const struct event *event);
void dump_writer_free(struct dump_writer *writer);
