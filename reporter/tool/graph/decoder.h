/* Decodes EVENT_GRAPH payloads into a graph. */
#pragma once
#include "shared/core/error.h"
#include "shared/core/event.h"
#include "tool/graph/graph.h"

/* The latest graph of each process, still encoded. Zero-initialize it. */
struct graph_chunks {
    ARRAY(byte_array) by_process; /* each chunk is prefixed with its length as a size_t */
};

void graph_chunks_add(struct graph_chunks *chunks, uint32_t process, const struct event *event);
void graph_chunks_free(struct graph_chunks *chunks);

/* Fills the zeroed `graph`, which the caller frees even on failure, and symbolizes `model`. A
 * process whose scan did not finish only sets `incomplete_reason`. Fails if a chunk is corrupt, or
 * if no process has a graph. */
bool graph_decode(struct graph *graph, struct model *model, const struct graph_chunks *chunks,
                  struct error *error);

/* Interns the frames that identify the global variables in `event`, an EVENT_GRAPH, so that their
 * names can be embedded in a trace. */
void graph_intern_global_frames(struct model *model, const struct event *event);
