/* `heaptap attach`: starts tracing a running process, and optionally detaches after a while. */
#include "shared/core/units.h"
#include "tool/attach/injector.h"
#include "tool/attach/trace_location.h"
#include "tool/cli/commands/detach.h"
#include "tool/cli/commands/symbolize.h"
#include "tool/cli/framework/loaded_profile.h"
#include "tool/cli/framework/setting_options.h"
#include "tool/control/response_file.h"
#include "tool/launcher/library.h"
#include "tool/support/clock.h"
#include "tool/support/paths.h"
#include "tool/support/terminal.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

constexpr uint64_t EXIT_POLL_INTERVAL_NS = 50'000'000;

static bool refuse_traced_process(pid_t pid, struct error *error) {
    return error_set(
        error, "it is already traced; use 'heaptap snapshot %d', or 'heaptap detach %d' first", pid,
        pid);
}

/* The request is zeroed, so the list is terminated. */
static bool copy_settings(struct attach_request *request, struct error *error) {
    size_t length = 0;
    for (size_t i = 0; i < setting_count; i++) {
        const char *variable = setting_table[i].variable, *value = getenv(variable);
        size_t capacity = sizeof request->settings - length;
        if (value)
            length +=
                (size_t)snprintf(request->settings + length, capacity, "%s=%s", variable, value) +
                1;
        if (length >= sizeof request->settings)
            return error_set(error, "the settings exceed %zu bytes", sizeof request->settings);
    }
    return true;
}

static bool check_response(pid_t pid, struct attach_request *request, struct error *error) {
    request->text[sizeof request->text - 1] = '\0';
    if (request->result == ATTACH_STARTED && *request->text == '/')
        return true;
    if (request->result == ATTACH_ALREADY_TRACED)
        return refuse_traced_process(pid, error);
    if (request->result == ATTACH_FAILED)
        return error_set(error, "%s", request->text);
    return error_set(error, "it has loaded another version of libheaptap.so; use that version of "
                            "heaptap, or restart the program");
}

static bool start_tracing(struct injection *injection, struct error *error) {
    pid_t pid = injection->pid;
    if (!injector_check_process(pid, error))
        return false;
    if (remote_is_traced(pid))
        return refuse_traced_process(pid, error);
    const char *output = getenv("HEAPTAP_OUTPUT");
    char *setting = trace_location_choose(pid, output && *output ? output : nullptr, error);
    if (!setting)
        return false;
    setenv("HEAPTAP_OUTPUT", setting, 1);
    memory_free(setting);
    char *library_path = library_find(error);
    injection->library_path = library_path;
    bool succeeded = library_path && copy_settings(&injection->request, error) &&
                     injector_run(injection, error) &&
                     check_response(pid, &injection->request, error);
    memory_free(library_path);
    return succeeded;
}

static void print_open_trace(pid_t pid, const char *path) {
    pid_t tid = procfs_find_live_thread(pid);
    char *local_path = response_file_is_from_container(tid) && !procfs_sees_same_file(tid, path)
                           ? string_format("/proc/%d/root%s", tid, path)
                           : string_format("%s", path);
    response_file_print_path(local_path);
    memory_free(local_path);
    print_notice("tracing process %d; 'heaptap top %d' watches it, and 'heaptap detach %d' stops",
                 pid, pid, pid);
}

/* Also returns when one of the blocked `signals` arrives. Returns false as soon as the process has
 * exited or called exec: its former memory file is then empty, instead of failing at address 0. */
static bool wait_for_duration(pid_t pid, uint64_t duration_ns, const sigset_t *signals) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/mem", procfs_find_live_thread(pid));
    int memory_fd = open(path, O_RDONLY | O_CLOEXEC);
    bool is_running = remote_is_traced(pid);
    uint64_t start_ns = clock_read_ns();
    for (uint64_t elapsed_ns = 0; is_running && elapsed_ns < duration_ns;
         elapsed_ns = clock_read_ns() - start_ns) {
        uint64_t remaining_ns = duration_ns - elapsed_ns;
        struct timespec timeout = {
            .tv_nsec = remaining_ns < EXIT_POLL_INTERVAL_NS ? remaining_ns : EXIT_POLL_INTERVAL_NS};
        if (sigtimedwait(signals, nullptr, &timeout) > 0)
            break;
        is_running = pread(memory_fd, &(char){}, 1, 0) != 0;
    }
    if (memory_fd >= 0)
        close(memory_fd);
    return is_running;
}

/* For a process that has exited or called exec. `trace` has its path and former root directory. */
static bool collect_ended_trace(struct invocation *invocation, const struct remote_response *trace,
                                path_list *paths, struct error *error) {
    if (response_file_is_stream(trace))
        return true;
    struct resolver *resolver = invocation_get_input_options(invocation).resolver;
    char *path = response_file_locate(trace, nullptr, error);
    if (!path)
        return false;
    array_push(paths, path);
    if (!symbolize_file(path, resolver, error))
        print_notice("%s", error->text);
    return true;
}

static bool trace_for_duration(struct invocation *invocation, const struct injection *injection,
                               uint64_t duration_ns, const sigset_t *signals,
                               const pid_list *traced_earlier, struct error *error) {
    pid_t pid = injection->pid;
    struct remote_response trace = {-1, procfs_open_root(procfs_find_live_thread(pid))};
    snprintf(trace.path, sizeof trace.path, "%s", injection->request.text);
    print_notice("tracing process %d for %s; Ctrl-C ends earlier", pid,
                 format_duration(duration_ns).text);
    bool is_running = wait_for_duration(pid, duration_ns, signals);

    path_list paths = {};
    enum remote_status status = is_running && remote_is_traced(pid)
                                    ? detach_process(invocation, pid, &paths, error)
                                    : REMOTE_EXITED;
    bool succeeded =
        status == REMOTE_OK ||
        (status == REMOTE_EXITED && collect_ended_trace(invocation, &trace, &paths, error));
    remote_response_close(&trace);
    if (!detach_descendants(invocation, pid, traced_earlier, &paths) && succeeded)
        succeeded = error_set(error, "some descendants of process %d are still traced", pid);
    sigprocmask(SIG_UNBLOCK, signals, nullptr);
    if (paths.count)
        invocation_print_summary(invocation, paths.items, paths.count);
    detach_print_paths(&paths);
    return succeeded;
}

static bool parse_time_option(const struct invocation *invocation, const char *name,
                              const char *initial, uint64_t *time_ns, struct error *error) {
    const char *value = invocation_get_value(invocation, name);
    return parse_duration(value ? value : initial, time_ns, error) ||
           error_wrap(error, "--%s", name);
}

static bool run_attach(struct invocation *invocation, struct error *error) {
    struct injection injection = {.request.version = ATTACH_PROTOCOL_VERSION};
    uint64_t duration_ns;
    struct settings settings;
    if (!parse_time_option(invocation, "timeout", "5s", &injection.timeout_ns, error) ||
        !parse_time_option(invocation, "duration", "0", &duration_ns, error) ||
        !invocation_read_settings(invocation, &settings, error) ||
        !remote_parse_pid(invocation->operands[0], &injection.pid, error))
        return false;
    if (settings.graph)
        return error_set(error, "--graph needs every block since the process started; restart the "
                                "program with 'heaptap run --graph'");
    pid_t pid = injection.pid;
    bool has_duration = invocation_get_value(invocation, "duration");
    pid_list traced_earlier = has_duration ? remote_list_traced_tree(pid) : (pid_list){};
    /* With --duration, these end the wait, so that the process is not left traced. */
    sigset_t signals;
    sigemptyset(&signals);
    if (has_duration) {
        sigaddset(&signals, SIGINT);
        sigaddset(&signals, SIGTERM);
        sigaddset(&signals, SIGHUP);
    }
    sigprocmask(SIG_BLOCK, &signals, nullptr);

    struct task_status status = procfs_read_status(pid, pid);
    bool succeeded = start_tracing(&injection, error);
    if (!succeeded && *status.name)
        error_wrap(error, "cannot attach to process %d (%s)", pid, status.name);
    else if (!succeeded)
        error_wrap(error, "cannot attach to process %d", pid);
    else if (has_duration)
        succeeded = trace_for_duration(invocation, &injection, duration_ns, &signals,
                                       &traced_earlier, error);
    else
        print_open_trace(pid, injection.request.text);
    array_free(&traced_earlier);
    return succeeded;
}

static const struct command attach = {
    .name = "attach",
    .order = 15,
    .operands = "PID",
    .summary = "Start tracing a running process, and print the trace's path",
    .description =
        "Loads the library into a process that was not started under heaptap, prints the path of "
        "its trace, and returns. snapshot and top then work as usual, until heaptap detach. Memory "
        "that was allocated earlier is not seen.\n"
        "One thread is paused for a few milliseconds, at a point where that is safe; the others "
        "keep "
        "running. It needs the permission to use ptrace on the process.\n"
        "The process writes the trace itself: by default in the current directory, or in its /tmp "
        "if it cannot write there.",
    .examples = {"heaptap attach 4242", "heaptap attach --duration 5m --rate 16K 4242",
                 "sudo heaptap attach -o /var/tmp/ \"$(pidof redis-server)\""},
    .options = {{"duration", 0, "TIME",
                 "Wait this long or for Ctrl-C, detach, and print a summary"},
                {"timeout", 0, "TIME", "Maximum time to wait for a safe point (default 5s)"}},
    .groups = OPTIONS_SETTINGS | OPTIONS_SYMBOLS,
    .run = run_attach,
};
REGISTER(command, attach);
