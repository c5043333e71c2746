/* Attributes a stack to application code: its innermost location that is not hidden, an allocator
 * wrapper, a runtime or a dependency (docs/reports.md). The result depends only on the model, so
 * filters do not change it. Create an attribution after symbolization; it covers the stacks that
 * the model has at that time. A mixed stack, which has a visible script frame, has its own rules.
 */
#pragma once
#include "shared/core/model.h"
#include "shared/pipeline/query.h"
#include "tool/analysis/attribution/function_table.h"

/* A position in a stack: a node of the model, and one of the inline frames of that node. */
struct stack_position {
    uint32_t node;      /* 0 in the null position */
    uint32_t inline_id; /* index in struct inline_frames; 0 in the null position */
};

/* `function`, `file`, `module` and `qualifier` are string ids of the model. */
struct source_location {
    uint32_t function; /* never empty: falls back to "lib.so+0x1234" or "[no stack]" */
    uint32_t file;     /* may be empty */
    uint32_t line;
    uint32_t module; /* its path, which for a script frame is `file`; may be empty */
    bool is_script;
    bool named;           /* `function` is a symbol, not a fallback */
    uint32_t qualifier;   /* see function_table_get_qualifier */
    uint32_t function_id; /* equal for two locations of one function; 0 at the null position */
    struct function_definition definition;
};

struct attribution;

/* `query` provides --hide and --frames, and must outlive the result. It may be NULL. */
struct attribution *attribution_new(struct model *model, const struct query *query);
void attribution_free(struct attribution *attribution);
/* Shares the caller counts of two models, so that both sides of a diff detect the same wrappers.
 * Must precede any lookup. */
void attribution_share_evidence(struct attribution *first, struct attribution *second);

struct stack_position attribution_find_position(struct attribution *attribution, uint32_t stack);
/* Returns the next application frame outside `position`, skipping direct recursion. If
 * `position` is in a dependency, the result is too. */
struct stack_position attribution_find_caller(struct attribution *attribution,
                                              struct stack_position position);
/* Returns the string id of what the attributed frame of `stack` allocates through, or 0: a library
 * function such as "fopen" or, in a mixed stack, a library such as "pandas". */
uint32_t attribution_find_library(struct attribution *attribution, uint32_t stack);
/* Stores the attributed position of `stack` and its callers, padded with null positions. After the
 * first call within a recursion, the list continues outside it, so functions do not repeat. */
void attribution_list_callers(struct attribution *attribution, uint32_t stack,
                              struct stack_position *positions, size_t count);

/* A result of attribution_list_callers. */
enum { CALLER_CHAIN_DEPTH = 6 };
struct caller_chain {
    struct stack_position positions[CALLER_CHAIN_DEPTH];
    uint32_t functions[CALLER_CHAIN_DEPTH]; /* function ids; 0 for a null position */
};
/* Returns the id (from 1) of the caller chain of `stack`. Equal chains share an id. Cached. */
uint32_t attribution_intern_chain(struct attribution *attribution, uint32_t stack);
/* Returns the chains, indexed by id. Invalidated by attribution_intern_chain. */
const struct caller_chain *attribution_get_chains(const struct attribution *attribution);

struct source_location attribution_get_location(struct attribution *attribution,
                                                struct stack_position position);
/* Returns the string id of a label such as "log_event (audit.c:41)". */
uint32_t source_location_format(struct model *model, const struct source_location *location);
/* Returns that label for the attributed location of `stack`. */
uint32_t attribution_format_stack(struct attribution *attribution, uint32_t stack);
