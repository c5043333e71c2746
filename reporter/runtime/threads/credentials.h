/* A thread's ids, groups and capabilities. The kernel keeps them per thread, and libc does not know
 * the reporter thread, so that thread must itself drop whatever the application drops. */
#pragma once
#include <stdint.h>

enum { SUPPLEMENTARY_GROUP_LIMIT = 1024 };

struct credentials {
    uint32_t users[3], groups[3]; /* real, effective, saved */
    uint64_t effective, permitted, inheritable;
    uint32_t supplementary_count,
        supplementary_groups[SUPPLEMENTARY_GROUP_LIMIT]; /* empty if over the limit */
};

/* Reads the calling thread's. Fields that a seccomp filter makes unreadable keep their values. */
void credentials_read(struct credentials *credentials);
bool credentials_are_equal(const struct credentials *left, const struct credentials *right);
/* Applies them to the calling thread. Returns false if it keeps other ids or more capabilities. */
bool credentials_apply(const struct credentials *credentials);
