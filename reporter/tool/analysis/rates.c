#include "tool/analysis/rates.h"

#include "tool/support/intern.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct rate_table {
    const name_list *path;
    double seconds;
    enum metric metric;
    rate_rows rows;
    struct model *keys;         /* interns the keys of both profiles */
    ARRAY(uint32_t) row_of_key; /* 1 + its index in `rows`, or 0 */
};

double rates_get_interval_seconds(const struct profile *base, const struct profile *now) {
    return ((double)now->end_ns - (double)base->end_ns) / 1e9;
}

static const char *format_position(const struct sites *sites, struct stack_position position) {
    if (!position.node)
        return "[no caller]";
    struct model *model = sites->profile->model;
    struct source_location location = attribution_get_location(sites->attribution, position);
    return model_get_string(model, source_location_format(model, &location));
}

/* Sets the key and label of the child of `path` that contains `context_id`. Returns false if the
 * context is not under `path`. */
static bool find_row(const name_list *path, const struct sites *sites, uint32_t context_id,
                     struct rate_row *row) {
    struct model *model = sites->profile->model;
    const struct site *site = &sites->list.items[sites->site_of_context.items[context_id] - 1];
    /* Not unique_name, which changes when a second site with that name appears. */
    uint32_t key = site->path
                       ? intern_format(model, "%s\t%s:%u", model_get_string(model, site->name),
                                       model_get_string(model, site->path), site->line)
                       : site->name;
    *row = (struct rate_row){model_get_string(model, key), model_get_string(model, site->label)};
    struct stack_position position = {};
    for (size_t depth = 0; depth < path->count; depth++) {
        if (row->is_leaf || strcmp(row->key, path->items[depth]) != 0)
            return false;
        position = depth ? attribution_find_caller(sites->attribution, position)
                         : attribution_find_position(sites->attribution,
                                                     model->contexts.items[context_id].stack);
        row->key = row->label = format_position(sites, position);
        row->is_leaf = !position.node;
    }
    return true;
}

/* Returns, by process id of `model`, whether `other` has that process too. The caller frees it. */
static bool *find_common_processes(const struct model *model, const struct model *other) {
    bool *is_common = memory_allocate(model->processes.count);
    for (size_t i = 1; i < model->processes.count; i++)
        for (size_t k = 1; !is_common[i] && k < other->processes.count; k++)
            is_common[i] = model->processes.items[i].uid == other->processes.items[k].uid;
    return is_common;
}

static void add_profile(struct rate_table *table, const struct sites *sites,
                        const struct sites *other, bool is_base) {
    const struct model *model = sites->profile->model;
    bool *is_common = find_common_processes(model, other->profile->model);
    double factor = table->seconds > 0 ? (is_base ? -1 : 1) / table->seconds : 0;
    for (uint32_t context_id = 1; context_id < sites->site_of_context.count; context_id++) {
        struct allocation_stats stats;
        struct rate_row found;
        if (!sites->site_of_context.items[context_id] ||
            !profile_get_stats(sites->profile, context_id, &stats) ||
            !find_row(table->path, sites, context_id, &found))
            continue;
        uint32_t key = model_intern_string(table->keys, found.key);
        array_extend(&table->row_of_key, (size_t)key + 1);
        if (!table->row_of_key.items[key]) {
            array_push(&table->rows, found);
            table->row_of_key.items[key] = (uint32_t)table->rows.count;
        }
        struct rate_row *row = &table->rows.items[table->row_of_key.items[key] - 1];
        const struct estimate *live = stats_get_estimate(&stats, table->metric);
        if (!is_base)
            estimate_add(&row->live, live);
        row->growth_per_second += live->bytes * factor;
        /* A process in only one profile has a known rate only if it started between the two. */
        uint32_t process = model->threads.items[model->contexts.items[context_id].thread].process;
        if (is_common[process] ||
            (!is_base && model->processes.items[process].start_ns >=
                             other->profile->start_ns + other->profile->end_ns))
            row->allocation_per_second += stats.allocated.bytes * factor;
    }
    memory_free(is_common);
}

static int compare_rows(const void *left, const void *right, void *order) {
    const struct rate_row *a = left;
    const struct rate_row *b = right;
    const double differences[RATE_ORDER_COUNT] = {
        [RATE_LIVE] = b->live.bytes - a->live.bytes,
        [RATE_GROWTH] = b->growth_per_second - a->growth_per_second,
        [RATE_ALLOCATION] = b->allocation_per_second - a->allocation_per_second,
        [RATE_BLOCKS] = b->live.count - a->live.count,
    };
    double difference = differences[*(enum rate_order *)order];
    if (difference == 0)
        difference = differences[RATE_LIVE];
    if (difference == 0)
        return strcmp(a->key, b->key);
    return difference > 0 ? 1 : -1;
}

rate_rows rates_list_rows(const struct sites *base, const struct sites *now, const name_list *path,
                          enum rate_order order, enum metric metric) {
    struct rate_table table = {path, rates_get_interval_seconds(base->profile, now->profile),
                               metric_needs_resident_scan(metric) ? metric : METRIC_LIVE_BYTES,
                               .keys = model_new()};
    add_profile(&table, now, base, false);
    add_profile(&table, base, now, true);
    model_free(table.keys);
    array_free(&table.row_of_key);

    size_t row_count = 0;
    for (size_t i = 0; i < table.rows.count; i++) {
        struct rate_row *row = &table.rows.items[i];
        row->growth_per_second = round(row->growth_per_second);
        row->allocation_per_second = round(row->allocation_per_second);
        if (row->live.samples || row->growth_per_second != 0 || row->allocation_per_second != 0)
            table.rows.items[row_count++] = *row;
    }
    table.rows.count = row_count;
    if (row_count)
        qsort_r(table.rows.items, row_count, sizeof(struct rate_row), compare_rows, &order);
    return table.rows;
}
