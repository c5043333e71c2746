/* The prediction state, with which most nodes and events take one highly compressible byte. The
 * writer and the reader must update it identically (docs/trace-format.md). */
#pragma once
#include "shared/encoding/format.h"

#include <string.h>

/* --- Nodes: a code is a rank among the parent frame's recent callees, or one of these. --- */

enum {
    CALLEE_CAPACITY = 14,
    NODE_NEW_FRAME = CALLEE_CAPACITY, /* max_frame + 1 */
    NODE_OTHER_FRAME,
    NODE_FRAME_MASK = 15,
    NODE_STARTS_CHAIN = 16, /* flag: its parent is not the previous node */
    NODE_ANCESTOR_LIMIT = 64,
};

struct callees {
    uint32_t frames[CALLEE_CAPACITY];
};

struct node_predictor {
    ARRAY(struct callees) callees; /* by frame */
    uint32_t max_frame;
};

static inline void predictor_record_callee(struct node_predictor *predictor,
                                           struct callees *callees, unsigned rank, uint32_t frame) {
    for (unsigned i = rank < CALLEE_CAPACITY ? rank : CALLEE_CAPACITY - 1; i > 0; i--)
        callees->frames[i] = callees->frames[i - 1];
    callees->frames[0] = frame;
    if (frame > predictor->max_frame)
        predictor->max_frame = frame;
}

/* --- Events --- */

enum { FIRST_PREDICTION, SECOND_PREDICTION, EXPLICIT_VALUE, NEW_CONTEXT };

enum event_tag {
    TAG_ALLOC = 0, /* + 4 * size code + context code */
    TAG_TICK = 12,
    TAG_TICKS,
    TAG_NANOSECONDS,
    TAG_THREAD,
    TAG_TASK,
    TAG_NEXT_ID,
    TAG_ALLOCATION_TIME,
    TAG_WEIGHT,
    TAG_OTHER,
    TAG_FREE_FAR,
    TAG_FREE_RECENT = 64, /* + the distance from the thread's last id */
    TAG_FREE_NEAR = 128,  /* + 64 * cursor + 32 + distance from that cursor */
};

struct context_prediction {
    uint32_t successors[2];
    uint32_t sizes[2];
};

struct thread_prediction {
    uint64_t next_id, cursors[2];
    uint32_t context_id;
};

struct event_predictor {
    uint64_t time_ns, allocation_time_ns, last_explicit_time_ns, task_id;
    double weight_bytes;
    uint32_t thread, max_context_id;
    struct thread_prediction current;
    ARRAY(struct context_prediction) contexts;
    ARRAY(struct thread_prediction) threads;
};

static inline void push_prediction(uint32_t guesses[2], uint32_t actual) {
    guesses[1] = guesses[0];
    guesses[0] = actual;
}

/* Restores the initial state, so that the following events do not depend on earlier ones. */
static inline void predictor_reset(struct event_predictor *predictor) {
    *predictor =
        (struct event_predictor){.contexts = predictor->contexts, .threads = predictor->threads};
    predictor->threads.count = 0;
    if (predictor->contexts.count > 0)
        memset(predictor->contexts.items, 0,
               predictor->contexts.count * sizeof *predictor->contexts.items);
}

static inline void predictor_switch_thread(struct event_predictor *predictor, uint32_t thread) {
    array_extend(&predictor->threads,
                 (size_t)(thread > predictor->thread ? thread : predictor->thread) + 1);
    predictor->threads.items[predictor->thread] = predictor->current;
    predictor->current = predictor->threads.items[thread];
    predictor->thread = thread;
}
