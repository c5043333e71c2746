/* The live bytes of each site of a running process, and its growth and allocation rates since an
 * earlier profile. */
#pragma once
#include "tool/analysis/sites.h"

enum rate_order { RATE_LIVE, RATE_GROWTH, RATE_ALLOCATION, RATE_BLOCKS, RATE_ORDER_COUNT };

struct rate_row {
    const char *key;   /* stable across profiles */
    const char *label; /* not escaped; both are owned by the profiles' models */
    struct estimate live;
    double growth_per_second, allocation_per_second; /* bytes */
    bool is_leaf;                                    /* the row cannot be expanded */
};
typedef ARRAY(struct rate_row) rate_rows;

/* Returns the time between the two profiles; 0 if they are the same. */
double rates_get_interval_seconds(const struct profile *base, const struct profile *now);
/* Returns the children of `path`, a list of row keys: a site, its line, then successive callers.
 * Rows with no live blocks and zero rates are omitted. If `metric` is resident or pinned bytes,
 * it replaces live bytes. The caller frees the result with array_free. */
rate_rows rates_list_rows(const struct sites *base, const struct sites *now, const name_list *path,
                          enum rate_order order, enum metric metric);
