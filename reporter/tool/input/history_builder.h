/* Fills a profile's live_history during the replay that builds the profile. */
#pragma once
#include "shared/pipeline/aggregator.h"
#include "tool/input/selection.h"

struct history_builder {
    struct aggregator_timer timer;
    struct aggregator *aggregator;
    struct selection *selection;
    uint64_t start_ns; /* of the first selected process */
    size_t next_point; /* the first time of `measured` that the replay has not passed */
};

/* Call it before the replay. `builder` must not move until the replay ends. */
void history_builder_start(struct history_builder *builder, struct aggregator *aggregator,
                           struct selection *selection);
/* For each block that is live when `input` ends, at `end_ns`. */
void history_builder_add_unfreed(struct history_builder *builder, const struct process_input *input,
                                 const struct block *block, uint64_t end_ns);
/* After the replay: adds the earlier snapshots. */
void history_builder_finish(struct history_builder *builder);
