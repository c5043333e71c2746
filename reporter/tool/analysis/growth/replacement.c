#include "tool/analysis/growth/replacement.h"

#include <math.h>

/* The anonymous memory of `process` that is in no recorded block or mapping; NAN if it is unknown.
 * `live_bytes` omits what a filter rejects, and `resident_heap` the pages that are not in RAM. */
static double get_unrecorded_bytes(const struct profile *profile, size_t process) {
    if (process >= profile->residents.count || !profile->residents.items[process].usage.resident)
        return NAN;
    const struct process_resident *resident = &profile->residents.items[process];
    const struct memory_usage *usage = &resident->usage;
    return (double)(usage->resident + resident->summary.swap_bytes) -
           (double)(usage->resident_files + usage->resident_profiler + usage->resident_mapped) -
           fmax(resident->live_bytes, (double)usage->resident_heap);
}

/* Estimates how much of the memory from before the attach `process` has freed between the two
 * profiles; NAN if that is unknown. `process` is an id in `before`, or else in `after`. */
static double estimate_freed_bytes(const struct profile *before, const struct profile *after,
                                   size_t process) {
    if (!before)
        return (double)after->model->processes.items[process].pre_attach_bytes -
               get_unrecorded_bytes(after, process);
    for (size_t i = 1; i < after->model->processes.count; i++)
        if (after->model->processes.items[i].uid == before->model->processes.items[process].uid)
            return get_unrecorded_bytes(before, process) - get_unrecorded_bytes(after, i);
    return NAN;
}

/* The freed blocks could all be one site's, so a gain counts only if half of it would remain. */
double replacement_compute_max_gain(const struct profile *before, const struct profile *after) {
    const struct model *model = (before ? before : after)->model;
    double max_gain_bytes = 0;
    for (size_t i = 1; i < model->processes.count; i++) {
        uint64_t earlier_bytes = model->processes.items[i].pre_attach_bytes;
        if (earlier_bytes == PRE_ATTACH_BYTES_UNKNOWN)
            return INFINITY;
        if (earlier_bytes) /* fmin ignores a NAN */
            max_gain_bytes +=
                fmax(fmin(2 * estimate_freed_bytes(before, after, i), (double)earlier_bytes), 0);
    }
    return max_gain_bytes;
}
