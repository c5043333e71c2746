/* The state of this process that every layer reads. preload/lifecycle/tracer.c writes `tracer`. */
#pragma once
#include "shared/core/settings.h"

#include <stdatomic.h>

enum tracer_state { TRACER_NEW, TRACER_STARTING, TRACER_RUNNING, TRACER_OFF, TRACER_ATTACHING };

extern struct tracer {
    _Atomic int state;
    /* While running, a number above any of the parent's; otherwise 0. It lies in a page that the
     * kernel clears in every child process, however that was forked. After each change, a thread's
     * next hook takes the slow path. */
    _Atomic uint32_t *generation;
    uint32_t first_generation; /* of this process */
    _Atomic uint32_t last_generation;
    bool graph_enabled; /* fixed once `state` is TRACER_RUNNING or TRACER_OFF */
    /* With TRACER_OFF: no trace holds any resource, so an attach can start one. */
    _Atomic bool is_detached;
    long pid;
    _Atomic uint64_t rate_bytes;
    struct settings settings;
} tracer;

/* While this is set, an application thread that leaves a hook calls reporter_poll. Any thread
 * may set it. */
extern _Atomic bool reporter_needs_poll;

/* The size of the address space when the reporter thread last read it. */
extern _Atomic uint64_t address_space_bytes;

/* The enum process_flag bits that hooks have detected so far. Any thread may add some. */
extern _Atomic uint32_t detected_process_flags;

/* Lets a thread that waits for the reporter distinguish slow from blocked. It increases while the
 * reporter works, and is odd during a write. */
extern _Atomic uint32_t heartbeat;

static inline void heartbeat_record_progress(void) {
    heartbeat += 2;
}
