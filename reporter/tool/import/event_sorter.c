#include "tool/import/event_sorter.h"

static bool is_earlier(const struct queued_event *left, const struct queued_event *right) {
    if (left->event.time_ns != right->event.time_ns)
        return left->event.time_ns < right->event.time_ns;
    return left->sequence < right->sequence;
}

static void push_event(struct event_sorter *sorter, const struct event *event) {
    struct queued_event queued = {*event, sorter->sequence++};
    array_push(&sorter->heap, queued);
    struct queued_event *heap = sorter->heap.items;
    size_t index = sorter->heap.count - 1;
    for (; index > 0 && is_earlier(&queued, &heap[(index - 1) / 2]); index = (index - 1) / 2)
        heap[index] = heap[(index - 1) / 2];
    heap[index] = queued;
}

static void emit_events(struct event_sorter *sorter, uint64_t until_ns) {
    struct queued_event *heap = sorter->heap.items;
    while (sorter->heap.count > 0 && heap[0].event.time_ns <= until_ns) {
        sink_accept(sorter->next, &heap[0].event);
        size_t count = --sorter->heap.count, index = 0;
        for (size_t child; (child = 2 * index + 1) < count; index = child) {
            child += child + 1 < count && is_earlier(&heap[child + 1], &heap[child]);
            if (!is_earlier(&heap[child], &heap[count]))
                break;
            heap[index] = heap[child];
        }
        heap[index] = heap[count];
    }
}

void event_sorter_add_slow_path(struct event_sorter *sorter, const struct event *event,
                                uint64_t watermark_ns) {
    push_event(sorter, event);
    emit_events(sorter, event->time_ns < watermark_ns ? event->time_ns : watermark_ns);
}

void event_sorter_finish(struct event_sorter *sorter) {
    emit_events(sorter, UINT64_MAX);
    array_free(&sorter->heap);
}
