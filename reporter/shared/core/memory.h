/* The allocator of all code in shared/. The command and the library each implement it.
 *
 * No function returns NULL. When memory runs out, the command prints a message and exits. The
 * library, which never calls the traced process's allocator, does a longjmp to its out-of-memory
 * handler. Arrays, hash indexes and the model stay valid after that; any other structure that was
 * being changed must be discarded. */
#pragma once
#include <stddef.h>

/* The block is zeroed. */
[[gnu::returns_nonnull, gnu::malloc]] void *memory_allocate(size_t bytes);
/* As realloc: bytes past the old size are not zeroed. */
[[gnu::returns_nonnull]] void *memory_resize(void *block, size_t bytes);
void memory_free(void *block);
