/* A thread buffer connects one application thread to the reporter, which frees it once the thread
 * has exited and its ring has been read. The reporter may also make a buffer *idle*: its ring then
 * has no segments and is not polled, until the thread's next hook activates it again. */
#pragma once
#include "runtime/buffers/ring.h"

struct thread_buffer {
    struct ring ring;
    uint32_t tid;
    _Atomic bool is_exiting; /* its thread runs its key destructors, and may still allocate */
    /* Frees what the thread allocated for recording. Called when the buffer stops being active. */
    void (*free_caches)(struct thread_buffer *);

    /* Under the session lock. */
    struct thread_decoder *thread_decoder;
    uint64_t last_position, last_record_ns; /* of the ring, as last seen */
    unsigned idle_count;                    /* how often it has been made idle */
    struct thread_buffer *next_activated;

    /* Private. */
    struct thread_buffer *next_active, **active_link; /* the link is NULL unless it is active */
    const void *activity;                             /* in its thread's thread_state */
    bool is_unused; /* its thread has left its last hook before a detach */
    void *memory;
    size_t bytes;
};

/* --- For the buffer's own thread, with signals blocked --- */

/* Returns an idle buffer at the start of `bytes` of zeroed memory, or NULL. */
struct thread_buffer *thread_buffer_create(size_t bytes,
                                           void (*free_caches)(struct thread_buffer *));
/* Waits for the end of any pause, and then sets THREAD_IN_HOOK. If the buffer is active, also
 * updates thread_state.generation and returns true. */
bool thread_buffer_enter(struct thread_buffer *buffer);
/* Inside a hook: makes an idle buffer whose ring has been opened active, and updates the
 * generation. */
void thread_buffer_activate(struct thread_buffer *buffer);

/* Returns the first of SAMPLE_ID_RANGE unused sample ids. Any thread. */
uint64_t reserve_sample_ids(void);

/* --- For the reporter --- */

/* Returns the buffers that became active since the last call, linked by `next_activated`. */
struct thread_buffer *thread_buffers_take_activated(void);
/* The caller takes ownership of the channel of its ring. */
void thread_buffer_free(struct thread_buffer *buffer);
/* In a forked child, which has none of the rings: drops all buffers. */
void thread_buffers_after_fork(void);

/* Between these two, no thread can enter a hook's slow path: it waits. The first returns false,
 * without pausing, if the kernel or a seccomp filter does not allow membarrier. */
bool thread_buffers_pause(void);
void thread_buffers_resume(void);
/* During a pause: whether the thread has left any hook that it entered before the pause. */
bool thread_buffer_is_quiescent(const struct thread_buffer *buffer);
/* During a pause: waits for all threads to be quiescent. False after HOOK_PAUSE_TIMEOUT_MS. */
bool thread_buffers_wait_until_quiescent(void);
/* During a pause, for a quiescent buffer: returns the result of ring_detach_segments. */
struct channel thread_buffer_make_idle(struct thread_buffer *buffer);

/* Set once a second, and when the buffer count passes its threshold. Requests a tgkill(tid, 0)
 * check of the buffers, because a thread can exit without running its key destructor. Cleared by
 * the drain. */
extern _Atomic bool liveness_check_requested;

/* A thread increments this before it tests the generation and creates or activates its buffer. */
extern _Atomic unsigned activating_thread_count;
/* Once the generation is 0: waits until no thread can access its buffer or the sample maps. Returns
 * false after DETACH_TIMEOUT_MS. */
bool thread_buffers_wait_until_unused(void);
