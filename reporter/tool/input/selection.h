/* Applies a query to the inputs. If a block's result depends on events after its allocation, a
 * preliminary replay computes it, so that the consumer still gets events in time order. */
#pragma once
#include "shared/pipeline/filter.h"
#include "tool/input/replay.h"

struct selection {
    struct replay_consumer stage; /* private */
    struct replay replay; /* the caller may set `single_input` and `in_order` before each run */
    struct filter filter;

    bool uses_results;   /* a block passes if its id is in `results` */
    struct range period; /* as query_get_period, but with the times of marks and the peak */

    /* Private. */
    struct replay_consumer *consumer;
    struct query no_filter;
    struct filter_results results;
};

/* Fails if the inputs lack a capability that `query` needs. With `emit_copies`, every process emits
 * its own copy of an inherited block, and a checkpoint emits its blocks by allocation time. Call
 * selection_free even after a failure. */
bool selection_prepare(struct selection *selection, struct inputs *inputs,
                       const struct query *query, bool emit_copies, struct error *error);
/* A consumer's consume_blocks gets every block, and must call selection_accepts_block itself. */
bool selection_run(struct selection *selection, struct replay_consumer *consumer,
                   struct error *error);
/* For a caller that reads `input` itself. The times in `block` must include input->offset_ns. */
bool selection_accepts_input_block(struct selection *selection, const struct process_input *input,
                                   const struct block *block);
/* Whether the filter may accept a block of `input` that is gone with its oldest events. */
bool selection_needs_dropped_blocks(const struct selection *selection,
                                    const struct process_input *input);
void selection_free(struct selection *selection);

/* During a run. */
[[gnu::always_inline]] static inline bool selection_accepts_block(struct selection *selection,
                                                                  const struct block *block) {
    return selection->uses_results ? id_set_contains(&selection->results.accepted,
                                                     block->id ^ selection->replay.id_mask)
                                   : filter_accepts_block(&selection->filter, block);
}
