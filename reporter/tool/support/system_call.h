/* The command's way to make a system call, for code that it shares with the library. */
#pragma once
#include <errno.h>
#include <unistd.h>

/* Returns a negated errno value on failure, as the kernel does. */
static inline long system_call_invoke(long number, long a, long b, long c, long d, long e, long f) {
    long result = syscall(number, a, b, c, d, e, f);
    return result < 0 ? -errno : result;
}
