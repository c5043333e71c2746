#include "live/thread/process_monitor.h"

#include "live/session/session.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/threads/credentials.h"
#include "runtime/threads/helper_thread.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAMES_PER_CALL = 4 };

static int status_fd = -1, stat_fd = -1;
static char text[16 * 1024];
static struct credentials last_credentials;
static bool has_polled;
static uint64_t unknown_filter_count;
static size_t next_name_index; /* in decoder.threads */

void process_monitor_open(void) {
    status_fd = (int)RAW_SYSCALL(openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC);
    stat_fd = (int)RAW_SYSCALL(openat, AT_FDCWD, "/proc/self/stat", O_RDONLY | O_CLOEXEC);
}

void process_monitor_reset(void) {
    has_polled = false;
}

static const char *find_field(const char *label) {
    const char *line = strstr(text, label);
    return line ? line + strlen(label) : "";
}

static uint64_t parse_number(const char *label, int base) {
    return strtoull(find_field(label), nullptr, base);
}

/* The next line starts with a letter, and so ends the list. */
static uint32_t parse_ids(const char *label, uint32_t *ids, uint32_t limit) {
    const char *cursor = find_field(label);
    uint32_t count = 0;
    for (char *end; count < limit; cursor = end) {
        uint32_t id = (uint32_t)strtoul(cursor, &end, 10);
        if (end == cursor)
            break;
        ids[count++] = id;
    }
    return count;
}

static bool apply_main_thread_credentials(void) {
    static struct credentials credentials;
    memset(&credentials, 0, sizeof credentials);
    parse_ids("\nUid:", credentials.users, 3);
    parse_ids("\nGid:", credentials.groups, 3);
    credentials.supplementary_count =
        parse_ids("\nGroups:", credentials.supplementary_groups, SUPPLEMENTARY_GROUP_LIMIT);
    credentials.effective = parse_number("\nCapEff:", 16);
    credentials.permitted = parse_number("\nCapPrm:", 16);
    credentials.inheritable = parse_number("\nCapInh:", 16);
    bool changed = has_polled && !credentials_are_equal(&credentials, &last_credentials);
    last_credentials = credentials;
    if (!changed || credentials.supplementary_count == SUPPLEMENTARY_GROUP_LIMIT)
        return true;
    helper_threads_set_credentials(&credentials);
    return credentials_apply(&credentials);
}

static void detect_unknown_filters(void) {
    uint64_t installed_count = parse_number("\nSeccomp_filters:", 10);
    uint64_t known_count = seccomp_get_filter_count();
    if (installed_count <= known_count + unknown_filter_count)
        return;
    unknown_filter_count = installed_count - known_count;
    seccomp_restrict_policy(has_polled ? SYSCALL_POLICY_OPEN_RESOURCES : SYSCALL_POLICY_COMMON);
}

/* The status of a main thread that has exited has no memory. */
static struct memory_status read_memory_status(bool main_thread_exited) {
    if (main_thread_exited)
        read_proc_path(AT_FDCWD, "/proc/thread-self/status", text, sizeof text);
    return (struct memory_status){procfs_parse_size(text, "\nVmHWM:"),
                                  procfs_parse_size(text, "\nRssShmem:"),
                                  procfs_parse_size(text, "\nVmSwap:")};
}

struct process_status process_monitor_poll(void) {
    struct process_status status = {};
    uint64_t count_token = helper_threads_begin_count();
    if (!read_proc_file(status_fd, text, sizeof text) || !*find_field("\nCapEff:"))
        return status;
    status.main_thread_exited = *find_field("\nState:\t") == 'Z';
    status.thread_count = (unsigned)parse_number("\nThreads:", 10);
    /* A helper thread that may still run the exit handlers counts as an application thread. */
    if (!status.main_thread_exited || !helper_threads_may_call_exit(count_token))
        status.thread_count -= helper_threads_end_count(count_token);
    detect_unknown_filters();
    status.credentials_mismatch = !status.main_thread_exited && !apply_main_thread_credentials();
    has_polled = true;
    status.memory = read_memory_status(status.main_thread_exited);
    return status;
}

int process_monitor_get_exit_status(void) {
    read_proc_file(stat_fd, text, sizeof text);
    const char *last_field = strrchr(text, ' ');
    return last_field ? (int)strtol(last_field, nullptr, 10) : 0;
}

struct thread_name {
    size_t index; /* in decoder.threads, which may change between calls of session_run */
    uint32_t tid; /* 0 if the thread has no name to update */
    bool exists;
    char name[THREAD_NAME_BYTES + 1];
};

static struct thread_decoder *find_thread(size_t index) {
    return index < session.decoder.threads.count ? session.decoder.threads.items[index] : nullptr;
}

static void read_tid(void *argument) {
    struct thread_name *thread_name = argument;
    const struct thread_decoder *thread = find_thread(thread_name->index);
    thread_name->exists = thread != nullptr;
    thread_name->tid = thread && thread->thread && !thread->has_ended ? thread->tid : 0;
}

static void rename_thread(void *argument) {
    const struct thread_name *thread_name = argument;
    struct thread_decoder *thread = find_thread(thread_name->index);
    if (thread && thread->thread && thread->tid == thread_name->tid)
        decoder_rename_thread(thread, thread_name->name);
}

/* Another thread can set a name, through /proc, so no hook on the thread itself would see it.
 * Returns false if there is no thread at `index`. */
static bool update_thread_name(size_t index, enum session_drain drain) {
    struct thread_name thread_name = {index};
    session_run(read_tid, &thread_name, drain, NO_TIMEOUT);
    char path[48];
    snprintf(path, sizeof path, "/proc/self/task/%u/comm", thread_name.tid);
    if (!thread_name.tid ||
        !read_proc_path(AT_FDCWD, path, thread_name.name, sizeof thread_name.name))
        return thread_name.exists;
    char *newline = strrchr(thread_name.name, '\n');
    if (newline)
        *newline = '\0';
    return session_run(rename_thread, &thread_name, SESSION_NO_DRAIN, NO_TIMEOUT);
}

void process_monitor_update_thread_names(bool all_threads) {
    size_t index = all_threads ? 0 : next_name_index;
    size_t end = all_threads ? SIZE_MAX : index + NAMES_PER_CALL;
    while (index < end &&
           update_thread_name(index, all_threads && index == 0 ? SESSION_DRAIN : SESSION_NO_DRAIN))
        index++;
    next_name_index = index == end ? index : 0;
}
