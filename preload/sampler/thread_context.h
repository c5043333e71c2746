/* The per-thread state of an application thread, and the functions that write its records. */
#pragma once
#include "live/control/reporter.h"
#include "preload/sampler/tracer_state.h"
#include "preload/unwind/script_stack.h"
#include "preload/unwind/stack_id_cache.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/thread_state.h"
#include "runtime/buffers/thread_buffer.h"

/* From this rate up, samples are so rare that memory matters more than the time they take. */
enum { SPARSE_RATE = 32 * 1024 };

struct thread_context {
    struct thread_buffer buffer;
    struct unwinder unwinder;
    struct stack_id_cache stack_ids;
    uint64_t next_id;         /* a multiple of SAMPLE_ID_RANGE when the range is used up */
    uint64_t recorded_rate;   /* in the last RECORD_RATE */
    int64_t bytes_until_wake; /* see reporter_report_allocations */
    struct script_stack script_stack;
};

/* The rate override of a thread whose allocations are not recorded. */
constexpr uint64_t RATE_PAUSED = 1ULL << 56;

/* Otherwise thread_state.thread is NULL, or belongs to a parent process or an earlier attachment.
 */
static inline bool thread_has_context(void) {
    return thread_state.thread && thread_state.generation >= tracer.first_generation;
}

void thread_create_exit_key(void);
/* With TRACER_OFF: makes the calling thread's allocations take the fast path, until an attach. */
[[gnu::cold]] void thread_disable_sampling(void);
[[gnu::cold]] struct thread_context *thread_reject_nested_hook(void);
[[gnu::cold]] struct thread_context *thread_enter_slow_path(void);

/* NULL if nothing can be recorded now; otherwise thread_leave must follow. */
static inline struct thread_context *thread_enter(void) {
    if (__builtin_expect(thread_state.activity != THREAD_IDLE, 0))
        return thread_reject_nested_hook();
    /* A pause of the hooks relies on this order; see thread_buffer.c. */
    thread_state.activity = THREAD_IN_HOOK;
    atomic_signal_fence(memory_order_seq_cst);
    if (__builtin_expect(thread_state.generation !=
                             atomic_load_explicit(tracer.generation, memory_order_relaxed),
                         0))
        return thread_enter_slow_path();
    return thread_state.thread;
}

static inline void thread_mark_idle(void) {
    __atomic_store_n(&thread_state.activity, THREAD_IDLE, ORDER_LEAVE_HOOK);
}

static inline void thread_leave(void) {
    if (__builtin_expect(atomic_load_explicit(&reporter_needs_poll, memory_order_relaxed), 0) &&
        !reporter_poll())
        tracer_stop();
    thread_mark_idle();
}

[[gnu::cold]] struct record *thread_extend_ring(struct thread_context *thread, size_t bytes);

/* Returns a timestamped record for thread_commit, or counts a lost event and returns NULL. */
static inline void *thread_reserve_record(struct thread_context *thread, enum record_kind kind,
                                          size_t bytes) {
    bytes = (bytes + 7) & -(size_t)8;
    struct record *record = ring_reserve(&thread->buffer.ring, bytes);
    if (__builtin_expect(!record, 0) && !(record = thread_extend_ring(thread, bytes)))
        return nullptr;
    *record =
        (struct record){.kind = kind, .bytes = (uint16_t)bytes, .timestamp = read_timestamp()};
    return record;
}

static inline void thread_commit(struct thread_context *thread, struct record *record) {
    uint64_t timestamp = record->timestamp;
    ring_commit(&thread->buffer.ring, record);
    wait_for_next_timestamp(timestamp);
}

static inline bool thread_record_value(struct thread_context *thread, enum record_kind kind,
                                       uint64_t value) {
    struct value_record *record = thread_reserve_record(thread, kind, sizeof *record);
    if (!record)
        return false;
    record->value = value;
    thread_commit(thread, &record->head);
    return true;
}

/* The rest of thread_reserve_block_record, if the stack has script frames. */
struct block_record *thread_reserve_script_record(struct thread_context *thread,
                                                  enum record_kind kind, uint32_t shared_count);

/* Like thread_reserve_record, with the caller's stack. */
static inline struct block_record *
thread_reserve_block_record(struct thread_context *thread, enum record_kind kind,
                            const struct unwind_registers *caller) {
    struct unwinder *unwinder = &thread->unwinder;
    uint32_t shared_count = unwinder_walk(unwinder, caller);
    if (__builtin_expect(script_stack_is_needed(&thread->script_stack), 0)) {
        shared_count = script_stack_merge(&thread->script_stack, unwinder, shared_count);
        if (thread->script_stack.count)
            return thread_reserve_script_record(thread, kind, shared_count);
    }
    uint32_t new_count = unwinder->count - shared_count;
    struct block_record *record = thread_reserve_record(
        thread, kind, sizeof *record + new_count * sizeof record->call_sites[0]);
    if (!record) {
        unwinder_invalidate(unwinder);
        return nullptr;
    }
    record->head.shared_frame_count = (uint16_t)shared_count;
    record->head.new_frame_count = (uint16_t)new_count;
    const struct walked_frame *frames = unwinder->frames + shared_count;
    for (uint32_t i = 0; i < new_count; i++)
        record->call_sites[i] = frames[i].site.id;
    return record;
}

/* Makes detected_process_flags survive the process. Async-signal-safe. */
void thread_store_process_flags(void);
/* Records the calling thread's present name. */
void thread_record_name_change(void);
