#include "live/session/session.h"

#include "live/session/drain.h"
#include "live/session/journal_commit.h"
#include "runtime/base/arena.h"
#include "runtime/base/diagnostics.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/buffers/thread_buffer.h"
#include "runtime/code_map/call_sites.h"
#include "runtime/threads/private_stack.h"

#include <string.h>
#include <sys/utsname.h>
#include <time.h>

/* A stream that has fallen this far behind continues in live mode: when the output refuses more
 * bytes, and when a write does not return at all. */
enum { BLOCKED_BACKLOG_BYTES = 8 * 1024 * 1024, BACKLOG_LIMIT_BYTES = 128 * 1024 * 1024 };

struct trace_session session = {{RANK_SESSION}};
struct identity identity;
static struct private_stack session_stack; /* under the lock */

/* --- Time --- */

uint64_t session_get_elapsed_ns(void) {
    return read_monotonic_ns() - identity.start_monotonic_ns;
}

/* Preemption between the two readings would shift every time that is converted from them. */
static struct clock_sample read_clocks(void) {
    enum { MAX_ATTEMPTS = 3, MAX_GAP_US = 7 };
    for (int attempt = 1;; attempt++) {
        uint64_t before = read_timestamp();
        uint64_t time_ns = session_get_elapsed_ns();
        uint64_t after = read_timestamp();
        if (after - before <= estimate_timestamp_count(MAX_GAP_US) || attempt == MAX_ATTEMPTS)
            return (struct clock_sample){after, time_ns};
    }
}

uint64_t session_sample_clock(void) {
    struct clock_sample sample = read_clocks();
    clock_add_sample(&session.decoder.clock, sample);
    return sample.timestamp;
}

/* --- Starting --- */

static void identify_process(void) {
    struct timespec now = {};
    RAW_SYSCALL(clock_gettime, CLOCK_REALTIME, &now);
    struct clock_sample start = read_clocks();
    clock_init(&session.decoder.clock, start.timestamp);
    identity.start_monotonic_ns += start.time_ns;
    identity.start_ns = (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
    identity.pid = (uint32_t)RAW_SYSCALL(getpid);
    identity.uid = (uint64_t)hash_integer(identity.start_ns ^ identity.pid) << 32 |
                   hash_integer(start.timestamp ^ (uint64_t)identity.pid << 40) | 1;
    identity.uid = settings_tag_uid(session.setup.settings, identity.uid);
}

static void parse_filter(void *error) {
    query_free(&session.query);
    if (query_parse_live(&session.query, session.setup.settings->filter, error))
        ((struct error *)error)->text[0] = '\0';
}

bool session_start(const struct reporter_setup *setup, struct error *error) {
    session.setup = *setup;
    session.size_limit_bytes = setup->settings->max_size_bytes;
    private_stack_prepare(&session_stack);
    identify_process();
    identity.parent_pid = (uint32_t)RAW_SYSCALL(getppid);
    struct utsname system = {};
    RAW_SYSCALL(uname, &system);
    memcpy(identity.hostname, system.nodename, sizeof identity.hostname);
    if (!run_with_oom_handler(parse_filter, error))
        error_set(error, "cannot allocate memory to parse it: mmap failed");
    session.state = TRACE_NEW;
    return !error->text[0] || error_wrap(error, "HEAPTAP_FILTER");
}

void session_before_fork(void) {
    if (!mutex_lock_with_timeout(&session.lock, HOOK_LOCK_TIMEOUT_MS))
        return;
    if (session.state != TRACE_NEW && !session_is_closed() &&
        !private_stack_run(&session_stack, drain_before_fork, nullptr))
        session_handle_out_of_memory();
    session.is_lock_holder_busy = true;
    mutex_unlock_and_reserve(&session.lock);
}

void session_after_fork_in_parent(void) {
    session.is_lock_holder_busy = false;
    drain_after_fork_in_parent();
    mutex_cancel_reservation(&session.lock);
}

static void reset_output_state(void) {
    session.decoder.callbacks.intercept_event = nullptr;
    session.listeners = nullptr;
    session.is_output_blocked = session.is_lock_holder_busy = false;
    session.is_output_append_only = session.is_rotation_requested = false;
    session.written_stream_bytes = session.reported_lost_count = 0;
}

void session_after_fork(struct thread_decoder *forking_thread) {
    bool was_opened = session.state != TRACE_NEW;
    bool is_inconsistent = mutex_reset_after_fork(&session.lock) || session_is_closed();
    if (is_inconsistent) {
        session.decoder = (struct decoder){};
        session.stream = (byte_array){};
    }
    /* A parent that never opened its session has no records, and no trace to refer to. */
    if (was_opened || is_inconsistent) {
        identity.parent_uid = was_opened ? identity.uid : identity.parent_uid;
        session.forking_thread = is_inconsistent ? nullptr : forking_thread;
        if (!drain_after_fork_in_child(is_inconsistent))
            journal_count_lost_event();
    }
    session.state = session_is_closed() ? TRACE_CLOSED : TRACE_NEW;
    reset_output_state();
    identity.parent_pid = identity.pid;
    identify_process();
}

void session_release(void) {
    mutex_lock(&session.lock);
    drain_release();
    decoder_free(&session.decoder);
    session.decoder = (struct decoder){};
    array_free(&session.stream);
    session.forking_thread = nullptr;
    reset_output_state();
    identity.parent_uid = 0;
    mutex_unlock(&session.lock);
}

static struct process describe_process(struct model *model) {
    const struct reporter_setup *setup = &session.setup;
    return (struct process){.uid = identity.uid,
                            .parent_uid = identity.parent_uid,
                            .start_ns = identity.start_ns,
                            .rate_bytes = setup->settings->rate_bytes,
                            .pre_attach_bytes = setup->pre_attach_bytes,
                            .pid = identity.pid,
                            .parent_pid = identity.parent_pid,
                            .program = model_intern_string(model, setup->program),
                            .hostname = model_intern_string(model, identity.hostname),
                            .architecture = model_intern_string(model, ARCH_NAME),
                            .allocator = model_intern_string(model, setup->allocator),
                            .filter =
                                model_intern_string(model, query_get_full_string(&session.query)),
                            .flags = setup->process_flags};
}

static uint32_t intern_call_site(struct decoder *decoder, uint32_t call_site) {
    return call_sites_copy_frame(call_site, decoder->model);
}

static uint64_t reserve_mapping_ids(struct decoder *) {
    return reserve_sample_ids();
}

static void start_decoder(void) {
    struct recorder *recorder = recorder_new(&session.query);
    struct model *model = recorder_get_model(recorder);
    model->resolver = session.resolver;
    struct process process = describe_process(model);
    struct thread main_thread = {model_add_process(model, &process), process.pid, process.program};
    session.decoder.callbacks =
        (struct decoder_callbacks){drain_refill_input, intern_call_site, reserve_mapping_ids};
    decoder_start(&session.decoder, recorder, model_add_thread(model, &main_thread));
}

static void inherit_decoder(void) {
    recorder_stop_stream(session.decoder.recorder);
    decoder_run(&session.decoder, UINT64_MAX, UINT64_MAX);
    struct process process = describe_process(session.decoder.model);
    decoder_fork(&session.decoder, &process, session.forking_thread);
}

static void open_session(void) {
    (session.decoder.recorder ? inherit_decoder : start_decoder)();
    session.inherited_bytes = recorder_get_live_bytes(session.decoder.recorder);
    session.stream.count = session.removed_stream_bytes = 0;
    session.section_offset = session.section_events_offset = 0;
    if (!session.setup.settings->live)
        recorder_start_stream(session.decoder.recorder, &session.stream);
    session.decoder.change_count++;
    session_change_state(TRACE_NEW, TRACE_OPEN);
}

/* --- Rotation --- */

static uint64_t get_stream_length(void) {
    return session.removed_stream_bytes + session.stream.count;
}

static void continue_stream(void) {
    session.section_offset = get_stream_length();
    recorder_continue_stream(session.decoder.recorder, session.section_offset, &session.stream);
    session.section_events_offset = get_stream_length();
    journal_commit_if_due(false);
}

static void rotate_stream(void) {
    struct recorder *recorder = session.decoder.recorder;
    if (!recorder_is_streaming(recorder) || session.is_output_append_only ||
        session.state != TRACE_OPEN || recorder_is_writing_checkpoint(recorder))
        return;
    recorder_end_partition(recorder);
    recorder_stop_stream(recorder);
    session_compact(nullptr);
    continue_stream();
}

/* If its checkpoint is large, a section first needs enough events to amortize the next one. */
static bool is_section_full(uint64_t max_bytes) {
    enum { MIN_EVENT_BYTES = 4096, CHECKPOINT_BYTES_PER_EVENT_BYTE = 2 };
    uint64_t checkpoint_bytes = session.section_events_offset - session.section_offset;
    uint64_t event_bytes = get_stream_length() - session.section_events_offset;
    return checkpoint_bytes + event_bytes >= max_bytes && event_bytes >= MIN_EVENT_BYTES &&
           event_bytes >= checkpoint_bytes / CHECKPOINT_BYTES_PER_EVENT_BYTE;
}

void session_rotate_if_due(void) {
    uint64_t limit_bytes = session.size_limit_bytes;
    /* No rotation can make the file smaller than two checkpoints. */
    bool is_requested = atomic_exchange(&session.is_rotation_requested, false) &&
                        2 * (session.section_events_offset - session.section_offset) < limit_bytes;
    if (is_requested || is_section_full(limit_bytes / SECTIONS_PER_FILE * 7 / 8))
        rotate_stream();
}

/* --- Draining --- */

static void update_session(void *) {
    if (session.state == TRACE_NEW)
        open_session();
    session.decoder.model->processes.items[1].flags |= detected_process_flags;
    drain_rings();
    uint64_t lost_count = journal_get_header()->lost_event_count - session.reported_lost_count;
    session.reported_lost_count += lost_count;
    if (lost_count)
        decoder_emit(&session.decoder, &(struct event){EVENT_LOSS, .number = lost_count});
    event_listeners_end_batch();
    if (recorder_is_streaming(session.decoder.recorder) &&
        (session.stream.count >
             (session.is_output_blocked ? BLOCKED_BACKLOG_BYTES : BACKLOG_LIMIT_BYTES) ||
         (session.is_output_append_only && get_stream_length() > session.size_limit_bytes)))
        recorder_stop_stream(session.decoder.recorder);
    recorder_end_partition_if_due(session.decoder.recorder);
    /* This may be an application thread, so the reporter thread usually rotates a little earlier.
     */
    if (is_section_full(session.size_limit_bytes / SECTIONS_PER_FILE))
        rotate_stream();
    journal_commit_if_due(false);
}

void session_compact(void *) {
    bool was_streaming = recorder_is_streaming(session.decoder.recorder);
    if (!decoder_compact(&session.decoder))
        return;
    event_listeners_reset_remappers();
    if (was_streaming)
        continue_stream();
}

void session_handle_out_of_memory(void) {
    for (enum trace_state state; (state = session.state) < TRACE_OUT_OF_MEMORY;)
        session_change_state(state, TRACE_OUT_OF_MEMORY);
    journal_invalidate();
    diagnostics_queue("there is no memory left for tracing", "; the trace stops here");
}

bool session_run(void (*function)(void *), void *argument, enum session_drain drain,
                 unsigned timeout_ms) {
    if (timeout_ms == NO_TIMEOUT)
        mutex_lock(&session.lock);
    else if (session_is_closed() ||
             !(timeout_ms ? mutex_lock_with_timeout(&session.lock, timeout_ms)
                          : mutex_try_lock(&session.lock)))
        return false;
    if (!session_is_closed() && (drain == SESSION_DRAIN || session.state == TRACE_NEW) &&
        !private_stack_run(&session_stack, update_session, nullptr))
        session_handle_out_of_memory();
    bool succeeded = !session_is_closed();
    session.is_lock_holder_busy = function != nullptr;
    if (succeeded && function &&
        !(succeeded = private_stack_run(&session_stack, function, argument)))
        session_handle_out_of_memory();
    session.is_lock_holder_busy = false;
    mutex_unlock(&session.lock);
    return succeeded;
}

static void encode_checkpoint(void *pending) {
    recorder_encode_checkpoint(pending);
}

static void end_checkpoint(void *pending) {
    recorder_end_checkpoint(session.decoder.recorder, pending);
}

bool session_finish_checkpoint(struct pending_checkpoint *pending) {
    if (pending && !run_with_oom_handler(encode_checkpoint, pending))
        session_handle_out_of_memory();
    return !pending || session_run(end_checkpoint, pending, SESSION_NO_DRAIN, NO_TIMEOUT);
}
