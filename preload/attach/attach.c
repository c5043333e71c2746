/* The entry point of internal/attach_protocol.h. */
#include "internal/attach_protocol.h"

#include "live/output/trace_file.h"
#include "live/symbolizer/symbolizer_client.h"
#include "live/thread/reporter_thread.h"
#include "preload/attach/bypass_detection.h"
#include "preload/attach/hook_installation.h"
#include "preload/attach/loaded_modules.h"
#include "preload/languages/languages.h"
#include "preload/languages/pymalloc.h"
#include "preload/lifecycle/detach.h"
#include "preload/lifecycle/fork.h"
#include "preload/lifecycle/sandbox.h"
#include "preload/lifecycle/snapshot_signal.h"
#include "preload/lifecycle/termination.h"
#include "preload/lifecycle/tracer.h"
#include "preload/sampler/thread_context.h"
#include "preload/sampler/thread_registry.h"
#include "runtime/base/diagnostics.h"
#include "runtime/base/signal_mask.h"
#include "runtime/elf/real_functions.h"
#include "runtime/glibc/thread_layout.h"
#include "runtime/pages/page_reader.h"
#include "runtime/threads/private_stack.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define RESTART_REMEDY "; restart it with 'heaptap run'"

/* Only the thread that has set TRACER_ATTACHING uses it. */
static struct attach_state {
    struct attach_request *request;
    struct private_stack stack;
    struct error error;
    bool has_started, has_searched_for_bypasses;
    const char *earlier_copy;
} state;

/* --- Checks --- */

static bool read_settings(struct error *error) {
    char *entries[ATTACH_MAX_SETTINGS + 1] = {}, *text = state.request->settings;
    const char *end = text + sizeof state.request->settings;
    for (size_t count = 0; *text; text += strlen(text) + 1) {
        if (count == ATTACH_MAX_SETTINGS || !memchr(text, '\0', (size_t)(end - 1 - text)))
            return error_set(error, "the settings exceed %d entries or %d bytes",
                             ATTACH_MAX_SETTINGS, ATTACH_SETTINGS_BYTES);
        entries[count++] = text;
    }
    struct settings settings;
    struct error warning;
    if (!settings_read(&settings, entries, &warning, error))
        return false;
    if (warning.text[0])
        return error_set(error, "%s", warning.text);
    if (settings.graph)
        return error_set(error, "--graph needs every block since the start of the process, or else "
                                "reachable blocks would look leaked" RESTART_REMEDY);
    settings.only[0] = '\0';
    tracer.settings = settings;
    return true;
}

static void find_earlier_copy(void) {
    struct elf_image module;
    for (const struct link_map *map = known_images.heaptap.map->l_prev; map; map = map->l_prev)
        if (elf_image_find((uintptr_t)map->l_ld, &module) &&
            elf_image_find_symbol(&module, "heaptap_api_1"))
            state.earlier_copy = map->l_name;
}

static bool check_process(struct error *error) {
    loaded_modules_run_locked(find_earlier_copy);
    if (state.earlier_copy)
        return error_set(error,
                         "it has loaded another copy of the library, %s; use the heaptap command "
                         "of that version",
                         state.earlier_copy);
    if (tracer.graph_enabled)
        return error_set(error,
                         "it was started with --graph, which cannot be resumed" RESTART_REMEDY);
    if (!sandbox_allows_start())
        return error_set(error, "its seccomp filter denies system calls that tracing needs");
    if ((tracer.pid && tracer.pid != RAW_SYSCALL(getpid)) || !thread_registry_is_complete())
        return error_set(
            error,
            "heaptap could not keep track of its threads after an earlier detach" RESTART_REMEDY);
    return !known_images.is_injected || hook_installation_check(error);
}

/* --- Starting --- */

static uint64_t read_anonymous_bytes(void) {
    char text[16 * 1024];
    read_proc_path(AT_FDCWD, "/proc/thread-self/status", text, sizeof text);
    uint64_t bytes = procfs_parse_size(text, "\nRssAnon:") + procfs_parse_size(text, "\nVmSwap:");
    return bytes ? bytes : PRE_ATTACH_BYTES_UNKNOWN;
}

/* What the constructor does in a preloaded library. */
static void prepare_first_attach(void) {
    tracer.pid = RAW_SYSCALL(getpid);
    glibc_load_thread_layout();
    known_images.initial_thread_pointer = glibc_find_main_thread_pointer();
    thread_create_exit_key();
    fork_register_handlers();
    termination_register_handlers();
}

static bool wait_for_trace(struct error *error) {
    if (!reporter_thread_is_running())
        return error_set(
            error,
            "cannot create a thread in it; check its limit of processes, and its seccomp filter");
    reporter_wait_until_ready();
    if (!reporter_thread_is_running())
        return error_set(error,
                         "its kernel or seccomp filter denies close_range, which needs Linux 5.9");
    if (trace_file_exists())
        return true;
    struct error problem = {"cannot create the trace"};
    diagnostics_take_queued(&problem);
    return error_set(error, "%s; set --output to a directory that the process can write to",
                     problem.text);
}

static void clear_intervals(void *) {
    thread_registry_clear_intervals();
}

/* Hooks are installed only once the trace exists, so that most failures leave none. */
static void start_tracing(void *) {
    struct error *error = &state.error;
    if (!read_settings(error) || !check_process(error))
        return;
    if (!tracer.pid)
        prepare_first_attach();
    detach_reset_modules();
    if (!tracer_start_reporter(read_anonymous_bytes(), error) || !wait_for_trace(error) ||
        (known_images.is_injected && !hook_installation_run(error))) {
        reporter_thread_detach();
        return;
    }
    symbolizer_client_register_fork_handler();
    loaded_modules_run_locked(languages_start);
    loaded_modules_visit(pymalloc_attach);
    reporter_thread_call(clear_intervals, nullptr, 0);
    snapshot_signal_install();
    /* The hooks are permanent, so no new copy of a real function's address appears later. */
    if (known_images.is_injected && !state.has_searched_for_bypasses)
        reporter_thread_post(bypass_detection_run);
    state.has_started = state.has_searched_for_bypasses = true;
}

static enum attach_result attach_with_request(struct attach_request *request) {
    state.request = request;
    state.has_started = false;
    error_set(&state.error, "cannot allocate memory in it: mmap failed");
    private_stack_run(&state.stack, start_tracing, nullptr);
    snprintf(request->text, sizeof request->text, "%s",
             state.has_started ? trace_file_get_path() : state.error.text);
    if (!state.has_started) {
        tracer_stop();
        tracer.is_detached = true;
        return ATTACH_FAILED;
    }
    tracer_restart();
    return ATTACH_STARTED;
}

static enum attach_result describe_refusal(struct attach_request *request) {
    bool has_thread = reporter_thread_is_running();
    int tracer_state = tracer.state;
    request->text[0] = '\0';
    if (tracer_state == TRACER_RUNNING) {
        if (trace_file_exists())
            snprintf(request->text, sizeof request->text, "%s", trace_file_get_path());
        return ATTACH_ALREADY_TRACED;
    }
    if (tracer_state != TRACER_OFF || tracer.is_detached ||
        (has_thread && reporter_thread_is_detaching()))
        return ATTACH_BUSY;
    snprintf(request->text, sizeof request->text, "%s",
             has_thread   ? "its tracing has stopped on an error; run 'heaptap detach' first"
             : tracer.pid ? "its tracing has stopped, and cannot be resumed" RESTART_REMEDY
                          : "its preloaded libheaptap.so was disabled at startup, by HEAPTAP_ONLY "
                            "or an error" RESTART_REMEDY);
    return ATTACH_FAILED;
}

EXPORT attach_entry_point heaptap_attach;

enum attach_result heaptap_attach(struct attach_request *request) {
    if (request->version != ATTACH_PROTOCOL_VERSION)
        return request->result = ATTACH_VERSION_MISMATCH;
    if (thread_state.activity != THREAD_IDLE) /* the thread was interrupted inside a hook */
        return request->result = ATTACH_BUSY;
    if (!atomic_exchange(&tracer.is_detached, false))
        return request->result = describe_refusal(request);
    signals_block();
    struct recursion_guard guard = recursion_guard_enter();
    tracer.state = TRACER_ATTACHING;
    request->result = attach_with_request(request);
    recursion_guard_leave(guard);
    signals_unblock();
    return request->result;
}
