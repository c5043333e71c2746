/* Embeds symbols in .htap files, and reads a file's definitions without its events. */
#pragma once
#include "shared/core/error.h"
#include "shared/core/event.h"
#include "shared/core/model.h"

struct symbol_embedding {
    /* Set by the caller, or NULL: adds to the model the frames that an EVENT_GRAPH refers to. */
    void (*add_frames)(struct model *, const struct event *);
    /* Results: */
    size_t code_frames;     /* in the file */
    size_t resolved_before; /* of those, resolved already */
    size_t resolved_after;  /* resolved afterwards */
    bool in_use;            /* set on failure if a running process is still writing the file */
};

/* Resolves the file's frames, and atomically replaces the file, keeping its mode and owner, by one
 * that includes the symbols. Events are copied unchanged, even if corrupt. The file is not touched
 * if there are no new symbols. An error names the file. */
bool trace_embed_symbols(const char *path, struct resolver *resolver,
                         struct symbol_embedding *embedding, struct error *error);

/* Adds a file's strings, modules, frames (with any embedded symbols), processes and threads to
 * `model`, but no stacks, contexts or termination reasons. */
bool trace_read_definitions(const char *path, struct model *model, struct error *error);

/* Appends a section with the symbols of the model's resolved code frames. */
void trace_write_symbols(const struct model *model, byte_array *out);
