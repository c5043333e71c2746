#include "preload/lifecycle/detach.h"

#include "live/control/sandbox_transition.h"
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
#include "live/thread/process_monitor.h"
#include "live/thread/reporter_thread.h"
#include "live/thread/scheduler.h"
#include "live/thread/snapshot_trigger.h"
#include "preload/api/api.h"
#include "preload/api/capture.h"
#include "preload/api/dispatch.h"
#include "preload/lifecycle/snapshot_signal.h"
#include "preload/sampler/sampler.h"
#include "preload/unwind/call_site_cache.h"
#include "runtime/base/arena.h"
#include "runtime/base/diagnostics.h"
#include "runtime/code_map/call_sites.h"
#include "runtime/threads/helper_thread.h"

static void release_modules(void) {
    session_release();
    journal_commit_release();
    flush_release();
    trace_file_release();
    snapshot_release();
    tree_limit_release();
    memory_usage_release();
    call_site_cache_clear();
    call_sites_stop_journal();
    journal_release();
    sample_map_clear(&sampled_blocks);
    sample_map_clear(&custom_blocks);
    arena_release_free_pages();
}

void detach_stop_tracer(void) {
    /* After a failed attach, the attaching thread changes the state. */
    bool has_attach_failed = tracer.state == TRACER_ATTACHING;
    if (!has_attach_failed)
        tracer_stop();
    snapshot_signal_uninstall();
    helper_threads_suspend();
    if (!thread_buffers_wait_until_unused() ||
        helper_threads_end_count(helper_threads_begin_count()) > 0)
        return;
    release_modules();
    tracer.is_detached = !has_attach_failed;
}

/* A new trace starts as that of a forked child does, except that it inherits no samples. */
void detach_reset_modules(void) {
    reporter_thread_stop();
    diagnostics_after_fork();
    api_after_fork();
    captures_after_fork();
    dispatch_after_fork();
    sandbox_transition_after_fork();
    scheduler_after_fork();
    process_monitor_reset();
    snapshot_trigger_reset();
    memory_usage_after_fork();
    resident_scan_after_fork();
    snapshot_after_fork();
    reporter_thread_after_fork();
    helper_threads_after_fork();
    journal_file_after_fork();
    trim_after_fork();
}
