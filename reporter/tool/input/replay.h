/* One replay of the inputs: the events of all processes in time order, each free with its block. */
#pragma once
#include "tool/input/process_inputs.h"
#include "tool/trace/block_table.h"

/* Consecutive events of one process, whose allocations and frees all have one time. */
struct block_run {
    struct block_table *live;
    const struct packed_event *events;
    size_t count;
    uint64_t time_ns;
    uint32_t process;
};

struct replay_consumer {
    struct sink sink;
    /* Called for each block that is live when its process ends, then for the end. May be NULL. */
    void (*on_unfreed)(struct replay_consumer *, const struct block *, uint64_t end_ns);
    void (*on_process_end)(struct replay_consumer *, const struct process_input *);
    /* Optional: a fast path, built on replay_blocks, that replaces `sink` and on_process_block for
     * most blocks. The others may then reach `sink` with any thread of their process. */
    size_t (*consume_blocks)(struct replay_consumer *, const struct block_run *);
};

/* Which of OCaml's heaps a block's life is measured in. */
enum promotion { BOTH_HEAPS, MINOR_HEAP_ONLY, MAJOR_HEAP_ONLY };

struct replay {
    struct inputs *inputs;
    struct replay_consumer *consumer;
    const struct query *query;          /* its --process selects the processes; may be NULL */
    struct process_input *single_input; /* if set, only this process is replayed */
    enum promotion promotion;
    /* An inherited block is emitted once, and is freed when its last process releases it. */
    bool merges_inherited;
    bool in_order; /* a checkpoint's blocks are emitted by allocation time, not all at its start */
    /* By process index; may be NULL. A rotated input emits its checkpoint's blocks by allocation
     * time unless this is set, which says that the consumer takes the earlier period from its
     * overview. */
    const bool *uses_overview;
    /* If `has_period`, blocks that are freed before `period.low` or allocated after `period.high`
     * may be omitted, and the events within a tick outside that range reordered. */
    bool has_period;
    struct range period;

    /* With several processes, called for each one's own allocations and frees, before inherited
     * blocks are merged or filters applied. May be NULL. */
    void (*on_process_block)(void *user_data, uint32_t process, enum event_kind,
                             const struct block *);
    void *user_data;

    /* For the consumer to read. */
    uint64_t position; /* event count; equal in all replays with `in_order` and no `single_input` */
    uint64_t id_mask;  /* block id ^ id_mask identifies the current block in the process tree */
    uint64_t end_ns;   /* of the whole run; for an import, set before on_unfreed is called */
    uint64_t checkpoint_peak_position; /* if the only input is a checkpoint */
    bool is_in_checkpoint;             /* with `single_input`: the event comes from a checkpoint */
    bool marks_dropped;                /* a checkpoint has dropped marks before this position */
    const struct process_input *ending_input; /* during on_unfreed */
};

/* A block's position is replay.position + its index in the batch + 1. This index cancels the 1 for
 * an event that goes to `sink`, because the replay has already counted it. */
constexpr size_t SINGLE_EVENT_INDEX = SIZE_MAX;

/* Fails only if an importer can read nothing, or if input_options.should_interrupt says so. */
bool replay_run(struct replay *replay, struct error *error);

bool replay_selects_input(const struct replay *replay, const struct process_input *input);
/* The id_mask of block `id` of process index `input`. Valid after a replay. */
uint64_t inputs_get_id_mask(const struct inputs *inputs, size_t input, uint64_t id);

/* Consumes allocations and frees up to the first other event, and returns their count. Inlined with
 * its two callbacks, it becomes one loop that tests an event's kind once. A block that `accepts`
 * rejects skips the live table. `accepts` may be NULL. */
[[gnu::always_inline]] static inline size_t replay_accepted_blocks(
    const struct block_run *run, void *user_data,
    bool (*accepts)(void *user_data, enum event_kind, const struct block *, size_t index),
    void (*visit)(void *user_data, enum event_kind, const struct block *, uint64_t time_ns,
                  size_t index)) {
    const struct block_run local = *run; /* a copy can stay in registers */
    size_t i = 0;
    for (; i < local.count; i++) {
        const struct packed_event *event = &local.events[i];
        if (event->code > PACKED_FREE) {
            struct block block = packed_event_get_block(event, local.time_ns);
            if ((!accepts || accepts(user_data, EVENT_ALLOC, &block, i)) &&
                block_table_add(local.live, &block))
                visit(user_data, EVENT_ALLOC, &block, local.time_ns, i);
        } else if (event->code == PACKED_FREE) {
            struct block block;
            if (block_table_remove(local.live, event->value, &block) &&
                (!accepts || accepts(user_data, EVENT_FREE, &block, i)))
                visit(user_data, EVENT_FREE, &block, local.time_ns, i);
        } else {
            break;
        }
    }
    return i;
}

[[gnu::always_inline]] static inline size_t
replay_blocks(const struct block_run *run, void *user_data,
              void (*visit)(void *user_data, enum event_kind, const struct block *,
                            uint64_t time_ns, size_t index)) {
    return replay_accepted_blocks(run, user_data, nullptr, visit);
}
