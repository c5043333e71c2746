#include "runtime/base/raw_syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <time.h>

long raw_syscall_invoke_unchecked(long number, long a, long b, long c, long d, long e, long f) {
    return arch_make_syscall(number, a, b, c, d, e, f);
}

long raw_syscall_invoke(long number, long a, long b, long c, long d, long e, long f) {
    if (seccomp_in_force && !seccomp_allows_syscall(number, (const long[]){a, b, c, d, e, f}))
        return -EPERM;
    return raw_syscall_invoke_unchecked(number, a, b, c, d, e, f);
}

uint64_t read_clock_ns(int clock) {
    struct timespec now = {};
    RAW_SYSCALL(clock_gettime, clock, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

uint64_t read_monotonic_ns(void) {
    return read_clock_ns(CLOCK_MONOTONIC);
}

void sleep_for_ns(uint64_t duration_ns) {
    _Atomic uint32_t unused_word = 0;
    futex_wait(&unused_word, 0, duration_ns);
}

bool futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t timeout_ns) {
    struct timespec timeout = {(time_t)(timeout_ns / SECOND_NS), (long)(timeout_ns % SECOND_NS)};
    long result = RAW_SYSCALL(futex, word, FUTEX_WAIT, expected, &timeout);
    return result == 0 || result == -EAGAIN || result == -EINTR;
}

void futex_wake(_Atomic uint32_t *word, int max_waiters) {
    RAW_SYSCALL(futex, word, FUTEX_WAKE, max_waiters);
}

void wait_for_thread_exit(uint32_t tid, unsigned timeout_ms) {
    enum { POLLS_PER_MS = 20 };
    for (unsigned polls = timeout_ms * POLLS_PER_MS;
         polls > 0 && RAW_SYSCALL(tgkill, RAW_SYSCALL(getpid), tid, 0) == 0; polls--)
        sleep_for_ns(MILLISECOND_NS / POLLS_PER_MS);
}

/* The kernel reads the word to compare it with an unlikely value, and never waits. An invalid call
 * would be cheaper, but valgrind prints a warning for one. */
static bool is_word_readable(uintptr_t address) {
    long result =
        RAW_SYSCALL(futex, address & -4UL, FUTEX_WAIT_PRIVATE, 0x5bd1e995, &(struct timespec){});
    return result == -EAGAIN || result == -ETIMEDOUT || result == -EINTR;
}

bool is_address_readable(uintptr_t address) {
    bool crosses_page = address % MIN_PAGE_BYTES > MIN_PAGE_BYTES - sizeof(uint64_t);
    return is_word_readable(address) &&
           (!crosses_page || is_word_readable(address + sizeof(uint64_t)));
}

bool are_pages_readable(uintptr_t start, uintptr_t end) {
    for (; start < end; start += PAGE_BYTES)
        if (!is_address_readable(start))
            return false;
    return true;
}

bool read_proc_file(int descriptor, char *text, size_t capacity) {
    long length = RAW_SYSCALL(pread64, descriptor, text, capacity - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

bool read_proc_path(int directory_fd, const char *path, char *text, size_t capacity) {
    long descriptor = RAW_SYSCALL(openat, directory_fd, path, O_RDONLY | O_CLOEXEC);
    *text = '\0';
    if (descriptor < 0)
        return false;
    bool succeeded = read_proc_file((int)descriptor, text, capacity);
    RAW_SYSCALL(close, descriptor);
    return succeeded;
}
