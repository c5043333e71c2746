/* Blocks that are reported together, and their label if only some of them have a stack. */
#pragma once
#include "shared/core/units.h"
#include "tool/graph/heap.h"

struct block_total {
    uint64_t bytes, count;
};

static inline void block_total_add(struct block_total *sum, struct block_total part) {
    sum->bytes += part.bytes;
    sum->count += part.count;
}

enum { GROUP_SITE_COUNT = 4 };

/* Zero-initialize it. */
struct block_group {
    struct block_total total;
    uint64_t min_size, max_size, sampled_count;

    /* Private: the heaviest sites. Each weight is a lower bound of the site's estimated bytes. */
    uint32_t sites[GROUP_SITE_COUNT];
    double site_bytes[GROUP_SITE_COUNT], sampled_bytes;
};

void block_group_add(struct block_group *group, struct heap *heap, uint32_t block);
/* Returns a string id: "2,000 blocks from log_event (audit.c:41)", "3 blocks of 24 B". */
uint32_t block_group_intern_label(const struct block_group *group, struct model *model);

/* "1 block", "2,000 blocks". */
struct formatted_value format_blocks(uint64_t count);
