#include "live/heap_scan/kernel_roots.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Lower values are descriptors and indexes: vm.mmap_min_addr is rarely below this. */
enum { MIN_POINTER = 64 * 1024 };

static void add_value(struct process_snapshot *snapshot, enum kernel_source source,
                      uintptr_t value) {
    struct kernel_values *values = &snapshot->kernel_values[source];
    if (value < MIN_POINTER)
        return;
    if (values->count == KERNEL_VALUE_LIMIT)
        snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_MEMORY);
    else
        values->items[values->count++] = value;
}

/* "tfd:        5 events:       19 data:     55d0c8a012a0  pos:0 ino:..." */
static void parse_epoll_line(struct process_snapshot *snapshot, const char *line) {
    const char *field = strstr(line, " data:");
    if (field)
        add_value(snapshot, KERNEL_EPOLL, strtoull(field + strlen(" data:"), nullptr, 16));
}

/* "signal: 14/000055d0c8a012a0" */
static void parse_timer_line(struct process_snapshot *snapshot, const char *line) {
    const char *separator = strchr(line, '/');
    if (separator && strncmp(line, "signal:", strlen("signal:")) == 0)
        add_value(snapshot, KERNEL_TIMER, strtoull(separator + 1, nullptr, 16));
}

static void read_descriptor(struct process_snapshot *snapshot, int tid, long directory_fd,
                            const char *name) {
    static const char epoll_target[] = "anon_inode:[eventpoll]";
    char text[64];
    long length = RAW_SYSCALL(readlinkat, directory_fd, name, text, sizeof text);
    if (length != sizeof epoll_target - 1 || memcmp(text, epoll_target, (size_t)length) != 0)
        return;
    snprintf(text, sizeof text, "%d/fdinfo/%.20s", tid, name);
    snapshot_read_lines(snapshot, snapshot->task_directory_fd, text, parse_epoll_line);
}

void kernel_roots_collect(struct process_snapshot *snapshot, int tid) {
    /* The file exists only with CONFIG_CHECKPOINT_RESTORE. */
    snapshot_read_lines(snapshot, snapshot->task_directory_fd, "../timers", parse_timer_line);
    alignas(struct dirent64) char buffer[4096];
    snprintf(buffer, sizeof buffer, "%d/fd", tid);
    long fd = RAW_SYSCALL(openat, snapshot->task_directory_fd, buffer,
                          O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return;
    for (long length; (length = RAW_SYSCALL(getdents64, fd, buffer, sizeof buffer)) > 0;) {
        for (long offset = 0; offset < length;) {
            const struct dirent64 *entry = (const struct dirent64 *)(buffer + offset);
            read_descriptor(snapshot, tid, fd, entry->d_name);
            offset += entry->d_reclen;
        }
    }
    RAW_SYSCALL(close, fd);
}

/* A ring is copied here because the kernel keeps writing to it, and process_vm_readv may refuse it.
 */
void kernel_roots_add_ring(struct process_snapshot *snapshot, const char *name, uintptr_t start,
                           uintptr_t end) {
    if (strcmp(name, "anon_inode:[io_uring]") != 0 && strcmp(name, "/[aio] (deleted)") != 0)
        return;
    for (uintptr_t page = start; page < end && is_address_readable(page); page += MIN_PAGE_BYTES)
        for (size_t i = 0; i < MIN_PAGE_BYTES / sizeof(uintptr_t); i++)
            add_value(snapshot, KERNEL_RING, ((const uintptr_t *)page)[i]);
}
