/* The snapshots of one process, as a time series. They are read on demand, one at a time. */
#pragma once
#include "tool/input/process_inputs.h"

/* Whether the earlier snapshots of `input` have blocks that its own section lacks. */
static inline bool input_is_series(const struct process_input *input) {
    return input->snapshots.count > 0 && (input_has_only_totals(input) || input_is_rotated(input));
}

static inline uint64_t series_get_time(const struct process_input *input,
                                       const struct section *snapshot) {
    return input->offset_ns + snapshot->end_ns;
}

/* Returns the snapshot of `input` that is nearest to `time_ns`. The input's own section counts as
 * the last one if it is a checkpoint; otherwise `input` must be a series. */
const struct section *series_find_nearest(const struct process_input *input, uint64_t time_ns);

/* Calls `visit` for each live block of `snapshot`, with a context of the inputs' model. */
void series_read_blocks(const struct process_input *input, const struct section *snapshot,
                        void (*visit)(void *user_data, const struct block *), void *user_data);

/* Sets each process's `substitute` if `query` is --live-at TIME and a series can answer it. Fails
 * if a process that was then running has no snapshot near that time. */
bool series_select_substitutes(struct inputs *inputs, const struct query *query,
                               struct error *error);
void series_clear_substitutes(struct inputs *inputs);
