#include "tool/analysis/resident_advice.h"

#include "shared/pipeline/name_pattern.h"
#include "tool/analysis/resident/breakdown.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    /* Advice must return this much, and this fraction of the process's RSS. */
    MIN_ADVICE_BYTES = 4 << 20,
    MIN_ADVICE_DIVISOR = 32,
    /* The same, for a group of pinning blocks to be listed. */
    MIN_GROUP_BYTES = 1 << 20,
    MIN_GROUP_DIVISOR = 100,
    MAX_GROUPS = 3,
    MAX_REMEDIES = 5,
    SUGGESTED_SAMPLES = 20,
    BLOCK_OVERHEAD_BYTES = 16,
};

struct remedy {
    double bytes;
    uint32_t process;
    char text[480];
};

struct advice_builder {
    const struct profile *profile;
    struct sites_options options;
    struct sites *sites; /* created for the first group */
    ARRAY(struct remedy) remedies;
};

static bool is_notable(const struct process_resident *resident, double bytes, double min_bytes,
                       double divisor) {
    return bytes >= fmax(min_bytes, (double)resident->usage.resident / divisor);
}

/* The text is `action`, `bytes` and `suffix`. */
static void add_remedy(struct advice_builder *builder, uint32_t process, double bytes,
                       const char *action, const char *suffix) {
    if (!is_notable(&builder->profile->residents.items[process], bytes, MIN_ADVICE_BYTES,
                    MIN_ADVICE_DIVISOR))
        return;
    struct remedy remedy = {bytes, process};
    snprintf(remedy.text, sizeof remedy.text, "%.220s %.30s%.220s.", action,
             format_size(bytes).text, suffix);
    array_push(&builder->remedies, remedy);
}

/* One arena would reuse the others' free memory, but still grow to the heap's peak and to the
 * largest of them. */
static double estimate_single_arena_saving(const struct profile *profile, uint32_t process) {
    const struct process_resident *resident = &profile->residents.items[process];
    const struct estimate *peak = profile_get_process_peak(profile, process);
    double total_bytes = 0, used_bytes = 0, max_free_bytes = 0;
    for (size_t i = 0; i < resident->arenas.count; i++) {
        const struct resident_arena *arena = &resident->arenas.items[i];
        double free_bytes = (double)arena->reclaimable_bytes + (double)arena->pinned_bytes +
                            (double)arena->top_bytes;
        total_bytes += free_bytes + (double)arena->used_bytes;
        used_bytes += (double)arena->used_bytes;
        max_free_bytes = fmax(max_free_bytes, free_bytes);
    }
    return peak ? total_bytes - fmax(used_bytes + max_free_bytes,
                                     peak->bytes + estimate_get_error_bytes(peak) +
                                         BLOCK_OVERHEAD_BYTES * peak->count)
                : 0;
}

static void add_allocator_remedies(struct advice_builder *builder, uint32_t process) {
    static const struct {
        const char *action, *suffix;
    } purges[ALLOCATOR_KIND_COUNT] = {
        [ALLOCATOR_GLIBC] = {"Calling malloc_trim(0) would return", " of RSS"},
        [ALLOCATOR_JEMALLOC] =
            {"Calling mallctl(\"arena.4096.purge\") would return",
             " of RSS; with MALLOC_CONF=background_thread:true, jemalloc does so "
             "itself after dirty_decay_ms"},
        [ALLOCATOR_TCMALLOC] =
            {"Calling MallocExtension_ReleaseFreeMemory() would return",
             " of RSS; a higher TCMALLOC_RELEASE_RATE returns free memory sooner"},
        [ALLOCATOR_MIMALLOC] = {"Calling mi_collect(true) on the main thread would return",
                                " of RSS"},
    };
    const struct process_resident *resident = &builder->profile->residents.items[process];
    uint64_t allocator = resident->summary.allocator;
    double reclaimable_bytes = 0, trimmable_bytes = 0;
    for (size_t i = 0; i < resident->arenas.count; i++) {
        reclaimable_bytes += (double)resident->arenas.items[i].reclaimable_bytes;
        trimmable_bytes += (double)resident->arenas.items[i].trimmable_bytes;
    }
    if (allocator != ALLOCATOR_UNKNOWN)
        add_remedy(builder, process, reclaimable_bytes, purges[allocator].action,
                   purges[allocator].suffix);
    if (allocator != ALLOCATOR_GLIBC)
        return;
    add_remedy(builder, process, trimmable_bytes, "MALLOC_TRIM_THRESHOLD_=131072 would return",
               " from the top of arenas, which malloc_trim does not release");
    char suffix[128];
    snprintf(suffix, sizeof suffix,
             " that %zu arenas hold separately, but threads would share one lock",
             resident->arenas.count);
    double saved_bytes = estimate_single_arena_saving(builder->profile, process);
    /* It is an estimate and has a cost, so it needs a larger gain. */
    if (saved_bytes >= (double)resident->usage.resident / 8)
        add_remedy(builder, process, saved_bytes, "MALLOC_ARENA_MAX=1 would save about", suffix);
}

/* Returns the site whose samples pin the most in `group`, or NULL. */
static const struct site *find_pinning_site(struct advice_builder *builder,
                                            const struct pinning_group *group) {
    const struct process_resident *resident = &builder->profile->residents.items[group->process];
    if (!builder->sites)
        builder->sites = sites_new(builder->profile, &builder->options, &(struct error){});
    const struct sites *sites = builder->sites;
    if (!sites)
        return nullptr;
    double *sums = memory_allocate((sites->list.count + 1) * sizeof *sums);
    uint32_t best = 0;
    for (size_t i = 0; i < resident->pinning_samples.count; i++) {
        const struct pinning_samples *samples = &resident->pinning_samples.items[i];
        if (samples->size < group->blocks.min_size || samples->size > group->blocks.max_size ||
            samples->context_id >= sites->site_of_context.count)
            continue;
        uint32_t site = sites->site_of_context.items[samples->context_id];
        if ((sums[site] += samples->pinned_bytes) > sums[best])
            best = site;
    }
    memory_free(sums);
    return best ? &sites->list.items[best - 1] : nullptr;
}

static void describe_group(struct advice_builder *builder, struct pinning_group *group) {
    const struct resident_size_class *blocks = &group->blocks;
    const struct site *site = find_pinning_site(builder, group);
    char origin[180];
    uint64_t rate_bytes = findings_get_max_rate(builder->profile), suggested_bytes = 1;
    while (suggested_bytes * 2 <= blocks->block_bytes / SUGGESTED_SAMPLES &&
           suggested_bytes * 2 < rate_bytes)
        suggested_bytes *= 2;
    if (site)
        snprintf(origin, sizeof origin, ", %s from %.150s", rate_bytes > 1 ? "probably" : "mainly",
                 model_get_string(builder->profile->model, site->label));
    else if (builder->profile->model->processes.items[group->process].pre_attach_bytes)
        snprintf(origin, sizeof origin, " (none was sampled; they may predate the attach)");
    else if (rate_bytes > 1)
        snprintf(origin, sizeof origin, " (none was sampled; record with --rate %llu)",
                 (unsigned long long)suggested_bytes);
    else
        snprintf(origin, sizeof origin, " (in glibc's thread caches, or not traced)");
    snprintf(group->description, sizeof group->description, "%s block%s of %s to %s bytes%s",
             format_count((double)blocks->block_count).text, blocks->block_count == 1 ? "" : "s",
             format_count((double)blocks->min_size).text,
             format_count((double)blocks->max_size).text, origin);
}

static int compare_groups(const void *left, const void *right) {
    uint64_t first = ((const struct pinning_group *)left)->blocks.pinned_bytes;
    uint64_t second = ((const struct pinning_group *)right)->blocks.pinned_bytes;
    return (first < second) - (first > second);
}

static int compare_remedies(const void *left, const void *right) {
    double first = ((const struct remedy *)left)->bytes;
    double second = ((const struct remedy *)right)->bytes;
    return (first < second) - (first > second);
}

static void add_group_remedies(struct advice_builder *builder, pinning_groups *groups) {
    if (groups->count > 0)
        qsort(groups->items, groups->count, sizeof *groups->items, compare_groups);
    groups->count = groups->count < MAX_GROUPS ? groups->count : MAX_GROUPS;
    for (size_t i = 0; i < groups->count; i++) {
        struct pinning_group *group = &groups->items[i];
        describe_group(builder, group);
        char suffix[sizeof group->description + 40];
        snprintf(suffix, sizeof suffix, ", which is pinned by %s", group->description);
        /* Pages that are mostly in use would be hardly fuller in a pool. */
        if (group->blocks.pinned_bytes >= group->blocks.block_bytes)
            add_remedy(builder, group->process, (double)group->blocks.pinned_bytes,
                       "Allocating long-lived blocks apart from short-lived ones, as in a pool, "
                       "would release",
                       suffix);
    }
}

struct resident_advice resident_advice_compute(const struct profile *profile,
                                               const struct query *query,
                                               struct attribution *attribution) {
    struct resident_advice advice = {};
    struct advice_builder builder = {profile, {query, BY_FUNCTION, false, attribution}};
    if (!resident_compute_breakdowns(profile, query, &(struct resident_breakdowns){}))
        return advice;
    for (uint32_t process = 1; process < profile->residents.count; process++) {
        const struct process_resident *resident = &profile->residents.items[process];
        add_allocator_remedies(&builder, process);
        for (size_t i = 0; i < resident->size_classes.count; i++)
            if (is_notable(resident, (double)resident->size_classes.items[i].pinned_bytes,
                           MIN_GROUP_BYTES, MIN_GROUP_DIVISOR))
                array_push(&advice.groups,
                           (struct pinning_group){process, resident->size_classes.items[i]});
    }
    add_group_remedies(&builder, &advice.groups);
    if (builder.remedies.count > 0)
        qsort(builder.remedies.items, builder.remedies.count, sizeof(struct remedy),
              compare_remedies);
    for (size_t i = 0; i < builder.remedies.count && i < MAX_REMEDIES; i++) {
        const struct remedy *remedy = &builder.remedies.items[i];
        struct model *model = profile->model;
        if (model->processes.count > 2)
            findings_add(&advice.findings, FINDING_RESIDENT, "%.100s: %s",
                         model_get_string(model, process_intern_label(model, remedy->process)),
                         remedy->text);
        else
            findings_add(&advice.findings, FINDING_RESIDENT, "%s", remedy->text);
    }
    array_free(&builder.remedies);
    sites_free(builder.sites);
    return advice;
}

void resident_advice_free(struct resident_advice *advice) {
    array_free(&advice->groups);
    array_free(&advice->findings);
}
