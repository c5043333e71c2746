#include "runtime/glibc/malloc_walk.h"

#include "runtime/base/arena.h"
#include "runtime/glibc/malloc_layout.h"
#include "shared/core/array.h"

enum {
    WORD = sizeof(uintptr_t),
    /* struct malloc_state. glibc 2.43 has no fastbins. The last four are offsets from `top`. */
    FLAGS_WORD_OFFSET = 0,
    FASTBINS_OFFSET = 16,
    FASTBIN_COUNT = 10,
    TOP_OFFSET_WITH_FASTBINS = FASTBINS_OFFSET + FASTBIN_COUNT * WORD,
    TOP_OFFSET_WITHOUT_FASTBINS = 8,
    LAST_BIN_OFFSET = 2032,
    NEXT_ARENA_OFFSET = 2064,
    SYSTEM_BYTES_OFFSET = 2088,
    ARENA_END_OFFSET = 2104,

    /* struct malloc_chunk */
    SIZE_OFFSET = 8,
    LINK_OFFSET = 16,
    PREVIOUS_IN_USE = 1,
    IS_MAPPED = 2,
    NON_MAIN_ARENA = 4,
    MIN_CHUNK_BYTES = 32,
    FENCE_BYTES = 16, /* two such chunks end memory that an arena no longer extends */

    ARENA_LIMIT = 8192,
    HEAP_LIMIT = 4096,
    MIN_WINDOW_BYTES = 512,
    MAX_WINDOW_BYTES = 64 * 1024,
    /* A shorter gap between headers is cheaper to copy than to skip. */
    MAX_COPIED_GAP_BYTES = 2048,
    RESYNCHRONIZATION_CHUNKS = 8,
    /* A fastbin that needs more reads than this, and than a quarter of its chunks, is shuffled. */
    FASTBIN_READ_ALLOWANCE = 20000,
    CHUNK_COST_NS = 10,
};

constexpr uintptr_t NONCONTIGUOUS_FLAG = 2ULL << 32;

/* Its chunks are from `start` to `limit`, where the top chunk or the fence begins. */
struct heap_range {
    uintptr_t start, limit, end;
    size_t first_bit; /* in `fastbin_bits` */
};

struct heap_walk {
    struct page_reader *reader;
    struct glibc_extent_visitor *visitor;
    size_t top_offset;
    bool is_main_arena;
    size_t heap_count, last_heap_index;
    struct heap_range heaps[HEAP_LIMIT]; /* the one with the top chunk first */
    unsigned char *fastbin_bits;         /* one for each MIN_CHUNK_BYTES; may be NULL */
    unsigned unlisted_fastbins;          /* a bit for each whose list was not followed to its end */
    uintptr_t free_start;                /* of the free chunks not yet visited, or 0 */
    uintptr_t window_start;
    size_t window_bytes, window_load_count;
    uintptr_t window[MAX_WINDOW_BYTES / WORD];
};

/* --- Reading --- */

static void load_window(struct heap_walk *walk, uintptr_t start, size_t bytes) {
    walk->window_start = start;
    walk->window_bytes = page_reader_copy(walk->reader, start, walk->window, bytes);
    walk->window_load_count++;
}

static inline bool is_in_window(const struct heap_walk *walk, uintptr_t address) {
    return address - walk->window_start < walk->window_bytes;
}

/* Returns 0 if `address` is not resident. */
static inline uintptr_t read_word(struct heap_walk *walk, uintptr_t address) {
    if (!is_in_window(walk, address)) {
        bool is_sequential =
            address - walk->window_start - walk->window_bytes < MAX_COPIED_GAP_BYTES;
        size_t bytes = MIN_WINDOW_BYTES + (is_sequential ? 2 * walk->window_bytes : 0);
        load_window(walk, address & -(uintptr_t)GLIBC_CHUNK_ALIGNMENT,
                    bytes < MAX_WINDOW_BYTES ? bytes : MAX_WINDOW_BYTES);
    }
    return is_in_window(walk, address) ? walk->window[(address - walk->window_start) / WORD] : 0;
}

static inline size_t get_chunk_size(uintptr_t header) {
    return header & -(uintptr_t)WORD;
}

/* --- Arenas and their heaps --- */

/* The last bin is never used, so it points to itself, as if it were a chunk. */
static bool has_empty_last_bin(struct heap_walk *walk, uintptr_t top_field) {
    uintptr_t bin = top_field + LAST_BIN_OFFSET;
    return read_word(walk, bin) == bin - LINK_OFFSET &&
           read_word(walk, bin + WORD) == bin - LINK_OFFSET;
}

static bool is_secondary_arena(struct heap_walk *walk, uintptr_t arena) {
    return arena % GLIBC_HEAP_BYTES - 32 <= 32 &&
           read_word(walk, arena & -(uintptr_t)GLIBC_HEAP_BYTES) == arena &&
           has_empty_last_bin(walk, arena + walk->top_offset);
}

/* Until the first malloc, the main arena has only its link to itself, and one attached thread. */
static bool is_uninitialized_arena(struct heap_walk *walk, uintptr_t arena) {
    uintptr_t top_field = arena + walk->top_offset, next_field = top_field + NEXT_ARENA_OFFSET;
    return read_word(walk, next_field) == arena && read_word(walk, next_field + 2 * WORD) == 1 &&
           read_word(walk, top_field + LAST_BIN_OFFSET) == 0;
}

/* main_arena is not exported. It is the only object in libc's data that has a last bin and is in a
 * ring of arenas. Also sets `top_offset`. Returns 0 if there is none. */
static uintptr_t find_main_arena(struct heap_walk *walk) {
    static const size_t top_offsets[] = {TOP_OFFSET_WITH_FASTBINS, TOP_OFFSET_WITHOUT_FASTBINS};
    const struct elf_image *libc = &known_images.allocator;
    for (unsigned index = 0; index < libc->segment_count; index++) {
        const Elf64_Phdr *segment = &libc->segments[index];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W))
            continue;
        uintptr_t start = (libc->map->l_addr + segment->p_vaddr + WORD - 1) & -(uintptr_t)WORD;
        for (uintptr_t top_field = start; top_field + ARENA_END_OFFSET <= start + segment->p_filesz;
             top_field += WORD) {
            bool has_bins = has_empty_last_bin(walk, top_field);
            uintptr_t next = read_word(walk, top_field + NEXT_ARENA_OFFSET);
            for (size_t i = 0; i < COUNT_OF(top_offsets); i++) {
                uintptr_t arena = top_field - (walk->top_offset = top_offsets[i]);
                if (has_bins ? next == arena || is_secondary_arena(walk, next)
                             : is_uninitialized_arena(walk, arena))
                    return arena;
            }
        }
    }
    return 0;
}

static uintptr_t align_chunk(uintptr_t address) {
    return (address + GLIBC_CHUNK_ALIGNMENT - 1) & -(uintptr_t)GLIBC_CHUNK_ALIGNMENT;
}

/* After brk has failed, the main arena's memory is in mappings that nothing lists. */
static bool list_main_heap(struct heap_walk *walk, uintptr_t arena) {
    uintptr_t top = read_word(walk, arena + walk->top_offset);
    size_t system_bytes = read_word(walk, arena + walk->top_offset + SYSTEM_BYTES_OFFSET);
    if (system_bytes == 0)
        return true;
    uintptr_t end = top + get_chunk_size(read_word(walk, top + SIZE_OFFSET));
    walk->heaps[walk->heap_count++] =
        (struct heap_range){align_chunk(end - system_bytes), top, end};
    return !(read_word(walk, arena + FLAGS_WORD_OFFSET) & NONCONTIGUOUS_FLAG) &&
           end % PAGE_BYTES == 0 && end > top && end - top <= system_bytes && system_bytes < end;
}

static bool list_secondary_heaps(struct heap_walk *walk, uintptr_t arena) {
    enum { ARENA_OFFSET = 0, PREVIOUS_OFFSET = WORD, BYTES_OFFSET = 2 * WORD };
    uintptr_t top = read_word(walk, arena + walk->top_offset);
    for (uintptr_t heap = top & -(uintptr_t)GLIBC_HEAP_BYTES; heap;
         heap = read_word(walk, heap + PREVIOUS_OFFSET)) {
        if (walk->heap_count == HEAP_LIMIT || heap % GLIBC_HEAP_BYTES ||
            read_word(walk, heap + ARENA_OFFSET) != arena)
            return false;
        uintptr_t end = heap + read_word(walk, heap + BYTES_OFFSET);
        struct heap_range range = {arena - heap < GLIBC_HEAP_BYTES
                                       ? align_chunk(arena + walk->top_offset + ARENA_END_OFFSET)
                                       : heap + arena % GLIBC_HEAP_BYTES,
                                   walk->heap_count ? end - 2 * FENCE_BYTES : top, end};
        if (end - heap > GLIBC_HEAP_BYTES || range.start > range.limit || range.limit > end)
            return false;
        walk->heaps[walk->heap_count++] = range;
    }
    return walk->heap_count > 0;
}

/* The values are inconsistent while another thread grows or shrinks the arena. */
static bool list_heaps(struct heap_walk *walk, uintptr_t arena) {
    enum { ATTEMPT_COUNT = 8, RETRY_DELAY_NS = 200 * 1000 };
    for (int attempt = 0; attempt < ATTEMPT_COUNT; attempt++) {
        walk->heap_count = walk->last_heap_index = walk->window_bytes = 0;
        walk->reader->has_window = false;
        if ((walk->is_main_arena ? list_main_heap : list_secondary_heaps)(walk, arena))
            return true;
        sleep_for_ns(RETRY_DELAY_NS);
    }
    return false;
}

static const struct heap_range *find_heap(struct heap_walk *walk, uintptr_t chunk) {
    for (size_t i = 0; i < walk->heap_count && chunk % GLIBC_CHUNK_ALIGNMENT == 0; i++) {
        const struct heap_range *heap = &walk->heaps[walk->last_heap_index];
        if (chunk >= heap->start && chunk < heap->limit)
            return heap;
        walk->last_heap_index = (walk->last_heap_index + 1) % walk->heap_count;
    }
    return nullptr;
}

/* --- Fastbins, whose chunks look used until malloc_trim merges them --- */

static size_t get_bit_index(const struct heap_range *heap, uintptr_t chunk) {
    return heap->first_bit + (chunk - heap->start) / MIN_CHUNK_BYTES;
}

static uintptr_t read_fastbin_link(struct heap_walk *walk, uintptr_t chunk) {
    return read_word(walk, chunk + LINK_OFFSET) ^ (chunk + LINK_OFFSET) >> 12;
}

/* Returns whether it reached the end of the list. */
static bool mark_fastbin(struct heap_walk *walk, uintptr_t chunk) {
    size_t initial_load_count = walk->window_load_count;
    for (size_t chunk_count = 0; chunk; chunk_count++) {
        const struct heap_range *heap = find_heap(walk, chunk);
        size_t bit = heap ? get_bit_index(heap, chunk) : 0;
        if (!heap || walk->fastbin_bits[bit / 8] >> bit % 8 & 1 ||
            walk->window_load_count - initial_load_count >
                FASTBIN_READ_ALLOWANCE + chunk_count / 4 ||
            !page_reader_can_continue(walk->reader))
            return false;
        walk->fastbin_bits[bit / 8] |= 1 << bit % 8;
        if (!is_in_window(walk, chunk + LINK_OFFSET))
            load_window(walk, (chunk + LINK_OFFSET) & -(uintptr_t)MIN_PAGE_BYTES, MIN_PAGE_BYTES);
        chunk = read_fastbin_link(walk, chunk);
    }
    return true;
}

static void mark_fastbins(struct heap_walk *walk, uintptr_t arena) {
    size_t bit_count = 0;
    for (size_t i = 0; i < walk->heap_count; i++) {
        walk->heaps[i].first_bit = bit_count;
        bit_count = get_bit_index(&walk->heaps[i], walk->heaps[i].end) + 1;
    }
    walk->unlisted_fastbins = 0;
    for (size_t i = 0; i < FASTBIN_COUNT && walk->top_offset == TOP_OFFSET_WITH_FASTBINS; i++) {
        uintptr_t first_chunk = read_word(walk, arena + FASTBINS_OFFSET + i * WORD);
        if (first_chunk && !walk->fastbin_bits)
            walk->fastbin_bits = arena_map(bit_count / 8 + 1);
        if (first_chunk && !(walk->fastbin_bits && mark_fastbin(walk, first_chunk)))
            walk->unlisted_fastbins |= 1U << i;
    }
}

/* Without the list, a chunk counts as free if it starts with a link to another chunk. Links are
 * obfuscated with their own address, so a program's data is unlikely to look like one. */
static bool is_in_fastbin(struct heap_walk *walk, const struct heap_range *heap, uintptr_t chunk,
                          size_t bytes) {
    size_t index = (bytes - MIN_CHUNK_BYTES) / GLIBC_CHUNK_ALIGNMENT;
    size_t bit = get_bit_index(heap, chunk);
    if (index >= FASTBIN_COUNT)
        return false;
    return (walk->fastbin_bits && walk->fastbin_bits[bit / 8] >> bit % 8 & 1) ||
           (walk->unlisted_fastbins >> index & 1 &&
            find_heap(walk, read_fastbin_link(walk, chunk)));
}

/* --- Chunks --- */

struct chunk_state {
    size_t bytes; /* 0 if the chunk is not valid */
    bool is_free;
};

static inline bool is_valid_header(const struct heap_walk *walk, const struct heap_range *heap,
                                   uintptr_t chunk, uintptr_t header) {
    return !(header & (WORD | IS_MAPPED | (walk->is_main_arena ? NON_MAIN_ARENA : 0))) &&
           header >= FENCE_BYTES && get_chunk_size(header) <= heap->limit + FENCE_BYTES - chunk;
}

/* A chunk is valid only if the next header agrees with it. */
static inline struct chunk_state read_chunk(struct heap_walk *walk, const struct heap_range *heap,
                                            uintptr_t chunk) {
    uintptr_t header = read_word(walk, chunk + SIZE_OFFSET);
    size_t bytes = get_chunk_size(header);
    if (bytes < MIN_CHUNK_BYTES || !is_valid_header(walk, heap, chunk, header))
        return (struct chunk_state){};
    bool is_cached = is_in_fastbin(walk, heap, chunk, bytes);
    uintptr_t next = chunk + bytes, next_header = read_word(walk, next + SIZE_OFFSET);
    bool is_free = !(next_header & PREVIOUS_IN_USE);
    if ((next < heap->limit && !is_valid_header(walk, heap, next, next_header)) ||
        (is_free && (read_word(walk, next) != bytes || !(header & PREVIOUS_IN_USE))))
        return (struct chunk_state){};
    return (struct chunk_state){bytes, is_free || is_cached};
}

static bool starts_valid_run(struct heap_walk *walk, const struct heap_range *heap,
                             uintptr_t chunk) {
    for (int i = 0; i < RESYNCHRONIZATION_CHUNKS && chunk < heap->limit; i++) {
        size_t bytes = read_chunk(walk, heap, chunk).bytes;
        if (bytes == 0)
            return false;
        chunk += bytes;
    }
    return true;
}

static void visit_chunks(struct heap_walk *walk, enum glibc_extent_kind kind, uintptr_t start,
                         uintptr_t end) {
    if (start < end)
        walk->visitor->visit_extent(walk->visitor, kind, start + SIZE_OFFSET, end + SIZE_OFFSET);
}

static void end_free_run(struct heap_walk *walk, enum glibc_extent_kind kind, uintptr_t end) {
    if (walk->free_start)
        visit_chunks(walk, kind, walk->free_start, end);
    walk->free_start = 0;
}

/* Returns the first chunk from `address` on that starts a valid run, or the heap's limit. */
static uintptr_t resynchronize(struct heap_walk *walk, const struct heap_range *heap,
                               uintptr_t address) {
    walk->window_bytes = 0;
    walk->reader->has_window = false;
    while (address < heap->limit && page_reader_can_continue(walk->reader)) {
        uintptr_t start = address, end = (address | (PAGE_BYTES - 1)) + 1;
        end = end < heap->limit ? end : heap->limit;
        if (!page_reader_count(walk->reader, start, end, PAGE_ANY | PAGE_INCLUDE_ZERO))
            address = end;
        while (address < end && !starts_valid_run(walk, heap, address))
            address += GLIBC_CHUNK_ALIGNMENT;
        walk->reader->cost_ns += CHUNK_COST_NS;
        visit_chunks(walk, GLIBC_EXTENT_UNKNOWN, start, address);
        if (address < end)
            break;
    }
    return address;
}

static void walk_heap(struct heap_walk *walk, const struct heap_range *heap) {
    uintptr_t chunk = heap->start;
    while (chunk < heap->limit && page_reader_can_continue(walk->reader)) {
        struct chunk_state state = read_chunk(walk, heap, chunk);
        walk->reader->cost_ns += CHUNK_COST_NS;
        if (!state.is_free)
            end_free_run(walk, GLIBC_EXTENT_FREE, chunk);
        if (state.bytes == 0)
            chunk = resynchronize(walk, heap, chunk);
        else if (!state.is_free)
            visit_chunks(walk, GLIBC_EXTENT_USED, chunk, chunk + state.bytes);
        else if (!walk->free_start)
            walk->free_start = chunk;
        chunk += state.bytes;
    }
    uintptr_t end = heap->end - SIZE_OFFSET;
    if (heap != walk->heaps) {
        end_free_run(walk, GLIBC_EXTENT_FREE, chunk);
    } else if (walk->is_main_arena) {
        walk->free_start = walk->free_start ? walk->free_start : chunk;
        end_free_run(walk, GLIBC_EXTENT_FREE, end);
    } else {
        end_free_run(walk, GLIBC_EXTENT_BELOW_TOP, chunk);
        visit_chunks(walk, GLIBC_EXTENT_TOP, chunk, end);
    }
}

static bool walk_arena(struct heap_walk *walk, uintptr_t arena) {
    if (!list_heaps(walk, arena))
        return false;
    mark_fastbins(walk, arena);
    for (size_t i = walk->heap_count; i-- > 0;)
        walk_heap(walk, &walk->heaps[i]);
    if (walk->fastbin_bits)
        arena_unmap(walk->fastbin_bits);
    walk->fastbin_bits = nullptr;
    walk->visitor->end_arena(walk->visitor);
    return page_reader_can_continue(walk->reader);
}

bool glibc_walk_arenas(struct page_reader *reader, struct glibc_extent_visitor *visitor) {
    struct heap_walk *walk = arena_map(sizeof *walk);
    if (!walk)
        return false;
    walk->reader = reader;
    walk->visitor = visitor;
    uintptr_t main_arena = find_main_arena(walk), arena = main_arena;
    bool succeeded = main_arena != 0;
    for (size_t i = 0; succeeded && (i == 0 || arena != main_arena); i++) {
        walk->is_main_arena = i == 0;
        succeeded = i < ARENA_LIMIT && (i == 0 || is_secondary_arena(walk, arena)) &&
                    walk_arena(walk, arena);
        arena = read_word(walk, arena + walk->top_offset + NEXT_ARENA_OFFSET);
    }
    arena_unmap(walk);
    return succeeded;
}
