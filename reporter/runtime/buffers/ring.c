#include "runtime/buffers/ring.h"

bool ring_open(struct ring *ring) {
    if (ring->channel.id ? !channel_add_segment(&ring->channel)
                         : !channel_open(&ring->channel, true))
        return false;
    ring->read_segment = ring->visible_segment = ring->channel.oldest;
    ring->visible_end = ring->limit = ring->channel.oldest->data;
    return true;
}

struct channel ring_detach_segments(struct ring *ring) {
    struct channel channel = ring->channel;
    *ring = (struct ring){{channel.id, .start_position = channel_get_length(&channel)}};
    return channel;
}

bool ring_needs_segment(const struct ring *ring, size_t bytes) {
    const struct journal_segment *segment = ring->channel.newest;
    return (size_t)(segment->end - segment->data) + bytes > sizeof segment->data;
}

bool ring_extend(struct ring *ring, size_t bytes) {
    if (ring_needs_segment(ring, bytes)) {
        if (!channel_add_segment(&ring->channel))
            return false;
        ring->filled_segment_count++;
    }
    struct journal_segment *segment = ring->channel.newest;
    return segment_make_writable(segment, segment->end + bytes, &ring->limit);
}

uint32_t ring_get_backlog(const struct ring *ring) {
    return ring->filled_segment_count - ring->released_segment_count;
}

void ring_refresh(struct ring *ring) {
    ring->visible_segment = atomic_load_explicit(&ring->channel.newest, ORDER_READ_NEWEST_SEGMENT);
    ring->visible_end = atomic_load_explicit(&ring->visible_segment->end, ORDER_READ_RECORDS);
}

bool ring_read(struct ring *ring, struct record_range *range) {
    for (range->next = range->next ? range->next : ring->read_segment->data;;) {
        bool is_last = ring->read_segment == ring->visible_segment;
        range->end = is_last ? ring->visible_end : ring->read_segment->end;
        if (range->next != range->end || is_last)
            return range->next != range->end;
        ring->read_segment = ring->read_segment->next;
        ring->read_segment_count++;
        range->next = ring->read_segment->data;
    }
}

uint64_t ring_get_position(const struct ring *ring, const struct record_range *range) {
    const struct journal_segment *segment = ring->read_segment;
    return segment->position + (range->next ? (uint64_t)(range->next - segment->data) : 0);
}

void ring_release(struct ring *ring) {
    ring->released_segment_count += channel_release(&ring->channel, ring->read_segment->position);
}
