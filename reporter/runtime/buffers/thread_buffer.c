/* A pause needs no fence in a hook. thread_enter stores THREAD_IN_HOOK and then loads the
 * generation; the reporter changes the generation and then reads each thread's activity. Its
 * membarrier supplies the fence on both sides, so at least one of them sees the other's store. */
#include "runtime/buffers/thread_buffer.h"

#include "runtime/base/arena.h"
#include "runtime/base/mutex.h"
#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/thread_state.h"
#include "runtime/base/timeouts.h"

#include <errno.h>
#include <linux/futex.h>
#include <linux/membarrier.h>

enum { LIVENESS_CHECK_STEP = 16, QUIESCENCE_POLLS_PER_MS = 10 };

_Atomic bool liveness_check_requested;
_Atomic unsigned activating_thread_count;

static struct buffer_list {
    struct mutex lock; /* for `active`; held during a pause */
    struct thread_buffer *active;
    _Atomic(struct thread_buffer *) activated;
    _Atomic unsigned count, checked_count;
} buffers = {{RANK_THREAD_BUFFERS}};

static _Atomic uint64_t next_sample_id = FIRST_SAMPLE_ID;

uint64_t reserve_sample_ids(void) {
    return atomic_fetch_add_explicit(&next_sample_id, SAMPLE_ID_RANGE, memory_order_relaxed);
}

void thread_buffers_after_fork(void) {
    buffers = (struct buffer_list){{RANK_THREAD_BUFFERS}};
    activating_thread_count = 0;
}

struct thread_buffer *thread_buffer_create(size_t bytes,
                                           void (*free_caches)(struct thread_buffer *)) {
    unsigned char *memory = arena_allocate(bytes + CACHE_LINE_BYTES);
    if (!memory)
        return nullptr;
    struct thread_buffer *buffer =
        (struct thread_buffer *)(memory + (-(uintptr_t)memory & (CACHE_LINE_BYTES - 1)));
    *buffer = (struct thread_buffer){.tid = (uint32_t)RAW_SYSCALL(gettid),
                                     .free_caches = free_caches,
                                     .activity = &thread_state.activity,
                                     .memory = memory,
                                     .bytes = bytes + CACHE_LINE_BYTES};
    unsigned count = ++buffers.count, checked_count = buffers.checked_count;
    if (count >= checked_count + checked_count / 8 + LIVENESS_CHECK_STEP) {
        buffers.checked_count = count;
        liveness_check_requested = true;
    }
    return buffer;
}

bool thread_buffer_enter(struct thread_buffer *buffer) {
    mutex_lock(&buffers.lock);
    thread_state.activity = THREAD_IN_HOOK;
    bool is_active = buffer->active_link != nullptr;
    if (is_active)
        thread_state.generation = tracer.last_generation;
    mutex_unlock(&buffers.lock);
    return is_active;
}

void thread_buffer_activate(struct thread_buffer *buffer) {
    mutex_lock(&buffers.lock);
    buffer->next_active = buffers.active;
    if (buffers.active)
        buffers.active->active_link = &buffer->next_active;
    buffer->active_link = &buffers.active;
    buffers.active = buffer;
    buffer->next_activated = buffers.activated;
    while (!atomic_compare_exchange_weak(&buffers.activated, &buffer->next_activated, buffer))
        continue;
    thread_state.generation = tracer.last_generation;
    mutex_unlock(&buffers.lock);
}

struct thread_buffer *thread_buffers_take_activated(void) {
    return buffers.activated ? atomic_exchange(&buffers.activated, nullptr) : nullptr;
}

struct channel thread_buffer_make_idle(struct thread_buffer *buffer) {
    *buffer->active_link = buffer->next_active;
    if (buffer->next_active)
        buffer->next_active->active_link = buffer->active_link;
    buffer->active_link = nullptr;
    buffer->free_caches(buffer);
    return ring_detach_segments(&buffer->ring);
}

void thread_buffer_free(struct thread_buffer *buffer) {
    mutex_lock(&buffers.lock);
    if (buffer->active_link)
        thread_buffer_make_idle(buffer);
    mutex_unlock(&buffers.lock);
    buffers.count--;
    arena_free(buffer->memory, buffer->bytes);
}

/* --- Pauses --- */

bool thread_buffers_pause(void) {
    /* The first registration takes milliseconds, so it precedes the lock. */
    if (RAW_SYSCALL(membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) != 0)
        return false;
    mutex_lock(&buffers.lock);
    uint32_t generation = *tracer.generation;
    if (generation != 0 &&
        atomic_compare_exchange_strong(tracer.generation, &generation, ++tracer.last_generation) &&
        RAW_SYSCALL(membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0)
        return true;
    mutex_unlock(&buffers.lock);
    return false;
}

void thread_buffers_resume(void) {
    mutex_unlock(&buffers.lock);
}

/* The thread may have exited, and its thread-local storage been unmapped. So the kernel compares
 * the word, in a requeue of no waiters. */
bool thread_buffer_is_quiescent(const struct thread_buffer *buffer) {
    long result = RAW_SYSCALL(futex, buffer->activity, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0,
                              buffer->activity, THREAD_IDLE);
    atomic_thread_fence(ORDER_CHECK_QUIESCENCE);
    return result == 0 || result == -EFAULT;
}

bool thread_buffers_wait_until_quiescent(void) {
    unsigned remaining_polls = HOOK_PAUSE_TIMEOUT_MS * QUIESCENCE_POLLS_PER_MS;
    for (const struct thread_buffer *buffer = buffers.active; buffer; buffer = buffer->next_active)
        for (; !thread_buffer_is_quiescent(buffer); remaining_polls--) {
            if (remaining_polls == 0)
                return false;
            sleep_for_ns(MILLISECOND_NS / QUIESCENCE_POLLS_PER_MS);
        }
    return true;
}

/* --- Detaching --- */

static bool mark_unused_buffers(void) {
    bool are_all_unused = true;
    mutex_lock(&buffers.lock);
    for (struct thread_buffer *buffer = buffers.active; buffer; buffer = buffer->next_active) {
        buffer->is_unused = buffer->is_unused || thread_buffer_is_quiescent(buffer) ||
                            RAW_SYSCALL(tgkill, tracer.pid, buffer->tid, 0) == -ESRCH;
        are_all_unused &= buffer->is_unused;
    }
    mutex_unlock(&buffers.lock);
    return are_all_unused;
}

bool thread_buffers_wait_until_unused(void) {
    /* This fails unless a pause has registered the process. A store is visible after the sleep. */
    if (RAW_SYSCALL(membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0)
        sleep_for_ns(MILLISECOND_NS);
    for (int i = 0; i < DETACH_TIMEOUT_MS * QUIESCENCE_POLLS_PER_MS; i++) {
        if (activating_thread_count == 0 && mark_unused_buffers())
            return true;
        sleep_for_ns(MILLISECOND_NS / QUIESCENCE_POLLS_PER_MS);
    }
    return false;
}
