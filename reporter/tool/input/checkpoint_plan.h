/* What a checkpoint (a live-mode trace or a snapshot) can report under a filter. It has only totals
 * by context for its freed blocks, so a value that needs more is omitted, never approximated. */
#pragma once
#include "shared/pipeline/filter.h"
#include "tool/input/process_inputs.h"

enum checkpoint_use {
    USE_ALL,      /* the filter accepts everything in the checkpoint */
    USE_MAPPINGS, /* it accepts only the mappings, whose peak is also recorded */
    USE_CONTEXTS, /* it rejects some contexts, so the time of the peak is unknown */
    USE_PEAK,     /* --live-at peak */
    USE_LIVE,     /* it tests individual blocks, so only live values are known */
    USE_UNFREED,  /* it accepts only unfreed blocks, so all values are known */
    USE_EVENTS,   /* a rotated input: only its blocks count, not the totals of its checkpoint */
};

struct checkpoint_plan {
    enum checkpoint_use use;
    unsigned capabilities;
    bool has_timeline;
    bool omits_dropped_blocks; /* USE_EVENTS, although the filter may accept dropped blocks */
    const char *limitation;

    /* Private. */
    struct filter *filter;
    struct section *section;
};

/* Fails if even the live values would be wrong or misleading. */
bool checkpoint_plan_init(struct checkpoint_plan *plan, const struct process_input *checkpoint,
                          struct filter *filter, struct error *error);
/* The same for the checkpoint with which a rotated input starts. With `lists_blocks`, the caller
 * needs each block that it counts. */
struct selection;
bool checkpoint_plan_init_rotated(struct checkpoint_plan *plan, const struct process_input *input,
                                  struct selection *selection, bool lists_blocks,
                                  struct error *error);
/* The overview and the totals, adjusted for the filter. */
void checkpoint_plan_read_overview(const struct checkpoint_plan *plan, struct profile *overview);
void checkpoint_plan_read_totals(const struct checkpoint_plan *plan, stats_visitor *visit,
                                 void *user_data);
