#include "tool/control/remote.h"

#include "shared/core/units.h"
#include "tool/support/procfs.h"
#include "tool/support/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    POLL_INTERVAL_NS = 20 * 1000 * 1000,
    /* A process has no reporter thread for a short time after it starts or calls exec. */
    MAX_SEARCH_POLLS = 25,
    /* The same for a process that is expected to get one, which takes longer on a busy machine. */
    MAX_STARTUP_POLLS = 250,
    /* A debugger or strace stops threads briefly and often, so only a longer stop counts. */
    MAX_STOPPED_POLLS = 25,
    MAX_ATTEMPTS = 3,
    MAX_LISTED_CHILDREN = 16,
};

/* Far larger than any real checkpoint, but rejects an arbitrary length. */
static const uint64_t max_response_bytes = 8ULL << 30;

struct control_client {
    pid_t pid, tid;
    int fd;
    /* Used only in futex calls: the process can truncate the memfd at any time, and a futex call
     * then fails with EFAULT, whereas a load or store would raise SIGBUS. */
    struct control_page *page;
    uint64_t polls_left;
    int stopped_polls;
};

bool remote_parse_pid(const char *text, pid_t *pid, struct error *error) {
    char *end = nullptr;
    long number = strtol(text, &end, 10);
    *pid = (pid_t)number;
    const char *remainder = end + strspn(end, " \t\r\n");
    if (number > 0 && strtol(remainder + (*remainder == ','), nullptr, 10) > 0 &&
        (remainder > end || *end == ','))
        return error_set(error, "'%.200s' lists several process ids; choose one", text);
    return (number > 0 && number <= INT_MAX && !*remainder) ||
           error_set(error, "'%.200s' is not a process id; 'pidof NAME' finds one", text);
}

static void sleep_poll_interval(void) {
    nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL_NS}, nullptr);
}

static int open_in_task(pid_t pid, pid_t tid, const char *name, int flags) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", pid, tid, name);
    return open(path, flags | O_CLOEXEC);
}

/* Returns the control memfd of thread `tid`, or -1 with errno set. It is checked through O_PATH
 * first, because opening an unrelated program's pipe or device could have side effects. */
static int open_control(pid_t pid, pid_t tid) {
    char name[32];
    snprintf(name, sizeof name, "fd/%d", CONTROL_DESCRIPTOR);
    int path_fd = open_in_task(pid, tid, name, O_PATH);
    if (path_fd < 0)
        return -1;
    snprintf(name, sizeof name, "/proc/self/fd/%d", path_fd);
    char target[sizeof "/memfd:"] = "";
    struct stat status;
    bool is_memfd = readlink(name, target, sizeof target - 1) > 0 &&
                    strcmp(target, "/memfd:") == 0 && fstat(path_fd, &status) == 0 &&
                    S_ISREG(status.st_mode) && status.st_size >= CONTROL_BYTES;
    int fd = is_memfd ? open(name, O_RDWR | O_CLOEXEC) : -1;
    int error_number = is_memfd && fd < 0 ? errno : ENOENT;
    close(path_fd);
    uint64_t magic = 0;
    if (fd >= 0 && pread(fd, &magic, sizeof magic, 0) > 0 && magic == CONTROL_MAGIC)
        return fd;
    if (fd >= 0)
        close(fd);
    errno = error_number;
    return -1;
}

/* Returns the child of `pid` if that is a `heaptap run`, else 0. */
static pid_t find_wrapped_program(pid_t pid) {
    if (strcmp(procfs_read_status(pid, pid).name, "heaptap") != 0)
        return 0;
    pid_list children = procfs_list_children(pid);
    pid_t child = children.count ? children.items[0] : 0;
    array_free(&children);
    return child;
}

static bool has_library(pid_t pid) {
    return procfs_has_record(pid, "maps", '\n', "/libheaptap.so");
}

void remote_print_traced_children(pid_t pid) {
    pid_list children = procfs_list_children(pid);
    char pids[256] = "";
    size_t count = 0;
    for (size_t i = 0; i < children.count; i++)
        if (remote_is_traced(children.items[i]) && count++ < MAX_LISTED_CHILDREN)
            snprintf(pids + strlen(pids), sizeof pids - strlen(pids), " %d", children.items[i]);
    array_free(&children);
    if (count)
        print_notice("this covers only process %d; add --children, or query its traced children "
                     "by pid:%s%s",
                     pid, pids, count > MAX_LISTED_CHILDREN ? " ..." : "");
}

bool remote_is_traced(pid_t pid) {
    pid_list threads = procfs_list_threads(pid);
    bool found = false;
    for (size_t i = 0; !found && i < threads.count; i++)
        found = threads.items[i] != pid &&
                strcmp(procfs_read_status(pid, threads.items[i]).name, CONTROL_THREAD_NAME) == 0;
    array_free(&threads);
    return found;
}

pid_list remote_list_traced_tree(pid_t pid) {
    pid_list tree = procfs_list_tree(pid);
    size_t traced_count = 0;
    for (size_t i = 0; i < tree.count; i++)
        if (remote_is_traced(tree.items[i]))
            tree.items[traced_count++] = tree.items[i];
    tree.count = traced_count ? traced_count : 1;
    return tree;
}

enum search_result { SEARCH_FOUND, SEARCH_NO_PROCESS, SEARCH_NO_REPORTER, SEARCH_FORBIDDEN };

static enum search_result search_threads(struct control_client *client) {
    enum search_result result = SEARCH_NO_PROCESS;
    pid_list threads = procfs_list_threads(client->pid);
    for (size_t i = 0; result != SEARCH_FOUND && i < threads.count; i++) {
        client->tid = threads.items[i];
        struct task_status status = procfs_read_status(client->pid, client->tid);
        if (!task_is_alive(status))
            continue;
        if (result == SEARCH_NO_PROCESS)
            result = SEARCH_NO_REPORTER;
        if (strcmp(status.name, CONTROL_THREAD_NAME) != 0)
            continue;
        client->fd = open_control(client->pid, client->tid);
        if (client->fd >= 0)
            result = SEARCH_FOUND;
        else if (errno == EACCES || errno == EPERM)
            result = SEARCH_FORBIDDEN;
    }
    array_free(&threads);
    return result;
}

static enum remote_status find_reporter(struct control_client *client, struct error *error) {
    enum search_result result = search_threads(client);
    int max_polls = MAX_SEARCH_POLLS;
    for (int i = 0; result != SEARCH_FOUND && result != SEARCH_NO_PROCESS && i < max_polls; i++) {
        pid_t program = find_wrapped_program(client->pid);
        if (result == SEARCH_NO_REPORTER && (program || remote_is_traced(client->pid)))
            max_polls = MAX_STARTUP_POLLS;
        if (program)
            client->pid = program;
        else
            sleep_poll_interval();
        result = search_threads(client);
    }
    pid_t pid = client->pid;
    struct task_status status = procfs_read_status(pid, pid);
    if (result == SEARCH_FOUND)
        return REMOTE_OK;
    if (result == SEARCH_NO_PROCESS) {
        error_set(error, "no process %d is running", pid);
        return REMOTE_EXITED;
    }
    if (result == SEARCH_FORBIDDEN)
        error_set(error,
                  "no permission to access process %d (%s); run this as its user, or with sudo if "
                  "it has changed user",
                  pid, status.name);
    else if (has_library(pid))
        error_set(error,
                  "process %d (%s) has loaded libheaptap.so but is not being traced; unless it "
                  "was detached, see its stderr for the reason, and check HEAPTAP_ONLY",
                  pid, status.name);
    else
        error_set(error,
                  "process %d (%s) is not traced; start it with 'heaptap run', or use "
                  "'heaptap attach %d'",
                  pid, status.name, pid);
    return REMOTE_FAILED;
}

/* Called after each poll. Returns REMOTE_OK if the caller should keep waiting. */
static enum remote_status check_process_state(struct control_client *client, struct error *error) {
    struct task_status task = procfs_read_status(client->pid, client->tid);
    if (!task_is_alive(task)) {
        error_set(error, "process %d exited before it responded", client->pid);
        return REMOTE_EXITED;
    }
    client->stopped_polls = strchr("Tt", task.state) ? client->stopped_polls + 1 : 0;
    if (client->stopped_polls >= MAX_STOPPED_POLLS) {
        error_set(error, "process %d is stopped; %s", client->pid,
                  task.state == 'T' ? "continue it with kill -CONT" : "a debugger is attached");
        return REMOTE_STOPPED;
    }
    if (client->polls_left == 0) {
        error_set(error,
                  "timed out waiting for process %d; it may be frozen or blocked on disk I/O",
                  client->pid);
        return REMOTE_FAILED;
    }
    client->polls_left--;
    return REMOTE_OK;
}

/* Waits for other clients to finish. Sends no request to a stopped process, which would take the
 * snapshot after we have exited. */
static enum remote_status lock_control_page(struct control_client *client, struct error *error) {
    for (;; sleep_poll_interval()) {
        enum remote_status status = check_process_state(client, error);
        if (status != REMOTE_OK ||
            (!client->stopped_polls && flock(client->fd, LOCK_EX | LOCK_NB) == 0))
            return status;
    }
}

/* Applies `operation` to `word` atomically, and wakes its waiters. */
static bool update_word(void *word, int operation, int operand) {
    return syscall(SYS_futex, word, FUTEX_WAKE_OP, INT_MAX, nullptr, word,
                   FUTEX_OP(operation, operand, FUTEX_OP_CMP_EQ, 0)) >= 0;
}

static bool read_word(const struct control_client *client, off_t offset, uint32_t *value) {
    return pread(client->fd, value, sizeof *value, offset) == sizeof *value;
}

static enum remote_status submit_and_wait(struct control_client *client, enum control_kind kind,
                                          struct error *error) {
    struct control_page *page = client->page;
    uint32_t request_sequence, response_sequence;
    bool sent =
        update_word(&page->kind, FUTEX_OP_SET, kind) &&
        update_word(&page->request_sequence, FUTEX_OP_ADD, 1) &&
        read_word(client, offsetof(struct control_page, request_sequence), &request_sequence) &&
        update_word(&page->wake_sequence, FUTEX_OP_ADD, 1);
    enum remote_status status = REMOTE_OK;
    while (sent && read_word(client, offsetof(struct control_page, response_sequence),
                             &response_sequence)) {
        /* A response is valid even if the process exited right after writing it. */
        if (response_sequence == request_sequence)
            return REMOTE_OK;
        if (status != REMOTE_OK)
            return status;
        syscall(SYS_futex, &page->response_sequence, FUTEX_WAIT, response_sequence,
                &(struct timespec){.tv_nsec = POLL_INTERVAL_NS}, nullptr, 0);
        status = check_process_state(client, error);
    }
    error_set(error, "cannot access the control page of process %d: its memfd was truncated",
              client->pid);
    return REMOTE_FAILED;
}

bool remote_copy_range(int source_fd, off_t offset, uint64_t length, int target_fd) {
    for (ssize_t copied; length > 0; length -= (uint64_t)copied) {
        errno = ENODATA;
        if ((copied = sendfile(target_fd, source_fd, &offset, length)) <= 0)
            return false;
    }
    return true;
}

static bool read_response(const struct control_client *client, enum control_kind kind,
                          struct remote_response *response, struct error *error) {
    /* Work on a copy, since the process can modify the page between a check and a use. */
    struct control_page page;
    if (pread(client->fd, &page, sizeof page, 0) != sizeof page)
        page.result = 0;
    page.text[sizeof page.text - 1] = '\0';
    if (page.result == CONTROL_FAILED)
        return error_set(error, "%s", page.text);
    if (page.result == CONTROL_IN_MEMFD ? page.length == 0 || page.length > max_response_bytes
                                        : page.result != CONTROL_IN_FILE || kind == CONTROL_PEEK)
        return error_set(error,
                         "invalid control response (result=%u, length=%llu); libheaptap.so and "
                         "heaptap may differ in version",
                         page.result, (unsigned long long)page.length);
    memcpy(response->path, page.text, sizeof response->path);
    if (page.result == CONTROL_IN_FILE)
        return true;
    response->trace_fd = memfd_create("heaptap-response", MFD_CLOEXEC);
    return (response->trace_fd >= 0 &&
            remote_copy_range(client->fd, CONTROL_BYTES, page.length, response->trace_fd) &&
            ftruncate(client->fd, CONTROL_BYTES) == 0) ||
           error_set(error, "cannot read the control response of %s: %s",
                     format_size((double)page.length).text, strerror(errno));
}

static enum remote_status perform_request(struct control_client *client, enum control_kind kind,
                                          struct remote_response *response, struct error *error) {
    client->page = mmap(nullptr, CONTROL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, client->fd, 0);
    if (client->page == MAP_FAILED) {
        error_set(error, "cannot map the control page of process %d: %s", client->pid,
                  strerror(errno));
        return REMOTE_FAILED;
    }
    response->root_fd = open_in_task(client->pid, client->tid, "root", O_PATH | O_DIRECTORY);
    enum remote_status status = lock_control_page(client, error);
    if (status == REMOTE_OK)
        status = submit_and_wait(client, kind, error);
    if (status == REMOTE_OK && !read_response(client, kind, response, error)) {
        error_wrap(error, "process %d", client->pid);
        status = REMOTE_FAILED;
    }
    munmap(client->page, CONTROL_BYTES);
    if (status != REMOTE_OK)
        remote_response_close(response);
    return status;
}

enum remote_status remote_send_request(pid_t *pid, enum control_kind kind, uint64_t timeout_ns,
                                       struct remote_response *response, struct error *error) {
    *response = (struct remote_response){.trace_fd = -1, .root_fd = -1};
    struct control_client client = {.pid = *pid, .polls_left = timeout_ns / POLL_INTERVAL_NS + 2};
    /* Retry, because exec also ends the reporter thread, and the new image starts another. */
    enum remote_status status = REMOTE_EXITED;
    for (int attempt = 0; status == REMOTE_EXITED && attempt < MAX_ATTEMPTS; attempt++) {
        struct error search_error;
        status = find_reporter(&client, &search_error);
        if (status != REMOTE_OK) {
            if (attempt == 0 || status != REMOTE_EXITED)
                *error = search_error;
            break;
        }
        status = perform_request(&client, kind, response, error);
        close(client.fd);
    }
    *pid = client.pid;
    return status;
}

void remote_response_close(struct remote_response *response) {
    if (response->trace_fd >= 0)
        close(response->trace_fd);
    if (response->root_fd >= 0)
        close(response->root_fd);
    response->trace_fd = response->root_fd = -1;
}
