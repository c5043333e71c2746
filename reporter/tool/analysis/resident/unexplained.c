#include "tool/analysis/resident/unexplained.h"

#include <math.h>

/* An allocator keeps freed memory, possibly in an arena for each thread, so its RSS is bounded by a
 * multiple of the peak, and by all that was ever allocated. */
static double estimate_max_allocator_bytes(const struct profile *profile, size_t thread_count) {
    enum { BLOCK_OVERHEAD_BYTES = 32, FRAGMENTATION_FACTOR = 4 };
    const struct allocation_stats *total = &profile->total;
    double peak_bytes = total->peak.bytes + estimate_get_error_bytes(&total->peak);
    double max_block_count = 0, inherited_bytes = fmax(0, peak_bytes - total->allocated.bytes);
    for (int bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
        max_block_count +=
            fmin(profile->by_size[bucket].allocated.count, peak_bytes / ldexp(1, bucket - 1));
    double overhead_bytes = BLOCK_OVERHEAD_BYTES * fmax(max_block_count, total->peak.count);
    double by_peak = (FRAGMENTATION_FACTOR + (double)thread_count) * (peak_bytes + overhead_bytes);
    double by_total =
        1.25 * (total->allocated.bytes + inherited_bytes +
                BLOCK_OVERHEAD_BYTES * fmax(total->allocated.count, total->peak.count));
    return profile->capabilities & CAPABILITY_PEAK ? fmin(by_peak, by_total) : by_total;
}

bool resident_filters_only_processes(const struct query *query) {
    struct query rest = *query;
    rest.processes = (name_list){};
    return !query_has_filters(&rest);
}

double resident_get_unexplained_bytes(const struct profile *profile, const struct query *query,
                                      uint32_t process) {
    enum { MIN_UNEXPLAINED_BYTES = 16 << 20, THREAD_STACK_BYTES = 2 << 20 };
    const struct model *model = profile->model;
    const struct process *entry = &model->processes.items[process];
    double resident_bytes = (double)entry->max_heap_resident_bytes;
    int size_bits = (int)((entry->flags & PROCESS_STATIC_SIZE_MASK) >> PROCESS_STATIC_SIZE_SHIFT);
    if (resident_bytes < MIN_UNEXPLAINED_BYTES || !size_bits || entry->filter ||
        !resident_filters_only_processes(query))
        return 0;
    /* A forked child also has the slack of its parent, which must be in the profile. */
    bool has_parent = !entry->parent_uid;
    for (size_t i = 1; !query->processes.count && i < model->processes.count; i++)
        has_parent |= model->processes.items[i].uid == entry->parent_uid;
    size_t thread_count = 0;
    for (size_t i = 1; i < model->threads.count; i++) {
        uint32_t owner = model->threads.items[i].process;
        thread_count += owner == process || model->processes.items[owner].uid == entry->parent_uid;
    }
    double unexplained_bytes = resident_bytes - ldexp(1, size_bits) -
                               (double)thread_count * THREAD_STACK_BYTES -
                               estimate_max_allocator_bytes(profile, thread_count);
    return has_parent && unexplained_bytes >= fmax(MIN_UNEXPLAINED_BYTES, resident_bytes / 4)
               ? unexplained_bytes
               : 0;
}
