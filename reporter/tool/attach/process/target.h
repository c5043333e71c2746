/* The process to attach to: its memory and its mappings. Opening it does not affect it. */
#pragma once
#include "shared/core/array.h"
#include "shared/core/error.h"

#include <stdint.h>
#include <sys/types.h>

struct target_mapping {
    uintptr_t start, end;
    uint64_t offset, inode;
    char permissions[5];
    char *path; /* empty if the mapping is anonymous */
};

struct target {
    pid_t pid;
    pid_t tid; /* a live thread, through which /proc is read: the main thread may have exited */
    /* /proc/PID/mem. Every access fails once the process has called exec. */
    int memory_fd;
    ARRAY(struct target_mapping) mappings;
};

/* Fails, naming the cause and the remedy, if the state of the process, our permissions or its
 * executable rule out attaching. The caller closes `target` even on failure. */
bool target_open(struct target *target, pid_t pid, struct error *error);
void target_close(struct target *target);
/* Explains why we may not trace the process. Returns false. */
bool target_explain_denial(const struct target *target, struct error *error);

bool target_read(const struct target *target, uintptr_t address, void *bytes, size_t length);
bool target_write(const struct target *target, uintptr_t address, const void *bytes, size_t length);
/* Truncates the string to fit `capacity`. It is empty if `address` is unreadable. */
void target_read_string(const struct target *target, uintptr_t address, char *text,
                        size_t capacity);
/* Returns the mapping that contained `address` when the target was opened, or NULL. */
const struct target_mapping *target_find_mapping(const struct target *target, uintptr_t address);
