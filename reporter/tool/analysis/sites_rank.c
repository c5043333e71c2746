/* Ranks sites by a measure. */
#include "tool/analysis/sites.h"

#include <stdlib.h>
#include <string.h>

struct weight site_compute_measure(const struct allocation_stats *stats, int measure) {
    if (measure == MEASURE_SHORT_LIVED)
        return weight_from_count(&stats->short_lived);
    if (measure == MEASURE_GROWTH)
        return stats->growth_bytes_per_second > 0 ? weight_from_bytes(&stats->live)
                                                  : (struct weight){};
    return weight_from_stats(stats, (enum metric)measure);
}

struct site_order {
    const struct model *model;
    int measure;
};

/* Ties are ordered by name, descending, as in the reports of Ruby's memory gem. */
static int compare_sites(const void *left, const void *right, void *context) {
    const struct site_order *order = context;
    const struct site *first = *(const struct site *const *)left;
    const struct site *second = *(const struct site *const *)right;
    double first_value = site_compute_measure(&first->stats, order->measure).value;
    double second_value = site_compute_measure(&second->stats, order->measure).value;
    if (order->measure == MEASURE_GROWTH) {
        first_value = first->stats.growth_bytes_per_second;
        second_value = second->stats.growth_bytes_per_second;
    }
    if (first_value != second_value)
        return first_value < second_value ? 1 : -1;
    if (order->measure < METRIC_COUNT && first_value == 0 &&
        first->stats.allocated.bytes != second->stats.allocated.bytes)
        return first->stats.allocated.bytes < second->stats.allocated.bytes ? 1 : -1;
    return strcmp(model_get_string(order->model, second->unique_name),
                  model_get_string(order->model, first->unique_name));
}

static site_ranking rank_sites(const struct sites *sites, int measure, bool include_zero) {
    site_ranking ranking = {};
    for (size_t i = 0; i < sites->list.count; i++) {
        struct weight weight = site_compute_measure(&sites->list.items[i].stats, measure);
        /* One sample of a tiny block represents very many blocks and would rank first, so a
         * short-lived count must exceed its margin of error. */
        if (include_zero ||
            weight.value > (measure == MEASURE_SHORT_LIVED ? weight_get_margin(weight) : 0))
            array_push(&ranking, &sites->list.items[i]);
    }
    struct site_order order = {sites->profile->model, measure};
    if (ranking.count > 0)
        qsort_r(ranking.items, ranking.count, sizeof(const struct site *), compare_sites, &order);
    return ranking;
}

site_ranking sites_rank(const struct sites *sites, int measure) {
    return rank_sites(sites, measure, false);
}

site_ranking sites_rank_all(const struct sites *sites, enum metric metric) {
    return rank_sites(sites, (int)metric, true);
}

const struct estimate *site_get_own_peak(const struct sites *sites, const struct site *site) {
    if (sites->grouping != BY_PROCESS || sites->mapped)
        return nullptr;
    const struct model *model = sites->profile->model;
    uint32_t thread = model->contexts.items[site->first_context].thread;
    return profile_get_process_peak(sites->profile, model->threads.items[thread].process);
}

bool sites_have_own_peaks(const struct sites *sites) {
    for (size_t i = 0; sites->list.count > 1 && i < sites->list.count; i++)
        if (site_get_own_peak(sites, &sites->list.items[i]))
            return true;
    return false;
}

static int compare_own_peaks(const void *left, const void *right, void *sites) {
    const struct site *first = *(const struct site *const *)left;
    const struct site *second = *(const struct site *const *)right;
    const struct estimate *peaks[] = {site_get_own_peak(sites, first),
                                      site_get_own_peak(sites, second)};
    double difference = (peaks[1] ? peaks[1]->bytes : -1) - (peaks[0] ? peaks[0]->bytes : -1);
    return difference != 0 ? (difference > 0 ? 1 : -1) : (first > second) - (first < second);
}

site_ranking sites_rank_by_own_peak(const struct sites *sites) {
    site_ranking ranking = {};
    for (size_t i = 0; i < sites->list.count; i++)
        array_push(&ranking, &sites->list.items[i]);
    if (ranking.count > 1)
        qsort_r(ranking.items, ranking.count, sizeof(const struct site *), compare_own_peaks,
                (void *)sites);
    return ranking;
}
