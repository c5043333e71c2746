/* Copies entries from one model to another on demand, with their dependencies, and maps their ids.
 * Entries that are never requested are not copied. */
#pragma once
#include "shared/core/event.h"
#include "shared/core/model.h"

struct id_map {
    ARRAY(uint32_t) ids;        /* by old id; 0 until copied */
    ARRAY(uint32_t) mapped_ids; /* the old ids that are set in `ids` */
};

struct id_remapper {
    const struct model *from;
    struct model *to;

    /* Private. */
    struct id_map frames, nodes, threads, contexts;
    ARRAY(uint32_t) path;
    ARRAY(struct location) locations;
};

/* Gives a zeroed or used remapper a new model `to`, which the caller frees. If `process` is not
 * NULL, it becomes process 1; its string ids refer to `from`. */
void remapper_start(struct id_remapper *remapper, const struct model *from,
                    const struct process *process);
void remapper_free(struct id_remapper *remapper);

uint32_t remap_string(struct id_remapper *remapper, uint32_t string_id);
uint32_t remap_frame(struct id_remapper *remapper, uint32_t frame);
uint32_t remap_stack(struct id_remapper *remapper, uint32_t stack);
uint32_t remap_thread(struct id_remapper *remapper, uint32_t thread);
uint32_t remap_context(struct id_remapper *remapper, uint32_t context_id);
/* Maps `context_id` to `new_context`, whose ids refer to the new model. */
uint32_t remap_context_to(struct id_remapper *remapper, uint32_t context_id,
                          const struct allocation_context *new_context);
/* A context's new id, or 0 if it has none yet. */
uint32_t remapper_find_context(const struct id_remapper *remapper, uint32_t context_id);
/* Maps `thread` to `new_thread` of the new model. */
void remap_thread_to(struct id_remapper *remapper, uint32_t thread, uint32_t new_thread);
void remap_event(struct id_remapper *remapper, struct event *event);
/* For a stateless consumer: also remaps a free's context, and applies a thread's rename. */
struct event remap_standalone_event(struct id_remapper *remapper, const struct event *event);
