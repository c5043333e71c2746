/* The application's API reporters and their combinators, as sinks of the pipeline. api.h declares
 * their constructors. They run on the dispatch helper thread. */
#pragma once
#include "preload/api/api.h"
#include "shared/core/model.h"

#include <stdatomic.h>

enum { MAX_BACKLOG_EVENTS = 1024 * 1024 };

/* Events, and the model that they refer to, which the batch owns. */
struct event_batch {
    struct model *model;
    ARRAY(struct event) events;
};

void event_batch_free(struct event_batch *batch);

/* Shared between the helper thread and the application threads that wait for it. */
struct dispatch_progress {
    uint64_t generation;                   /* of the batch that is being delivered */
    _Atomic uint64_t cancelled_generation; /* no application code is called for batches up to it */
    _Atomic uint64_t delivered_count;
};

/* Any thread. A retained reporter cannot be freed. Retaining an invalid pointer records a misuse
 * and returns false. */
bool api_reporter_retain(heaptap_reporter *reporter);
void api_reporter_release(heaptap_reporter *reporter);
bool api_reporter_is_delayed(const heaptap_reporter *reporter);

bool api_reporter_accepts_kind(enum event_kind kind);
/* If memory runs out, drops the rest of the batch and queues a diagnostic. */
void api_reporter_deliver_batch(heaptap_reporter *reporter, const struct event_batch *batch,
                                struct dispatch_progress *progress);
/* Delivers the events that a delayed reporter has buffered. */
void api_reporter_deliver_delayed(heaptap_reporter *delayed, struct dispatch_progress *progress);
