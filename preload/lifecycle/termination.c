#include "preload/lifecycle/termination.h"

#include "live/control/reporter.h"
#include "live/heap_scan/block_tracking.h"
#include "preload/allocators/deepbind_detection.h"
#include "preload/builtin/guarded_calls.h"
#include "preload/lifecycle/tracer.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/elf/real_functions.h"

#include <stdlib.h>

static int quick_exit_status;

static void finish_with_status(int status, bool inside_exit) {
    if (tracer_owns_process()) {
        guard_check_counters();
        if (inside_exit)
            deepbind_detection_inspect_modules();
        if (tracer.graph_enabled)
            heap_scan_record_exit(inside_exit);
        reporter_finish(TERMINATION_EXIT, (unsigned)status & 0xff);
    }
}

void termination_record_exit(int status) {
    finish_with_status(status, false);
}

void termination_record_thread_exit(int status) {
    if (!tracer_owns_process() || RAW_SYSCALL(gettid) != tracer.pid ||
        reporter_count_application_threads() > 1)
        return;
    termination_record_exit(status);
    reporter_suspend();
    tracer_stop();
}

static void after_exit_handlers(int status, void *) {
    finish_with_status(status, true);
}

static void after_quick_exit_handlers(void) {
    termination_record_exit(quick_exit_status);
}

/* Registered before libc registers the call of all destructors, so these run after them. */
void termination_register_handlers(void) {
    if (!known_images.is_injected)
        on_exit(after_exit_handlers, nullptr);
    at_quick_exit(after_quick_exit_handlers);
}

/* After dlopen, an exit handler would run before the program's earlier ones and all destructors,
 * whose frees would be missing. One that a destructor registers runs after them. */
[[gnu::destructor]] static void register_last_exit_handler(void) {
    if (known_images.is_injected && tracer.pid)
        on_exit(after_exit_handlers, nullptr);
}

void termination_set_quick_exit_status(int status) {
    quick_exit_status = status;
}

bool termination_expect_exec(void) {
    bool is_traced = tracer_owns_process();
    if (is_traced)
        reporter_finish_provisionally(TERMINATION_EXEC, 0);
    return is_traced;
}
