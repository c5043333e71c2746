/* Every call first drains the thread buffers, so a capture begins and ends at an exact position
 * among the caller's events. A handle is validated before use, so a stale one is harmless. */
#include "preload/api/capture.h"

#include "live/output/file.h"
#include "live/session/event_listener.h"
#include "live/session/session.h"
#include "live/symbolizer/symbolizer_client.h"
#include "preload/api/api.h"
#include "runtime/base/diagnostics.h"
#include "runtime/base/raw_syscall.h"
#include "shared/core/hash_index.h"
#include "shared/recorder/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

struct heaptap_capture {
    struct event_listener listener;
    struct heaptap_capture *older, *newer;
    struct capture_owner owner;
    struct query query;
    struct recorder *recorder;
    uint64_t start_ns, duration_ns;
    bool open;
};

/* Under the session mutex. */
static heaptap_capture *newest_capture;

void captures_after_fork(void) {
    newest_capture = nullptr;
}

static bool belongs_to_owner(const heaptap_capture *capture, const struct event *event) {
    return capture->owner.task
               ? event->task_id == capture->owner.task
               : session.decoder.model->threads.items[event->thread].tid == capture->owner.tid;
}

static void accept_event(struct sink *sink, const struct event *event) {
    heaptap_capture *capture = (heaptap_capture *)sink;
    struct event copy = *event;
    if (event->kind == EVENT_FREE || event->kind == EVENT_LOSS)
        copy.thread = 1;
    else if (belongs_to_owner(capture, event) && event->kind != EVENT_USAGE &&
             event->kind != EVENT_END)
        copy = remap_standalone_event(&capture->listener.remapper, event);
    else
        return;
    copy.time_ns -= capture->start_ns;
    recorder_record_event(capture->recorder, &copy);
}

/* --- Beginning a capture --- */

struct begin_request {
    const char *filter;
    struct capture_owner owner;
    heaptap_capture *capture;
    struct error *error;
    bool parsed;
};

static void parse_filter(void *argument) {
    struct begin_request *request = argument;
    request->capture = memory_allocate(sizeof *request->capture);
    request->parsed = query_parse_live(&request->capture->query, request->filter, request->error);
}

static void open_capture(void *argument) {
    const struct begin_request *request = argument;
    heaptap_capture *capture = request->capture;
    capture->listener.sink.accept = accept_event;
    capture->owner = request->owner;
    capture->start_ns = session.decoder.time_ns;
    capture->recorder = recorder_new(&capture->query);
    struct model *model = recorder_get_model(capture->recorder);
    model->resolver = symbolizer_client_get_resolver();
    event_listener_set_model(&capture->listener, model);

    struct id_remapper *remapper = &capture->listener.remapper;
    struct process process = session.decoder.model->processes.items[1];
    process.uid ^= (uint64_t)hash_integer(read_timestamp()) << 1;
    process.parent_uid = 0;
    process.flags &= ~(uint32_t)PROCESS_STATIC_SIZE_MASK; /* RSS includes earlier blocks */
    process.start_ns += capture->start_ns;
    process.rate_bytes = 1;
    process.program = remap_string(remapper, process.program);
    process.hostname = remap_string(remapper, process.hostname);
    process.architecture = remap_string(remapper, process.architecture);
    process.allocator = remap_string(remapper, process.allocator);
    process.filter = model_intern_string(model, query_get_full_string(&capture->query));
    model_add_process(model, &process);
    remap_thread(remapper, session.decoder.main_thread);

    event_listener_attach(&capture->listener);
    capture->open = true;
    capture->older = newest_capture;
    if (newest_capture)
        newest_capture->newer = capture;
    newest_capture = capture;
}

static void destroy_capture(heaptap_capture *capture) {
    recorder_free(capture->recorder);
    query_free(&capture->query);
    memory_free(capture);
}

static bool try_begin_capture(struct begin_request *request) {
    if (!session_run(parse_filter, request, SESSION_DRAIN, LONG_LOCK_TIMEOUT_MS))
        return false;
    if (!request->parsed || (query_needs_symbols(&request->capture->query) &&
                             !symbolizer_client_start(request->error))) {
        error_wrap(request->error, "heaptap_capture_begin");
        diagnostics_print(request->error->text, "");
        api_record_misuse(MISUSE_BAD_STATE);
        destroy_capture(request->capture);
        return false;
    }
    return session_run(open_capture, request, SESSION_DRAIN, LONG_LOCK_TIMEOUT_MS);
}

heaptap_capture *capture_begin(const char *filter, struct capture_owner owner) {
    struct error error;
    struct begin_request request = {filter ? filter : "", owner, .error = &error};
    int saved_errno = errno;
    bool begun = try_begin_capture(&request);
    errno = saved_errno;
    return begun ? request.capture : nullptr;
}

/* --- Using a capture --- */

struct capture_call {
    heaptap_capture *capture;
    void (*function)(heaptap_capture *, void *result);
    void *result;
    bool is_valid;
};

static void call_if_valid(void *argument) {
    struct capture_call *call = argument;
    heaptap_capture *capture = newest_capture;
    while (capture && capture != call->capture)
        capture = capture->older;
    call->is_valid = capture != nullptr;
    if (capture && capture->open)
        capture->duration_ns = session.decoder.time_ns - capture->start_ns;
    if (capture)
        call->function(capture, call->result);
}

static bool call_with_capture(heaptap_capture *capture, void (*function)(heaptap_capture *, void *),
                              void *result) {
    struct capture_call call = {capture, function, result};
    if (!api_is_tracing() ||
        !session_run(call_if_valid, &call, SESSION_DRAIN, LONG_LOCK_TIMEOUT_MS))
        return false;
    if (!call.is_valid)
        api_record_misuse(capture ? MISUSE_BAD_STATE : MISUSE_NULL);
    return call.is_valid;
}

static struct event make_end_event(const heaptap_capture *capture) {
    return (struct event){EVENT_END, 1, capture->duration_ns, .end = {TERMINATION_SNAPSHOT}};
}

static void close_capture(heaptap_capture *capture, void *owner) {
    if (!capture->open)
        return;
    capture->open = false;
    event_listener_detach(&capture->listener);
    *(struct capture_owner *)owner = capture->owner;
}

struct capture_owner capture_end(heaptap_capture *capture) {
    struct capture_owner owner = {};
    if (call_with_capture(capture, close_capture, &owner) && !owner.tid)
        api_record_misuse(MISUSE_UNMATCHED_END);
    return owner;
}

static void remove_capture(heaptap_capture *capture, void *owner) {
    close_capture(capture, owner);
    *(capture->newer ? &capture->newer->older : &newest_capture) = capture->older;
    if (capture->older)
        capture->older->newer = capture->newer;
    destroy_capture(capture);
}

struct capture_owner capture_free(heaptap_capture *capture) {
    struct capture_owner owner = {};
    call_with_capture(capture, remove_capture, &owner);
    return owner;
}

static void compute_totals(heaptap_capture *capture, void *totals) {
    struct event end = make_end_event(capture);
    recorder_record_event(capture->recorder, &end);
    struct live_summary summary = recorder_get_summary(capture->recorder);
    *(struct heaptap_totals *)totals = (struct heaptap_totals){
        .exact = summary.lost_events == 0 && summary.allocated.variance == 0,
        .allocated_bytes = (uint64_t)summary.allocated.bytes,
        .allocated_count = (uint64_t)summary.allocated.count,
        .retained_bytes = (uint64_t)summary.live.bytes,
        .retained_count = (uint64_t)summary.live.count,
        .peak_bytes = (uint64_t)summary.peak.bytes};
}

struct heaptap_totals capture_totals(heaptap_capture *capture) {
    struct heaptap_totals totals = {};
    call_with_capture(capture, compute_totals, &totals);
    return totals;
}

static int format_text(char *buffer, size_t size, const struct heaptap_totals *totals) {
    return snprintf(buffer, size,
                    "allocated %" PRIu64 " bytes in %" PRIu64 " block%s, retained %" PRIu64
                    " bytes in %" PRIu64 " block%s, peak %" PRIu64 " bytes%s",
                    totals->allocated_bytes, totals->allocated_count,
                    totals->allocated_count == 1 ? "" : "s", totals->retained_bytes,
                    totals->retained_count, totals->retained_count == 1 ? "" : "s",
                    totals->peak_bytes, totals->exact ? "" : " (not exact)");
}

static int append_json_string(char *buffer, size_t size, const struct heaptap_totals *totals) {
    return snprintf(buffer, size,
                    "{\"exact\": %s, \"allocated\": {\"bytes\": %" PRIu64 ", \"count\": %" PRIu64
                    "}, \"retained\": {\"bytes\": %" PRIu64 ", \"count\": %" PRIu64
                    "}, \"peak\": {\"bytes\": %" PRIu64 "}}",
                    totals->exact ? "true" : "false", totals->allocated_bytes,
                    totals->allocated_count, totals->retained_bytes, totals->retained_count,
                    totals->peak_bytes);
}

static size_t format_totals(heaptap_capture *capture, char *buffer, size_t size,
                            typeof(format_text) *format) {
    if (!buffer && size > 0) {
        api_record_misuse(MISUSE_NULL);
        size = 0;
    }
    if (size > 0)
        *buffer = '\0';
    struct heaptap_totals totals = {};
    return call_with_capture(capture, compute_totals, &totals)
               ? (size_t)format(buffer, size, &totals)
               : 0;
}

size_t capture_text(heaptap_capture *capture, char *buffer, size_t size) {
    return format_totals(capture, buffer, size, format_text);
}

size_t capture_json(heaptap_capture *capture, char *buffer, size_t size) {
    return format_totals(capture, buffer, size, append_json_string);
}

static void encode_trace(heaptap_capture *capture, void *bytes) {
    struct event end = make_end_event(capture);
    recorder_write_file(capture->recorder, &end, bytes);
}

static long write_new_file(const char *path, const byte_array *bytes) {
    long descriptor = file_create(path);
    if (descriptor < 0)
        return descriptor;
    size_t written = 0;
    long failure =
        file_write((int)descriptor, FILE_APPEND, bytes->items, bytes->count, 0, &written);
    RAW_SYSCALL(close, descriptor);
    if (failure)
        RAW_SYSCALL(unlinkat, AT_FDCWD, path, 0);
    return failure;
}

bool capture_save(heaptap_capture *capture, const char *path) {
    byte_array bytes = {};
    if (!path)
        api_record_misuse(MISUSE_NULL);
    long failure = path && call_with_capture(capture, encode_trace, &bytes)
                       ? write_new_file(path, &bytes)
                       : -EINVAL;
    array_free(&bytes);
    if (failure)
        errno = (int)-failure;
    return !failure;
}
