/* Stably sorts events by time, and queues only those that a future event could precede. */
#pragma once
#include "shared/core/array.h"
#include "shared/core/event.h"

struct queued_event {
    struct event event;
    uint64_t sequence;
};

/* Zero-initialize all fields except `next`. */
struct event_sorter {
    struct sink *next;

    /* Private. */
    ARRAY(struct queued_event) heap;
    uint64_t sequence;
};

void event_sorter_add_slow_path(struct event_sorter *sorter, const struct event *event,
                                uint64_t watermark_ns);

/* Every future event must have a time of at least min(`event->time_ns`, `watermark_ns`). */
static inline void event_sorter_add(struct event_sorter *sorter, const struct event *event,
                                    uint64_t watermark_ns) {
    if (sorter->heap.count == 0 && event->time_ns <= watermark_ns)
        sink_accept(sorter->next, event);
    else
        event_sorter_add_slow_path(sorter, event, watermark_ns);
}

/* Emits the remaining events, and frees the queue. */
void event_sorter_finish(struct event_sorter *sorter);
