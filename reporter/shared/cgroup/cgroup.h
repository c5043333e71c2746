/* The memory limit and usage of a process's cgroup, version 1 or 2. */
#pragma once
#include <limits.h>
#include <stddef.h>
#include <stdint.h>

/* Reads up to `capacity` bytes at `offset` of `path`, and returns their count: 0 on failure. */
typedef size_t cgroup_file_reader(const char *path, uint64_t offset, char *bytes, size_t capacity);

/* The caller sets `read_file`, and zeroes the rest. */
struct cgroup {
    cgroup_file_reader *read_file;
    uint64_t limit_bytes; /* 0 if there is none */

    /* Private. */
    bool is_version_1;
    char directory[PATH_MAX]; /* of the cgroup that has that limit */
};

/* Finds the lowest limit of the process's cgroup and its ancestors. Changes nothing if the files
 * are unreachable, as after a chroot. */
void cgroup_find_limit(struct cgroup *cgroup);
/* The bytes charged to the cgroup with the limit, without reclaimable page cache; 0 if unknown. */
uint64_t cgroup_read_usage(const struct cgroup *cgroup);
