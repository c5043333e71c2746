#include "tool/analysis/resident/breakdown.h"

#include "tool/analysis/resident/unexplained.h"

#include <math.h>

enum {
    SAMPLED_PARTS = 1 << PART_HEAP | 1 << PART_OTHER_SLACK | 1 << PART_MAPPINGS | 1 << PART_FILES |
                    1 << PART_PROFILER,
    MIN_NOTABLE_CHANGE_BYTES = 4 << 20,
    NOTABLE_CHANGE_DIVISOR = 50,
};

/* Moves up to `bytes` from the part `source` to `part`. */
static void split_part(struct resident_breakdown *breakdown, enum resident_part source,
                       enum resident_part part, double bytes) {
    bytes = fmin(breakdown->parts[source], round(bytes));
    breakdown->parts[source] -= bytes;
    breakdown->parts[part] += bytes;
    breakdown->measured_parts |= 1U << part;
}

static void split_slack(struct resident_breakdown *breakdown, enum resident_part part,
                        double bytes) {
    split_part(breakdown, PART_OTHER_SLACK, part, bytes);
}

/* Exact parts are subtracted before estimated ones, which are limited to what remains. */
static struct resident_breakdown divide_process(const struct process_resident *process) {
    const struct memory_usage *usage = &process->usage;
    const struct resident_summary *summary = &process->summary;
    struct resident_breakdown breakdown = {.total = (double)usage->resident,
                                           .parts[PART_OTHER_SLACK] = (double)usage->resident,
                                           .measured_parts = SAMPLED_PARTS,
                                           .proportional = (double)usage->proportional,
                                           .swapped = (double)summary->swap_bytes,
                                           .live = process->live_bytes,
                                           .mapped = process->mapped_bytes,
                                           .is_heap_counted = usage->high_water > 0,
                                           .time_ns = process->time_ns};
    double reclaimable_bytes = 0, top_bytes = 0, pinned_bytes = 0;
    for (size_t i = 0; i < process->arenas.count; i++) {
        reclaimable_bytes += (double)process->arenas.items[i].reclaimable_bytes;
        top_bytes += (double)process->arenas.items[i].top_bytes;
        pinned_bytes += (double)process->arenas.items[i].pinned_bytes;
    }
    split_slack(&breakdown, PART_FILES, (double)usage->resident_files);
    split_slack(&breakdown, PART_PROFILER, (double)usage->resident_profiler);
    split_slack(&breakdown, PART_MAPPINGS, (double)usage->resident_mapped);
    if (summary->flags & SCAN_HAS_RECLAIMABLE)
        split_slack(&breakdown, PART_RECLAIMABLE, reclaimable_bytes);
    if (summary->flags & SCAN_HAS_PINNING_BLOCKS) {
        split_slack(&breakdown, PART_ARENA_TOPS, top_bytes);
        split_slack(&breakdown, PART_PINNED, pinned_bytes);
    }
    if (summary->flags & SCAN_HAS_REGIONS) {
        split_part(&breakdown, PART_FILES, PART_SHARED, (double)summary->shared_bytes);
        split_slack(&breakdown, PART_STACKS, (double)summary->stack_bytes);
        split_slack(&breakdown, PART_STATIC, (double)summary->static_bytes);
    }
    split_slack(&breakdown, PART_HEAP,
                breakdown.is_heap_counted ? (double)usage->resident_heap : breakdown.live);
    /* An allocator's statistics also count pages that it never touched. */
    if (summary->flags & SCAN_HAS_PINNED && !resident_has_part(&breakdown, PART_PINNED))
        split_slack(&breakdown, PART_PINNED, pinned_bytes);
    return breakdown;
}

struct resident_breakdown resident_divide_point(const struct timeline_point *point) {
    return divide_process(&(struct process_resident){point->time_ns, point->usage,
                                                     point->live_bytes, point->mapped_bytes});
}

static bool is_running(const struct profile *profile, size_t process) {
    uint32_t reason = profile->model->processes.items[process].termination_reason;
    return profile->residents.items[process].usage.resident > 0 &&
           (reason == TERMINATION_SNAPSHOT || reason == TERMINATION_NONE);
}

/* Returns the process that ended last, or 0 if some are still running. */
static uint32_t find_last_process(const struct profile *profile) {
    const struct process_resident *residents = profile->residents.items;
    uint32_t last = 0;
    for (uint32_t i = 1; i < profile->residents.count; i++) {
        if (is_running(profile, i))
            return 0;
        if (residents[i].usage.resident > 0 && residents[i].time_ns >= residents[last].time_ns)
            last = i;
    }
    return last;
}

static void add_breakdown(struct resident_breakdown *sum, const struct resident_breakdown *part) {
    sum->is_sum = sum->total > 0;
    sum->is_heap_counted = part->is_heap_counted && (sum->is_heap_counted || !sum->is_sum);
    sum->total += part->total;
    for (size_t i = 0; i < PART_COUNT; i++)
        sum->parts[i] += part->parts[i];
    sum->measured_parts |= part->measured_parts;
    sum->proportional += part->proportional;
    sum->swapped += part->swapped;
    sum->live += part->live;
    sum->mapped += part->mapped;
    sum->time_ns = part->time_ns > sum->time_ns ? part->time_ns : sum->time_ns;
}

/* A checkpoint has only its own maximum, so that of several processes is in the summed timeline. */
static struct resident_breakdown divide_highest(const struct profile *profile,
                                                size_t process_count) {
    struct timeline_point highest = {profile->max_resident_ns, profile->live_bytes_at_max_resident,
                                     profile->mapped_bytes_at_max_resident,
                                     profile->usage_at_max_resident};
    uint64_t threshold_bytes = highest.usage.resident + highest.usage.resident / 32;
    for (size_t i = 0; process_count > 1 && i < profile->timeline.count; i++) {
        if (profile->timeline.items[i].usage.resident > threshold_bytes) {
            highest = profile->timeline.items[i];
            highest.time_ns = highest.time_ns < profile->end_ns ? highest.time_ns : profile->end_ns;
            threshold_bytes = highest.usage.resident;
        }
    }
    struct resident_breakdown breakdown = resident_divide_point(&highest);
    breakdown.is_sum = process_count > 1;
    return breakdown;
}

bool resident_compute_breakdowns(const struct profile *profile, const struct query *query,
                                 struct resident_breakdowns *breakdowns) {
    for (size_t i = 1; i < profile->model->processes.count; i++)
        if (profile->model->processes.items[i].filter)
            return false;
    if (profile->usage_at_max_resident.resident == 0 || !resident_filters_only_processes(query))
        return false;
    *breakdowns = (struct resident_breakdowns){};
    struct resident_breakdown *highest = &breakdowns->highest, *last = &breakdowns->last;
    uint32_t last_process = find_last_process(profile);
    size_t process_count = 0;
    for (uint32_t i = 1; i < profile->residents.count; i++) {
        process_count += profile->residents.items[i].usage.resident > 0;
        if (i != last_process && !is_running(profile, i))
            continue;
        struct resident_breakdown part = divide_process(&profile->residents.items[i]);
        add_breakdown(last, &part);
        breakdowns->is_snapshot |=
            profile->model->processes.items[i].termination_reason == TERMINATION_SNAPSHOT;
    }
    *highest = divide_highest(profile, process_count);
    /* The last breakdown has more parts, so it replaces one that says nothing else. */
    breakdowns->is_last_highest =
        last->total >= highest->total - highest->total / 64 &&
        last->parts[PART_HEAP] >= highest->parts[PART_HEAP] - highest->total / 8;
    if (breakdowns->is_last_highest)
        *highest = *last;
    highest->proportional *= highest->is_sum;
    last->proportional *= last->is_sum;
    return true;
}

static double get_program_bytes(const struct memory_usage *usage) {
    return fmax((double)usage->resident - (double)usage->resident_profiler,
                (double)usage->high_water);
}

double resident_find_peak(const struct profile *profile) {
    double bytes = get_program_bytes(&profile->usage_at_max_resident);
    for (size_t i = 0; i < profile->timeline.count; i++)
        bytes = fmax(bytes, get_program_bytes(&profile->timeline.items[i].usage));
    for (size_t i = 1; i < profile->residents.count; i++)
        bytes = fmax(bytes, get_program_bytes(&profile->residents.items[i].usage));
    return bytes;
}

double resident_get_slack(const struct resident_breakdown *breakdown) {
    double bytes = 0;
    for (enum resident_part part = PART_RECLAIMABLE; part <= PART_OTHER_SLACK; part++)
        bytes += breakdown->parts[part];
    return bytes;
}

void resident_restrict_parts(struct resident_breakdown *breakdown, unsigned measured_parts) {
    measured_parts = breakdown->measured_parts & (measured_parts | SAMPLED_PARTS);
    for (enum resident_part part = 0; part < PART_COUNT; part++)
        if (!(measured_parts >> part & 1))
            split_part(breakdown, part, part == PART_SHARED ? PART_FILES : PART_OTHER_SLACK,
                       breakdown->parts[part]);
    breakdown->measured_parts = measured_parts;
}

const char *resident_get_part_name(enum resident_part part) {
    static const char *const names[PART_COUNT] = {
        [PART_HEAP] = "live heap",
        [PART_RECLAIMABLE] = "reclaimable free memory",
        [PART_ARENA_TOPS] = "free memory at the top of arenas",
        [PART_PINNED] = "pinned free memory",
        [PART_STACKS] = "thread stacks",
        [PART_STATIC] = "static data",
        [PART_OTHER_SLACK] = "slack",
        [PART_MAPPINGS] = "the program's own mappings",
        [PART_FILES] = "files",
        [PART_SHARED] = "shared memory",
        [PART_PROFILER] = "heaptap itself",
    };
    return names[part];
}

bool resident_compare(const struct profile *old_profile, const struct profile *new_profile,
                      const struct query *query, struct resident_breakdown *before,
                      struct resident_breakdown *after) {
    struct resident_breakdowns old_side, new_side;
    if (!resident_compute_breakdowns(old_profile, query, &old_side) ||
        !resident_compute_breakdowns(new_profile, query, &new_side))
        return false;
    bool uses_highest = query->metric == METRIC_PEAK_BYTES || query->metric == METRIC_PEAK_COUNT;
    *before = uses_highest ? old_side.highest : old_side.last;
    *after = uses_highest ? new_side.highest : new_side.last;
    resident_restrict_parts(before, after->measured_parts);
    resident_restrict_parts(after, before->measured_parts);
    return before->total > 0 && after->total > 0;
}

bool resident_is_change_notable(const struct resident_breakdown *before,
                                const struct resident_breakdown *after) {
    return fabs(after->total - before->total) >=
           fmax(MIN_NOTABLE_CHANGE_BYTES, before->total / NOTABLE_CHANGE_DIVISOR);
}

enum resident_part resident_find_largest_change(const struct resident_breakdown *before,
                                                const struct resident_breakdown *after,
                                                unsigned excluded_parts) {
    enum resident_part largest = PART_COUNT;
    double max_bytes = fabs(after->total - before->total) / 100;
    for (enum resident_part part = 0; part < PART_COUNT; part++) {
        double bytes = fabs(after->parts[part] - before->parts[part]);
        if (!(excluded_parts >> part & 1) && bytes > max_bytes) {
            largest = part;
            max_bytes = bytes;
        }
    }
    return largest;
}
