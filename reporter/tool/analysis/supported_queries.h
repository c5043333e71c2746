/* Which metrics, groupings and filters can give a useful result for an input, and which to use by
 * default. An interactive view offers only these. */
#pragma once
#include "tool/analysis/sites.h"

bool supported_queries_has_metric(const struct profile *profile, enum metric metric);
bool supported_queries_has_grouping(const struct profile *profile, enum grouping grouping);
/* `name` is that of a query option, and `input_capabilities` are those without a filter. */
bool supported_queries_has_option(const struct profile *profile, unsigned input_capabilities,
                                  const char *name);

/* If --metric was not given, selects one that is nonzero for the blocks that the filters match:
 * blocks that were live at the peak, or short-lived, may have no live bytes at the end. */
void query_select_default_metric(struct query *query);
/* Returns the metric for a view that shows a single one of `profile`. */
enum metric supported_queries_select_metric(const struct profile *profile,
                                            const struct query *query, bool is_diff);
/* Returns the grouping for a view that shows a single table. */
enum grouping supported_queries_select_grouping(const struct profile *profile, enum metric metric);
/* Returns a metric other than `metric` whose total is not zero, or METRIC_COUNT. */
enum metric supported_queries_find_nonzero_metric(const struct profile *profile,
                                                  enum metric metric);

/* Returns why `query` could not be applied to the freed blocks of `profile`, or NULL. */
const char *supported_queries_describe_limitation(const struct profile *profile,
                                                  const struct query *query);
