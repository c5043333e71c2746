/* A profile aggregated by site: the attributed function, or any other grouping of --by. */
#pragma once
#include "tool/analysis/attribution/attribution.h"
#include "tool/analysis/growth/growth.h"
#include "tool/analysis/weight.h"

enum grouping {
    BY_FUNCTION,
    BY_LINE,
    BY_FILE,
    BY_MODULE,
    BY_THREAD,
    BY_SIZE,
    BY_SPAN,
    BY_PROCESS,
    BY_TASK,
    BY_CLASS,
    BY_GEM,
    BY_VALUE, /* Ruby strings by value; other blocks are omitted */
    GROUPING_COUNT
};

/* For a command's `choices`. */
#define GROUPING_CHOICES "function line file module thread size span process task class gem value"
extern const char *const grouping_names[GROUPING_COUNT];

/* A NULL `word` selects the default: function, or line if the profile has no stacks. */
bool grouping_parse(const char *word, const struct profile *profile, enum grouping *grouping,
                    struct error *error);

struct site {
    uint32_t name;  /* string id of the full name */
    uint32_t label; /* string id of the short name, for display */
    uint32_t key;   /* string id that is stable across runs and builds */
    /* For BY_FUNCTION and BY_LINE, `key` is the function's name, and these tell apart the sites
     * that share it: the path (a string id) of its definition, and its line or the site's. */
    uint32_t path, line;
    uint32_t unique_name; /* string id: `name`, and its definition if another site has that name */
    uint32_t first_context; /* private: head of a list linked by `next_context` */
    struct allocation_stats stats;
};

struct sites {
    const struct profile *profile; /* not owned; it and the query must outlive this */
    struct attribution *attribution;
    enum grouping grouping;
    ARRAY(struct site) list;         /* unordered; see sites_rank */
    ARRAY(uint32_t) site_of_context; /* 1 + its index in `list`, or 0 */

    /* Private. */
    ARRAY(uint32_t) next_context;
    struct {
        ARRAY(double) sums;
        ARRAY(uint32_t) total_of_chain;
    } *scratch; /* used to build short stacks; all zero between calls */
    bool mapped, owns_attribution;
};

struct sites_options {
    const struct query *query;
    enum grouping grouping;
    bool mapped;                     /* aggregate mmap blocks instead of heap blocks */
    struct attribution *attribution; /* must outlive the sites; NULL creates one */
};

/* Fails if the inputs do not support the grouping (for example, classes in a C program). */
struct sites *sites_new(const struct profile *profile, const struct sites_options *options,
                        struct error *error);
void sites_free(struct sites *sites);
/* Returns true if any location has a source file, which --by line and --by file need. */
bool sites_has_source_files(const struct model *model);
/* Stores the contribution of `context_id` to its site in `stats`. */
bool sites_get_context_stats(const struct sites *sites, uint32_t context_id,
                             struct allocation_stats *stats);

/* Sums the history of the site's contexts; zero for BY_SIZE. */
struct site_history sites_get_history(const struct sites *sites, const struct site *site);

/* A measure is a ranking key: an enum metric, or one of these. */
enum { MEASURE_SHORT_LIVED = METRIC_COUNT, MEASURE_GROWTH };
/* MEASURE_SHORT_LIVED counts blocks freed within SHORT_LIVED_NS. MEASURE_GROWTH is the live bytes
 * of a site that is still growing, and 0 for any other; such sites are ranked by their rate. */
struct weight site_compute_measure(const struct allocation_stats *stats, int measure);

typedef ARRAY(const struct site *) site_ranking;
/* Sites with a positive measure, largest first. The caller frees it with array_free. */
site_ranking sites_rank(const struct sites *sites, int measure);
/* Like sites_rank, but includes the sites whose value is zero. */
site_ranking sites_rank_all(const struct sites *sites, enum metric metric);

/* With --by process, `stats.peak` is a share of the combined peak. This returns the own peak of the
 * process, or NULL if that is unknown or the grouping is another. */
const struct estimate *site_get_own_peak(const struct sites *sites, const struct site *site);
/* Whether `sites` are several processes, of which at least one has a known peak. */
bool sites_have_own_peaks(const struct sites *sites);
/* Returns all sites, by descending own peak. The caller frees the result with array_free. */
site_ranking sites_rank_by_own_peak(const struct sites *sites);

/* The heaviest attributed location of a site, then its heaviest caller, and so on. */
struct short_stack {
    size_t depth;
    uint32_t via; /* see attribution_find_library */
    struct source_location calls[CALLER_CHAIN_DEPTH];
    double shares[CALLER_CHAIN_DEPTH]; /* the fraction of the site's measure on this path */
};
struct short_stack sites_build_short_stack(const struct sites *sites, const struct site *site,
                                           int measure);
/* Faster for many sites: uses the precomputed `weights` of the sites' profile. */
struct short_stack sites_build_short_stack_from_weights(const struct sites *sites,
                                                        const struct site *site,
                                                        const context_weights *weights);
