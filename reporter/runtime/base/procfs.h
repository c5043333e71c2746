/* Reading /proc/PID/pagemap, which has one 64-bit entry for each page. */
#pragma once
#include "runtime/base/raw_syscall.h"

#include <fcntl.h>

enum : uint64_t {
    PAGEMAP_EXCLUSIVE = 1ULL << 56,
    PAGEMAP_GUARD = 1ULL << 58, /* installed by MADV_GUARD_INSTALL; also reported as swapped */
    PAGEMAP_FILE_OR_SHARED = 1ULL << 61,
    PAGEMAP_SWAPPED = 1ULL << 62,
    PAGEMAP_PRESENT = 1ULL << 63,
};

/* Returns a descriptor or a negative errno. /proc/self is empty once the main thread has exited. */
static inline int pagemap_open(void) {
    return (int)RAW_SYSCALL(openat, AT_FDCWD, "/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
}

/* Reads the entries of `page_count` pages from `address`. Returns whether it read them all. */
static inline bool pagemap_read(int fd, uintptr_t address, size_t page_count, uint64_t *entries) {
    long bytes = (long)(page_count * sizeof *entries);
    return RAW_SYSCALL(pread64, fd, entries, bytes, address / PAGE_BYTES * sizeof *entries) ==
           bytes;
}
