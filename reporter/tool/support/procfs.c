#include "tool/support/procfs.h"

#include "tool/support/paths.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PROC_PATH_BYTES = 64 };

bool pid_list_contains(const pid_list *pids, pid_t pid) {
    for (size_t i = 0; i < pids->count; i++)
        if (pids->items[i] == pid)
            return true;
    return false;
}

static pid_list list_numeric_entries(const char *path) {
    pid_list numbers = {};
    DIR *directory = opendir(path);
    if (!directory)
        return numbers;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        pid_t number = (pid_t)strtol(entry->d_name, nullptr, 10);
        if (number > 0)
            array_push(&numbers, number);
    }
    closedir(directory);
    return numbers;
}

pid_list procfs_list_processes(void) {
    return list_numeric_entries("/proc");
}

pid_list procfs_list_children(pid_t pid) {
    pid_list pids = procfs_list_processes();
    size_t child_count = 0;
    for (size_t i = 0; i < pids.count; i++)
        if (procfs_read_status(pids.items[i], pids.items[i]).parent == pid)
            pids.items[child_count++] = pids.items[i];
    pids.count = child_count;
    return pids;
}

pid_list procfs_list_tree(pid_t pid) {
    pid_list pids = procfs_list_processes(), parents = {}, tree = {};
    for (size_t i = 0; i < pids.count; i++)
        array_push(&parents, procfs_read_status(pids.items[i], pids.items[i]).parent);
    array_push(&tree, pid);
    /* `pid` is never added again, so a pid that was reused meanwhile cannot create a cycle. */
    for (size_t next = 0; next < tree.count; next++)
        for (size_t i = 0; i < pids.count; i++)
            if (parents.items[i] == tree.items[next] && pids.items[i] != pid)
                array_push(&tree, pids.items[i]);
    array_free(&pids);
    array_free(&parents);
    return tree;
}

pid_list procfs_list_threads(pid_t pid) {
    char path[PROC_PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    return list_numeric_entries(path);
}

struct task_status procfs_read_status(pid_t pid, pid_t tid) {
    struct task_status status = {""};
    char path[PROC_PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", pid, tid);
    FILE *file = fopen(path, "re");
    if (!file)
        return status;
    char line[128];
    line[fread(line, 1, sizeof line - 1, file)] = '\0';
    fclose(file);
    /* "TID (NAME) STATE PARENT ...", where NAME may contain spaces and parentheses. */
    const char *name_open = strchr(line, '(');
    const char *name_close = strrchr(line, ')');
    if (!name_open || !name_close || strlen(name_close) < strlen(") S 1"))
        return status;
    snprintf(status.name, sizeof status.name, "%.*s", (int)(name_close - name_open - 1),
             name_open + 1);
    status.state = name_close[2];
    status.parent = (pid_t)strtol(name_close + 3, nullptr, 10);
    return status;
}

bool procfs_has_record(pid_t pid, const char *file, char separator, const char *suffix) {
    char path[PROC_PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    FILE *records = fopen(path, "re");
    if (!records)
        return false;
    size_t suffix_length = strlen(suffix);
    char *record = nullptr;
    size_t capacity = 0;
    bool found = false;
    for (ssize_t length; !found && (length = getdelim(&record, &capacity, separator, records)) > 0;)
        found = (size_t)length > suffix_length &&
                memcmp(record + length - 1 - suffix_length, suffix, suffix_length) == 0;
    free(record);
    fclose(records);
    return found;
}

pid_t procfs_find_live_thread(pid_t pid) {
    pid_list threads = procfs_list_threads(pid);
    size_t index = 0;
    while (index < threads.count && !task_is_alive(procfs_read_status(pid, threads.items[index])))
        index++;
    pid_t tid = index < threads.count ? threads.items[index] : pid;
    array_free(&threads);
    return tid;
}

void procfs_read_file(char *text, size_t capacity, const char *path_format, ...) {
    char path[PROC_PATH_BYTES];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = descriptor < 0 ? 0 : read(descriptor, text, capacity - 1);
    text[length > 0 ? length : 0] = '\0';
    if (descriptor >= 0)
        close(descriptor);
}

struct status_field procfs_read_field(pid_t tid, const char *name) {
    char status[32 * 1024], label[32];
    procfs_read_file(status, sizeof status, "/proc/%d/status", tid);
    int label_length = snprintf(label, sizeof label, "\n%s:\t", name);
    const char *line = strstr(status, label), *value = line ? line + label_length : "";
    struct status_field field;
    snprintf(field.text, sizeof field.text, "%.*s", (int)strcspn(value, "\n"), value);
    return field;
}

uint64_t procfs_read_number(pid_t tid, const char *name, int base) {
    return strtoull(procfs_read_field(tid, name).text, nullptr, base);
}

pid_t procfs_read_inner_id(pid_t tid) {
    struct status_field ids = procfs_read_field(tid, "NSpid");
    const char *innermost = strrchr(ids.text, '\t');
    return innermost ? (pid_t)strtol(innermost, nullptr, 10) : tid;
}

/* The file has "running", "-1 SP IP", or "NUMBER ARGUMENT... SP IP". */
bool procfs_read_blocked_task(pid_t tid, struct blocked_task *task) {
    char text[256], *next;
    procfs_read_file(text, sizeof text, "/proc/%d/syscall", tid);
    long number = strtol(text, &next, 10);
    *task = (struct blocked_task){{next == text ? -1 : number}};
    if (next == text)
        return false;
    for (size_t i = 0; number >= 0 && i < COUNT_OF(task->call.arguments); i++)
        task->call.arguments[i] = strtoull(next, &next, 16);
    task->sp = strtoull(next, &next, 16);
    task->ip = strtoull(next, &next, 16);
    return true;
}

int procfs_open_root(pid_t tid) {
    char path[PROC_PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%d/root", tid);
    return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

bool procfs_sees_same_file(pid_t tid, const char *path) {
    int root_fd = procfs_open_root(tid), descriptor = path_open_in_root(root_fd, path, O_PATH);
    struct stat remote, local;
    bool is_same = descriptor >= 0 && fstat(descriptor, &remote) == 0 && stat(path, &local) == 0 &&
                   remote.st_dev == local.st_dev && remote.st_ino == local.st_ino;
    if (descriptor >= 0)
        close(descriptor);
    if (root_fd >= 0)
        close(root_fd);
    return is_same;
}
