/* Divides glibc's free chunks into reclaimable pages and pinned bytes. The free bytes of a page are
 * pinned in equal shares by the blocks on that page. */
#include "live/resident/free_memory.h"

#include "live/session/session.h"
#include "runtime/base/arena.h"
#include "runtime/base/process_state.h"
#include "runtime/buffers/sample_map.h"
#include "runtime/glibc/malloc_walk.h"

enum {
    MAX_BLOCKS_PER_PAGE = ARCH_MAX_PAGE_BYTES / 32 + 2,
    /* Each chunk size up to this one is a class, and above it each power of two. */
    MAX_EXACT_CHUNK_BYTES = 2048,
    EXACT_CLASS_COUNT = MAX_EXACT_CHUNK_BYTES / GLIBC_CHUNK_ALIGNMENT + 1,
    SIZE_CLASS_COUNT = EXACT_CLASS_COUNT + 64,
    MIN_CHUNK_BYTES = 32,
    /* With a fixed threshold of 128 KiB, a top chunk is at most that and M_TOP_PAD. */
    UNTRIMMED_TOP_BYTES = 256 * 1024,
    /* The result is discarded if more than 1/MAX_UNKNOWN_DIVISOR of the heaps was not parsed. */
    MAX_UNKNOWN_DIVISOR = 10,
    DRAIN_INTERVAL_NS = MILLISECOND_NS,
};

struct chunk_extent {
    uintptr_t start, end;
};

struct page_accounting {
    struct glibc_extent_visitor visitor;
    struct page_reader *reader;
    struct resident_encoder *encoder;
    bool is_out_of_memory;
    uint64_t next_drain_ns, known_bytes, unknown_bytes;
    struct resident_arena arena;
    /* The current page. */
    uintptr_t page;
    size_t free_bytes, block_count;
    struct chunk_extent blocks[MAX_BLOCKS_PER_PAGE];
    struct chunk_extent last_block;
    uintptr_t last_pinning_block;
    struct resident_size_class classes[SIZE_CLASS_COUNT];
};

struct pending_record {
    struct resident_encoder *encoder;
    enum resident_record_kind kind;
    const void *fields;
    size_t bytes;
};

static void encode_record(void *argument) {
    const struct pending_record *record = argument;
    resident_encoder_add(record->encoder, record->kind, record->fields, record->bytes);
}

/* A longjmp out of the walk would leak its mappings, so a failure only stops it. */
static void add_record(struct page_accounting *accounting, enum resident_record_kind kind,
                       const void *fields, size_t bytes) {
    accounting->is_out_of_memory =
        accounting->is_out_of_memory ||
        !run_with_oom_handler(encode_record,
                              &(struct pending_record){accounting->encoder, kind, fields, bytes});
    accounting->reader->has_failed |= accounting->is_out_of_memory;
}

static uint64_t count_resident(struct page_accounting *accounting, uintptr_t start, uintptr_t end) {
    return page_reader_count(accounting->reader, start, end, PAGE_ANONYMOUS);
}

static void attribute_share(struct page_accounting *accounting, struct chunk_extent block,
                            uint64_t share_bytes) {
    size_t chunk_bytes = block.end - block.start;
    size_t usable_bytes = chunk_bytes - GLIBC_CHUNK_OVERHEAD_BYTES;
    size_t min_size = chunk_bytes > MIN_CHUNK_BYTES ? usable_bytes - GLIBC_CHUNK_ALIGNMENT + 1 : 0;
    struct resident_size_class *class =
        &accounting->classes[chunk_bytes <= MAX_EXACT_CHUNK_BYTES
                                 ? chunk_bytes / GLIBC_CHUNK_ALIGNMENT
                                 : SIZE_CLASS_COUNT - 1 - (size_t)__builtin_clzll(chunk_bytes)];
    if (accounting->last_pinning_block != block.start) {
        accounting->last_pinning_block = block.start;
        if (class->block_count++ == 0 || min_size < class->min_size)
            class->min_size = min_size;
        class->max_size = usable_bytes > class->max_size ? usable_bytes : class->max_size;
        class->block_bytes += usable_bytes;
    }
    class->pinned_bytes += share_bytes;
    uintptr_t address = block.start + GLIBC_CHUNK_OVERHEAD_BYTES;
    struct resident_block record = {
        sample_filter_may_contain(address) ? sample_map_find(&sampled_blocks, address) : 0,
        share_bytes};
    if (record.id >= FIRST_SAMPLE_ID && share_bytes > 0)
        add_record(accounting, RESIDENT_RECORD_PINNED, &record, sizeof record);
}

/* A page with only the header of a free chunk is pinned by the preceding block. */
static void end_page(struct page_accounting *accounting) {
    size_t free_bytes = accounting->free_bytes, count = accounting->block_count;
    if (free_bytes > 0 && count == 0 && accounting->last_block.start)
        accounting->blocks[count++] = accounting->last_block;
    if (free_bytes > 0 && count_resident(accounting, accounting->page, accounting->page + 1)) {
        accounting->arena.pinned_bytes += free_bytes;
        for (size_t i = 0; i < count; i++)
            attribute_share(accounting, accounting->blocks[i], (free_bytes + i) / count);
    }
    accounting->free_bytes = accounting->block_count = 0;
}

static inline void enter_page(struct page_accounting *accounting, uintptr_t address) {
    uintptr_t page = address & -(uintptr_t)PAGE_BYTES;
    if (page != accounting->page)
        end_page(accounting);
    accounting->page = page;
}

static void add_used_chunk(struct page_accounting *accounting, struct chunk_extent block) {
    enter_page(accounting, block.start);
    accounting->blocks[accounting->block_count++] = accounting->last_block = block;
    uint64_t bytes = block.end - block.start;
    if (block.end - accounting->page > PAGE_BYTES) {
        enter_page(accounting, block.end - 1);
        accounting->blocks[accounting->block_count++] = block;
        bytes = bytes > PAGE_BYTES ? count_resident(accounting, block.start, block.end) : bytes;
    }
    accounting->arena.used_bytes += bytes;
}

static void add_pinned_range(struct page_accounting *accounting, uintptr_t start, uintptr_t end) {
    for (uintptr_t next; start < end; start = next) {
        enter_page(accounting, start);
        next = end - accounting->page > PAGE_BYTES ? accounting->page + PAGE_BYTES : end;
        accounting->free_bytes += next - start;
    }
}

/* Returns the resident bytes of its whole pages. */
static uint64_t add_free_extent(struct page_accounting *accounting, uintptr_t start,
                                uintptr_t end) {
    uintptr_t first_page = round_up_to_page(start + GLIBC_FREE_HEADER_BYTES);
    uintptr_t end_of_pages = end & -(uintptr_t)PAGE_BYTES;
    if (first_page >= end_of_pages) {
        add_pinned_range(accounting, start, end);
        return 0;
    }
    add_pinned_range(accounting, start, first_page);
    uint64_t bytes = count_resident(accounting, first_page, end_of_pages);
    add_pinned_range(accounting, end_of_pages, end);
    return bytes;
}

static void visit_extent(struct glibc_extent_visitor *visitor, enum glibc_extent_kind kind,
                         uintptr_t start, uintptr_t end) {
    struct page_accounting *accounting = (struct page_accounting *)visitor;
    struct resident_arena *arena = &accounting->arena;
    if (kind == GLIBC_EXTENT_USED) {
        add_used_chunk(accounting, (struct chunk_extent){start, end});
    } else if (kind == GLIBC_EXTENT_UNKNOWN) {
        accounting->unknown_bytes += count_resident(accounting, start, end);
    } else {
        uint64_t bytes = add_free_extent(accounting, start, end);
        *(kind == GLIBC_EXTENT_FREE ? &arena->reclaimable_bytes : &arena->top_bytes) += bytes;
        if (kind == GLIBC_EXTENT_TOP && bytes > UNTRIMMED_TOP_BYTES)
            arena->trimmable_bytes = bytes - UNTRIMMED_TOP_BYTES;
    }
    if (accounting->reader->cost_ns >= accounting->next_drain_ns) {
        accounting->next_drain_ns = accounting->reader->cost_ns + DRAIN_INTERVAL_NS;
        heartbeat_record_progress();
        session_run(nullptr, nullptr, SESSION_DRAIN, NO_TIMEOUT);
    }
}

static void end_arena(struct glibc_extent_visitor *visitor) {
    struct page_accounting *accounting = (struct page_accounting *)visitor;
    struct resident_arena *arena = &accounting->arena;
    end_page(accounting);
    struct chunk_extent block = accounting->last_block;
    arena->top_block_bytes = block.start ? block.end - block.start - GLIBC_CHUNK_OVERHEAD_BYTES : 0;
    add_record(accounting, RESIDENT_RECORD_ARENA, arena, sizeof *arena);
    accounting->known_bytes +=
        arena->used_bytes + arena->reclaimable_bytes + arena->pinned_bytes + arena->top_bytes;
    *arena = (struct resident_arena){arena->index + 1};
    accounting->last_block = (struct chunk_extent){};
}

void free_memory_measure_glibc(struct page_reader *reader, struct resident_summary *summary,
                               struct resident_encoder *encoder) {
    struct page_accounting accounting = {{visit_extent, end_arena}, reader, encoder};
    summary->allocator = ALLOCATOR_GLIBC;
    bool is_complete = glibc_walk_arenas(reader, &accounting.visitor) &&
                       accounting.unknown_bytes <= accounting.known_bytes / MAX_UNKNOWN_DIVISOR;
    for (size_t i = 0; is_complete && i < SIZE_CLASS_COUNT; i++)
        if (accounting.classes[i].pinned_bytes > 0)
            add_record(&accounting, RESIDENT_RECORD_SIZE_CLASS, &accounting.classes[i],
                       sizeof accounting.classes[i]);
    if (accounting.is_out_of_memory)
        arena_raise_oom();
    if (is_complete)
        summary->flags |= SCAN_HAS_RECLAIMABLE | SCAN_HAS_PINNED | SCAN_HAS_PINNING_BLOCKS;
}
