/* A list of mappings, and on top of it two heaps of size classes: one for the arena_* functions and
 * one for memory.h, so that application threads do not contend with the reporter thread.
 *
 * The lists must be valid in a child that is forked at any time. Compiler fences suffice for that,
 * also on a weakly ordered processor: a page fault is precise, so the child has each thread's
 * stores up to some instruction. */
#include "runtime/base/arena.h"

#include "runtime/base/debug.h"
#include "runtime/base/mutex.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/timeouts.h"
#include "shared/core/array.h"

#include <string.h>
#include <sys/mman.h>

enum {
    ALIGNMENT = 16,
    MAX_SMALL_BYTES = 128 * 1024 + ALIGNMENT, /* a larger block has a mapping of its own */
    SIZE_CLASS_COUNT = 49,
    /* Untouched pages cost nothing, and remain usable once the process has reached RLIMIT_AS. */
    CHUNK_BYTES = 4 * 1024 * 1024,
    /* A trim is due when the free lists have grown by this much, and by 1/TRIM_GROWTH_DIVISOR. */
    MIN_TRIM_BYTES = 512 * 1024,
    TRIM_GROWTH_DIVISOR = 64,
};

struct arena_mapping {
    struct arena_mapping *next, **link;
    size_t bytes; /* including this header page */
    bool has_huge_pages;
};

/* The start of a free block or span. A span is free memory whose other bytes are zero, and mostly
 * not resident: a new chunk, or what a trim has released. Blocks are cut from its end. */
struct free_range {
    struct free_range *next;
    size_t bytes : 63, is_span : 1;
};
static_assert(sizeof(struct free_range) == ALIGNMENT);

struct arena_heap {
    struct mutex mutex;
    struct free_range *free_lists[SIZE_CLASS_COUNT];
    struct free_range *small_spans, *large_spans; /* a large one is above MAX_SMALL_BYTES */
    /* The size of the free lists: now, at least since the last arena_trim, and after a trim. */
    size_t free_bytes, min_free_bytes, retained_bytes;
    bool has_chunk;
};

static struct mutex mappings_mutex = {RANK_ARENA_MAPPINGS};
static struct arena_mapping *mappings;
static struct arena_heap hook_heap = {{RANK_ARENA_HEAP}}, reporter_heap = {{RANK_ARENA_HEAP}};
static thread_local arch_jump_buffer *oom_jump_buffer;
static bool huge_pages_enabled;

void arena_enable_huge_pages(void) {
    huge_pages_enabled = true;
}

static bool is_failure_injected(void) {
    return DEBUG_BUILD && debug_fail_allocation();
}

static struct arena_mapping *get_mapping(void *pages) {
    return (struct arena_mapping *)((unsigned char *)pages - PAGE_BYTES);
}

static void *link_mapping(struct arena_mapping *mapping, size_t bytes) {
    mutex_lock(&mappings_mutex);
    *mapping = (struct arena_mapping){mappings, &mappings, bytes};
    if (mappings)
        mappings->link = &mapping->next;
    atomic_signal_fence(memory_order_seq_cst);
    mappings = mapping;
    mutex_unlock(&mappings_mutex);
    return (unsigned char *)mapping + PAGE_BYTES;
}

static void unlink_mapping(struct arena_mapping *mapping) {
    mutex_lock(&mappings_mutex);
    *mapping->link = mapping->next;
    if (mapping->next)
        mapping->next->link = mapping->link;
    mutex_unlock(&mappings_mutex);
}

void *arena_map(size_t bytes) {
    if (is_failure_injected())
        return nullptr;
    bytes = round_up_to_page(bytes) + PAGE_BYTES;
    /* MAP_STACK disables huge pages, which would make sparse tables resident. */
    long address = RAW_SYSCALL(mmap, nullptr, bytes, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    return address < 0 ? nullptr : link_mapping((struct arena_mapping *)address, bytes);
}

void arena_unmap(void *pages) {
    struct arena_mapping *mapping = get_mapping(pages);
    unlink_mapping(mapping);
    RAW_SYSCALL(munmap, mapping, mapping->bytes);
}

void *arena_map_stack(size_t bytes) {
    unsigned char *guard_page = arena_map(PAGE_BYTES + bytes);
    if (!guard_page)
        return nullptr;
    RAW_SYSCALL(mprotect, guard_page, PAGE_BYTES, PROT_NONE);
    return guard_page + PAGE_BYTES;
}

static void *remap_pages(void *pages, size_t bytes) {
    if (is_failure_injected())
        return nullptr;
    struct arena_mapping *mapping = get_mapping(pages);
    bytes = round_up_to_page(bytes) + PAGE_BYTES;
    unlink_mapping(mapping);
    long address = RAW_SYSCALL(mremap, mapping, mapping->bytes, bytes, MREMAP_MAYMOVE);
    if (address >= 0)
        return link_mapping((struct arena_mapping *)address, bytes);
    link_mapping(mapping, mapping->bytes);
    return nullptr;
}

void arena_visit_mappings(void (*visit)(void *context, uintptr_t start, size_t bytes),
                          void *context) {
    if (!mutex_lock_with_timeout(&mappings_mutex, MAPPING_LIST_TIMEOUT_MS))
        return;
    for (const struct arena_mapping *mapping = mappings; mapping; mapping = mapping->next)
        visit(context, (uintptr_t)mapping, mapping->bytes);
    mutex_unlock(&mappings_mutex);
}

/* --- Heaps --- */

/* The classes are multiples of ALIGNMENT, then four for each power of two. Each has ALIGNMENT more
 * bytes than that, so that a header does not move a power of two to the next class. */
static unsigned get_size_class(size_t bytes) {
    if (bytes <= ALIGNMENT)
        return 0;
    size_t last_unit = (bytes - 1) / ALIGNMENT - 1;
    unsigned shift = last_unit < 8 ? 0 : 61 - (unsigned)__builtin_clzll(last_unit);
    return shift * 4 + (unsigned)(last_unit >> shift) + 1;
}

static size_t get_class_bytes(unsigned size_class) {
    unsigned rank = size_class - 1;
    return (size_class <= 8 ? size_class : (rank % 4 + 5UL) << (rank / 4 - 1)) * ALIGNMENT +
           ALIGNMENT;
}

static void push_range(struct free_range **list, void *start, size_t bytes, bool is_span) {
    *(struct free_range *)start = (struct free_range){*list, bytes, is_span};
    atomic_signal_fence(memory_order_seq_cst);
    *list = start;
}

static struct free_range *pop_range(struct free_range **list) {
    struct free_range *range = *list;
    *list = range->next;
    atomic_signal_fence(memory_order_seq_cst);
    return range;
}

static void push_block(struct arena_heap *heap, void *block, unsigned size_class) {
    heap->free_bytes += get_class_bytes(size_class);
    push_range(&heap->free_lists[size_class], block, get_class_bytes(size_class), false);
}

static void split_into_blocks(struct arena_heap *heap, struct free_range *range) {
    unsigned char *start = (unsigned char *)range;
    for (size_t bytes = range->bytes; bytes > 0;) {
        unsigned size_class = get_size_class(bytes < MAX_SMALL_BYTES ? bytes : MAX_SMALL_BYTES);
        size_class -= get_class_bytes(size_class) > bytes;
        push_block(heap, start, size_class);
        start += get_class_bytes(size_class);
        bytes -= get_class_bytes(size_class);
    }
}

/* Returns NULL if the list is empty or its first span is too small, which is then removed. */
static void *cut_from_span(struct arena_heap *heap, struct free_range **list, size_t bytes) {
    struct free_range *span = *list;
    if (span && span->bytes > bytes)
        return (unsigned char *)span + (span->bytes -= bytes);
    if (span && span->bytes == bytes)
        return memset(pop_range(list), 0, sizeof *span);
    if (span)
        split_into_blocks(heap, pop_range(list));
    return nullptr;
}

static bool add_chunk(struct arena_heap *heap) {
    void *chunk = arena_map(CHUNK_BYTES);
    if (!chunk)
        return false;
    /* A heap this large is dense and read at random: page faults and the TLB are its cost. */
    if (heap->has_chunk && huge_pages_enabled)
        get_mapping(chunk)->has_huge_pages =
            RAW_SYSCALL(madvise, get_mapping(chunk), CHUNK_BYTES + PAGE_BYTES, MADV_HUGEPAGE) == 0;
    heap->has_chunk = true;
    push_range(&heap->large_spans, chunk, CHUNK_BYTES, true);
    return true;
}

static void *allocate_from_spans(struct arena_heap *heap, size_t bytes) {
    void *block = cut_from_span(heap, &heap->small_spans, bytes);
    while (!block && (heap->large_spans || add_chunk(heap)))
        block = cut_from_span(heap, &heap->large_spans, bytes);
    return block;
}

static void *allocate_block(struct arena_heap *heap, size_t bytes, bool zeroed) {
    if (bytes > MAX_SMALL_BYTES)
        return arena_map(bytes);
    if (is_failure_injected())
        return nullptr;
    unsigned size_class = get_size_class(bytes);
    mutex_lock(&heap->mutex);
    bool is_reused = heap->free_lists[size_class] != nullptr;
    void *block = is_reused ? pop_range(&heap->free_lists[size_class])
                            : allocate_from_spans(heap, get_class_bytes(size_class));
    if (is_reused && (heap->free_bytes -= get_class_bytes(size_class)) < heap->min_free_bytes)
        heap->min_free_bytes = heap->free_bytes;
    mutex_unlock(&heap->mutex);
    return is_reused && zeroed ? memset(block, 0, bytes) : block;
}

static void free_block(struct arena_heap *heap, void *block, size_t bytes) {
    if (bytes > MAX_SMALL_BYTES) {
        arena_unmap(block);
        return;
    }
    mutex_lock(&heap->mutex);
    push_block(heap, block, get_size_class(bytes));
    mutex_unlock(&heap->mutex);
}

void *arena_allocate(size_t bytes) {
    return allocate_block(&hook_heap, bytes, true);
}

void arena_free(void *block, size_t bytes) {
    free_block(&hook_heap, block, bytes);
}

/* --- Trimming --- */

/* Merges two lists that are sorted by address, and coalesces adjacent ranges. */
static struct free_range *merge_ranges(struct free_range *one, struct free_range *other) {
    struct free_range head = {}, *last = &head;
    while (one || other) {
        struct free_range *range =
            pop_range(!other || (one && (uintptr_t)one < (uintptr_t)other) ? &one : &other);
        if ((uintptr_t)last + last->bytes == (uintptr_t)range) {
            last->bytes += range->bytes;
            last->is_span = false;
        } else {
            last = last->next = range;
        }
    }
    last->next = nullptr;
    return head.next;
}

/* A bottom-up merge sort: runs[i] is NULL, or the result for 2^i ranges. */
static struct free_range *sort_ranges(struct free_range **lists, size_t list_count) {
    struct free_range *runs[64] = {}, *sorted = nullptr;
    for (struct free_range **list = lists; list < lists + list_count; list++) {
        while (*list) {
            struct free_range *run = pop_range(list), **slot = runs;
            for (run->next = nullptr; *slot; *slot++ = nullptr)
                run = merge_ranges(*slot, run);
            *slot = run;
        }
    }
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        sorted = runs[i] ? merge_ranges(runs[i], sorted) : sorted;
    return sorted;
}

/* Makes `range` a span by releasing its whole pages. False if it has none, or madvise fails. */
static bool release_pages(struct free_range *range) {
    uintptr_t start = (uintptr_t)(range + 1), end = (uintptr_t)range + range->bytes;
    uintptr_t pages_start = round_up_to_page(start), pages_end = end & -(uintptr_t)PAGE_BYTES;
    if (pages_start >= pages_end ||
        RAW_SYSCALL(madvise, pages_start, pages_end - pages_start, MADV_DONTNEED) != 0)
        return false;
    memset((void *)start, 0, pages_start - start);
    memset((void *)pages_end, 0, end - pages_end);
    return true;
}

static void return_range(struct arena_heap *heap, struct free_range *range, bool may_unmap) {
    if (may_unmap && range->bytes == CHUNK_BYTES) {
        arena_unmap(range);
        return;
    }
    bool is_span = range->is_span || release_pages(range);
    mutex_lock(&heap->mutex);
    if (is_span)
        push_range(range->bytes > MAX_SMALL_BYTES ? &heap->large_spans : &heap->small_spans, range,
                   range->bytes, true);
    else
        split_into_blocks(heap, range);
    mutex_unlock(&heap->mutex);
}

/* Otherwise khugepaged would make the released pages resident again. */
static void disable_huge_pages(void) {
    mutex_lock(&mappings_mutex);
    for (struct arena_mapping *mapping = mappings; mapping; mapping = mapping->next) {
        if (mapping->has_huge_pages)
            RAW_SYSCALL(madvise, mapping, mapping->bytes, MADV_NOHUGEPAGE);
        mapping->has_huge_pages = false;
    }
    mutex_unlock(&mappings_mutex);
}

static bool is_trim_due(struct arena_heap *heap) {
    size_t unused_bytes = heap->min_free_bytes;
    heap->min_free_bytes = heap->free_bytes;
    if (unused_bytes < heap->retained_bytes)
        heap->retained_bytes = unused_bytes;
    return unused_bytes - heap->retained_bytes >=
           MIN_TRIM_BYTES + heap->retained_bytes / TRIM_GROWTH_DIVISOR;
}

/* The ranges are sorted without the mutex. One large span stays available meanwhile. */
static void trim_heap(struct arena_heap *heap, bool is_forced) {
    struct free_range *lists[SIZE_CLASS_COUNT + 2];
    size_t list_count = 0;
    mutex_lock(&heap->mutex);
    if (is_forced || is_trim_due(heap)) {
        for (; list_count < SIZE_CLASS_COUNT; heap->free_lists[list_count++] = nullptr)
            lists[list_count] = heap->free_lists[list_count];
        struct free_range **large =
            heap->large_spans ? &heap->large_spans->next : &heap->large_spans;
        lists[list_count++] = heap->small_spans;
        lists[list_count++] = *large;
        heap->small_spans = *large = nullptr;
        heap->free_bytes = heap->min_free_bytes = 0;
    }
    mutex_unlock(&heap->mutex);
    if (list_count == 0)
        return;
    for (struct free_range *ranges = sort_ranges(lists, list_count); ranges;)
        return_range(heap, pop_range(&ranges), !is_forced);
    disable_huge_pages();
    mutex_lock(&heap->mutex);
    heap->retained_bytes = heap->min_free_bytes = heap->free_bytes;
    mutex_unlock(&heap->mutex);
}

void arena_trim(void) {
    trim_heap(&hook_heap, false);
    trim_heap(&reporter_heap, false);
}

void arena_release_free_pages(void) {
    huge_pages_enabled = false;
    trim_heap(&hook_heap, true);
    trim_heap(&reporter_heap, true);
}

/* --- Forks and allocation failures --- */

/* One store adds or removes a free range or a mapping, so a fork at any time leaves the forward
 * links consistent. Only the back links may need repair. */
void arena_after_fork(void) {
    if (mutex_reset_after_fork(&mappings_mutex))
        for (struct arena_mapping **link = &mappings; *link; link = &(*link)->next)
            (*link)->link = link;
    mutex_reset_after_fork(&hook_heap.mutex);
    mutex_reset_after_fork(&reporter_heap.mutex);
}

bool run_with_oom_handler(void (*function)(void *), void *argument) {
    arch_jump_buffer jump_buffer;
    arch_jump_buffer *volatile outer_buffer = oom_jump_buffer;
    if (ARCH_SET_JUMP(jump_buffer)) {
        oom_jump_buffer = outer_buffer;
        return false;
    }
    oom_jump_buffer = &jump_buffer;
    function(argument);
    oom_jump_buffer = outer_buffer;
    return true;
}

[[gnu::noinline]] void arena_raise_oom(void) {
    ARCH_LONG_JUMP(*oom_jump_buffer);
}

/* memory.h: each block follows a header of ALIGNMENT bytes that holds the size of both. */

static size_t *get_header(void *block) {
    return (size_t *)((unsigned char *)block - ALIGNMENT);
}

static void *write_header(size_t *header, size_t bytes) {
    if (!header)
        arena_raise_oom();
    *header = bytes;
    return (unsigned char *)header + ALIGNMENT;
}

void *memory_allocate(size_t bytes) {
    return write_header(allocate_block(&reporter_heap, bytes + ALIGNMENT, true), bytes + ALIGNMENT);
}

void *memory_resize(void *block, size_t bytes) {
    size_t old_total = block ? *get_header(block) : 0, total = bytes + ALIGNMENT;
    void *moved = old_total > MAX_SMALL_BYTES && total > MAX_SMALL_BYTES
                      ? remap_pages(get_header(block), total)
                      : nullptr;
    if (moved)
        return write_header(moved, total);
    moved = write_header(allocate_block(&reporter_heap, total, false), total);
    if (block)
        memcpy(moved, block, (old_total < total ? old_total : total) - ALIGNMENT);
    memory_free(block);
    return moved;
}

void memory_free(void *block) {
    if (block)
        free_block(&reporter_heap, get_header(block), *get_header(block));
}
