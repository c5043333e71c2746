/* `heaptap snapshot`: requests a snapshot from a running process, and prints a path to it that is
 * readable in our mount namespace. */
#include "shared/core/units.h"
#include "tool/cli/commands/symbolize.h"
#include "tool/cli/framework/command.h"
#include "tool/control/response_file.h"
#include "tool/support/paths.h"
#include "tool/support/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct snapshot_request {
    struct invocation *invocation;
    uint64_t timeout_ns;
    pid_t pid;
    const char *directory; /* receives a copy of the snapshot; may be NULL */
    enum remote_status status;
};

/* Returns the snapshot's path, which the caller frees, or NULL. */
static char *take_snapshot(struct snapshot_request *request, struct error *error) {
    struct remote_response response;
    request->status =
        remote_send_request(&request->pid, CONTROL_SNAPSHOT, request->timeout_ns, &response, error);
    if (request->status != REMOTE_OK)
        return nullptr;
    char *path = response_file_locate(&response, request->directory, error);
    remote_response_close(&response);
    if (path && response_file_is_from_container(request->pid))
        symbolize_process_file(path, strcmp(path, response.path) != 0, request->pid,
                               invocation_get_input_options(request->invocation).resolver);
    return path;
}

/* An empty trace makes every reader of `directory` report a gap, so that no gate passes on it. */
static bool create_placeholder(const char *directory, pid_t pid, struct error *error) {
    char *path = string_format("%s/no-response.%d.htap", directory, pid);
    int descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (descriptor < 0)
        error_set(error, "cannot create %s: %s", path, strerror(errno));
    else
        close(descriptor);
    memory_free(path);
    return descriptor >= 0;
}

static char *create_tree_directory(pid_t pid, struct error *error) {
    for (unsigned number = 1;; number++) {
        char name[64];
        snprintf(name, sizeof name, "heaptap.%d.tree-%u", pid, number);
        if (mkdir(name, 0700) == 0)
            return path_make_absolute(name);
        if (errno != EEXIST) {
            error_set(error, "cannot create the directory %s: %s; run this in a writable directory",
                      name, strerror(errno));
            return nullptr;
        }
    }
}

/* Returns the path of a new directory with a snapshot of each process, or NULL. */
static char *take_tree_snapshot(struct snapshot_request request, struct error *error) {
    char *directory = create_tree_directory(request.pid, error);
    if (!directory)
        return nullptr;
    request.directory = directory;
    pid_list pids = remote_list_traced_tree(request.pid), failed_pids = {};
    bool succeeded = false;
    for (size_t i = 0; i < pids.count; i++) {
        request.pid = pids.items[i];
        char *path = take_snapshot(&request, error);
        succeeded |= path != nullptr;
        if (!path && request.status != REMOTE_EXITED && pids.count > 1) {
            print_notice("%s", error->text);
            array_push(&failed_pids, request.pid);
        }
        memory_free(path);
    }
    if (!succeeded && failed_pids.count > 0)
        error_set(error, "none of the %zu traced processes gave a snapshot", pids.count);
    for (size_t i = 0; succeeded && i < failed_pids.count; i++)
        succeeded = create_placeholder(directory, failed_pids.items[i], error);
    array_free(&pids);
    array_free(&failed_pids);
    if (succeeded)
        return directory;
    rmdir(directory);
    memory_free(directory);
    return nullptr;
}

static bool run_snapshot(struct invocation *invocation, struct error *error) {
    const char *timeout = invocation_get_value(invocation, "timeout");
    struct snapshot_request request = {invocation};
    if (!parse_duration(timeout ? timeout : "2m", &request.timeout_ns, error))
        return error_wrap(error, "--timeout");
    if (!remote_parse_pid(invocation->operands[0], &request.pid, error))
        return false;
    bool with_children = invocation_get_value(invocation, "children");
    char *path =
        with_children ? take_tree_snapshot(request, error) : take_snapshot(&request, error);
    if (!path)
        return false;
    response_file_print_path(path);
    if (!with_children)
        remote_print_traced_children(request.pid);
    print_next_command("Next", "heaptap report", path);
    memory_free(path);
    return true;
}

static const struct command snapshot = {
    .name = "snapshot",
    .order = 20,
    .operands = "PID",
    .summary = "Take a snapshot of a running process, and print its path",
    .description =
        "Requests a snapshot from a traced process, waits for it, and prints its path. No signal "
        "is sent, so no system call is interrupted and an untraced process is not affected. PID "
        "may also be that of the heaptap run that started the program.\n"
        "The snapshot is written beside the trace. If the process cannot create files, or has its "
        "own mount namespace or root directory, the snapshot is saved in the current directory.\n"
        "With --children, it prints a new directory in the current one, with a snapshot of PID and "
        "of each traced descendant. Every command reads that directory as a whole.",
    .examples = {"heaptap snapshot 4242", "heaptap report \"$(heaptap snapshot 4242)\"",
                 "heaptap snapshot --children 4242"},
    .options = {{"children", 0, nullptr, "Include all traced descendants, and print a directory"},
                {"timeout", 0, "TIME", "Maximum time to wait for each process (default 2m)"}},
    .run = run_snapshot,
};
REGISTER(command, snapshot);
