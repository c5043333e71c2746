/* An allocator with mimalloc's names, since Debian has no static mimalloc. It never reuses memory.
 * The including file defines the entry points. */
#pragma once
#include <stddef.h>
#include <sys/mman.h>

enum { MOCK_ARENA_BYTES = 2 << 20 };
const char *volatile mock_message = "mimalloc: error: ";
/* NOLINTBEGIN(bugprone-reserved-identifier) */
__thread char *_mi_heap_default;

__attribute__((noipa)) void *_mi_malloc_generic(size_t size) {
    if (!_mi_heap_default)
        _mi_heap_default = mmap(NULL, MOCK_ARENA_BYTES, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *block = _mi_heap_default;
    _mi_heap_default += (size + 127) & -(size_t)128;
    return block;
}

__attribute__((noipa)) void _mi_free_generic(void *block) {
    madvise(block, 0, MADV_NORMAL);
}
/* NOLINTEND(bugprone-reserved-identifier) */
