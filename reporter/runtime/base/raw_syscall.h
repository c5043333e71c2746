/* The only way in which the library calls the kernel.
 *
 * Calls are raw: they preserve errno, are not cancellation points, and bypass other preloaded
 * libraries. A call that a seccomp filter of the application's would deny is never made, and fails
 * with -EPERM. Each call needs a row in syscall_table.h. Any thread may call, also from a signal
 * handler. */
#pragma once
#include "runtime/arch/arch.h"

#include "runtime/base/seccomp.h"

#include <stdint.h>
#include <sys/syscall.h>

enum { MILLISECOND_NS = 1000 * 1000, SECOND_NS = 1000 * MILLISECOND_NS };

/* The kernel's page size, which is not a constant expression. Code that only needs a unit that
 * never crosses a page boundary uses MIN_PAGE_BYTES. */
#define PAGE_BYTES arch_get_page_bytes()
enum { MIN_PAGE_BYTES = 4096 };

/* RAW_SYSCALL(write, fd, bytes, length) returns the result, or a negative errno. */
#define RAW_SYSCALL(...) RAW_SYSCALL_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define RAW_SYSCALL_PADDED(name, a, b, c, d, e, f, ...)                                           \
    raw_syscall_invoke(SYS_##name, RAW_SYSCALL_ARGUMENT(a), RAW_SYSCALL_ARGUMENT(b),              \
                       RAW_SYSCALL_ARGUMENT(c), RAW_SYSCALL_ARGUMENT(d), RAW_SYSCALL_ARGUMENT(e), \
                       RAW_SYSCALL_ARGUMENT(f))
#define RAW_SYSCALL_ARGUMENT(value) (long)_Generic((value), nullptr_t: 0, default: (value))
long raw_syscall_invoke(long number, long a, long b, long c, long d, long e, long f);
/* Without consulting the filters. */
long raw_syscall_invoke_unchecked(long number, long a, long b, long c, long d, long e, long f);

/* `clock` is a clockid_t. Returns 0 on failure. */
uint64_t read_clock_ns(int clock);
uint64_t read_monotonic_ns(void);
void sleep_for_ns(uint64_t duration_ns);
/* `word` may lie in shared memory. Returns false on timeout. */
bool futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t timeout_ns);
void futex_wake(_Atomic uint32_t *word, int max_waiters);
/* Waits until this process has no thread `tid`, or for about `timeout_ms`. */
void wait_for_thread_exit(uint32_t tid, unsigned timeout_ms);
/* Whether eight bytes can be read at `address`. */
bool is_address_readable(uintptr_t address);
/* The same for each page from `start`, which is aligned, up to `end`. */
bool are_pages_readable(uintptr_t start, uintptr_t end);
/* Reads a small /proc file from offset 0, as a string. Returns false if it read nothing. */
bool read_proc_file(int descriptor, char *text, size_t capacity);
/* The same for a file that it opens and closes, like openat. `path` may be `text`. */
bool read_proc_path(int directory_fd, const char *path, char *text, size_t capacity);

/* The processor's time stamp counter, which orders records across threads. */
static inline uint64_t read_timestamp(void) {
    return arch_read_timestamp();
}

/* Returns once the counter has left `timestamp`, so that whatever this thread causes next has a
 * greater one. tests/models/timestamps.pml shows why both writers and the reader must wait. */
static inline void wait_for_next_timestamp(uint64_t timestamp) {
    while (ARCH_HAS_SLOW_TIMESTAMPS && read_timestamp() == timestamp)
        continue;
}

/* About how far that counter advances in `duration_us`. Its frequency is from 25 MHz to 5 GHz. */
static inline uint64_t estimate_timestamp_count(uint64_t duration_us) {
    return duration_us * arch_get_timestamps_per_ms() / 1000;
}

static inline size_t round_up_to_page(size_t bytes) {
    return (bytes + PAGE_BYTES - 1) & -(size_t)PAGE_BYTES;
}
