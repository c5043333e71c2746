/* The events of the pipeline. Sources emit them, in time order within a process, into a sink. A
 * stage is a sink that forwards to the next one. Ids refer to the shared model. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* The resolution of times, in memory and on disk, in traces that heaptap records. */
enum { TICK_NS = 100 * 1000 };

/* In a checkpoint, allocations, marks and the peak have an "ordered time": the remainder modulo
 * TICK_NS is their order within the tick. This removes that remainder. */
static inline uint64_t round_down_to_tick(uint64_t time_ns) {
    return time_ns - time_ns % TICK_NS;
}

struct block {
    uint64_t id; /* unique within a process and its ancestors; mostly consecutive; never 0 */
    uint64_t size;
    uint64_t allocation_time_ns;
    double weight_bytes; /* the bytes that it represents, if its context's rate_bytes is 0 */
    uint32_t context_id;
};

/* A sample of the process's memory usage, in bytes. Each `resident_*` is a part of `resident`. */
struct memory_usage {
    uint64_t resident;
    uint64_t resident_files;    /* file-backed and shared */
    uint64_t resident_profiler; /* heaptap's own memory */
    uint64_t resident_mapped;   /* the program's anonymous mappings */
    /* The rest are 0 in traces of version 0.1.0. */
    uint64_t resident_heap; /* live heap blocks */
    uint64_t proportional;  /* PSS: a page that N processes share counts as 1/N */
    uint64_t high_water;    /* the most RSS so far, also between samples, without heaptap's own */
};

enum event_kind {
    EVENT_ALLOC,   /* block */
    EVENT_FREE,    /* block: a source sets only the id, and the live block table the rest */
    EVENT_PROMOTE, /* block, as for a free: moved from OCaml's minor to its major heap */
    EVENT_USAGE,   /* usage */
    EVENT_THREAD_START,
    EVENT_THREAD_NAME, /* text; the source has already updated the model */
    EVENT_THREAD_END,
    EVENT_MARK,       /* text */
    EVENT_SNAPSHOT,   /* number: snapshot N was taken */
    EVENT_SPAN_BEGIN, /* span */
    EVENT_SPAN_END,   /* span */
    EVENT_TASK,       /* task */
    EVENT_MISUSE,     /* number: an enum misuse */
    EVENT_LOSS,       /* number of events that were lost */
    EVENT_GRAPH,      /* payload: the next chunk of a pointer graph (graph_encoding.h) */
    EVENT_END,        /* end. More events may follow a failed exec or a handled signal */
};

enum task_transition { TASK_CREATE, TASK_RESUME, TASK_YIELD, TASK_BLOCK, TASK_FINISH };

enum misuse {
    MISUSE_UNMATCHED_END,
    MISUSE_NULL,
    MISUSE_UNTRACKED_BLOCK,
    MISUSE_LONG_NAME,
    MISUSE_BAD_STATE,
    MISUSE_COUNT
};

struct event {
    enum event_kind kind;
    uint32_t thread; /* always set, because it also identifies the process */
    uint64_t time_ns;
    uint64_t task_id; /* the task that the thread was running, or 0 */
    union {
        struct block block;
        struct memory_usage usage;
        uint32_t text; /* string id */
        uint64_t number;
        struct {
            uint32_t context_id; /* its stack has only span frames, this span innermost */
            uint64_t self_ns;    /* EVENT_SPAN_END: its duration minus that of nested spans */
        } span;
        struct {
            uint64_t id, parent_id;
            uint32_t name; /* string id */
            enum task_transition step;
        } task;
        struct {
            const unsigned char *bytes;
            size_t length;
        } payload;
        struct {
            uint32_t termination_reason, detail;
        } end;
    };
};

/* An allocation, or with a `context_id` of 0 a free, which has no size. */
struct block_change {
    uint64_t id, size;
    uint32_t context_id, thread;
};

/* Consecutive allocations and frees with one time and task. Each stage runs one loop over them,
 * which is several times faster than passing each through all stages as an event. */
struct block_batch {
    uint64_t time_ns, task_id;
    const struct block_change *begin, *end;
};

static inline struct event batch_get_event(const struct block_batch *batch,
                                           const struct block_change *change) {
    return (struct event){
        change->context_id ? EVENT_ALLOC : EVENT_FREE, change->thread, batch->time_ns,
        batch->task_id, .block = {change->id, change->size, batch->time_ns, 0, change->context_id}};
}

/* For the definition of a function that runs for every allocation or free. It is inlined across
 * files at link time, so that the caller's loop keeps its values in registers. */
#define HOT_PATH_INLINE [[gnu::always_inline]] inline

/* Embed one as the first member of a stage. The event is valid only during the call. */
struct sink {
    void (*accept)(struct sink *, const struct event *);
};

static inline void sink_accept(struct sink *sink, const struct event *event) {
    sink->accept(sink, event);
}
