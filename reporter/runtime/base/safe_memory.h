/* Reads memory that may be unmapped, with no fault handler. Any thread may call. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Copies `bytes` from `address`, or returns false if any of them is unreadable. It costs a system
 * call, so copy whole structures, and cache what is derived from them. Freed memory that is still
 * mapped is copied as it is: validate the result.
 *
 * The kernel does the copy. If a seccomp filter may deny that, each page is probed and then read,
 * which is safe unless another thread unmaps it in between. */
bool safe_memory_copy(void *destination, uintptr_t address, size_t bytes);
