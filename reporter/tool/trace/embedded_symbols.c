/* Embedded symbols are a separate section, which holds only frames and their locations. It follows
 * the last valid chunk, so a file's events never move or change. */
#include "tool/trace/embedded_symbols.h"

#include "shared/encoding/writer.h"
#include "shared/pipeline/id_remapper.h"
#include "tool/support/atomic_file.h"
#include "tool/trace/reader.h"
#include "tool/trace/recovery.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct opened_trace {
    struct loaded_file file;
    struct trace trace;
};

static bool open_trace(struct opened_trace *opened, const char *path, struct model *model,
                       struct error *error) {
    opened->trace = (struct trace){};
    if (!loaded_file_open(&opened->file, path, trace_recognize, error) ||
        !trace_open(&opened->trace, &opened->file, error))
        return false;
    for (size_t i = 0; i < opened->trace.sections.count; i++)
        section_load(&opened->trace.sections.items[i], model, false);
    return true;
}

static bool close_trace(struct opened_trace *opened, bool succeeded, const char *path,
                        struct error *error) {
    trace_close(&opened->trace);
    loaded_file_close(&opened->file);
    return succeeded || error_wrap(error, "%s", path);
}

bool trace_read_definitions(const char *path, struct model *model, struct error *error) {
    struct opened_trace opened;
    return close_trace(&opened, open_trace(&opened, path, model, error), path, error);
}

/* Graph events have their own chunks, so no other event is decoded. */
static void add_graph_frames(struct trace *trace, struct model *model,
                             const struct symbol_embedding *embedding) {
    for (size_t i = 0; embedding->add_frames && i < trace->sections.count; i++) {
        struct event_reader reader;
        struct event event;
        event_reader_begin(&reader, &trace->sections.items[i], 0);
        reader.kinds = 1U << CHUNK_EXTRA;
        while (event_reader_read(&reader, &event, 1))
            if (event.kind == EVENT_GRAPH)
                embedding->add_frames(model, &event);
        event_reader_end(&reader);
    }
}

static size_t count_code_frames(const struct model *model, bool only_resolved) {
    size_t count = 0;
    for (size_t i = 1; i < model->frames.count; i++)
        count += model->frames.items[i].kind == FRAME_CODE &&
                 (model->frames.items[i].resolved || !only_resolved);
    return count;
}

void trace_write_symbols(const struct model *model, byte_array *out) {
    struct id_remapper remapper = {};
    remapper_start(&remapper, model, nullptr);
    for (uint32_t frame = 1; frame < model->frames.count; frame++)
        if (model->frames.items[frame].kind == FRAME_CODE && model->frames.items[frame].resolved)
            remap_frame(&remapper, frame);
    struct trace_writer writer;
    trace_writer_begin(&writer, remapper.to, &(struct section_header){SECTION_SYMBOLS}, out);
    trace_writer_flush(&writer);
    trace_writer_free(&writer);
    model_free(remapper.to);
    remapper_free(&remapper);
}

static void copy_range(FILE *out, const struct loaded_file *file, size_t begin, size_t end) {
    enum { COPY_BYTES = 1 << 20 };
    for (size_t released = begin; begin < end; begin += COPY_BYTES) {
        fwrite(file->bytes + begin, 1, end - begin < COPY_BYTES ? end - begin : COPY_BYTES, out);
        loaded_file_release(file, &released, begin);
    }
}

/* `symbols` includes any that were embedded before, and replaces their section. */
static void write_with_symbols(FILE *out, const struct opened_trace *opened,
                               const byte_array *symbols) {
    const struct loaded_file *file = &opened->file;
    const struct trace *trace = &opened->trace;
    size_t end = trace->current.end;
    size_t kept_end = end;
    for (size_t i = 0; i < trace->sections.count; i++)
        if (trace->sections.items[i].head.kind == SECTION_SYMBOLS &&
            trace->sections.items[i].extent.end == end)
            kept_end = trace->sections.items[i].extent.begin;
    unsigned char header[TRACE_HEADER_BYTES];
    memcpy(header, file->bytes, sizeof header);
    /* The sections of a rotated stream are written in order, so the header needs no range. */
    bool is_rotated = trace->linked.count > 0;
    if (is_rotated)
        trace_encode_file_header(0, 0, header);
    else if (trace_get_checkpoint_size(header))
        trace_encode_file_header(
            trace->current.begin,
            trace_get_checkpoint_size(header) + symbols->count - (end - kept_end), header);
    fwrite(header, 1, sizeof header, out);
    for (size_t i = 0; i < trace->linked.count; i++)
        copy_range(out, file, trace->linked.items[i].begin, trace->linked.items[i].end);
    copy_range(out, file, is_rotated ? trace->current.begin : sizeof header, kept_end);
    fwrite(symbols->items, 1, symbols->count, out);
    copy_range(out, file, end, trace_get_current_extent(file->bytes, file->length).end);
}

static bool replace_file(const char *path, const struct opened_trace *opened,
                         const byte_array *symbols, struct error *error) {
    struct atomic_file file;
    struct stat status;
    if (!atomic_file_replace(&file, path, &status))
        return error_set(error, "cannot create a temporary file beside it: %s", strerror(errno));
    write_with_symbols(file.stream, opened, symbols);
    bool has_owner = fchown(fileno(file.stream), status.st_uid, status.st_gid) == 0 ||
                     status.st_uid == geteuid();
    return atomic_file_close(&file, has_owner) ||
           error_set(error, "cannot replace it: %s", strerror(errno));
}

static bool embed_symbols(struct opened_trace *opened, const char *path, struct model *model,
                          struct symbol_embedding *embedding, struct error *error) {
    if (opened->file.gzipped || !opened->file.inode || strcmp(path, "-") == 0)
        return error_set(error, "symbols need a regular, uncompressed file; save it as one");
    add_graph_frames(&opened->trace, model, embedding);
    size_t locations_before = model->locations.count;
    embedding->code_frames = count_code_frames(model, false);
    embedding->resolved_before = count_code_frames(model, true);
    model_resolve_frames(model);
    embedding->resolved_after = count_code_frames(model, true);
    if (model->locations.count == locations_before &&
        embedding->resolved_after == embedding->resolved_before)
        return true;
    byte_array symbols = {};
    trace_write_symbols(model, &symbols);
    bool replaced = replace_file(path, opened, &symbols, error);
    array_free(&symbols);
    return replaced;
}

bool trace_embed_symbols(const char *path, struct resolver *resolver,
                         struct symbol_embedding *embedding, struct error *error) {
    *embedding =
        (struct symbol_embedding){embedding->add_frames, .in_use = trace_is_being_written(path)};
    if (embedding->in_use)
        return error_set(error, "%s: a running process is still writing it; try again when it ends",
                         path);
    struct opened_trace opened;
    struct model *model = model_new();
    model->resolver = resolver;
    bool embedded = open_trace(&opened, path, model, error) &&
                    embed_symbols(&opened, path, model, embedding, error);
    model_free(model);
    return close_trace(&opened, embedded, path, error);
}
