/* Whether a block passes a query: one set of predicates for a running process and for a file.
 *
 * Results that depend only on the context are cached for each stack node and context. A `position`
 * is any number, chosen by the caller, that increases with the order of events. */
#pragma once
#include "shared/core/event.h"
#include "shared/core/model.h"
#include "shared/pipeline/name_pattern.h"
#include "shared/pipeline/query.h"

struct filter {
    const struct query *query;
    struct model *model;
    unsigned sources;     /* the accepted sources: bits by enum source */
    bool mapped_in_total; /* source mmap counts like any other */
    bool any_thread;      /* set by a caller that applies --thread itself */
    /* Evaluates --reach for an unfreed block. If NULL, no block is lost. */
    bool (*is_lost)(void *user_data, const struct block *);
    void *user_data;

    /* Private. */
    struct range allocation_positions, free_positions;
    ARRAY(uint8_t) context_results;
    ARRAY(uint64_t) frame_matches, node_matches;
};

void filter_init(struct filter *filter, const struct query *query, struct model *model);
void filter_free(struct filter *filter);
/* Also clears the cached results. */
void filter_set_model(struct filter *filter, struct model *model);
/* Sets the position of each of the query's bounds; UINT64_MAX if its event has not occurred. */
void filter_set_bound_positions(struct filter *filter, const uint64_t *positions);

bool filter_accepts_process(const struct query *query, const struct model *model, uint32_t process);
bool filter_accepts_thread(const struct query *query, const struct model *model, uint32_t thread);

enum { FILTER_RESULT_UNKNOWN, FILTER_RESULT_PASS, FILTER_RESULT_DROP };
bool filter_evaluate_context(struct filter *filter, uint32_t context_id);

static inline bool filter_accepts_context(struct filter *filter, uint32_t context_id) {
    if (context_id < filter->context_results.count && filter->context_results.items[context_id])
        return filter->context_results.items[context_id] == FILTER_RESULT_PASS;
    return filter_evaluate_context(filter, context_id);
}

/* Tests everything that is known at allocation time, except the position. */
HOT_PATH_INLINE static bool filter_accepts_block(struct filter *filter, const struct block *block) {
    const struct query *query = filter->query;
    return range_contains(query->size_bytes, block->size) &&
           range_contains(query->allocated_ns, block->allocation_time_ns) &&
           block->allocation_time_ns <= query->live_through_ns.low &&
           filter_accepts_context(filter, block->context_id);
}

HOT_PATH_INLINE static bool
filter_accepts_allocation(struct filter *filter, const struct block *block, uint64_t position) {
    return range_contains(filter->allocation_positions, position) &&
           filter_accepts_block(filter, block);
}

static inline bool filter_accepts_end_time(const struct filter *filter, const struct block *block,
                                           uint64_t time_ns, uint64_t position) {
    return range_contains(filter->query->freed_ns, time_ns) &&
           range_contains(filter->query->lifetime_ns, time_ns - block->allocation_time_ns) &&
           range_contains(filter->free_positions, position);
}

/* The remaining tests: for a freed block, and for one that is live when its process ends. */
static inline bool filter_accepts_free(const struct filter *filter, const struct block *block,
                                       uint64_t time_ns, uint64_t position) {
    struct range through = filter->query->live_through_ns;
    return !filter->query->never_freed && (through.low > through.high || time_ns > through.high) &&
           filter_accepts_end_time(filter, block, time_ns, position);
}

bool filter_accepts_unfreed(const struct filter *filter, const struct block *block, uint64_t end_ns,
                            uint64_t position);
