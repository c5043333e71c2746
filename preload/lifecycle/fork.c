#include "preload/lifecycle/fork.h"

#include "live/control/sandbox_transition.h"
#include "live/heap_scan/block_tracking.h"
#include "live/output/flush.h"
#include "live/output/journal_file.h"
#include "live/output/snapshot.h"
#include "live/output/trace_file.h"
#include "live/output/tree_limit.h"
#include "live/resident/memory_usage.h"
#include "live/resident/resident_scan.h"
#include "live/session/journal_commit.h"
#include "live/session/session.h"
#include "live/session/trim.h"
#include "live/symbolizer/symbolizer_client.h"
#include "live/thread/reporter_thread.h"
#include "live/thread/scheduler.h"
#include "preload/api/api.h"
#include "preload/api/capture.h"
#include "preload/api/dispatch.h"
#include "preload/lifecycle/tracer.h"
#include "preload/lifecycle/untraced_record.h"
#include "preload/sampler/sampler.h"
#include "preload/sampler/thread_registry.h"
#include "runtime/base/arena.h"
#include "runtime/base/diagnostics.h"
#include "runtime/base/signal_mask.h"
#include "runtime/code_map/call_sites.h"
#include "runtime/threads/helper_thread.h"

#include <pthread.h>

static thread_local bool is_forking;

static void reset_journal(void) {
    journal_after_fork(thread_state.activity == THREAD_IN_HOOK);
}

static void reset_heap_scan(void) {
    if (tracer.graph_enabled)
        heap_scan_after_fork();
}

static void reset_call_sites(void) {
    if (!call_sites_after_fork_in_child())
        tracer_stop();
}

static void reset_session(void) {
    session_after_fork(thread_has_context() ? thread_state.thread->buffer.thread_decoder : nullptr);
    thread_state.thread = nullptr;
}

/* Every module with state that a fork affects. As with pthread_atfork, `before` runs in reverse
 * order, which is the lock order. A handler in the child may end the sequence with tracer_stop. */
static const struct fork_handlers {
    void (*in_child)(void), (*before)(void), (*in_parent)(void);
} handlers[] = {
    {signals_after_fork},
    {diagnostics_after_fork},
    {reset_journal},
    {arena_after_fork},
    {reset_heap_scan},
    {reset_call_sites, call_sites_before_fork, call_sites_after_fork_in_parent},
    {language_runtimes_after_fork},
    {thread_registry_after_fork},
    {sampler_after_fork},
    {api_after_fork},
    {sandbox_transition_after_fork},
    {scheduler_after_fork},
    {memory_usage_after_fork, nullptr, memory_usage_after_fork_in_parent},
    {resident_scan_after_fork},
    {snapshot_after_fork},
    {trace_file_after_fork},
    {tree_limit_after_fork, tree_limit_before_fork},
    {flush_after_fork},
    {reporter_thread_after_fork},
    {helper_threads_after_fork},
    {symbolizer_client_after_fork},
    {captures_after_fork},
    {dispatch_after_fork},
    {journal_file_after_fork},
    {journal_commit_after_fork},
    {trim_after_fork},
    {thread_buffers_after_fork},
    {reset_session, session_before_fork, session_after_fork_in_parent},
    {reporter_restart_in_child},
    {tracer_restart},
};

void fork_before(void) {
    /* An attach holds the loader's lock, which the child would inherit. */
    for (int i = 0; tracer.state == TRACER_ATTACHING && i < ATTACH_TIMEOUT_MS; i++)
        sleep_for_ns(MILLISECOND_NS);
    if (is_forking || !tracer_owns_process())
        return;
    is_forking = true;
    signals_block(); /* one change of the mask for all mutexes */
    for (size_t i = COUNT_OF(handlers); i-- > 0;)
        if (handlers[i].before)
            handlers[i].before();
    signals_unblock();
}

void fork_after_in_parent(void) {
    for (size_t i = 0; is_forking && i < COUNT_OF(handlers); i++)
        if (handlers[i].in_parent)
            handlers[i].in_parent();
    if (is_forking)
        untraced_record_check_fork();
    is_forking = false;
}

void fork_detect_child(void) {
    int running = TRACER_RUNNING, starting = TRACER_STARTING;
    if (tracer.state != TRACER_RUNNING || *tracer.generation != 0 ||
        !atomic_compare_exchange_strong(&tracer.state, &running, TRACER_STARTING))
        return;
    /* The generation is also 0 after a detach, and an attach may have completed since it was read.
     */
    if (*tracer.generation != 0) {
        atomic_compare_exchange_strong(&tracer.state, &starting, TRACER_RUNNING);
        return;
    }
    is_forking = false;
    for (size_t i = 0; i < COUNT_OF(handlers) && tracer.state == TRACER_STARTING; i++)
        handlers[i].in_child();
}

void fork_after_in_child(void) {
    if (tracer.state == TRACER_ATTACHING) {
        tracer_stop();
    } else if (tracer.is_detached) {
        /* An attach resets the other modules. */
        signals_after_fork();
        arena_after_fork();
        thread_registry_after_fork();
        reporter_thread_after_fork();
        tracer.pid = RAW_SYSCALL(getpid);
    }
    fork_detect_child();
}

void fork_register_handlers(void) {
    pthread_atfork(fork_before, fork_after_in_parent, fork_after_in_child);
    symbolizer_client_register_fork_handler();
}
