#include "runtime/threads/request_channel.h"

#include "runtime/base/raw_syscall.h"

#include <limits.h>

void request_channel_respond(struct request_channel *channel, uint32_t sequence) {
    channel->response_sequence = sequence;
    futex_wake(&channel->response_sequence, INT_MAX);
}

bool wait_for_progress(struct request_channel *channel, uint32_t sequence,
                       struct server_progress (*get_progress)(void *context), void *context) {
    uint64_t last_counter = 0;
    unsigned idle_ms = 0;
    for (uint32_t response; (int32_t)(sequence - (response = channel->response_sequence)) > 0;) {
        struct server_progress progress = get_progress(context);
        idle_ms = progress.counter == last_counter ? idle_ms : 0;
        last_counter = progress.counter;
        if (idle_ms >= progress.timeout_ms)
            break;
        if (!futex_wait(&channel->response_sequence, response,
                        (uint64_t)PROGRESS_POLL_MS * MILLISECOND_NS))
            idle_ms += PROGRESS_POLL_MS;
    }
    return (int32_t)(sequence - channel->response_sequence) <= 0;
}
