/* Some entries depend only on the model, others also on a profile; each is invalidated
 * separately. */
#include "tool/viewer/session/view_cache.h"

#include <string.h>

/* A replay can extend a model. Attributions and trees cover only what it had at their creation. */
struct model_state {
    struct model *model;
    size_t stack_count, context_count;
};

struct profile_cache {
    struct model_state state;
    struct attribution *attribution;

    const struct profile *profile;
    struct sites *sites[GROUPING_COUNT];
    context_weights weights[METRIC_COUNT];
};

struct view_cache {
    struct query view_options; /* hide, frames, collapse and metric */
    struct profile_cache profiles[PROFILE_ROLE_COUNT];

    struct diff *diff; /* the latest */

    /* Trees are large, so only the latest is cached. */
    struct tree *tree;
    bool by_call_site;
    enum metric tree_metric; /* METRIC_COUNT if its weights are another profile's */
};

struct view_cache *view_cache_new(void) {
    struct view_cache *cache = memory_allocate(sizeof *cache);
    query_init(&cache->view_options);
    return cache;
}

void view_cache_drop_profiles(struct view_cache *cache) {
    diff_free(cache->diff);
    cache->diff = nullptr;
    for (size_t role = 0; role < PROFILE_ROLE_COUNT; role++) {
        struct profile_cache *entry = &cache->profiles[role];
        for (size_t i = 0; i < GROUPING_COUNT; i++) {
            sites_free(entry->sites[i]);
            entry->sites[i] = nullptr;
        }
        for (size_t i = 0; i < METRIC_COUNT; i++)
            array_free(&entry->weights[i]);
        entry->profile = nullptr;
    }
    cache->tree_metric = METRIC_COUNT;
}

static void clear_cache(struct view_cache *cache) {
    view_cache_drop_profiles(cache);
    attribution_free(cache->profiles[PRIMARY].attribution);
    attribution_free(cache->profiles[BASE].attribution);
    tree_free(cache->tree);
    query_free(&cache->view_options);
    *cache = (struct view_cache){};
    query_init(&cache->view_options);
}

void view_cache_free(struct view_cache *cache) {
    clear_cache(cache);
    memory_free(cache);
}

static struct model_state get_model_state(const struct profile *profile) {
    if (!profile)
        return (struct model_state){};
    struct model *model = profile->model;
    return (struct model_state){model, model->nodes.count, model->contexts.count};
}

static bool are_view_options_equal(const struct query *first, const struct query *second) {
    bool same = first->collapse == second->collapse && first->frames == second->frames &&
                first->hide.count == second->hide.count;
    for (size_t i = 0; same && i < first->hide.count; i++)
        same = strcmp(first->hide.items[i], second->hide.items[i]) == 0;
    return same;
}

void view_cache_select(struct view_cache *cache, const struct profile *primary,
                       const struct profile *base, const struct query *query) {
    struct profile_cache *profiles = cache->profiles;
    struct model_state states[] = {[PRIMARY] = get_model_state(primary),
                                   [BASE] = get_model_state(base)};
    if (memcmp(&states[PRIMARY], &profiles[PRIMARY].state, sizeof *states) != 0 ||
        memcmp(&states[BASE], &profiles[BASE].state, sizeof *states) != 0 ||
        !are_view_options_equal(&cache->view_options, query)) {
        clear_cache(cache);
        profiles[PRIMARY].state = states[PRIMARY];
        profiles[BASE].state = states[BASE];
        cache->view_options.collapse = query->collapse;
        cache->view_options.frames = query->frames;
        struct error unused;
        for (size_t i = 0; i < query->hide.count; i++)
            query_set_option(&cache->view_options, "hide", query->hide.items[i], &unused);
    }
    if (profiles[PRIMARY].profile != primary || profiles[BASE].profile != base)
        view_cache_drop_profiles(cache);
    profiles[PRIMARY].profile = primary;
    profiles[BASE].profile = base;
    cache->view_options.metric = query->metric;
}

static void create_attributions(struct view_cache *cache) {
    struct profile_cache *primary = &cache->profiles[PRIMARY], *base = &cache->profiles[BASE];
    primary->attribution = attribution_new(primary->state.model, &cache->view_options);
    if (!base->profile)
        return;
    base->attribution = attribution_new(base->state.model, &cache->view_options);
    attribution_share_evidence(base->attribution, primary->attribution);
}

const struct sites *view_cache_get_sites(struct view_cache *cache, enum profile_role role,
                                         enum grouping grouping, struct error *error) {
    struct profile_cache *entry = &cache->profiles[role];
    if (!entry->attribution)
        create_attributions(cache);
    struct sites_options options = {.grouping = grouping, .attribution = entry->attribution};
    if (!entry->sites[grouping])
        entry->sites[grouping] = sites_new(entry->profile, &options, error);
    return entry->sites[grouping];
}

const struct diff *view_cache_get_diff(struct view_cache *cache, enum grouping grouping,
                                       struct error *error) {
    enum metric metric = cache->view_options.metric;
    const struct sites *before = view_cache_get_sites(cache, BASE, grouping, error);
    const struct sites *after =
        before ? view_cache_get_sites(cache, PRIMARY, grouping, error) : nullptr;
    if (!after)
        return nullptr;
    if (!cache->diff || cache->diff->new_sites != after ||
        cache->diff->comparison.metric != metric) {
        diff_free(cache->diff);
        cache->diff = diff_compare_sites(before, after, metric);
    }
    return cache->diff;
}

const context_weights *view_cache_get_weights(struct view_cache *cache, enum profile_role role,
                                              enum metric metric) {
    struct profile_cache *entry = &cache->profiles[role];
    if (!entry->weights[metric].items)
        entry->weights[metric] = weight_list_by_context(entry->profile, metric);
    return &entry->weights[metric];
}

const struct tree *view_cache_get_tree(struct view_cache *cache, bool by_call_site) {
    enum metric metric = cache->view_options.metric;
    struct tree_options options = {&cache->view_options,
                                   by_call_site ? nullptr : cache->profiles[BASE].profile,
                                   by_call_site, .every_stack = true};
    if (!cache->tree || cache->by_call_site != by_call_site) {
        tree_free(cache->tree);
        cache->tree = tree_new(cache->profiles[PRIMARY].profile, &options);
    } else if (cache->tree_metric != metric) {
        tree_set_weights(cache->tree, cache->profiles[PRIMARY].profile,
                         view_cache_get_weights(cache, PRIMARY, metric), &options);
    }
    cache->by_call_site = by_call_site;
    cache->tree_metric = metric;
    return cache->tree;
}
