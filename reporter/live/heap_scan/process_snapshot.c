#include "live/heap_scan/process_snapshot.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

enum { LINE_BUFFER_BYTES = 32 * 1024 };

void snapshot_mark_incomplete(struct process_snapshot *snapshot, enum incomplete_reason reason) {
    if (snapshot->reason == INCOMPLETE_NONE || reason < snapshot->reason)
        snapshot->reason = reason;
}

bool snapshot_is_unusable(const struct process_snapshot *snapshot) {
    return snapshot->reason != INCOMPLETE_NONE && snapshot->reason < INCOMPLETE_FIRST_PARTIAL;
}

void *snapshot_allocate(struct process_snapshot *snapshot, size_t bytes) {
    bytes = (bytes + 7) & -(size_t)8;
    if (bytes > SNAPSHOT_POOL_BYTES - snapshot->pool_used_bytes) {
        snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_MEMORY);
        return nullptr;
    }
    snapshot->pool_used_bytes += bytes;
    return snapshot->pool + snapshot->pool_used_bytes - bytes;
}

bool snapshot_read_lines(struct process_snapshot *snapshot, int directory_fd, const char *path,
                         void (*handle_line)(struct process_snapshot *, const char *line)) {
    long fd = RAW_SYSCALL(openat, directory_fd, path, O_RDONLY | O_CLOEXEC), length = 0;
    if (fd < 0)
        return false;
    char text[LINE_BUFFER_BYTES];
    for (size_t buffered_bytes = 0; (length = RAW_SYSCALL(read, fd, text + buffered_bytes,
                                                          sizeof text - buffered_bytes)) > 0;) {
        char *line = text, *end = text + buffered_bytes + length;
        for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line)));
             line = newline + 1) {
            *newline = '\0';
            handle_line(snapshot, line);
        }
        memmove(text, line, buffered_bytes = (size_t)(end - line));
    }
    RAW_SYSCALL(close, fd);
    return length == 0;
}

bool snapshot_read_task_file(const struct process_snapshot *snapshot, int tid, const char *file,
                             char *text, size_t capacity) {
    char path[64];
    snprintf(path, sizeof path, "%d/%s", tid, file);
    return read_proc_path(snapshot->task_directory_fd, path, text, capacity);
}
