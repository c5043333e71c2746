/* Only records with a timestamp before the start of the pass are decoded. Whatever such a record
 * depends on was committed earlier still, so it is visible too, and an idle thread delays nothing.
 */
#include "live/session/drain.h"

#include "live/session/journal_commit.h"
#include "live/session/session.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/buffers/thread_buffer.h"

#include <errno.h>

/* A committed record that is this far in the future comes from a counter that is out of step. */
enum { MAX_TIMESTAMP_SKEW_US = 5000 };

/* A thread is made idle after this long without a record. Each time doubles its next timeout, so
 * that a thread with rare samples does not pay for its activation again and again. */
enum { IDLE_TIMEOUT_NS = 500 * MILLISECOND_NS, MAX_IDLE_TIMEOUT_SHIFT = 7 };
/* Bounds for the threads made idle in one pause. Fewer cost little, and more would prolong it. */
enum { MIN_IDLE_BATCH = 16, MAX_IDLE_BATCH = 1024 };
enum { IDLE_THREADS_PER_LIVENESS_CHECK = 64 };

static struct drain_state {
    ARRAY(struct thread_decoder *) selected; /* threads that have exited, or may become idle */
    ARRAY(struct channel) detached_channels;
    size_t next_idle_index; /* for the liveness check */
    byte_array copied_records;
    ARRAY(size_t) copy_ends; /* by index in decoder.threads, from its idle_count on */
    _Atomic bool has_copies; /* and no record has been decoded since */
} drain;

bool drain_refill_input(struct thread_decoder *thread) {
    return thread->source && ring_read(thread->source, &thread->input);
}

static void add_activated_threads(void) {
    for (struct thread_buffer *buffer = thread_buffers_take_activated(); buffer;
         buffer = buffer->next_activated) {
        if (!buffer->thread_decoder) {
            buffer->thread_decoder = decoder_add_thread(&session.decoder);
            buffer->thread_decoder->source = buffer;
            buffer->thread_decoder->channel = buffer->ring.channel.id;
        }
        decoder_activate_thread(buffer->thread_decoder);
    }
}

static void refresh_rings(void) {
    add_activated_threads();
    for (size_t i = session.decoder.idle_count; i < session.decoder.threads.count; i++)
        ring_refresh(session.decoder.threads.items[i]->source);
}

/* --- Threads that have exited --- */

static void select_if_exited(struct thread_decoder *thread) {
    const struct thread_buffer *buffer = thread->source;
    if (RAW_SYSCALL(tgkill, identity.pid, buffer->tid, 0) == -ESRCH)
        array_push(&drain.selected, thread);
}

/* An idle thread becomes active in its key destructor, so few are checked at a time. */
static void select_exited_threads(void) {
    const struct decoder *decoder = &session.decoder;
    bool checks_all = liveness_check_requested && atomic_exchange(&liveness_check_requested, false);
    drain.selected.count = 0;
    add_activated_threads();
    for (size_t i = decoder->idle_count; i < decoder->threads.count; i++)
        if (checks_all || ((struct thread_buffer *)decoder->threads.items[i]->source)->is_exiting)
            select_if_exited(decoder->threads.items[i]);
    for (size_t i = 0; checks_all && i < decoder->idle_count && i < IDLE_THREADS_PER_LIVENESS_CHECK;
         i++)
        select_if_exited(decoder->threads.items[drain.next_idle_index++ % decoder->idle_count]);
}

static void remove_exited_thread(struct thread_decoder *thread) {
    struct thread_buffer *buffer = thread->source;
    if (!decoder_is_thread_idle(thread) && drain_refill_input(thread))
        return;
    journal_commit_close_channel(&buffer->ring.channel);
    decoder_remove_thread(thread);
    thread_buffer_free(buffer);
}

void drain_rings(void) {
    drain.has_copies = false;
    select_exited_threads();
    uint64_t cutoff = session_sample_clock();
    wait_for_next_timestamp(cutoff);
    arch_serialize_timestamp();
    refresh_rings();
    decoder_run(&session.decoder, cutoff,
                read_timestamp() + estimate_timestamp_count(MAX_TIMESTAMP_SKEW_US));
    decoder_advance_time(&session.decoder, cutoff);
    for (size_t i = 0; i < drain.selected.count; i++)
        remove_exited_thread(drain.selected.items[i]);
}

/* --- Idle threads --- */

static bool has_timed_out(const struct thread_decoder *thread) {
    struct thread_buffer *buffer = thread->source;
    uint64_t position = ring_get_position(&buffer->ring, &thread->input);
    uint64_t now_ns = session.decoder.time_ns;
    if (position != buffer->last_position) {
        buffer->last_position = position;
        buffer->last_record_ns = now_ns;
    }
    unsigned shift =
        buffer->idle_count < MAX_IDLE_TIMEOUT_SHIFT ? buffer->idle_count : MAX_IDLE_TIMEOUT_SHIFT;
    return !buffer->is_exiting && now_ns - buffer->last_record_ns >= (uint64_t)IDLE_TIMEOUT_NS
                                                                         << shift;
}

/* During a pause, so it must not allocate. */
static void try_make_idle(struct thread_decoder *thread) {
    struct thread_buffer *buffer = thread->source;
    if (!thread_buffer_is_quiescent(buffer))
        return;
    ring_refresh(&buffer->ring);
    if (drain_refill_input(thread))
        return;
    thread->position = ring_get_position(&buffer->ring, &thread->input);
    buffer->idle_count++;
    drain.detached_channels.items[drain.detached_channels.count++] =
        thread_buffer_make_idle(buffer);
    decoder_make_thread_idle(thread);
}

void drain_make_threads_idle(void) {
    const struct decoder *decoder = &session.decoder;
    drain.selected.count = 0;
    for (size_t i = decoder->idle_count; i < decoder->threads.count; i++)
        if (has_timed_out(decoder->threads.items[i]) && drain.selected.count < MAX_IDLE_BATCH)
            array_push(&drain.selected, decoder->threads.items[i]);
    if (drain.selected.count < MIN_IDLE_BATCH)
        return;
    array_reserve(&drain.detached_channels, drain.selected.count);
    if (thread_buffers_pause()) {
        for (size_t i = 0; i < drain.selected.count; i++)
            try_make_idle(drain.selected.items[i]);
        thread_buffers_resume();
    }
    for (size_t i = 0; i < drain.detached_channels.count; i++)
        journal_commit_close_channel(&drain.detached_channels.items[i]);
    array_free(&drain.detached_channels);
}

/* --- Forks --- */

void drain_free_copies(void) {
    drain.has_copies = false;
    array_free(&drain.copied_records);
}

void drain_before_fork(void *) {
    refresh_rings();
    drain.copied_records.count = drain.copy_ends.count = 0;
    for (size_t i = session.decoder.idle_count; i < session.decoder.threads.count; i++) {
        const struct thread_decoder *thread = session.decoder.threads.items[i];
        struct ring reader = *(const struct ring *)thread->source;
        for (struct record_range range = thread->input; ring_read(&reader, &range);
             range.next = range.end)
            byte_array_append(&drain.copied_records, range.next, (size_t)(range.end - range.next));
        array_push(&drain.copy_ends, drain.copied_records.count);
    }
    drain.has_copies = true;
}

void drain_after_fork_in_parent(void) {
    drain.has_copies = false;
}

bool drain_after_fork_in_child(bool is_inconsistent) {
    if (is_inconsistent)
        drain = (struct drain_state){};
    bool has_copies = atomic_exchange(&drain.has_copies, false);
    for (size_t i = 0, begin = 0; i < session.decoder.threads.count; i++) {
        struct thread_decoder *thread = session.decoder.threads.items[i];
        size_t idle_count = session.decoder.idle_count;
        size_t end = has_copies && i >= idle_count ? drain.copy_ends.items[i - idle_count] : 0;
        const unsigned char *records = drain.copied_records.items;
        thread->source = nullptr;
        thread->input = records ? (struct record_range){records + begin, records + end}
                                : (struct record_range){};
        begin = end;
    }
    return has_copies;
}

/* --- Detaching --- */

void drain_release(void) {
    for (struct thread_buffer *buffer = thread_buffers_take_activated(), *next; buffer;
         buffer = next) {
        next = buffer->next_activated;
        if (!buffer->thread_decoder)
            thread_buffer_free(buffer);
    }
    for (size_t i = 0; i < session.decoder.threads.count; i++)
        if (session.decoder.threads.items[i]->source)
            thread_buffer_free(session.decoder.threads.items[i]->source);
    array_free(&drain.selected);
    array_free(&drain.copy_ends);
    drain_free_copies();
}
