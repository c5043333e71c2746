#include "live/output/flush.h"

#include "live/heap_scan/heap_scan.h"
#include "live/output/graph_output.h"
#include "live/output/journal_file.h"
#include "live/output/trace_file.h"
#include "live/output/tree_limit.h"
#include "live/resident/resident_scan.h"
#include "live/session/journal_commit.h"
#include "live/session/session.h"
#include "runtime/base/raw_syscall.h"
#include "shared/encoding/writer.h"

/* The interval between checkpoints is at least a second, and 100 times the duration of one. */
enum { CHECKPOINT_COST_FACTOR = 100 };
enum { MAX_RETAINED_BYTES = 256 * 1024 };
enum { MIN_GROWTH_STEP_BYTES = 1024 * 1024, GROWTH_STEP_DIVISOR = 50 };

static struct flush_state {
    byte_array bytes;
    bool checkpoint_failed;
    uint64_t blocked_since_ns, next_checkpoint_ns;
    uint64_t checkpoint_change_count;    /* the decoder's, at the last checkpoint */
    _Atomic uint64_t flushed_live_bytes; /* the lowest since the last complete flush */
} state;

struct flush_request {
    bool flushes_all, checkpoint_due;
    struct event *end; /* with its kind and detail; or NULL */
    byte_array checkpoint;
    struct member_totals totals; /* with `end` */
    struct pending_checkpoint *pending;
};

void flush_after_fork(void) {
    state = (struct flush_state){};
}

void flush_release(void) {
    array_free(&state.bytes);
    flush_after_fork();
}

uint64_t flush_get_growth_step(void) {
    uint64_t step_bytes = state.flushed_live_bytes / GROWTH_STEP_DIVISOR;
    return step_bytes > MIN_GROWTH_STEP_BYTES ? step_bytes : MIN_GROWTH_STEP_BYTES;
}

/* Without a journal a kill loses what has not been flushed, so that is bounded in bytes. */
static void flush_on_growth(struct flush_request *request) {
    uint64_t live_bytes = recorder_get_live_bytes(session.decoder.recorder);
    if (!journal_is_durable() && live_bytes >= state.flushed_live_bytes + flush_get_growth_step())
        request->flushes_all = request->checkpoint_due = true;
    if (request->checkpoint_due || live_bytes < state.flushed_live_bytes)
        state.flushed_live_bytes = live_bytes;
}

static void collect_output(void *argument) {
    struct flush_request *request = argument;
    struct decoder *decoder = &session.decoder;
    struct event *end = request->end;
    bool streaming = recorder_is_streaming(decoder->recorder);
    flush_on_growth(request);
    if (end) {
        end->thread = decoder->main_thread;
        end->time_ns = decoder->time_ns;
        request->totals = recorder_get_member_totals(decoder->recorder);
    } else {
        session_rotate_if_due();
        journal_commit_if_due(request->flushes_all);
    }
    if (streaming && end)
        decoder_emit(decoder, end);
    if (streaming && request->flushes_all)
        recorder_flush(decoder->recorder);
    /* While the output is blocked, chunks stay in the stream, where the backlog limit applies. */
    if (!session.is_output_blocked || end) {
        journal_commit_log_stream();
        session.removed_stream_bytes += session.stream.count;
        byte_array_append(&state.bytes, session.stream.items, session.stream.count);
        session.stream.count = 0;
    }
    bool is_stale =
        decoder->change_count != state.checkpoint_change_count || state.checkpoint_failed;
    if (!streaming && (end || (request->checkpoint_due && is_stale))) {
        request->pending = recorder_begin_checkpoint(decoder->recorder, end, &request->checkpoint);
        state.checkpoint_change_count = decoder->change_count;
    }
}

static void stop_stream(void *) {
    recorder_stop_stream(session.decoder.recorder);
}

/* The decoder is inconsistent, but a stream can still get an EVENT_END with the reason. */
static void write_out_of_memory_end(void) {
    if (!session_change_state(TRACE_OUT_OF_MEMORY, TRACE_CLOSED) || !trace_file_exists() ||
        trace_file_has_checkpoint())
        return;
    byte_array bytes = {};
    trace_write_extra_event(&(struct event){EVENT_END, .end = {TERMINATION_NO_MEMORY}}, &bytes);
    trace_file_append(&bytes);
    trace_file_flush();
    array_free(&bytes);
}

static bool flush_trace(struct flush_request *request, bool is_last) {
    uint64_t started_ns = session_get_elapsed_ns();
    request->checkpoint_due = request->flushes_all && started_ns >= state.next_checkpoint_ns;
    if (!trace_file_exists() && session_run(nullptr, nullptr, SESSION_NO_DRAIN, NO_TIMEOUT)) {
        if (!trace_file_create())
            session.state = TRACE_CLOSED;
        journal_file_create(trace_file_exists() && trace_file_is_regular() ? trace_file_get_path()
                                                                           : nullptr);
    }
    journal_file_extend();
    request->pending = nullptr;
    if (!session_run(collect_output, request, SESSION_DRAIN, NO_TIMEOUT) ||
        !session_finish_checkpoint(request->pending)) {
        journal_file_remove();
        write_out_of_memory_end();
        return false;
    }
    trace_file_append(&state.bytes);
    if (state.bytes.capacity > MAX_RETAINED_BYTES)
        array_free(&state.bytes);
    if (request->checkpoint.count > 0) {
        state.checkpoint_failed = !trace_file_replace_checkpoint(&request->checkpoint, is_last);
        uint64_t interval_ns = (session_get_elapsed_ns() - started_ns) * CHECKPOINT_COST_FACTOR;
        state.next_checkpoint_ns = started_ns + (interval_ns > SECOND_NS ? interval_ns : SECOND_NS);
        array_free(&request->checkpoint);
    }
    bool written = request->end ? trace_file_flush_with_timeout() : trace_file_flush();
    if (!trace_file_has_checkpoint())
        session.written_stream_bytes = trace_file_get_stream_bytes();
    if (!session.is_output_blocked)
        state.blocked_since_ns = started_ns;
    session.is_output_blocked = !written;
    if (session.is_output_blocked && trace_file_is_regular() &&
        started_ns - state.blocked_since_ns > BLOCKED_OUTPUT_TIMEOUT_MS * MILLISECOND_NS)
        session_run(stop_stream, nullptr, SESSION_DRAIN, NO_TIMEOUT);
    if (!request->end)
        tree_limit_enforce(false);
    return written;
}

void flush_complete_chunks(void) {
    flush_trace(&(struct flush_request){.flushes_all = !trace_file_exists()}, false);
}

void flush_all_events(void) {
    flush_trace(&(struct flush_request){.flushes_all = true}, false);
}

static bool append_to_trace(void *, byte_array *bytes) {
    trace_file_append(bytes);
    return trace_file_flush_with_timeout();
}

void flush_termination(enum termination_reason reason, unsigned detail, bool is_final) {
    struct event end = {EVENT_END, .end = {reason, detail}};
    bool has_scans =
        (reason == TERMINATION_EXIT || reason == TERMINATION_DETACH) && !session_is_closed();
    bool with_graph = session.setup.settings->graph && has_scans;
    if (is_final && has_scans)
        resident_scan_begin(SCAN_AT_EXIT);
    if (with_graph)
        heap_scan_begin();
    struct flush_request request = {.flushes_all = true, .end = &end};
    bool is_last = is_final || !trace_file_is_regular();
    bool written =
        flush_trace(&request, is_last) ||
        (trace_file_is_regular() && session_run(stop_stream, nullptr, SESSION_DRAIN, NO_TIMEOUT) &&
         flush_trace(&request, is_last));
    /* After a failed write, as under RLIMIT_FSIZE, only the journal has the last events. */
    if ((written && !state.checkpoint_failed) || !journal_is_durable())
        journal_file_remove();
    if (with_graph)
        graph_output_copy_chunks(append_to_trace, nullptr);
    if (written && !state.checkpoint_failed)
        resident_scan_finish(append_to_trace, nullptr);
    if (written && !session_is_closed()) {
        trace_file_end_member(&request.totals);
        tree_limit_enforce(true);
    }
    if (is_final)
        session.state = TRACE_CLOSED;
}
