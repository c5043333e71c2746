#include "shared/core/estimate.h"

#include <math.h>

/* To the nearest 1/256. */
static double quantize(double value) {
    return value < 0x1p43 ? (double)(int64_t)(value * 256 + 0.5) / 256 : value;
}

/* 1 - exp(-x), without libm, which must stay out of the traced process's symbol scope. */
static double compute_sample_probability(double x) {
    if (x > 40)
        return 1;
    int halvings = 0;
    for (; x > 0x1p-6; halvings++)
        x /= 2;
    double probability = x * (1 - x * (1.0 / 2 - x * (1.0 / 6 - x * (1.0 / 24 - x * (1.0 / 120)))));
    for (; halvings > 0; halvings--)
        probability *= 2 - probability;
    return probability;
}

struct estimate estimate_sampled_block(const struct block *block,
                                       const struct allocation_context *context) {
    uint64_t rate_bytes = context->rate_bytes;
    /* An OCaml block's size leaves out its header word, which was sampled with it. */
    bool has_header =
        rate_bytes == 0 && (context->source == SOURCE_MINOR || context->source == SOURCE_MAJOR);
    double size = (double)block->size + (has_header ? 8 : 0);
    double bytes = block->weight_bytes;
    double count = 1;
    if (size > 0 && rate_bytes == 0) {
        count = quantize(bytes / size);
    } else if (rate_bytes != 0) {
        count = size > 0 ? 1 / compute_sample_probability(size / (double)rate_bytes) : 1;
        bytes = quantize(size * count);
        count = quantize(count);
    }
    /* Horvitz-Thompson: (S/p)^2 (1 - p). */
    double variance = size > 0 && bytes > size ? quantize(bytes * (bytes - size)) : 0;
    return (struct estimate){bytes, count, variance, 1};
}

double estimate_get_error_bytes(const struct estimate *estimate) {
    return estimate->variance > 0 ? 1.96 * sqrt(estimate->variance) : 0;
}
