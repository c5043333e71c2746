/* Numbers the requests that client threads make of one server thread, and lets them wait for the
 * response. The data of a request is kept elsewhere. Initialize with zeros. */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

struct request_channel {
    _Atomic uint32_t request_sequence, response_sequence; /* both are futexes, and wrap around */
};

static inline bool request_channel_is_pending(const struct request_channel *channel) {
    return channel->request_sequence != channel->response_sequence;
}

/* Returns the new request's sequence number. The caller then wakes the server. */
static inline uint32_t request_channel_send(struct request_channel *channel) {
    return ++channel->request_sequence;
}

/* Completes all requests up to `sequence`. */
void request_channel_respond(struct request_channel *channel, uint32_t sequence);

struct server_progress {
    uint64_t counter;    /* increases while the server works */
    unsigned timeout_ms; /* how long it may stay unchanged; 0 ends the wait at once */
};

/* Waits for the response to `sequence` as long as the server makes progress, and returns whether it
 * came. Calls `get_progress` first, and then at least every PROGRESS_POLL_MS. Time during which the
 * process is stopped does not count. */
enum { PROGRESS_POLL_MS = 50 };
bool wait_for_progress(struct request_channel *channel, uint32_t sequence,
                       struct server_progress (*get_progress)(void *context), void *context);
