/* The thread that drains the buffers copies events into batches, each addressed to the API reporter
 * that is current then, and a helper thread delivers them. So the application's code never runs
 * under a mutex of heaptap's, and however long it takes, tracing continues. */
#include "preload/api/dispatch.h"

#include "live/session/event_listener.h"
#include "live/session/session.h"
#include "preload/api/api_reporters.h"
#include "runtime/base/diagnostics.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/thread_state.h"
#include "runtime/base/timeouts.h"
#include "runtime/threads/helper_thread.h"

#include <stdlib.h>

enum { MAX_BATCH_EVENTS = 16 * 1024 };

struct dispatch_request {
    struct dispatch_request *next;
    uint32_t sequence;
    uint64_t generation;
    heaptap_reporter *reporter; /* retained */
    struct event_batch batch;   /* empty: `reporter` is a delayed one, to be released */
};

static struct dispatch_queue {
    /* Written under the session mutex. */
    struct event_listener listener;
    _Atomic(heaptap_reporter *) reporter; /* retained */
    _Atomic uint64_t generation;          /* incremented each time `reporter` is replaced */
    struct event_batch open_batch;
    uint64_t lost_count;

    struct request_channel channel;
    _Atomic(struct dispatch_request *) newest_request;
    _Atomic uint64_t backlog_event_count;
    _Atomic uint64_t stalled_at; /* 1 + delivered_count when a wait last timed out */
    struct dispatch_progress progress;
} queue;

/* --- On the helper thread --- */

static void deliver_requests(void);
static struct helper_thread helper = {"heaptap-report", deliver_requests};

static void deliver_requests(void) {
    struct dispatch_request *oldest = nullptr, *next;
    for (struct dispatch_request *request = atomic_exchange(&queue.newest_request, nullptr);
         request; request = next) {
        next = request->next;
        request->next = oldest;
        oldest = request;
    }
    if (!oldest)
        return;
    /* Recording a reporter's allocations would feed it endlessly, but its frees are recorded. */
    heaptap_pause();
    for (struct dispatch_request *request = oldest; request; request = next) {
        next = request->next;
        queue.progress.generation = request->generation;
        struct recursion_guard guard = recursion_guard_suspend();
        if (request->batch.model)
            api_reporter_deliver_batch(request->reporter, &request->batch, &queue.progress);
        else
            api_reporter_deliver_delayed(request->reporter, &queue.progress);
        recursion_guard_leave(guard);
        if (!helper_thread_is_current(&helper))
            return; /* the reporter forked, and this is the child */
        queue.backlog_event_count -= request->batch.events.count;
        api_reporter_release(request->reporter);
        event_batch_free(&request->batch);
        request_channel_respond(&queue.channel, request->sequence);
        memory_free(request);
    }
    heaptap_resume();
}

/* --- Under the session mutex --- */

static void submit_request(heaptap_reporter *reporter, struct event_batch batch,
                           uint64_t generation) {
    struct dispatch_request *request = memory_allocate(sizeof *request);
    api_reporter_retain(reporter);
    *request = (struct dispatch_request){queue.newest_request, request_channel_send(&queue.channel),
                                         generation, reporter, batch};
    queue.backlog_event_count += batch.events.count;
    while (!atomic_compare_exchange_weak(&queue.newest_request, &request->next, request))
        continue;
    helper_thread_wake(&helper);
}

static void append_event(const struct event *event) {
    struct id_remapper *remapper = &queue.listener.remapper;
    if (!queue.open_batch.model) {
        remapper_start(remapper, session.decoder.model, &session.decoder.model->processes.items[1]);
        queue.open_batch.model = remapper->to;
    }
    array_push(&queue.open_batch.events, remap_standalone_event(remapper, event));
}

static void append_pending_loss(void) {
    if (queue.lost_count > 0)
        append_event(&(struct event){EVENT_LOSS, session.decoder.main_thread,
                                     session.decoder.time_ns, .number = queue.lost_count});
    queue.lost_count = 0;
}

static void submit_open_batch(struct event_listener *) {
    if (!queue.open_batch.model)
        return;
    submit_request(queue.reporter, queue.open_batch, queue.generation);
    queue.open_batch = (struct event_batch){};
}

static void accept_event(struct sink *, const struct event *event) {
    if (!api_reporter_accepts_kind(event->kind))
        return;
    if (queue.backlog_event_count >= MAX_BACKLOG_EVENTS) {
        queue.lost_count += event->kind == EVENT_LOSS ? event->number : 1;
        return;
    }
    append_pending_loss();
    append_event(event);
    if (queue.open_batch.events.count >= MAX_BATCH_EVENTS)
        submit_open_batch(nullptr);
}

struct dispatch_call {
    heaptap_reporter *reporter;
    uint32_t last_sequence; /* the request to wait for */
    uint64_t generation;    /* of the reporter that was current */
};

static void submit_all_events(void *argument) {
    struct dispatch_call *call = argument;
    append_pending_loss();
    submit_open_batch(nullptr);
    call->last_sequence = queue.channel.request_sequence;
    call->generation = queue.generation;
}

static void exchange_reporter(void *argument) {
    struct dispatch_call *call = argument;
    submit_all_events(call);
    if (queue.reporter)
        event_listener_detach(&queue.listener);
    queue.listener = (struct event_listener){{accept_event}, submit_open_batch};
    if (call->reporter)
        event_listener_attach(&queue.listener);
    call->reporter = atomic_exchange(&queue.reporter, call->reporter);
    queue.generation++;
}

static void submit_release(void *argument) {
    struct dispatch_call *call = argument;
    submit_all_events(call);
    bool is_cancelled = call->generation <= queue.progress.cancelled_generation;
    submit_request(call->reporter, (struct event_batch){}, call->generation + is_cancelled);
    call->last_sequence = queue.channel.request_sequence;
}

/* --- On application threads --- */

static struct server_progress get_dispatch_progress(void *deadline_ns) {
    uint64_t delivered_count = queue.progress.delivered_count;
    if (read_monotonic_ns() > *(uint64_t *)deadline_ns || !helper_thread_is_enabled(&helper))
        return (struct server_progress){};
    /* A reporter that has made no progress since the last timeout gets only a short one. */
    return (struct server_progress){delivered_count, queue.stalled_at == delivered_count + 1
                                                         ? PROGRESS_POLL_MS
                                                         : STALL_TIMEOUT_MS};
}

static bool wait_for_delivery(uint32_t sequence) {
    if (helper_thread_is_current(&helper))
        return false;
    uint64_t deadline_ns = read_monotonic_ns() + (uint64_t)DISPATCH_TIMEOUT_MS * MILLISECOND_NS;
    if (wait_for_progress(&queue.channel, sequence, get_dispatch_progress, &deadline_ns))
        return true;
    queue.stalled_at = queue.progress.delivered_count + 1;
    return false;
}

/* Reporters that are installed later have a higher generation, and are not affected. */
static void cancel_generation(uint64_t generation) {
    _Atomic uint64_t *cancelled = &queue.progress.cancelled_generation;
    for (uint64_t old = *cancelled;
         old < generation && !atomic_compare_exchange_weak(cancelled, &old, generation);)
        continue;
}

static void remove_reporter_at_exit(void) {
    if (queue.reporter)
        dispatch_exchange_reporter(nullptr);
}

/* The exit handler runs before the destructors of all objects that exist so far. */
static bool start_dispatch(void) {
    static _Atomic bool registered;
    if (!atomic_exchange(&registered, true)) {
        struct recursion_guard guard = recursion_guard_enter();
        atexit(remove_reporter_at_exit);
        recursion_guard_leave(guard);
    }
    if (helper_thread_start(&helper))
        return true;
    diagnostics_queue("cannot create a thread for the program's reporter", "; it gets no events");
    diagnostics_print_queued();
    return false;
}

heaptap_reporter *dispatch_get_reporter(void) {
    return api_is_tracing() ? queue.reporter : nullptr;
}

heaptap_reporter *dispatch_exchange_reporter(heaptap_reporter *reporter) {
    struct dispatch_call call = {reporter && api_reporter_retain(reporter) ? reporter : nullptr};
    if (call.reporter && !(api_is_tracing() && start_dispatch())) {
        api_reporter_release(call.reporter);
        call.reporter = nullptr;
    }
    if (!api_is_tracing() ||
        !session_run(exchange_reporter, &call, SESSION_DRAIN, LONG_LOCK_TIMEOUT_MS)) {
        /* The session is closed or its mutex timed out. The old reporter must still get no more. */
        api_reporter_release(call.reporter);
        cancel_generation(queue.generation);
        return queue.reporter;
    }
    if (!wait_for_delivery(call.last_sequence))
        cancel_generation(call.generation);
    api_reporter_release(call.reporter);
    return call.reporter;
}

bool dispatch_flush(void) {
    struct dispatch_call call = {};
    return api_is_tracing() &&
           session_run(submit_all_events, &call, SESSION_DRAIN, LONG_LOCK_TIMEOUT_MS) &&
           wait_for_delivery(call.last_sequence);
}

bool dispatch_release_delayed(heaptap_reporter *delayed) {
    struct dispatch_call call = {delayed};
    if (!api_is_tracing() || !api_reporter_retain(delayed))
        return false;
    bool is_delayed = api_reporter_is_delayed(delayed);
    if (!is_delayed)
        api_record_misuse(MISUSE_BAD_STATE);
    bool submitted = is_delayed && start_dispatch() &&
                     session_run(submit_release, &call, SESSION_DRAIN, LONG_LOCK_TIMEOUT_MS);
    api_reporter_release(delayed);
    return submitted && wait_for_delivery(call.last_sequence);
}

void dispatch_after_fork(void) {
    api_reporter_release(queue.reporter);
    queue = (struct dispatch_queue){};
}
