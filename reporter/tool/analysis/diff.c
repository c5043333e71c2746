/* Matches the sites of two profiles, and tests each change against its sampling error. */
#include "tool/analysis/diff.h"

#include "tool/analysis/attribution/distinct_labels.h"
#include "tool/analysis/growth/replacement.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { OLD, NEW };

struct diff_entry {
    const char *key, *path;
    int64_t line;
    int side;
    const struct site *site;
};

static bool is_same_run(const struct profile *before, const struct profile *after) {
    const struct model *old = before->model, *new = after->model;
    if (old->processes.count != new->processes.count || before->end_ns > after->end_ns ||
        !(before->capabilities & after->capabilities & CAPABILITY_ALLOCATED))
        return false;
    for (size_t i = 1; i < old->processes.count; i++) {
        const struct process *first = &old->processes.items[i], *second = &new->processes.items[i];
        if (!first->uid || first->uid != second->uid ||
            strcmp(model_get_string(old, first->filter), model_get_string(new, second->filter)) !=
                0)
            return false;
    }
    return true;
}

/* A rebuild is detected as a build id of `old` that `new` lacks. */
static bool is_same_build(const struct model *old, const struct model *new) {
    for (size_t i = 1; i < old->modules.count; i++) {
        const char *id = model_get_string(old, old->modules.items[i].build_id);
        bool found = false;
        for (size_t k = 1; *id && !found && k < new->modules.count; k++)
            found = strcmp(id, model_get_string(new, new->modules.items[k].build_id)) == 0;
        if (!found)
            return false;
    }
    return old->modules.count > 1;
}

static struct diff_context init_comparison(const struct profile *before,
                                           const struct profile *after, enum metric metric) {
    return (struct diff_context){
        {before, after},
        {(double)findings_get_max_rate(before), (double)findings_get_max_rate(after)},
        metric,
        is_same_run(before, after),
        .max_replacement_bytes = coverage_get_quantity(metric) == QUANTITY_ALLOCATED
                                     ? 0
                                     : replacement_compute_max_gain(before, after)};
}

void baseline_add_stats(struct baseline *sum, const struct allocation_stats *stats,
                        enum metric metric, bool is_old) {
    const struct estimate *estimate = stats_get_estimate(stats, metric);
    struct weight weight = is_old ? weight_from_stats(stats, metric) : (struct weight){};
    sum->value += weight.value;
    sum->variance += weight.variance;
    sum->allocated_variance_delta += (is_old ? -1 : 1) * stats->allocated.variance;
    if (estimate)
        sum->other_unit_sum += metric_counts_blocks(metric) ? estimate->bytes : estimate->count;
}

/* Zero samples do not prove zero bytes. Returns the variance that `side` would have if it also
 * contained the blocks of the other side, which amount to `value` and `other_unit_value`. */
static double estimate_unsampled_variance(const struct diff_context *comparison, int side,
                                          double value, double other_unit_value) {
    if (comparison->rate_bytes[side] <= 1 || value <= 0 || other_unit_value <= 0)
        return 0;
    bool counts_blocks = metric_counts_blocks(comparison->metric);
    double count = counts_blocks ? value : other_unit_value;
    double size = (counts_blocks ? other_unit_value : value) / count;
    double variance = count / expm1(size / comparison->rate_bytes[side]);
    return counts_blocks ? variance : variance * size * size;
}

static double estimate_change_variance(const struct diff_context *comparison,
                                       struct baseline before, struct weight after) {
    struct weight weights[] = {[OLD] = {before.value, before.variance}, [NEW] = after};
    double sum = before.variance + after.variance;
    for (int side = OLD; side <= NEW; side++)
        if (weights[side].value == 0 && weights[!side].variance == 0)
            sum += estimate_unsampled_variance(comparison, side, weights[!side].value,
                                               before.other_unit_sum);
    /* Within one run, samples present on both sides cancel out. The remaining variance is that of
     * the blocks allocated in between and, for live bytes, at most of those freed in between. */
    double growth = after.variance - before.variance;
    if (comparison->same_run && comparison->metric == METRIC_ALLOCATED_BYTES)
        return fabs(before.allocated_variance_delta);
    if (comparison->same_run && comparison->metric == METRIC_LIVE_BYTES)
        return fmin(sum, fmax(2 * before.allocated_variance_delta - growth, fabs(growth)));
    return sum;
}

static void compare_weights(const struct diff_context *comparison, struct baseline before,
                            struct weight after, struct change *change) {
    double delta = after.value - before.value;
    /* The sides add equal terms in different orders, so equal sums can differ by rounding. */
    if (fabs(delta) < 0x1p-44 * after.value)
        delta = 0;
    change->before = (struct weight){before.value, before.variance};
    change->after = after;
    change->delta = (struct weight){delta, estimate_change_variance(comparison, before, after)};
}

static void compute_change(const struct diff_context *comparison,
                           const struct allocation_stats stats[2], struct change *change) {
    struct baseline before = {};
    for (int side = OLD; side <= NEW; side++)
        baseline_add_stats(&before, &stats[side], comparison->metric, side == OLD);
    compare_weights(comparison, before, weight_from_stats(&stats[NEW], comparison->metric), change);
    change->may_be_replacement =
        comparison->max_replacement_bytes > 0 && change->delta.value > 0 &&
        stats_get_estimate(&stats[NEW], comparison->metric)->bytes -
                stats_get_estimate(&stats[OLD], comparison->metric)->bytes <=
            comparison->max_replacement_bytes;
}

/* Tests at the 5% level, with a Bonferroni correction for `comparisons` tests. */
static bool is_significant(struct weight delta, size_t comparisons) {
    if (delta.value == 0 || delta.variance <= 0)
        return delta.value != 0;
    return erfc(fabs(delta.value) / sqrt(2 * delta.variance)) * (double)comparisons < 0.05;
}

struct change diff_compare_totals(const struct profile *before, const struct profile *after,
                                  enum metric metric) {
    struct diff_context comparison = init_comparison(before, after, metric);
    struct change total = {"total", "total"};
    compute_change(&comparison, (struct allocation_stats[]){before->total, after->total}, &total);
    total.significant = is_significant(total.delta, 1);
    return total;
}

struct change diff_compare_frame(const struct diff *diff, struct baseline before,
                                 struct weight after) {
    struct change change = {};
    compare_weights(&diff->comparison, before, after, &change);
    change.significant =
        is_significant(change.delta, diff->sampled_count ? diff->sampled_count : 1);
    return change;
}

static int compare_entries(const void *left, const void *right) {
    const struct diff_entry *first = left, *second = right;
    int order = strcmp(first->key, second->key);
    order = order ? order : strcmp(first->path, second->path);
    if (order || first->line != second->line)
        return order ? order : first->line < second->line ? -1 : 1;
    return first->side - second->side;
}

/* Returns the entry of the other side whose path ends most like that of `entry`, or NULL if none
 * has the same file name. */
static struct diff_entry *find_most_similar_path(struct diff_entry *entries, size_t count,
                                                 const struct diff_entry *entry) {
    struct diff_entry *best = nullptr;
    size_t best_score = 0;
    for (struct diff_entry *other = entries; other < entries + count; other++) {
        size_t score =
            other->side == entry->side ? 0 : path_count_common_components(entry->path, other->path);
        if (score > best_score) {
            best = other;
            best_score = score;
        }
    }
    return best;
}

/* `entries` belong to the functions with one name. Maps each old path to a new one, since the build
 * directory may differ. If that leaves one path on each side, the function moved to another file,
 * or only one side has debug information. */
static void remap_moved_paths(struct diff_entry *entries, size_t count, bool same_build) {
    if (strcmp(entries[0].path, entries[count - 1].path) == 0)
        return;
    const char **new_paths = memory_allocate(count * sizeof *new_paths);
    const struct diff_entry *unmatched[2] = {};
    size_t unmatched_counts[2] = {};
    for (size_t i = 0; i < count; i++) {
        const struct diff_entry *entry = &entries[i], *previous = unmatched[entry->side];
        const struct diff_entry *other = find_most_similar_path(entries, count, entry);
        if (other && find_most_similar_path(entries, count, other)->path == entry->path) {
            new_paths[i] = entry->side == OLD ? other->path : entry->path;
        } else if (!previous || previous->path != entry->path) {
            unmatched[entry->side] = entry;
            unmatched_counts[entry->side]++;
        }
    }
    bool has_moved = unmatched_counts[OLD] == 1 && unmatched_counts[NEW] == 1 &&
                     (!same_build || !unmatched[OLD]->line != !unmatched[NEW]->line);
    for (size_t i = 0; i < count; i++)
        if (new_paths[i] || (has_moved && entries[i].side == OLD))
            entries[i].path = new_paths[i] ? new_paths[i] : unmatched[NEW]->path;
    memory_free(new_paths);
    qsort(entries, count, sizeof *entries, compare_entries);
}

/* `entries` have one name and path, are sorted by line, and come from builds whose line numbers may
 * differ. Maps each old line to a new one: by rank if both sides have equally many lines, otherwise
 * by the offset that matches the most lines. */
static void remap_moved_lines(struct diff_entry *entries, size_t count) {
    enum { MAX_LINES = 64 };
    int64_t lines[2][MAX_LINES] = {};
    size_t counts[2] = {};
    for (size_t i = 0; i < count; i++) {
        if (counts[entries[i].side] == MAX_LINES)
            return;
        lines[entries[i].side][counts[entries[i].side]++] = entries[i].line;
    }
    int64_t best_shift = 0;
    size_t best_matches = 0;
    for (size_t pair = 0; counts[OLD] != counts[NEW] && pair < counts[OLD] * counts[NEW]; pair++) {
        int64_t shift = lines[NEW][pair / counts[OLD]] - lines[OLD][pair % counts[OLD]];
        size_t matches = 0;
        for (size_t i = 0, k = 0; i < counts[OLD] && k < counts[NEW];) {
            int64_t distance = lines[NEW][k] - lines[OLD][i] - shift;
            matches += distance == 0;
            i += distance >= 0;
            k += distance <= 0;
        }
        if (matches > best_matches || (matches == best_matches && labs(shift) < labs(best_shift))) {
            best_matches = matches;
            best_shift = shift;
        }
    }
    for (size_t i = 0, rank = 0; i < count; i++)
        if (entries[i].side == OLD)
            entries[i].line =
                counts[OLD] == counts[NEW] ? lines[NEW][rank++] : entries[i].line + best_shift;
    qsort(entries, count, sizeof *entries, compare_entries);
}

/* Adds one change for `entries`, which have the same key and line. */
static void add_change(struct diff *diff, const struct diff_context *comparison,
                       const struct diff_entry *entries, size_t count) {
    struct allocation_stats stats[2] = {};
    const struct site *heaviest[2] = {nullptr, nullptr};
    bool merged = false;
    for (const struct diff_entry *entry = entries; entry < entries + count; entry++) {
        const struct site **best = &heaviest[entry->side];
        stats_add(&stats[entry->side], &entry->site->stats);
        merged |= *best != nullptr;
        if (!*best || stats_get_value(&entry->site->stats, comparison->metric) >
                          stats_get_value(&(*best)->stats, comparison->metric))
            *best = entry->site;
    }
    int label_side = entries[count - 1].side;
    const struct model *model = comparison->profiles[label_side]->model;
    struct change change = {model_get_string(model, heaviest[label_side]->unique_name),
                            model_get_string(model, heaviest[label_side]->label), heaviest[OLD],
                            heaviest[NEW]};
    if (merged && diff->new_sites->grouping != BY_LINE &&
        heaviest[label_side]->unique_name == heaviest[label_side]->name)
        change.name = entries->key;
    if (merged && diff->new_sites->grouping > BY_LINE)
        change.label = entries->key;
    compute_change(comparison, stats, &change);
    if (change.delta.value != 0)
        array_push(&diff->changes, change);
}

/* The entries from `start` to `end` have one key and path. */
static void match_lines(struct diff *diff, const struct diff_context *comparison,
                        struct diff_entry *start, struct diff_entry *end) {
    /* Symbols that are embedded in a trace have no line of definition. */
    if (end[-1].line && (!comparison->same_build || !start->line))
        remap_moved_lines(start, (size_t)(end - start));
    for (struct diff_entry *line_end = start; start < end; start = line_end) {
        while (line_end < end && line_end->line == start->line)
            line_end++;
        add_change(diff, comparison, start, (size_t)(line_end - start));
    }
}

static void match_sites(struct diff *diff, const struct diff_context *comparison) {
    ARRAY(struct diff_entry) entries = {};
    for (int side = OLD; side <= NEW; side++) {
        const struct sites *sites = side == OLD ? diff->old_sites : diff->new_sites;
        for (size_t i = 0; i < sites->list.count; i++) {
            const struct site *site = &sites->list.items[i];
            array_push(&entries,
                       (struct diff_entry){model_get_string(sites->profile->model, site->key),
                                           model_get_string(sites->profile->model, site->path),
                                           site->line, side, site});
        }
    }
    if (entries.count == 0)
        return;
    qsort(entries.items, entries.count, sizeof *entries.items, compare_entries);
    for (struct diff_entry *start = entries.items, *last = start + entries.count; start < last;) {
        struct diff_entry *key_end = start;
        while (key_end < last && strcmp(key_end->key, start->key) == 0)
            key_end++;
        remap_moved_paths(start, (size_t)(key_end - start), comparison->same_build);
        for (struct diff_entry *path_end = start; start < key_end; start = path_end) {
            while (path_end < key_end && strcmp(path_end->path, start->path) == 0)
                path_end++;
            match_lines(diff, comparison, start, path_end);
        }
    }
    array_free(&entries);
}

static int compare_changes(const void *left, const void *right) {
    const struct change *first = left, *second = right;
    double first_delta = first->delta.value, second_delta = second->delta.value;
    if (first->significant != second->significant)
        return first->significant ? -1 : 1;
    if ((first_delta > 0) != (second_delta > 0))
        return first_delta > 0 ? -1 : 1;
    if (first->may_be_replacement != second->may_be_replacement)
        return first->may_be_replacement ? 1 : -1;
    if (first_delta != second_delta)
        return fabs(first_delta) > fabs(second_delta) ? -1 : 1;
    return strcmp(first->name, second->name);
}

/* A site that only the older profile has can have the label of one that only the newer has. */
static void make_labels_distinct(struct diff *diff) {
    struct model *model = diff->new_sites->profile->model;
    if (diff->new_sites->grouping != BY_FUNCTION)
        return;
    labeled_name_list rows = {};
    for (size_t i = 0; i < diff->changes.count; i++) {
        const struct change *change = &diff->changes.items[i];
        const struct sites *sites = change->new_site ? diff->new_sites : diff->old_sites;
        const struct site *site = change->new_site ? change->new_site : change->old_site;
        uint32_t name =
            model_intern_string(model, model_get_string(sites->profile->model, site->name));
        array_push(&rows, (struct labeled_name){name, model_intern_string(model, change->label)});
    }
    labels_make_distinct(model, &rows, true);
    for (size_t i = 0; i < diff->changes.count && i < rows.count; i++)
        diff->changes.items[i].label = model_get_string(model, rows.items[i].label);
    array_free(&rows);
}

struct diff *diff_compare_sites(const struct sites *old_sites, const struct sites *new_sites,
                                enum metric metric) {
    const struct profile *before = old_sites->profile, *after = new_sites->profile;
    struct diff *diff = memory_allocate(sizeof *diff);
    *diff = (struct diff){old_sites, new_sites, diff_compare_totals(before, after, metric)};
    diff->comparison = init_comparison(before, after, metric);
    diff->comparison.same_build =
        diff->comparison.same_run || is_same_build(before->model, after->model);
    match_sites(diff, &diff->comparison);
    make_labels_distinct(diff);

    struct change *changes = diff->changes.items;
    for (size_t i = 0; i < diff->changes.count; i++)
        diff->sampled_count += changes[i].delta.variance > 0;
    for (size_t i = 0; i < diff->changes.count; i++)
        changes[i].significant = is_significant(changes[i].delta, diff->sampled_count);
    if (changes)
        qsort(changes, diff->changes.count, sizeof *changes, compare_changes);
    return diff;
}

static void free_sides(struct diff_side sides[2]) {
    for (int side = OLD; side <= NEW; side++) {
        sites_free(sides[side].sites);
        attribution_free(sides[side].attribution);
    }
}

struct diff *diff_new(const struct profile *before, const struct profile *after,
                      const struct query *query, enum grouping grouping, struct error *error) {
    struct diff_side sides[] = {{attribution_new(before->model, query)},
                                {attribution_new(after->model, query)}};
    attribution_share_evidence(sides[OLD].attribution, sides[NEW].attribution);
    for (int side = OLD; side <= NEW; side++) {
        struct sites_options options = {query, grouping, .attribution = sides[side].attribution};
        sides[side].sites = sites_new(side == OLD ? before : after, &options, error);
        if (!sides[side].sites) {
            free_sides(sides);
            return nullptr;
        }
    }
    struct diff *diff = diff_compare_sites(sides[OLD].sites, sides[NEW].sites, query->metric);
    memcpy(diff->owned, sides, sizeof sides);
    return diff;
}

void diff_free(struct diff *diff) {
    if (!diff)
        return;
    free_sides(diff->owned);
    array_free(&diff->changes);
    memory_free(diff);
}
