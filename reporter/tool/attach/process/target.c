#include "tool/attach/process/target.h"

#include "shared/executable/elf_inspection.h"
#include "tool/support/paths.h"
#include "tool/support/procfs.h"
#include "tool/support/system_call.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { YAMA_DESCENDANTS_ONLY = 1, YAMA_ADMINISTRATOR_ONLY, YAMA_NOBODY };

static long read_yama_scope(void) {
    char text[16];
    procfs_read_file(text, sizeof text, "/proc/sys/kernel/yama/ptrace_scope");
    return strtol(text, nullptr, 10);
}

/* ptrace compares our real id with the real, effective and saved ids of the process. */
static bool has_only_id(pid_t tid, const char *field, unsigned id) {
    char expected[64];
    int length = snprintf(expected, sizeof expected, "%u\t%u\t%u\t", id, id, id);
    return strncmp(procfs_read_field(tid, field).text, expected, (size_t)length) == 0;
}

static bool is_dumpable(pid_t tid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/maps", tid);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    return descriptor >= 0 && close(descriptor) == 0;
}

bool target_explain_denial(const struct target *target, struct error *error) {
    long scope = read_yama_scope();
    bool is_privileged = procfs_read_number(getpid(), "CapEff", 16) >> CAP_SYS_PTRACE & 1;
    if (scope >= YAMA_NOBODY)
        return error_set(error, "Yama forbids ptrace until the next boot (kernel.yama.ptrace_scope "
                                "is 3); restart the program with 'heaptap run'");
    const char *remedy =
        geteuid() == 0 ? "give heaptap CAP_SYS_PTRACE (docker: --cap-add SYS_PTRACE)" : "use sudo";
    if (!is_privileged &&
        !(has_only_id(target->tid, "Uid", getuid()) && has_only_id(target->tid, "Gid", getgid())))
        return error_set(error, "it runs as another user or group (uid %" PRIu64 "); %s",
                         procfs_read_number(target->tid, "Uid", 10), remedy);
    if (!is_privileged && !is_dumpable(target->tid))
        return error_set(error,
                         "it is not dumpable, or has capabilities that heaptap lacks, as after a "
                         "change of user; %s",
                         remedy);
    if (!is_privileged && scope >= YAMA_DESCENDANTS_ONLY)
        return error_set(error,
                         "Yama restricts ptrace (kernel.yama.ptrace_scope is %ld); %s, or run "
                         "'sysctl kernel.yama.ptrace_scope=0' as root",
                         scope, remedy);
    return error_set(error, "a security module, a seccomp filter or a user namespace denies ptrace "
                            "to heaptap; run it as root outside any container");
}

static bool check_thread(pid_t tid, struct error *error) {
    pid_t tracer = (pid_t)procfs_read_number(tid, "TracerPid", 10);
    if (tracer && tracer != getpid())
        return error_set(
            error, "process %d (%s) is already using ptrace on it; detach that debugger first",
            tracer, procfs_read_status(tracer, tracer).name);
    return procfs_read_status(tid, tid).state != 'T' ||
           error_set(error, "it is stopped; continue it with kill -CONT");
}

/* Otherwise ptrace and /proc would take one id for two different processes. */
static bool check_procfs(struct error *error) {
    char text[16];
    procfs_read_file(text, sizeof text, "/proc/self/stat");
    return strtol(text, nullptr, 10) == getpid() ||
           error_set(error, "/proc is not mounted for heaptap's pid namespace; mount it, as "
                            "'unshare --mount-proc' does, or run heaptap outside the namespace");
}

/* Sets `target->tid`. */
static bool check_threads(struct target *target, struct error *error) {
    pid_t pid = target->pid, leader = (pid_t)procfs_read_number(pid, "Tgid", 10);
    if (!leader)
        return error_set(error, "no such process is running; 'pidof NAME' finds a process id");
    if (leader != pid)
        return error_set(error, "that is the id of a thread; attach to its process, %d", leader);
    pid_list threads = procfs_list_threads(pid);
    bool succeeded = true;
    for (size_t i = 0; succeeded && i < threads.count; i++) {
        if (!target->tid && task_is_alive(procfs_read_status(pid, threads.items[i])))
            target->tid = threads.items[i];
        succeeded = check_thread(threads.items[i], error);
    }
    array_free(&threads);
    if (succeeded && !target->tid)
        return error_set(error, "it has exited, and is a zombie until its parent waits for it");
    return succeeded;
}

/* An unreadable executable passes. Its loaded modules are checked later. */
static bool check_executable(const struct target *target, struct error *error) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/exe", target->tid);
    struct file_window file = {system_call_invoke, open(path, O_RDONLY | O_CLOEXEC)};
    if (file.fd < 0)
        return true;
    struct elf_info info;
    elf_inspect(&file, &info);
    close((int)file.fd);
    if (info.cause == UNTRACED_STATIC)
        return error_set(error, "it is statically linked, so it cannot load libheaptap.so; link it "
                                "dynamically");
    return !info.cause || error_set(error, "it %s", untraced_cause_texts[info.cause].description);
}

static void read_mappings(struct target *target) {
    char path[64], *line = nullptr;
    snprintf(path, sizeof path, "/proc/%d/maps", target->tid);
    FILE *file = fopen(path, "re");
    for (size_t capacity = 0; file && getline(&line, &capacity, file) > 0;) {
        struct target_mapping mapping = {};
        int path_offset = 0;
        line[strcspn(line, "\n")] = '\0';
        // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote these
        if (sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %4s %" SCNx64 " %*s %" SCNu64 " %n",
                   &mapping.start, &mapping.end, mapping.permissions, &mapping.offset,
                   &mapping.inode, &path_offset) != 5)
            continue;
        mapping.path = string_format("%s", line + path_offset);
        array_push(&target->mappings, mapping);
    }
    free(line);
    if (file)
        fclose(file);
}

bool target_open(struct target *target, pid_t pid, struct error *error) {
    *target = (struct target){pid, .memory_fd = -1};
    if (!check_procfs(error) || !check_threads(target, error))
        return false;
    if (!*procfs_read_field(target->tid, "VmSize").text)
        return error_set(error, "it has no address space: it is a kernel thread, or is exiting");
    /* Opened first, so that nothing read below can describe a later image than it does. */
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/mem", target->tid);
    target->memory_fd = open(path, O_RDWR | O_CLOEXEC);
    if (target->memory_fd < 0)
        return errno == EACCES || errno == EPERM
                   ? target_explain_denial(target, error)
                   : error_set(error, "cannot open %s: %s", path, strerror(errno));
    read_mappings(target);
    return check_executable(target, error);
}

void target_close(struct target *target) {
    for (size_t i = 0; i < target->mappings.count; i++)
        memory_free(target->mappings.items[i].path);
    array_free(&target->mappings);
    if (target->memory_fd >= 0)
        close(target->memory_fd);
}

bool target_read(const struct target *target, uintptr_t address, void *bytes, size_t length) {
    return pread(target->memory_fd, bytes, length, (off_t)address) == (ssize_t)length;
}

bool target_write(const struct target *target, uintptr_t address, const void *bytes,
                  size_t length) {
    return pwrite(target->memory_fd, bytes, length, (off_t)address) == (ssize_t)length;
}

void target_read_string(const struct target *target, uintptr_t address, char *text,
                        size_t capacity) {
    ssize_t length = pread(target->memory_fd, text, capacity - 1, (off_t)address);
    text[length > 0 ? length : 0] = '\0';
}

static int compare_address(const void *key, const void *item) {
    const struct target_mapping *mapping = item;
    return (*(const uintptr_t *)key >= mapping->end) - (*(const uintptr_t *)key < mapping->start);
}

const struct target_mapping *target_find_mapping(const struct target *target, uintptr_t address) {
    return target->mappings.count
               ? bsearch(&address, target->mappings.items, target->mappings.count,
                         sizeof *target->mappings.items, compare_address)
               : nullptr;
}
