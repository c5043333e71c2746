/* The result of a leak check, which the text, the JSON, the viewer and `check` only render. */
#pragma once
#include "tool/analysis/coverage.h"
#include "tool/graph/block_group.h"
#include "tool/graph/suppressions.h"

/* Stacks that are equal in this many frames, from the attributed one outwards, are one leak. */
enum { LEAK_STACK_DEPTH = 8 };

/* Blocks with one stack, or with no stack and one size. */
struct leak {
    uint32_t stack[LEAK_STACK_DEPTH]; /* string ids, innermost first, then zeros */
    /* With no stack: the size of each block, and the site of the sampled lost blocks of that
     * size, if they have just one. */
    uint64_t size;
    uint32_t likely_site;
    struct block_total total, direct, indirect; /* the last two are zero if it is possibly lost */
};

struct leak_list {
    struct block_total total, direct, indirect;
    ARRAY(struct leak) entries; /* largest first */
    /* `entries` has only the largest ones, and these describe the rest. */
    size_t omitted_count;
    struct block_total omitted;
};

struct suppression_result {
    const struct suppression *rule;
    struct block_total total;
};

enum leak_outcome { LEAKS_NONE, LEAKS_FOUND, LEAKS_INCONCLUSIVE };

/* Each unreachable block of a complete graph that the filter does not exclude is in exactly one of
 * `lost`, `possibly_lost`, `suppressed` and `unevaluated`. */
struct leaks {
    enum leak_outcome outcome;
    uint64_t examined_count; /* the blocks in complete graphs */
    struct leak_list lost, possibly_lost;
    struct block_total suppressed;
    ARRAY(struct suppression_result) suppressions; /* in the order of the rules */
    /* Lost, but the filter or the suppressions need a stack that was not sampled. */
    struct block_total unevaluated;
    struct coverage coverage;
    size_t first_graph_gap; /* the gaps before this index are those of the profile */
};

struct leak_options {
    size_t max_entries;                   /* of each list */
    const suppression_list *suppressions; /* may be NULL; must outlive the result */
    const struct profile *profile; /* of the heap's inputs and query; NULL costs one more replay */
};

/* Fills `leaks`, which the caller frees even on failure. */
bool leaks_find(struct leaks *leaks, struct heap *heap, struct leak_options options,
                struct error *error);
void leaks_free(struct leaks *leaks);
