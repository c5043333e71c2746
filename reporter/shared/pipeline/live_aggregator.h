/* The pipeline for a running process, in one pass: live block table, filter and aggregator.
 *
 * If the query tests the free time or the lifetime, aggregation is deferred: a block is counted
 * when it is freed, and unfreed blocks are added when totals are requested.
 *
 * Event times must be multiples of TICK_NS. To know exactly what preceded a mark or the peak, it
 * stores allocation times as ordered times: the time, plus the number of marks and new peaks
 * earlier in that tick. */
#pragma once
#include "shared/pipeline/aggregator.h"
#include "shared/pipeline/filter.h"
#include "shared/pipeline/id_remapper.h"
#include "shared/pipeline/live_blocks.h"

struct freed_block {
    struct block block;
    uint64_t time_ns;
};

struct live_aggregator {
    struct model *model;
    const struct query *query;      /* NULL if nothing is filtered */
    struct live_block_table blocks; /* including those that the filter rejects */
    uint64_t now_ns;
    uint64_t freed_allocation_ns; /* the ordered allocation time of the last freed block */

    /* Private. */
    struct aggregator *aggregator;
    uint64_t ordered_ns, peak_ordered_ns;
    struct filter filter;
    bool is_deferred, selects_one_instant, tracks_peak;
    uint64_t *bound_ordered_ns;
    struct peak_counter unfiltered;
    ARRAY(struct freed_block) freed_since_peak;
    /* --thread matches a thread's last name, so a rename can change its result. This aggregator
     * counts the blocks of all threads, and replaces `aggregator` when that happens. */
    struct aggregator *all_threads;
    ARRAY(uint8_t) thread_results;
    bool thread_result_changed;
};

/* `query` may be NULL. It and `model` must outlive `live`. */
void live_aggregator_init(struct live_aggregator *live, struct model *model,
                          const struct query *query);
void live_aggregator_free(struct live_aggregator *live);
/* A free needs only its id. False for a free of an unknown id, or an allocation of a live one. */
bool live_aggregator_record_event(struct live_aggregator *live, const struct event *event);
/* The steps of that for a block. The second and third happen at the time given to the first.
 * `has_query` is whether live->query is set, which a loop tests only once. */
void live_aggregator_advance_time(struct live_aggregator *live, uint64_t time_ns);
bool live_aggregator_record_alloc(struct live_aggregator *live, const struct block *allocated,
                                  bool has_query);
bool live_aggregator_record_free(struct live_aggregator *live, uint64_t id, bool has_query);

/* The totals of the blocks that have passed the filter, as if the process ended now. */
struct live_summary live_aggregator_get_summary(struct live_aggregator *live);

/* --- For writing a checkpoint --- */

struct live_totals {
    struct aggregator *aggregator; /* its profile is current, except for the live values */
    unsigned flags;                /* enum section_flag */
    bool owned;
};

struct live_totals live_aggregator_get_totals(struct live_aggregator *live);
void live_totals_free(struct live_totals *totals);
/* Visits the live blocks that pass the filter, in order of id, with ordered allocation times. */
void live_aggregator_for_each_unfreed(struct live_aggregator *live, live_block_visitor *visit,
                                      void *user_data);

/* Switches to the remapper's new model. The contexts of stored blocks are remapped first. Then
 * `remap_totals` returns the new id for the totals of each context, and may merge the others. */
void live_aggregator_remap(struct live_aggregator *live, struct id_remapper *remapper,
                           context_mapper *remap_totals, void *user_data);
