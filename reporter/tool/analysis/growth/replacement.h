/* After an attach, the frees of earlier blocks are not seen, so a cache of constant size gains live
 * bytes while it replaces them. The process's anonymous memory tells that from growth. */
#pragma once
#include "shared/pipeline/profile.h"

/* Returns the largest gain of live bytes from `before` to `after` that may be only replacement; 0
 * if `before` has no attached process. If `before` is NULL, the gain is that since the attach. */
double replacement_compute_max_gain(const struct profile *before, const struct profile *after);

/* Whether replacement may explain the live bytes in `stats`, which are a site's. */
static inline bool replacement_may_explain_site(const struct profile *profile,
                                                const struct allocation_stats *stats) {
    return stats->live.bytes <= replacement_compute_max_gain(nullptr, profile);
}
