/* `heaptap detach`: stops tracing a running process, through its control page. */
#include "tool/cli/commands/detach.h"

#include "tool/cli/commands/symbolize.h"
#include "tool/control/response_file.h"
#include "tool/support/terminal.h"

#include <string.h>
#include <time.h>

constexpr uint64_t RESPONSE_TIMEOUT_NS = 120'000'000'000;
enum { EXIT_POLL_INTERVAL_NS = 500 * 1000, MAX_EXIT_POLLS = 20000 };

/* The reporter thread exits just after it has responded. */
static void wait_for_reporter_exit(pid_t pid) {
    for (int i = 0; i < MAX_EXIT_POLLS && remote_is_traced(pid); i++)
        nanosleep(&(struct timespec){.tv_nsec = EXIT_POLL_INTERVAL_NS}, nullptr);
}

enum remote_status detach_process(struct invocation *invocation, pid_t pid, path_list *paths,
                                  struct error *error) {
    struct remote_response response;
    enum remote_status status =
        remote_send_request(&pid, CONTROL_DETACH, RESPONSE_TIMEOUT_NS, &response, error);
    if (status != REMOTE_OK)
        return status;
    wait_for_reporter_exit(pid);
    if (response_file_is_stream(&response)) {
        remote_response_close(&response);
        return REMOTE_OK;
    }
    char *path = response_file_locate(&response, nullptr, error);
    remote_response_close(&response);
    if (!path) {
        error_wrap(error, "process %d is detached", pid);
        return REMOTE_FAILED;
    }
    symbolize_process_file(path, strcmp(path, response.path) != 0, pid,
                           invocation_get_input_options(invocation).resolver);
    array_push(paths, path);
    return REMOTE_OK;
}

/* Parents come first, so that they cannot fork more traced children. */
bool detach_descendants(struct invocation *invocation, pid_t pid, const pid_list *excluded,
                        path_list *paths) {
    pid_list tree = procfs_list_tree(pid);
    bool succeeded = true;
    for (size_t i = 1; i < tree.count; i++) {
        struct error error;
        if (pid_list_contains(excluded, tree.items[i]) || !remote_is_traced(tree.items[i]))
            continue;
        enum remote_status status = detach_process(invocation, tree.items[i], paths, &error);
        if (status != REMOTE_OK && status != REMOTE_EXITED) {
            print_notice("%s", error.text);
            succeeded = false;
        }
    }
    array_free(&tree);
    return succeeded;
}

void detach_print_paths(path_list *paths) {
    for (size_t i = 0; i < paths->count; i++)
        response_file_print_path(paths->items[i]);
    if (paths->count)
        print_next_command("Next", "heaptap report", paths->items[0]);
    for (size_t i = 0; i < paths->count; i++)
        memory_free(paths->items[i]);
    array_free(paths);
}

static bool run_detach(struct invocation *invocation, struct error *error) {
    pid_t pid;
    if (!remote_parse_pid(invocation->operands[0], &pid, error))
        return false;
    bool with_children = invocation_get_value(invocation, "children"), succeeded = true;
    pid_list traced = with_children ? remote_list_traced_tree(pid) : (pid_list){};
    path_list paths = {};
    if (!with_children || traced.items[0] == pid)
        succeeded = detach_process(invocation, pid, &paths, error) == REMOTE_OK;
    array_free(&traced);
    if (succeeded && !with_children)
        remote_print_traced_children(pid);
    if (succeeded && with_children && !detach_descendants(invocation, pid, &(pid_list){}, &paths))
        succeeded = error_set(error, "some descendants of process %d are still traced", pid);
    detach_print_paths(&paths);
    return succeeded;
}

static const struct command detach = {
    .name = "detach",
    .order = 16,
    .operands = "PID",
    .summary = "Stop tracing a running process, and print the trace's path",
    .description = "Stops all sampling and heaptap's thread in a traced process, completes its "
                   "trace, embeds symbols in it, and prints its path. No thread is stopped. The "
                   "library stays loaded, and heaptap attach starts a new trace.\n"
                   "If the process has its own mount namespace or root directory, the trace is "
                   "copied to the current directory.",
    .examples = {"heaptap report \"$(heaptap detach 4242)\"", "heaptap detach --children 4242"},
    .options = {{"children", 0, nullptr, "Also detach from all traced descendants"}},
    .groups = OPTIONS_SYMBOLS,
    .run = run_detach,
};
REGISTER(command, detach);
