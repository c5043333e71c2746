/* Writes .heapsnapshot JSON in exactly the layout of Julia's assembler, which Chrome DevTools and
 * VS Code both read. The caller writes the sections in order. */
#pragma once
#include <stdint.h>
#include <stdio.h>

enum heapsnapshot_section {
    SECTION_NODES,
    SECTION_EDGES,
    SECTION_FUNCTIONS,
    SECTION_CALL_TREE,
    SECTION_STRINGS,
};

struct heapsnapshot_node {
    uint64_t type, name, id, size, edge_count, call; /* call: an id in the call tree, or 0 */
};

struct heapsnapshot_writer;

/* `header` is the object {"snapshot":{...}}, including its closing brace. */
struct heapsnapshot_writer *heapsnapshot_begin(FILE *out, const char *header, size_t length);
/* Advances to `section`. Skipped sections are empty. */
void heapsnapshot_begin_section(struct heapsnapshot_writer *writer,
                                enum heapsnapshot_section section);
/* Frees the writer. Errors are left on the stream. */
void heapsnapshot_end(struct heapsnapshot_writer *writer);

void heapsnapshot_add_node(struct heapsnapshot_writer *writer,
                           const struct heapsnapshot_node *node);
/* Edges must be sorted by source node. `target` is a node's index. */
void heapsnapshot_add_edge(struct heapsnapshot_writer *writer, uint64_t type, uint64_t label,
                           uint64_t target);
/* `name` and `file` are indexes into the strings section. */
void heapsnapshot_add_function(struct heapsnapshot_writer *writer, uint64_t id, uint64_t name,
                               uint64_t file, uint64_t line);
/* Its children follow, up to the matching heapsnapshot_end_call. */
void heapsnapshot_begin_call(struct heapsnapshot_writer *writer, uint64_t id, uint64_t function,
                             uint64_t count, uint64_t bytes);
void heapsnapshot_end_call(struct heapsnapshot_writer *writer);
/* Accepts any bytes, and replaces invalid UTF-8. */
void heapsnapshot_add_string(struct heapsnapshot_writer *writer, const char *bytes, size_t length);
