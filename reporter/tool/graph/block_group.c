#include "tool/graph/block_group.h"

#include "tool/support/intern.h"

#include <stdio.h>

/* With fewer samples, blocks of mixed sizes may also come from sites that were not sampled. */
enum { MIN_REPRESENTATIVE_SAMPLES = 8 };

/* Misra-Gries heavy hitters: a new site decrements all counters by at most the smallest one. */
static void add_site_weight(struct block_group *group, uint32_t site, double bytes) {
    size_t min_index = 0;
    for (size_t i = 0; i < GROUP_SITE_COUNT; i++) {
        if (group->sites[i] == site) {
            group->site_bytes[i] += bytes;
            return;
        }
        if (group->site_bytes[i] < group->site_bytes[min_index])
            min_index = i;
    }
    double decrement = bytes < group->site_bytes[min_index] ? bytes : group->site_bytes[min_index];
    for (size_t i = 0; i < GROUP_SITE_COUNT; i++)
        group->site_bytes[i] -= decrement;
    if (bytes > decrement) {
        group->sites[min_index] = site;
        group->site_bytes[min_index] = bytes - decrement;
    }
}

void block_group_add(struct block_group *group, struct heap *heap, uint32_t block) {
    uint64_t size = heap->graph.sizes.items[block];
    if (group->total.count == 0 || size < group->min_size)
        group->min_size = size;
    if (size > group->max_size)
        group->max_size = size;
    block_total_add(&group->total, (struct block_total){size, 1});
    if (!heap->contexts[block])
        return;
    /* Approximates the sample's weight, which suffices for choosing a label. */
    double bytes = (double)size + (double)heap_get_rate_bytes(heap, block) + 1;
    group->sampled_count++;
    group->sampled_bytes += bytes;
    add_site_weight(group, heap_get_site(heap, block), bytes);
}

static size_t find_top_site(const struct block_group *group) {
    size_t best = 0;
    for (size_t i = 1; i < GROUP_SITE_COUNT; i++)
        if (group->site_bytes[i] > group->site_bytes[best])
            best = i;
    return best;
}

static const char *get_qualifier(const struct block_group *group) {
    bool is_representative = group->sampled_count == group->total.count ||
                             group->sampled_count >= MIN_REPRESENTATIVE_SAMPLES ||
                             group->min_size == group->max_size;
    if (is_representative && group->sites[1] == 0)
        return "";
    return is_representative && group->site_bytes[find_top_site(group)] > group->sampled_bytes / 2
               ? "mostly "
               : "partly ";
}

uint32_t block_group_intern_label(const struct block_group *group, struct model *model) {
    struct formatted_value blocks = format_blocks(group->total.count);
    if (group->total.count == 0)
        return model_intern_string(model, "blocks that the filter leaves out");
    if (group->sampled_count > 0)
        return intern_format(model, "%s %sfrom %.900s", blocks.text, get_qualifier(group),
                             model_get_string(model, group->sites[find_top_site(group)]));
    return intern_format(model, group->min_size == group->max_size ? "%s of %s" : "%s of %s to %s",
                         blocks.text, format_size((double)group->min_size).text,
                         format_size((double)group->max_size).text);
}

struct formatted_value format_blocks(uint64_t count) {
    struct formatted_value label;
    snprintf(label.text, sizeof label.text, "%.30s block%s", format_count((double)count).text,
             count == 1 ? "" : "s");
    return label;
}
