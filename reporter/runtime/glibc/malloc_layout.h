/* The private data structures of glibc's malloc that the heap scan must recognize. */
#pragma once
#include "runtime/base/raw_syscall.h"
#include "runtime/elf/real_functions.h"

enum {
    /* The alignment and maximum size of each heap of an arena other than the main one. */
    GLIBC_HEAP_BYTES = 64 * 1024 * 1024,
    /* The first word of a chunk header is the last usable word of the preceding block. */
    GLIBC_CHUNK_OVERLAP_BYTES = 8,
};

/* The writable size of the heap at `address`, a multiple of GLIBC_HEAP_BYTES; 0 if there is none.
 */
static inline size_t glibc_get_heap_size(uintptr_t address) {
    const struct heap_info {
        uintptr_t arena, previous, bytes, writable_bytes;
    } *heap = (const struct heap_info *)address;
    /* An arena directly follows the heap_info of its first heap. */
    bool is_heap =
        heap->arena % GLIBC_HEAP_BYTES - sizeof *heap <= 32 && heap->bytes > 0 &&
        heap->bytes <= heap->writable_bytes && heap->writable_bytes <= GLIBC_HEAP_BYTES &&
        heap->writable_bytes % PAGE_BYTES == 0 && (heap->previous || heap->arena - address <= 64);
    return is_heap ? heap->writable_bytes : 0;
}

/* Whether `pointer`, stored at `slot`, can be a main arena bin's pointer to a chunk header. */
static inline bool glibc_may_be_bin_pointer(uintptr_t slot, uintptr_t pointer) {
    return known_images.allocator_is_libc && elf_image_contains(&known_images.allocator, slot) &&
           pointer % 16 == 0;
}
