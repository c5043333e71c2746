/* Nodes and strings are already in output order, so they are streamed twice: to validate and to
 * write. Only the edges are kept in memory, sorted by source node. */
#include "tool/julia/assembler.h"

#include "shared/core/array.h"
#include "tool/export/heapsnapshot_writer.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>

#define REMEDY "take the snapshot again, and let Julia finish writing it"
enum { WINDOW_BYTES = 256 * 1024, METADATA_BYTES_LIMIT = 256 << 20, TYPE_LIMIT = 256 };

const char *const julia_part_suffixes[JULIA_PART_COUNT] = {".metadata.json", ".nodes", ".edges",
                                                           ".strings"};

struct [[gnu::packed]] node_record {
    uint8_t type;
    uint64_t name, id, size, call;
    uint8_t detached;
};

struct [[gnu::packed]] edge_record {
    uint8_t type;
    uint64_t label, source, target;
};

struct [[gnu::packed]] sorted_edge {
    uint64_t label;
    uint32_t target;
    uint8_t type;
};

/* A file that is read sequentially through the buffer `window`. */
struct part_reader {
    const char *path;
    FILE *file;
    uint64_t bytes;
    byte_array window;
    size_t used;
};

struct julia_parts {
    struct part_reader parts[JULIA_PART_COUNT];
    const char *metadata;
    size_t metadata_length, node_type_count, edge_type_count;
    bool has_numeric_label[TYPE_LIMIT]; /* by edge type; other labels are string indexes */
    uint64_t node_count, edge_count, string_count;
    uint32_t *edge_ends; /* by node */
    struct sorted_edge *edges;
};

/* Returns the next `length` bytes, valid until the next call; NULL if the file ends first. */
static inline const void *read_part(struct part_reader *part, size_t length) {
    byte_array *window = &part->window;
    if (length > window->count - part->used) {
        window->count -= part->used;
        memmove(window->items, window->items + part->used, window->count);
        part->used = 0;
        array_reserve(window, length);
        window->count +=
            fread(window->items + window->count, 1, window->capacity - window->count, part->file);
        if (length > window->count)
            return nullptr;
    }
    part->used += length;
    return window->items + part->used - length;
}

static struct part_reader *rewind_part(struct julia_parts *julia, enum julia_part kind) {
    struct part_reader *part = &julia->parts[kind];
    fseek(part->file, 0, SEEK_SET);
    part->window.count = part->used = 0;
    return part;
}

static bool report_read_error(const struct part_reader *part, struct error *error) {
    return error_set(error, "%s: %s", part->path,
                     ferror(part->file) ? strerror(errno)
                                        : "it changed while being read; wait for Julia to finish");
}

static bool open_part(struct part_reader *part, const char *path, struct error *error) {
    struct stat status;
    part->path = path;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(error, "%s: not a regular file", path);
    if (!(part->file = fopen(path, "rbe")) || fstat(fileno(part->file), &status) != 0)
        return error_set(error,
                         "%s: %s; PREFIX is the name given to Profile.take_heap_snapshot(PREFIX; "
                         "streaming=true), and all four parts must be in one directory",
                         path, strerror(errno));
    part->bytes = (uint64_t)status.st_size;
    array_reserve(&part->window, WINDOW_BYTES);
    return true;
}

static bool read_count(const json_t *snapshot, const char *key, uint64_t *count) {
    const json_t *value = json_object_get(snapshot, key);
    *count = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && *count < UINT32_MAX;
}

static bool read_metadata(struct julia_parts *julia, struct error *error) {
    struct part_reader *part = &julia->parts[JULIA_METADATA];
    if (part->bytes > METADATA_BYTES_LIMIT)
        return error_set(error, "%s: over 256 MiB, the limit for Julia's metadata", part->path);
    size_t length = part->bytes;
    const char *text = read_part(part, length);
    if (!text)
        return report_read_error(part, error);
    /* An editor may have added a byte order mark or a final newline. */
    size_t bom_length = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    while (length > bom_length && isspace((unsigned char)text[length - 1]))
        length--;
    julia->metadata = text + bom_length;
    julia->metadata_length = length - bom_length;

    json_error_t json_error;
    json_t *root = json_loadb(julia->metadata, julia->metadata_length, JSON_ALLOW_NUL, &json_error);
    if (!root)
        return error_set(error, "%s: line %d: %s; " REMEDY, part->path, json_error.line,
                         json_error.text);
    const json_t *snapshot = json_object_get(root, "snapshot");
    const json_t *meta = json_object_get(snapshot, "meta");
    const json_t *edge_types = json_array_get(json_object_get(meta, "edge_types"), 0);
    julia->node_type_count =
        json_array_size(json_array_get(json_object_get(meta, "node_types"), 0));
    julia->edge_type_count = json_array_size(edge_types);
    for (size_t i = 0; i < julia->edge_type_count && i < TYPE_LIMIT; i++) {
        const char *name = json_string_value(json_array_get(edge_types, i));
        julia->has_numeric_label[i] = name && strcmp(name, "element") == 0;
    }
    bool is_valid = read_count(snapshot, "node_count", &julia->node_count) &&
                    read_count(snapshot, "edge_count", &julia->edge_count) && julia->node_count > 0;
    json_decref(root);
    return is_valid || error_set(error,
                                 "%s: snapshot.node_count (from 1) or snapshot.edge_count is "
                                 "missing, or not below 2^32; " REMEDY,
                                 part->path);
}

static bool check_size(const struct part_reader *part, uint64_t count, size_t record_bytes,
                       struct error *error) {
    if (part->bytes == count * record_bytes)
        return true;
    return error_set(error,
                     "%s: %" PRIu64 " bytes, but the metadata's %" PRIu64 " records need %" PRIu64
                     ": it is %s, or from another snapshot or version of Julia; " REMEDY,
                     part->path, part->bytes, count, count * record_bytes,
                     part->bytes < count * record_bytes ? "truncated" : "too long");
}

/* Counts the strings, and writes them if there is a writer. */
static bool scan_strings(struct julia_parts *julia, struct heapsnapshot_writer *writer,
                         struct error *error) {
    struct part_reader *part = rewind_part(julia, JULIA_STRINGS);
    julia->string_count = 0;
    for (uint64_t remaining = part->bytes, length = 0; remaining > 0;
         remaining -= sizeof length + length) {
        const char *bytes = remaining >= sizeof length ? read_part(part, sizeof length) : nullptr;
        if (bytes)
            memcpy(&length, bytes, sizeof length);
        if (!bytes || length > remaining - sizeof length || !(bytes = read_part(part, length)))
            return error_set(error,
                             "%s: truncated in string %" PRIu64 ", at offset %" PRIu64 "; " REMEDY,
                             part->path, julia->string_count, part->bytes - remaining);
        if (writer)
            heapsnapshot_add_string(writer, bytes, length);
        julia->string_count++;
    }
    return true;
}

static bool report_invalid_index(const struct part_reader *part, const char *record,
                                 uint64_t record_index, const char *field, uint64_t value,
                                 uint64_t limit, struct error *error) {
    return error_set(error,
                     "%s: %s %" PRIu64 " refers to %s %" PRIu64 ", but there are only %" PRIu64
                     ": the parts are truncated, corrupt or from different snapshots; " REMEDY,
                     part->path, record, record_index, field, value, limit);
}

/* Checks the nodes, and writes them if there is a writer. */
static bool scan_nodes(struct julia_parts *julia, struct heapsnapshot_writer *writer,
                       struct error *error) {
    struct part_reader *part = rewind_part(julia, JULIA_NODES);
    for (uint64_t i = 0; i < julia->node_count; i++) {
        const struct node_record *node = read_part(part, sizeof *node);
        if (!node)
            return report_read_error(part, error);
        if (node->type >= julia->node_type_count)
            return report_invalid_index(part, "node", i, "type", node->type, julia->node_type_count,
                                        error);
        if (node->name >= julia->string_count)
            return report_invalid_index(part, "node", i, "string", node->name, julia->string_count,
                                        error);
        if (node->call || node->detached || node->size > INT64_MAX)
            return error_set(error,
                             "%s: node %" PRIu64 " has a negative size, an allocation stack or a "
                             "detachedness, which Julia never writes; " REMEDY,
                             part->path, i);
        if (writer) {
            uint32_t edge_count = julia->edge_ends[i] - (i ? julia->edge_ends[i - 1] : 0);
            heapsnapshot_add_node(writer,
                                  &(struct heapsnapshot_node){node->type, node->name, node->id,
                                                              node->size, edge_count});
        }
    }
    return true;
}

static inline const struct edge_record *read_edge(struct julia_parts *julia, uint64_t i,
                                                  struct error *error) {
    struct part_reader *part = &julia->parts[JULIA_EDGES];
    const struct edge_record *edge = read_part(part, sizeof *edge);
    if (!edge)
        report_read_error(part, error);
    else if (edge->type >= julia->edge_type_count)
        report_invalid_index(part, "edge", i, "type", edge->type, julia->edge_type_count, error);
    else if (edge->source >= julia->node_count || edge->target >= julia->node_count)
        report_invalid_index(part, "edge", i, "node",
                             edge->source > edge->target ? edge->source : edge->target,
                             julia->node_count, error);
    else if (!julia->has_numeric_label[edge->type] && edge->label >= julia->string_count)
        report_invalid_index(part, "edge", i, "string", edge->label, julia->string_count, error);
    else
        return edge;
    return nullptr;
}

static bool count_edges(struct julia_parts *julia, bool *has_incoming_edge, struct error *error) {
    for (uint64_t i = 0; i < julia->edge_count; i++) {
        const struct edge_record *edge = read_edge(julia, i, error);
        if (!edge)
            return false;
        julia->edge_ends[edge->source]++;
        has_incoming_edge[edge->target] = true;
    }
    uint64_t orphan_count = 0, first_orphan = 0;
    for (uint64_t node = julia->node_count - 1; node > 0; node--) {
        orphan_count += !has_incoming_edge[node];
        first_orphan = has_incoming_edge[node] ? first_orphan : node;
    }
    return orphan_count == 0 ||
           error_set(error,
                     "%s: orphaned nodes, which no edge points to: %" PRIu64
                     ", the first being node %" PRIu64 "; " REMEDY,
                     julia->parts[JULIA_EDGES].path, orphan_count, first_orphan);
}

/* A counting sort, which keeps the file's order among the edges of a node. */
static bool sort_edges(struct julia_parts *julia, struct error *error) {
    uint32_t *ends = julia->edge_ends = memory_allocate(julia->node_count * sizeof *ends);
    bool *has_incoming_edge = memory_allocate(julia->node_count);
    bool is_valid = count_edges(julia, has_incoming_edge, error);
    memory_free(has_incoming_edge);
    if (!is_valid)
        return false;
    for (uint32_t node = 0, start = 0; node < julia->node_count; node++) {
        uint32_t count = ends[node];
        ends[node] = start;
        start += count;
    }
    julia->edges = memory_allocate((julia->edge_count + 1) * sizeof *julia->edges);
    const struct part_reader *part = rewind_part(julia, JULIA_EDGES);
    for (uint64_t i = 0; i < julia->edge_count; i++) {
        const struct edge_record *edge = read_edge(julia, i, error);
        if (!edge || ends[edge->source] >= julia->edge_count)
            return report_read_error(part, error);
        julia->edges[ends[edge->source]++] =
            (struct sorted_edge){edge->label, (uint32_t)edge->target, edge->type};
    }
    return true;
}

struct julia_parts *julia_open_parts(char *const paths[JULIA_PART_COUNT], struct error *error) {
    struct julia_parts *julia = memory_allocate(sizeof *julia);
    struct part_reader *parts = julia->parts;
    bool opened = true;
    for (size_t i = 0; opened && i < JULIA_PART_COUNT; i++)
        opened = open_part(&parts[i], paths[i], error);
    if (opened && read_metadata(julia, error) &&
        check_size(&parts[JULIA_NODES], julia->node_count, sizeof(struct node_record), error) &&
        check_size(&parts[JULIA_EDGES], julia->edge_count, sizeof(struct edge_record), error) &&
        scan_strings(julia, nullptr, error) && scan_nodes(julia, nullptr, error) &&
        sort_edges(julia, error))
        return julia;
    julia_close_parts(julia);
    return nullptr;
}

bool julia_write_snapshot(struct julia_parts *julia, FILE *out, struct error *error) {
    struct heapsnapshot_writer *writer =
        heapsnapshot_begin(out, julia->metadata, julia->metadata_length);
    bool written = scan_nodes(julia, writer, error);
    heapsnapshot_begin_section(writer, SECTION_EDGES);
    for (uint64_t i = 0; written && i < julia->edge_count; i++)
        heapsnapshot_add_edge(writer, julia->edges[i].type, julia->edges[i].label,
                              julia->edges[i].target);
    heapsnapshot_begin_section(writer, SECTION_STRINGS);
    written = written && scan_strings(julia, writer, error);
    heapsnapshot_end(writer);
    return written;
}

void julia_close_parts(struct julia_parts *julia) {
    for (size_t i = 0; i < JULIA_PART_COUNT; i++) {
        if (julia->parts[i].file)
            fclose(julia->parts[i].file);
        array_free(&julia->parts[i].window);
    }
    memory_free(julia->edge_ends);
    memory_free(julia->edges);
    memory_free(julia);
}
