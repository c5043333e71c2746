/* Estimated quantities of memory, and the weight of one sampled block (docs/sampling.md).
 *
 * Weights are rounded to multiples of 1/256, so sums are exact in any order, and a free subtracts
 * exactly what its allocation added. */
#pragma once
#include "shared/core/event.h"
#include "shared/core/model.h"

#include <stdint.h>

struct estimate {
    double bytes, count;
    double variance; /* of bytes; 0 when exact */
    int64_t samples; /* the number of sampled blocks */
};

struct estimate estimate_sampled_block(const struct block *block,
                                       const struct allocation_context *context);

/* The bytes and the number of allocations that `block` represents. */
static inline struct estimate estimate_block(const struct block *block,
                                             const struct allocation_context *context) {
    if (context->rate_bytes == 1)
        return (struct estimate){(double)block->size, 1, 0, 1};
    return estimate_sampled_block(block, context);
}

/* The bytes that `block` adds to the unfiltered heap, which excludes mappings. */
static inline double estimate_heap_bytes(const struct model *model, const struct block *block) {
    const struct allocation_context *context = &model->contexts.items[block->context_id];
    return context->source == SOURCE_MMAP ? 0 : estimate_block(block, context).bytes;
}

static inline void estimate_add(struct estimate *sum, const struct estimate *part) {
    sum->bytes += part->bytes;
    sum->count += part->count;
    sum->variance += part->variance;
    sum->samples += part->samples;
}

static inline void estimate_subtract(struct estimate *sum, const struct estimate *part) {
    sum->bytes -= part->bytes;
    sum->count -= part->count;
    sum->variance -= part->variance;
    if ((sum->samples -= part->samples) == 0)
        *sum = (struct estimate){};
}

/* Half the width of the 95% interval around `bytes`. */
double estimate_get_error_bytes(const struct estimate *estimate);
