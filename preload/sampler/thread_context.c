#include "preload/sampler/thread_context.h"

#include "preload/sampler/thread_registry.h"
#include "runtime/base/arena.h"
#include "runtime/base/signal_mask.h"
#include "runtime/base/timeouts.h"

#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>

enum {
    /* A thread wakes the reporter at half of this backlog, and at all of it drains the rings
     * itself. While the session lock is held for other work, such as a snapshot, its ring grows
     * further. */
    BACKLOG_SEGMENTS = 64,
    MAX_BACKLOG_SEGMENTS = 4096,
    EXITS_PER_WAKE = 16,
    KEYS_WITHOUT_MALLOC = 32,
};

static pthread_key_t exit_key = KEYS_WITHOUT_MALLOC;
static _Atomic unsigned exit_count;

static void record_name(struct thread_context *thread, enum thread_change change) {
    struct thread_record *record = thread_reserve_record(thread, RECORD_THREAD, sizeof *record);
    if (!record)
        return;
    record->head.detail = change;
    record->tid = thread->buffer.tid;
    memset(record->name, 0, sizeof record->name);
    RAW_SYSCALL(prctl, PR_GET_NAME, record->name);
    thread_commit(thread, &record->head);
}

void thread_record_name_change(void) {
    struct thread_context *thread = thread_enter();
    if (!thread)
        return;
    record_name(thread, THREAD_CHANGE_NAME);
    thread_leave();
}

/* Only a hint: later destructors may allocate, and a thread may exit without this one. The buffer
 * is freed once tgkill no longer finds its thread. */
static void handle_thread_exit(void *) {
    thread_registry_remove();
    struct thread_context *thread = thread_enter();
    if (!thread)
        return;
    record_name(thread, THREAD_CHANGE_END);
    thread->buffer.is_exiting = true;
    if (++exit_count % EXITS_PER_WAKE == 0)
        reporter_wake();
    thread_leave();
}

void thread_create_exit_key(void) {
    if (pthread_key_create(&exit_key, handle_thread_exit) != 0)
        exit_key = KEYS_WITHOUT_MALLOC;
}

static void register_thread(void) {
    if (thread_registry_add() && exit_key < KEYS_WITHOUT_MALLOC)
        pthread_setspecific(exit_key, &thread_state);
}

void thread_disable_sampling(void) {
    register_thread();
    thread_state.bytes_until_sample = UINT64_MAX;
    /* An attach changes the state before it clears the intervals of the registered threads. */
    atomic_thread_fence(memory_order_seq_cst);
    if (tracer.state != TRACER_OFF)
        thread_state.bytes_until_sample = thread_state.interval_rate = 0;
}

/* A filter may keep the reporter thread symbolizing for long, while a burst of short threads would
 * each allocate a buffer. They are delayed instead. */
static void recycle_buffers(void) {
    if (reporter_drain_inline(0))
        return;
    reporter_wake();
    for (int i = 0;
         i < LIVENESS_CHECK_TIMEOUT_MS && liveness_check_requested && tracer.settings.filter[0];
         i++)
        sleep_for_ns(MILLISECOND_NS);
}

static void free_caches(struct thread_buffer *buffer) {
    struct thread_context *thread = (struct thread_context *)buffer;
    script_stack_free(&thread->script_stack, thread->unwinder.depth_limit);
    stack_id_cache_free(&thread->stack_ids);
    arena_free(thread->unwinder.frames, unwinder_get_buffer_size(thread->unwinder.depth_limit));
}

/* Allocates what a new or idle thread needs for recording. */
static bool prepare_context(struct thread_context *thread) {
    uint32_t depth = (uint32_t)tracer.settings.depth;
    void *frames = arena_allocate(unwinder_get_buffer_size(depth));
    if (!frames)
        return false;
    unwinder_init(&thread->unwinder, depth, frames);
    stack_id_cache_clear(&thread->stack_ids);
    if (ring_open(&thread->buffer.ring))
        return true;
    free_caches(&thread->buffer);
    return false;
}

static struct thread_context *create_context(void) {
    thread_state.activity = THREAD_IN_HOOK;
    /* A vfork child would leave its parent a buffer with the wrong thread id. */
    if (RAW_SYSCALL(getpid) != tracer.pid)
        return nullptr;
    /* A forked child creates its trace and journal only when it has something to record. */
    if (!journal_is_started())
        reporter_wait_until_ready();
    struct thread_context *thread =
        (struct thread_context *)thread_buffer_create(sizeof *thread, free_caches);
    if (!thread)
        return nullptr;
    if (!prepare_context(thread)) {
        thread_buffer_free(&thread->buffer);
        return nullptr;
    }
    record_name(thread, THREAD_CHANGE_START);
    thread_buffer_activate(&thread->buffer);
    register_thread();
    if (liveness_check_requested)
        recycle_buffers();
    return thread_state.thread = thread;
}

/* After a pause of the hooks, which may have made the thread's buffer idle. */
static struct thread_context *resume_context(struct thread_context *thread) {
    if (thread_buffer_enter(&thread->buffer))
        return thread;
    if (!prepare_context(thread))
        return nullptr;
    thread_buffer_activate(&thread->buffer);
    return thread;
}

struct thread_context *thread_reject_nested_hook(void) {
    if (thread_state.activity == THREAD_IN_HOOK)
        journal_count_lost_event();
    return nullptr;
}

struct thread_context *thread_enter_slow_path(void) {
    thread_mark_idle();
    fork_detect_child();
    if (*tracer.generation == 0)
        return nullptr;
    signals_block();
    activating_thread_count++;
    struct thread_context *thread = nullptr;
    if (*tracer.generation != 0) {
        thread = thread_has_context() ? resume_context(thread_state.thread) : create_context();
        if (!thread) {
            journal_count_lost_event();
            thread_mark_idle();
        }
    }
    activating_thread_count--;
    signals_unblock();
    return thread;
}

/* Returns whether the ring may take another segment. */
static bool limit_backlog(const struct ring *ring) {
    if ((ring->filled_segment_count + 1) % (BACKLOG_SEGMENTS / 2) == 0)
        reporter_wake();
    if (ring_get_backlog(ring) < BACKLOG_SEGMENTS || reporter_drain_inline(0))
        return true;
    return (reporter_is_busy() && ring_get_backlog(ring) < MAX_BACKLOG_SEGMENTS) ||
           reporter_drain_inline(HOOK_LOCK_TIMEOUT_MS);
}

struct record *thread_extend_ring(struct thread_context *thread, size_t bytes) {
    struct ring *ring = &thread->buffer.ring;
    /* If the pool cannot grow, draining returns segments to it. */
    if ((!ring_needs_segment(ring, bytes) || limit_backlog(ring)) &&
        (ring_extend(ring, bytes) ||
         (reporter_drain_inline(HOOK_LOCK_TIMEOUT_MS) && ring_extend(ring, bytes))))
        return ring_reserve(ring, bytes);
    journal_count_lost_event();
    return nullptr;
}

struct block_record *thread_reserve_script_record(struct thread_context *thread,
                                                  enum record_kind kind, uint32_t shared_count) {
    struct script_stack *stack = &thread->script_stack;
    uint32_t new_count = stack->count - shared_count;
    size_t new_bytes = new_count * sizeof *stack->call_sites;
    struct block_record *record = thread_reserve_record(thread, kind, sizeof *record + new_bytes);
    if (!record) {
        stack->count = 0;
        unwinder_invalidate(&thread->unwinder);
        return nullptr;
    }
    record->head.shared_frame_count = (uint16_t)shared_count;
    record->head.new_frame_count = (uint16_t)new_count;
    memcpy(record->call_sites, stack->call_sites + shared_count, new_bytes);
    return record;
}

void thread_store_process_flags(void) {
    if (!detected_process_flags || tracer.state != TRACER_RUNNING)
        return;
    /* In a forked child, thread_enter replaces the parent's journal. */
    signals_block();
    if (thread_enter()) {
        journal_store_process_flags();
        thread_leave();
    }
    signals_unblock();
}
