/* Compares two profiles site by site, matching sites by name. For flame graphs and folded output,
 * see `base` in call_tree/tree.h. */
#pragma once
#include "tool/analysis/findings.h"

struct change {
    const char *name, *label; /* owned by the profiles' models */
    /* The heaviest site of that name on each side, or NULL. */
    const struct site *old_site, *new_site;
    struct weight before, after;
    struct weight delta; /* after - before, with the variance of that difference */
    /* Exceeds the sampling error, corrected for the number of sites compared. */
    bool significant;
    /* It is a gain that may only replace blocks from before an attach (growth/replacement.h). */
    bool may_be_replacement;
};

/* The older weight of a set of blocks, and the other sums that the error of its change depends on.
 * Every field is additive, so a site, a frame and a total are all tested by the same rule. */
struct baseline {
    double value, variance;
    double allocated_variance_delta; /* the variance of the allocated bytes: newer minus older */
    double other_unit_sum; /* of both sides: blocks if the metric is in bytes, and vice versa */
};

static inline void baseline_add(struct baseline *sum, struct baseline part) {
    sum->value += part.value;
    sum->variance += part.variance;
    sum->allocated_variance_delta += part.allocated_variance_delta;
    sum->other_unit_sum += part.other_unit_sum;
}

/* Adds the contribution of `stats`, which are from the older profile if `is_old`. */
void baseline_add_stats(struct baseline *sum, const struct allocation_stats *stats,
                        enum metric metric, bool is_old);

/* Private. */
struct diff_context {
    const struct profile *profiles[2];
    double rate_bytes[2];
    enum metric metric;
    bool same_run;   /* the newer profile continues the older one, so they share samples */
    bool same_build; /* no line can have moved */
    double max_replacement_bytes;
};

struct diff {
    const struct sites *old_sites, *new_sites;
    struct change total;
    /* Sites that differ: significant ones first, growth before possible replacement before
     * shrinkage, then largest first. */
    ARRAY(struct change) changes;

    /* Private. */
    struct diff_context comparison;
    size_t sampled_count; /* of `changes` */
    struct diff_side {
        struct attribution *attribution;
        struct sites *sites;
    } owned[2];
};

/* Compares by the query's metric. */
struct diff *diff_new(const struct profile *before, const struct profile *after,
                      const struct query *query, enum grouping grouping, struct error *error);
/* Compares sites of the same grouping that share attribution evidence. They must outlive the
 * result. */
struct diff *diff_compare_sites(const struct sites *old_sites, const struct sites *new_sites,
                                enum metric metric);
void diff_free(struct diff *diff);

/* Compares only the totals. */
struct change diff_compare_totals(const struct profile *before, const struct profile *after,
                                  enum metric metric);
/* Compares a frame or function of a differential tree, as strictly as a site of `diff`. The root of
 * a tree is `diff->total`. */
struct change diff_compare_frame(const struct diff *diff, struct baseline before,
                                 struct weight after);

/* --- Sentences (diff_findings.c). The caller frees each list with array_free. --- */

/* Qualifies a claim of growth if `may_be_replacement` is set. */
#define DIFF_REPLACEMENT_SUFFIX ", or replaced blocks from before the attach"

/* Returns the warnings of both profiles, each prefixed with its input's name, and a warning if
 * `before` is a later state of the processes of `after`. */
finding_list diff_list_warnings(const struct profile *before, const struct profile *after,
                                const struct query *query, const char *old_name,
                                const char *new_name);
/* Describes the change of the total, the largest growth and shrinkage, and the sites that only the
 * older profile has. A finding's `site` is set only if it is in the newer profile. */
finding_list diff_list_findings(const struct diff *diff, const struct query *query);

struct change_text {
    char text[160];
};
/* Returns, for example, "+6.1 MiB ±1.2 MiB" or "-1.0 KiB ±3.0 KiB, within sampling error". */
struct change_text diff_format_change(const struct change *change, enum metric metric);
