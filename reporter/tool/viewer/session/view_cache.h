/* Caches the viewer's trees and sites between requests. Stacks are merged and attributed once for
 * all filters and metrics, and contexts are grouped once for all metrics. */
#pragma once
#include "tool/analysis/call_tree/tree.h"
#include "tool/analysis/sites.h"

/* The displayed profile, and the one that a diff compares it to. */
enum profile_role { PRIMARY, BASE, PROFILE_ROLE_COUNT };

struct view_cache;

struct view_cache *view_cache_new(void);
void view_cache_free(struct view_cache *cache);

/* Selects the profiles and query for the functions below, and discards entries that do not match.
 * `base` may be NULL. The arguments must stay valid while the cache is read. */
void view_cache_select(struct view_cache *cache, const struct profile *primary,
                       const struct profile *base, const struct query *query);
/* Discards the entries that depend on a profile. Call it before freeing one. */
void view_cache_drop_profiles(struct view_cache *cache);

/* The results below are computed on demand, and valid until the next view_cache_select. */
const struct sites *view_cache_get_sites(struct view_cache *cache, enum profile_role role,
                                         enum grouping grouping, struct error *error);
/* Needs a base. A call with another `grouping` frees the result. */
const struct diff *view_cache_get_diff(struct view_cache *cache, enum grouping grouping,
                                       struct error *error);
const context_weights *view_cache_get_weights(struct view_cache *cache, enum profile_role role,
                                              enum metric metric);
/* Includes nodes with zero weight. Unless `by_call_site` is set, the tree is merged by function,
 * and differential if there is a base. A call with another `by_call_site` frees it. */
const struct tree *view_cache_get_tree(struct view_cache *cache, bool by_call_site);
