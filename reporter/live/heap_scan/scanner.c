/* The roots are all written memory except blocks, allocator memory, heaptap's memory and dead
 * stack. So unrecognized memory can hide a leak, but never cause a false one. */
#include "live/heap_scan/scanner.h"

#include "live/heap_scan/block_index.h"
#include "live/heap_scan/break_ranges.h"
#include "live/heap_scan/memory_regions.h"
#include "live/heap_scan/pointer_search.h"
#include "live/heap_scan/thread_roots.h"
#include "runtime/base/arena.h"
#include "runtime/base/signal_mask.h"
#include "runtime/buffers/sample_map.h"
#include "runtime/buffers/thread_buffer.h"
#include "runtime/code_map/modules.h"
#include "runtime/glibc/malloc_layout.h"

#include <string.h>
#include <sys/mman.h>

enum {
    /* A block this large may be partly untouched, so its pagemap entries are read first. */
    SPARSE_BYTES = 64 * 1024,
    FAULT_LIMIT = 1000,
    RECENT_TARGETS = 16,
};

struct excluded_range {
    uintptr_t start, end;
};

static struct scanner_state {
    struct graph_encoder encoder;
    struct process_snapshot *snapshot;
    int output_fd;
    unsigned fault_count;
    struct block_index blocks;
    uintptr_t real_malloc;
    /* Ranges that scan_regions skips. */
    struct excluded_range *excluded;
    size_t excluded_count, excluded_capacity;
    /* The current source of edges. */
    const struct memory_region *region;
    struct elf_image image; /* zeroed outside any module */
    bool root_started;
    struct model *model;
    struct word_cursor cursor;
    /* For ordinary and for ambiguous edges: a target, and the last block with an edge to it. */
    uint64_t recent_edges[2][RECENT_TARGETS][2];
} scanner;

[[noreturn]] static void exit_scanner(void) {
    for (;;)
        RAW_SYSCALL(exit, 0);
}

static void write_all(const void *bytes, size_t length) {
    for (long written; length > 0; bytes = (const char *)bytes + written, length -= (size_t)written)
        if ((written = RAW_SYSCALL(write, scanner.output_fd, bytes, length)) <= 0)
            exit_scanner();
}

static void send_chunk(struct graph_encoder *, const unsigned char *chunk, size_t length) {
    write_all(&(uint32_t){(uint32_t)length}, sizeof(uint32_t));
    write_all(chunk, length);
}

/* Replaces an unreadable page with zeros. Inside a region, SEGV_MAPERR indicates a guard page
 * (MADV_GUARD_INSTALL, as in glibc 2.42's stacks), which has no contents; regions_restore has
 * already reported any missing region. Any other fault makes the graph incomplete. */
static void handle_fault(int signal, siginfo_t *fault, void *) {
    uintptr_t page = (uintptr_t)fault->si_addr & -(uintptr_t)PAGE_BYTES;
    if (signal != SIGSEGV || fault->si_code != SEGV_MAPERR ||
        !regions_find(scanner.snapshot, page)) {
        snapshot_mark_incomplete(scanner.snapshot, INCOMPLETE_UNREADABLE);
        scanner.fault_count++;
    }
    if (scanner.fault_count > FAULT_LIMIT ||
        RAW_SYSCALL(mmap, page, PAGE_BYTES, PROT_READ | PROT_WRITE,
                    MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) < 0)
        exit_scanner();
}

static void install_fault_handler(void) {
    struct kernel_sigaction action = arch_make_sigaction(handle_fault);
    RAW_SYSCALL(rt_sigaction, SIGSEGV, &action, nullptr, sizeof action.mask);
    RAW_SYSCALL(rt_sigaction, SIGBUS, &action, nullptr, sizeof action.mask);
    signals_set_mask(~((uint64_t)1 << (SIGSEGV - 1) | (uint64_t)1 << (SIGBUS - 1)));
}

static void count_range(void *, uintptr_t, size_t) {
    scanner.excluded_capacity++;
}

static void exclude_range(void *, uintptr_t start, size_t bytes) {
    if (scanner.excluded_count == scanner.excluded_capacity)
        snapshot_mark_incomplete(scanner.snapshot, INCOMPLETE_NO_MEMORY);
    else
        scanner.excluded[scanner.excluded_count++] = (struct excluded_range){start, start + bytes};
}

/* Shell sort, because qsort may allocate. */
static void sort_excluded_ranges(void) {
    for (size_t gap = scanner.excluded_count / 2; gap > 0; gap = gap == 2 ? 1 : gap * 5 / 11) {
        for (size_t i = gap; i < scanner.excluded_count; i++) {
            struct excluded_range moved = scanner.excluded[i];
            size_t position = i;
            for (; position >= gap && scanner.excluded[position - gap].start > moved.start;
                 position -= gap)
                scanner.excluded[position] = scanner.excluded[position - gap];
            scanner.excluded[position] = moved;
        }
    }
}

static inline void add_root_edge(uintptr_t, uintptr_t, uint64_t target, bool is_ambiguous) {
    if (is_ambiguous)
        graph_encoder_add_ambiguous_edge(&scanner.encoder, target);
    else
        graph_encoder_add_root_edge(&scanner.encoder, target);
}

static void scan_root_words(void *, uintptr_t start, uintptr_t end) {
    pointer_search_range(&scanner.blocks, &scanner.cursor, start, end, add_root_edge);
}

/* A ring keeps the entries of completed requests, so its pointers may be stale. */
static void scan_kernel_values(void) {
    static const char *const names[KERNEL_SOURCE_COUNT] = {"epoll data", "POSIX timer data", ""};
    for (size_t source = 0; source < KERNEL_SOURCE_COUNT; source++) {
        const struct kernel_values *values = &scanner.snapshot->kernel_values[source];
        graph_encoder_start_root(&scanner.encoder, ROOT_RUNTIME, 0, names[source]);
        for (size_t i = 0; i < values->count; i++) {
            struct pointer_target target = pointer_resolve_word(&scanner.blocks, values->items[i]);
            if (target.rank != NO_BLOCK)
                add_root_edge(0, 0, target.rank, target.is_ambiguous || source == KERNEL_RING);
        }
    }
}

static inline void add_break_edge(uintptr_t slot, uintptr_t pointer, uint64_t target,
                                  bool is_ambiguous) {
    if (block_index_find(&scanner.blocks, slot) == NO_BLOCK)
        add_root_edge(slot, pointer, target, is_ambiguous);
}

static void scan_break_page(void *, uintptr_t start, uintptr_t end) {
    pointer_search_range(&scanner.blocks, &scanner.cursor, start, end, add_break_edge);
}

static void scan_break_range(uintptr_t start, uintptr_t end) {
    exclude_range(nullptr, start, end - start);
    regions_visit_written(scanner.snapshot, start, end, scan_break_page, nullptr);
}

static void scan_thread_range(const struct thread_range *range) {
    if (range->start >= range->end)
        return;
    exclude_range(nullptr, range->start, range->end - range->start);
    if (!range->is_root)
        return;
    graph_encoder_start_root(&scanner.encoder, range->kind,
                             range->thread ? (uint32_t)range->thread->tid : 0,
                             range->thread ? range->thread->name : "");
    regions_visit_written(scanner.snapshot, range->start, range->end, scan_root_words, nullptr);
}

/* A hook or a signal handler may run on one of heaptap's stacks, and save the application's
 * registers there. */
static void scan_internal_stack(const struct thread_snapshot *thread, size_t internal_range_count) {
    uintptr_t top = arch_get_stack_pointer(&thread->registers) - ARCH_RED_ZONE_BYTES;
    for (const struct excluded_range *range = scanner.excluded;
         range < scanner.excluded + internal_range_count; range++)
        if (top >= range->start && top < range->end)
            regions_visit_written(scanner.snapshot, top, range->end, scan_root_words, nullptr);
}

static void scan_threads(void) {
    size_t internal_range_count = scanner.excluded_count;
    thread_roots_visit(scanner.snapshot, scan_thread_range);
    for (size_t i = 0; i < scanner.snapshot->thread_count; i++) {
        const struct thread_snapshot *thread = &scanner.snapshot->threads[i];
        uintptr_t words[sizeof thread->registers / 8], vectors = (uintptr_t)thread->vectors;
        memcpy(words, &thread->registers, sizeof words);
        graph_encoder_start_root(&scanner.encoder, ROOT_REGISTERS, (uint32_t)thread->tid,
                                 thread->name);
        scan_root_words(nullptr, (uintptr_t)words, (uintptr_t)words + sizeof words);
        scan_root_words(nullptr, vectors, vectors + thread->vector_bytes);
        scan_internal_stack(thread, internal_range_count);
    }
}

static void start_region_root(uintptr_t slot) {
    scanner.root_started = true;
    if (!elf_image_find(slot, &scanner.image)) {
        scanner.image = (struct elf_image){};
        graph_encoder_start_root(&scanner.encoder, ROOT_MAPPING, 0, scanner.region->name);
        return;
    }
    uint32_t id = modules_add_to_model(&scanner.image, scanner.model);
    const struct module *module = &scanner.model->modules.items[id];
    graph_encoder_start_globals(
        &scanner.encoder, &(struct graph_module){model_get_string(scanner.model, module->path),
                                                 model_get_string(scanner.model, module->build_id),
                                                 module->file_bytes, module->modified_ns});
}

/* A bin's pointer to a free chunk also points into the last word of the preceding block. */
static bool is_chunk_header(uintptr_t slot, uintptr_t pointer, uint64_t target) {
    return glibc_may_be_bin_pointer(slot, pointer) &&
           block_index_find(&scanner.blocks, pointer + GLIBC_CHUNK_OVERLAP_BYTES) != target &&
           block_index_find(&scanner.blocks, pointer - GLIBC_CHUNK_OVERLAP_BYTES) == target;
}

/* A module bound directly to the real allocator allocates and frees without being recorded. */
static bool bypasses_hooks(uintptr_t slot, uintptr_t pointer) {
    struct elf_image image;
    return (pointer == scanner.real_malloc || pointer == (uintptr_t)real_functions.free) &&
           !elf_image_contains(&known_images.allocator, slot) && elf_image_find(slot, &image);
}

static void add_region_edge(uintptr_t slot, uintptr_t pointer, uint64_t target, bool is_ambiguous) {
    if (is_ambiguous) {
        /* The allocator's pointer to free memory is also the end of the preceding block. */
        if (!elf_image_contains(&known_images.allocator, slot))
            graph_encoder_add_ambiguous_edge(&scanner.encoder, target);
        return;
    }
    if (is_chunk_header(slot, pointer, target))
        return;
    struct elf_image other;
    if (!scanner.root_started || (scanner.image.map ? !elf_image_contains(&scanner.image, slot)
                                                    : elf_image_find(slot, &other)))
        start_region_root(slot);
    if (scanner.image.map)
        graph_encoder_add_global(&scanner.encoder, slot - scanner.image.map->l_addr, target);
    else
        graph_encoder_add_root_edge(&scanner.encoder, target);
}

static void scan_region_page(void *, uintptr_t start, uintptr_t end) {
    uintptr_t page = start & -(uintptr_t)PAGE_BYTES;
    if (shadow_is_allocator_page(page) || block_index_overlaps_page(&scanner.blocks, page))
        return;
    for (uintptr_t slot = start & -(uintptr_t)WORD_BYTES; slot < end; slot += WORD_BYTES)
        if (bypasses_hooks(slot, *(const uintptr_t *)slot))
            snapshot_mark_incomplete(scanner.snapshot, INCOMPLETE_UNSEEN_FREES);
    pointer_search_range(&scanner.blocks, &scanner.cursor, start, end, add_region_edge);
}

/* jemalloc and mimalloc do not use brk, so the application may. */
static bool allocator_uses_break(const struct memory_region *region) {
    bool has_blocks = known_images.allocator_is_libc;
    for (uintptr_t page = region->start; !has_blocks && page < region->end; page += PAGE_BYTES)
        has_blocks = block_index_overlaps_page(&scanner.blocks, page);
    return has_blocks;
}

/* Free memory contains stale pointers. glibc maps its heaps with internal calls that bypass the
 * hooks. */
static void exclude_heaps(const struct memory_region *region) {
    struct elf_image program;
    if (strcmp(region->name, "[heap]") == 0 && allocator_uses_break(region)) {
        /* Without address randomization, the executable's data may be in the same mapping. */
        uintptr_t start = elf_image_find(region->start, &program) ? program.end : region->start;
        exclude_range(nullptr, start, region->end > start ? region->end - start : 0);
    }
    if ((region->flags & (REGION_WRITABLE | REGION_FILE)) != REGION_WRITABLE)
        return;
    for (uintptr_t position = (region->start + GLIBC_HEAP_BYTES - 1) & -(uintptr_t)GLIBC_HEAP_BYTES;
         position < region->end; position += GLIBC_HEAP_BYTES) {
        size_t heap_bytes = glibc_get_heap_size(position);
        if (heap_bytes)
            exclude_range(nullptr, position, heap_bytes);
    }
}

static void scan_regions(void) {
    const struct process_snapshot *snapshot = scanner.snapshot;
    for (size_t i = 0; i < snapshot->region_count; i++)
        exclude_heaps(&snapshot->regions[i]);
    sort_excluded_ranges();
    uintptr_t position = 0;
    for (size_t i = 0, range = 0; i < snapshot->region_count; i++) {
        const struct memory_region *region = scanner.region = &snapshot->regions[i];
        scanner.root_started = false;
        if ((region->flags & (REGION_READABLE | REGION_FILE)) == REGION_FILE)
            continue;
        position = position > region->start ? position : region->start;
        for (; range < scanner.excluded_count && scanner.excluded[range].start < region->end;
             range++) {
            regions_visit_written(snapshot, position, scanner.excluded[range].start,
                                  scan_region_page, nullptr);
            position =
                position > scanner.excluded[range].end ? position : scanner.excluded[range].end;
        }
        regions_visit_written(snapshot, position, region->end, scan_region_page, nullptr);
    }
}

static inline bool is_recent_edge(uint64_t source, uint64_t target, bool is_ambiguous) {
    const uint64_t *edge = scanner.recent_edges[is_ambiguous][target % RECENT_TARGETS];
    return edge[0] == target && edge[1] == source;
}

/* Omits edges from a block to itself, and recently repeated edges. */
static inline void add_block_edge(uintptr_t, uintptr_t, uint64_t target, bool is_ambiguous) {
    uint64_t source = scanner.encoder.block_count - 1;
    if (target == source || is_recent_edge(source, target, false) ||
        (is_ambiguous && is_recent_edge(source, target, true)))
        return;
    uint64_t *edge = scanner.recent_edges[is_ambiguous][target % RECENT_TARGETS];
    edge[0] = target;
    edge[1] = source;
    if (is_ambiguous)
        graph_encoder_add_ambiguous_edge(&scanner.encoder, target);
    else
        graph_encoder_add_edge(&scanner.encoder, target);
}

static inline void scan_block_words(void *, uintptr_t start, uintptr_t end) {
    pointer_search_range(&scanner.blocks, &scanner.cursor, start, end, add_block_edge);
}

static void scan_block(void *context, uintptr_t start, uint64_t size) {
    uint64_t id = sample_filter_may_contain(start) ? sample_map_find(&sampled_blocks, start) : 0;
    graph_encoder_add_block(&scanner.encoder, size, id < FIRST_SAMPLE_ID ? 0 : id);
    scanner.cursor = (struct word_cursor){};
    if (size < SPARSE_BYTES)
        scan_block_words(context, start, start + size);
    else
        regions_visit_written(scanner.snapshot, start, start + size, scan_block_words, context);
}

static void scan_internal_block(void *context, uintptr_t start, uint64_t size) {
    scan_root_words(context, start, start + size);
}

static void scan_all(void *context) {
    if (!block_index_build(&scanner.blocks)) {
        snapshot_mark_incomplete(scanner.snapshot, INCOMPLETE_NO_MEMORY);
        return;
    }
    if (scanner.blocks.has_overlap)
        snapshot_mark_incomplete(scanner.snapshot, INCOMPLETE_UNSEEN_FREES);
    scanner.model = model_new();
    scan_threads();
    graph_encoder_start_root(&scanner.encoder, ROOT_MAPPING, 0, "[heap]");
    break_ranges_visit(scan_break_range);
    scan_regions();
    scan_kernel_values();
    graph_encoder_start_root(&scanner.encoder, ROOT_RUNTIME, 0, "");
    shadow_visit_blocks(OWNER_HEAPTAP, scan_internal_block, context);
    graph_encoder_start_blocks(&scanner.encoder);
    shadow_visit_blocks(OWNER_APPLICATION, scan_block, context);
}

/* The arena's mapping list may be in the middle of an update, in which case arena_after_fork
 * discards it, so it is read first. */
static bool exclude_internal_memory(void) {
    scanner.excluded_capacity =
        4 * (scanner.snapshot->region_count + scanner.snapshot->thread_count) + 64 * 1024;
    arena_visit_mappings(count_range, nullptr);
    long mapping =
        RAW_SYSCALL(mmap, nullptr, scanner.excluded_capacity * sizeof *scanner.excluded,
                    PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping < 0)
        return false;
    scanner.excluded = (struct excluded_range *)mapping;
    arena_visit_mappings(exclude_range, nullptr);
    const struct elf_image *library = &known_images.heaptap;
    exclude_range(nullptr, library->start, library->end - library->start);
    arena_after_fork();
    return true;
}

void scanner_run(struct process_snapshot *snapshot, uintptr_t real_malloc, int output_fd) {
    scanner.encoder.emit = send_chunk;
    scanner.snapshot = snapshot;
    scanner.output_fd = output_fd;
    install_fault_handler();
    scanner.real_malloc = real_malloc;
    graph_encoder_begin(&scanner.encoder);
    if (!exclude_internal_memory() || !run_with_oom_handler(scan_all, nullptr))
        snapshot_mark_incomplete(snapshot, INCOMPLETE_NO_MEMORY);
    graph_encoder_end(&scanner.encoder, snapshot->reason);
    exit_scanner();
}
