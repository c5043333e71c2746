/* Builds the short stack of a site: its dominant call path. */
#include "tool/analysis/sites.h"

/* The sum over the contexts of a site that have the same caller chain. */
struct chain_total {
    uint32_t chain, group;
    uint32_t stack; /* of the heaviest context, whose value is `max_value` */
    double value, max_value;
};
typedef ARRAY(struct chain_total) chain_total_list;

static void add_context(const struct sites *sites, chain_total_list *totals, uint32_t id,
                        double value) {
    if (value <= 0)
        return;
    uint32_t stack = sites->profile->model->contexts.items[id].stack;
    uint32_t chain = attribution_intern_chain(sites->attribution, stack);
    array_extend(&sites->scratch->total_of_chain, (size_t)chain + 1);
    uint32_t *number = &sites->scratch->total_of_chain.items[chain];
    if (!*number) {
        array_push(totals, (struct chain_total){chain});
        *number = (uint32_t)totals->count;
    }
    struct chain_total *total = &totals->items[*number - 1];
    total->value += value;
    if (value > total->max_value) {
        total->max_value = value;
        total->stack = stack;
    }
}

/* Returns the entry with the heaviest context in the heaviest group, with `value` set to the sum of
 * that group. */
static struct chain_total find_heaviest(const struct sites *sites, const chain_total_list *totals) {
    for (size_t i = 0; i < totals->count; i++) {
        array_extend(&sites->scratch->sums, (size_t)totals->items[i].group + 1);
        sites->scratch->sums.items[totals->items[i].group] += totals->items[i].value;
    }
    double *sums = sites->scratch->sums.items;
    struct chain_total best = totals->items[0];
    for (size_t i = 1; i < totals->count; i++) {
        const struct chain_total *total = &totals->items[i];
        if (sums[total->group] > sums[best.group] ||
            (total->group == best.group && total->max_value > best.max_value))
            best = *total;
    }
    best.value = sums[best.group];
    for (size_t i = 0; i < totals->count; i++)
        sums[totals->items[i].group] = 0;
    return best;
}

/* Removes the entries that do not contain the heaviest function at `depth`. Returns the entry for
 * that function's heaviest line, with `value` set to the sum of the remaining entries. */
static struct chain_total select_heaviest_function(const struct sites *sites,
                                                   chain_total_list *totals, size_t depth) {
    const struct caller_chain *chains = attribution_get_chains(sites->attribution);
    for (size_t i = 0; i < totals->count; i++)
        totals->items[i].group = chains[totals->items[i].chain].functions[depth];
    struct chain_total function = find_heaviest(sites, totals);
    size_t count = 0;
    for (size_t i = 0; i < totals->count; i++) {
        struct chain_total total = totals->items[i];
        if (total.group != function.group)
            continue;
        total.group = chains[total.chain].positions[depth].inline_id;
        totals->items[count++] = total;
    }
    totals->count = count;
    struct chain_total line = find_heaviest(sites, totals);
    line.value = function.value;
    return line;
}

/* Frees `totals`. */
static struct short_stack build_short_stack(const struct sites *sites, chain_total_list *totals) {
    struct attribution *attribution = sites->attribution;
    struct short_stack result = {};
    double site_value = 0;
    for (size_t i = 0; i < totals->count; i++) {
        site_value += totals->items[i].value;
        sites->scratch->total_of_chain.items[totals->items[i].chain] = 0;
    }
    for (; totals->count > 0 && result.depth < CALLER_CHAIN_DEPTH; result.depth++) {
        struct chain_total best = select_heaviest_function(sites, totals, result.depth);
        struct stack_position position =
            attribution_get_chains(attribution)[best.chain].positions[result.depth];
        if (!position.node)
            break;
        if (result.depth == 0)
            result.via = attribution_find_library(attribution, best.stack);
        result.shares[result.depth] = best.value / site_value;
        result.calls[result.depth] = attribution_get_location(attribution, position);
    }
    array_free(totals);
    return result;
}

struct short_stack sites_build_short_stack(const struct sites *sites, const struct site *site,
                                           int measure) {
    /* Growth is defined only for an entire site, so its contexts are weighted by live bytes. */
    measure = measure == MEASURE_GROWTH ? METRIC_LIVE_BYTES : measure;
    chain_total_list totals = {};
    for (uint32_t id = site->first_context; id; id = sites->next_context.items[id]) {
        struct allocation_stats stats;
        sites_get_context_stats(sites, id, &stats);
        add_context(sites, &totals, id, site_compute_measure(&stats, measure).value);
    }
    return build_short_stack(sites, &totals);
}

struct short_stack sites_build_short_stack_from_weights(const struct sites *sites,
                                                        const struct site *site,
                                                        const context_weights *weights) {
    chain_total_list totals = {};
    for (uint32_t id = site->first_context; id; id = sites->next_context.items[id])
        add_context(sites, &totals, id, weights->items[id].value);
    return build_short_stack(sites, &totals);
}
