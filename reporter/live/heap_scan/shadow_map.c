/* The shadow map has one byte (a cell) for each 16 bytes of address space, which says whether a
 * block starts there, and its size. Only the thread that owns a block writes its cell, so a plain
 * store suffices. Blocks at an odd multiple of 8, which only some allocators return, are in a
 * second plane, which costs nothing while unused. */
#include "live/heap_scan/shadow_map.h"

#include "live/heap_scan/block_tracking.h"
#include "runtime/base/arena.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/thread_state.h"
#include "runtime/buffers/sample_map.h"

#include <limits.h>
#include <string.h>

enum {
    CELL_BITS = 4,
    ZONE_BYTES = 1 << ZONE_BITS,
    ZONE_CELLS = ZONE_BYTES >> CELL_BITS,
    ZONES_PER_GROUP = 256,
    /* A cell is 0, or 1 + a small size, or LONG_SIZE_TAG. The seven cells after that tag belong to
       the same block. Each holds seven bits of its size, with the top bit set to distinguish it
       from a block start. */
    LONG_SIZE_TAG = 127,
    LONG_SIZE_CELLS = 8,
    /* Clearing more would make buffers resident that the program may never touch. */
    CLEARED_BYTES = 16 * 1024,
    EARLY_MAPPING_LIMIT = 64,
    IN_REALLOC = 0x6d6f7665,
};

struct shadow_plane {
    unsigned char cells[ZONE_CELLS + LONG_SIZE_CELLS];
    /* For each page of `cells`: a block has started in it, so the scan must read it. */
    _Atomic bool touched[ZONE_CELLS / MIN_PAGE_BYTES];
    bool allocator_mapped[ZONE_BYTES / MIN_PAGE_BYTES]; /* in the first plane only */
};

struct shadow_directory {
    _Atomic(struct shadow_plane *) planes[ZONE_COUNT][2];
    _Atomic bool used[ZONE_COUNT / ZONES_PER_GROUP];
};

static struct shadow_directory *directories[OWNER_COUNT];
static _Atomic bool out_of_memory;
static _Atomic uint32_t
    reallocs_suspended; /* written by the thread or process that starts a scan */
/* Holds IN_REALLOC rather than any nonzero value, because a thread that glibc did not create may
 * have arbitrary data at this TLS offset. */
[[gnu::tls_model("initial-exec")]] static thread_local volatile uint32_t realloc_marker;

/* An allocator may map memory before heaptap starts, while there is one thread. */
static struct early_mapping {
    void *start;
    size_t length;
    bool by_allocator;
} early_mappings[EARLY_MAPPING_LIMIT];
static size_t early_mapping_count;
static bool early_mappings_overflowed;

void shadow_start(void) {
    for (size_t owner = 0; owner < OWNER_COUNT; owner++)
        if (!(directories[owner] = arena_map(sizeof(struct shadow_directory))))
            out_of_memory = true;
    for (size_t i = 0; !out_of_memory && !early_mappings_overflowed && i < early_mapping_count; i++)
        shadow_record_mapping(early_mappings[i].start, early_mappings[i].length,
                              early_mappings[i].by_allocator);
}

bool shadow_is_complete(void) {
    return !out_of_memory;
}

static inline _Atomic(struct shadow_plane *) *get_plane_slot(enum block_owner owner,
                                                             uintptr_t address) {
    return &directories[owner]->planes[address >> ZONE_BITS & (ZONE_COUNT - 1)][address >> 3 & 1];
}

/* Pairs with the exchange in add_plane. */
static inline struct shadow_plane *get_plane(enum block_owner owner, uintptr_t address) {
    return directories[owner]
               ? atomic_load_explicit(get_plane_slot(owner, address), memory_order_acquire)
               : nullptr;
}

[[gnu::cold, gnu::noinline]] static struct shadow_plane *add_plane(enum block_owner owner,
                                                                   uintptr_t address) {
    address = arch_strip_pointer_tag(address);
    struct shadow_plane *plane =
        out_of_memory || address >> ARCH_ADDRESS_BITS ? nullptr : arena_map(sizeof *plane);
    if (!plane) {
        out_of_memory = true;
        return nullptr;
    }
    directories[owner]->used[(address >> ZONE_BITS) / ZONES_PER_GROUP] = true;
    struct shadow_plane *other = nullptr;
    if (atomic_compare_exchange_strong(get_plane_slot(owner, address), &other, plane))
        return plane;
    arena_unmap(plane);
    return other;
}

static inline unsigned char *get_cell(struct shadow_plane *plane, uintptr_t address) {
    return &plane->cells[address >> CELL_BITS & (ZONE_CELLS - 1)];
}

static inline bool is_block_start(unsigned char cell) {
    return cell > 0 && cell <= LONG_SIZE_TAG;
}

static uint64_t read_size(const unsigned char *cell) {
    if (*cell != LONG_SIZE_TAG)
        return *cell - 1U;
    uint64_t size = 0;
    for (int i = LONG_SIZE_CELLS - 1; i > 0; i--)
        size = size << 7 | (cell[i] & 0x7f);
    return size;
}

static inline void write_size(struct shadow_plane *plane, uintptr_t address, size_t size) {
    unsigned char *cell = get_cell(plane, address);
    _Atomic bool *touched = &plane->touched[(size_t)(cell - plane->cells) / MIN_PAGE_BYTES];
    if (!atomic_load_explicit(touched, memory_order_relaxed))
        *touched = true;
    if (size < LONG_SIZE_TAG - 1) {
        *cell = (unsigned char)(size + 1);
        return;
    }
    uint64_t bits = (size & 0xfffffff) | (size >> 28) << 32;
    bits = (bits & 0x00003fff00003fff) | (bits & 0x0fffc0000fffc000) << 2;
    bits = (bits & 0x007f007f007f007f) | (bits & 0x3f803f803f803f80) << 1;
    bits = bits << 8 | 0x8080808080808000 | LONG_SIZE_TAG;
    memcpy(cell, &bits, sizeof bits);
}

[[gnu::cold, gnu::noinline]] static void record_block_slow_path(uintptr_t address, size_t size) {
    enum block_owner owner =
        thread_state.activity == THREAD_INTERNAL ? OWNER_HEAPTAP : OWNER_APPLICATION;
    struct shadow_plane *plane = get_plane(owner, address);
    if (!address || (!plane && !(plane = add_plane(owner, address))))
        return;
    write_size(plane, address, size);
    /* So its free takes the slow path. */
    if (owner == OWNER_HEAPTAP)
        sample_filter_saturate(address);
}

static inline void record_block(void *block, size_t size) {
    struct shadow_plane *plane = get_plane(OWNER_APPLICATION, (uintptr_t)block);
    if (__builtin_expect(plane && block && thread_state.activity != THREAD_INTERNAL, 1))
        write_size(plane, (uintptr_t)block, size);
    else
        record_block_slow_path((uintptr_t)block, size);
}

void shadow_record_alloc(void *block, size_t size) {
    record_block(block, size);
}

/* Most blocks are small, and their aligned words are cleared without a call to memset. */
void shadow_record_uninitialized(void *block, size_t size) {
    if (!block)
        return;
    unsigned char *bytes = block;
    if (size > 64) {
        memset(bytes, 0, size < CLEARED_BYTES ? size : CLEARED_BYTES);
    } else if (size >= 16) {
        /* The stores overlap, to avoid branches on the size. */
        size_t last = size - 16;
        memset(bytes, 0, 16);
        memset(bytes + (last < 16 ? last : 16), 0, 16);
        memset(bytes + (last < 32 ? last : 32), 0, 16);
        memset(bytes + last, 0, 16);
    } else if (size >= 8) {
        memset(bytes, 0, 8);
    }
    record_block(block, size);
}

/* NULL if no block of `owner` starts at `block`. */
static inline unsigned char *find_start_cell(enum block_owner owner, const void *block) {
    struct shadow_plane *plane = get_plane(owner, (uintptr_t)block);
    unsigned char *cell = plane ? get_cell(plane, (uintptr_t)block) : nullptr;
    return cell && is_block_start(*cell) ? cell : nullptr;
}

uint64_t shadow_get_size(uintptr_t start) {
    const unsigned char *cell = find_start_cell(OWNER_APPLICATION, (const void *)start);
    return cell ? read_size(cell) : 0;
}

void shadow_record_usable_size(void *block, size_t usable_bytes) {
    const unsigned char *cell = find_start_cell(OWNER_APPLICATION, block);
    if (cell && read_size(cell) < usable_bytes)
        shadow_record_alloc(block, usable_bytes);
}

[[gnu::noinline]] static void remove_internal_block(const void *block) {
    unsigned char *cell = find_start_cell(OWNER_HEAPTAP, block);
    if (cell)
        *cell = 0;
}

/* Stores without loading first, to avoid a cache miss stall. The cells of a long size can remain,
 * since they do not start a block. */
void shadow_record_unsampled_free(void *block) {
    uintptr_t address = (uintptr_t)block;
    struct shadow_plane *plane = get_plane(OWNER_APPLICATION, address);
    if (plane)
        *get_cell(plane, address) = 0;
}

void shadow_record_free(void *block) {
    shadow_record_unsampled_free(block);
    if (sample_filter_may_contain((uintptr_t)block))
        remove_internal_block(block);
}

size_t shadow_begin_realloc(void *block) {
    while (atomic_load_explicit(&reallocs_suspended, memory_order_relaxed))
        futex_wait(&reallocs_suspended, 1, 100 * (uint64_t)MILLISECOND_NS);
    /* A compiler fence suffices: the marker is read only while this thread is stopped. */
    realloc_marker = IN_REALLOC;
    atomic_signal_fence(memory_order_seq_cst);
    size_t size = shadow_get_size((uintptr_t)block);
    shadow_record_free(block);
    return size;
}

void shadow_end_realloc(void *block, size_t size) {
    shadow_record_alloc(block, size);
    atomic_signal_fence(memory_order_seq_cst);
    realloc_marker = 0;
}

void shadow_suspend_reallocs(bool is_suspended) {
    if (atomic_exchange(&reallocs_suspended, is_suspended) && !is_suspended)
        futex_wake(&reallocs_suspended, INT_MAX);
}

bool shadow_is_thread_in_realloc(uintptr_t thread_pointer) {
    uintptr_t flag =
        thread_pointer + ((uintptr_t)&realloc_marker - (uintptr_t)__builtin_thread_pointer());
    return is_address_readable(flag) && *(const uint32_t *)flag == IN_REALLOC;
}

void shadow_record_mapping(void *start, size_t length, bool by_allocator) {
    if (!directories[OWNER_APPLICATION]) {
        /* If the table overflows, all entries are ignored: a dropped call may have undone any of
         * them. */
        early_mappings_overflowed |= early_mapping_count == EARLY_MAPPING_LIMIT;
        if (!early_mappings_overflowed)
            early_mappings[early_mapping_count++] =
                (struct early_mapping){start, length, by_allocator};
        return;
    }
    uintptr_t end = (uintptr_t)start + round_up_to_page(length);
    for (uintptr_t address = (uintptr_t)start; address < end && !(address >> ARCH_ADDRESS_BITS);) {
        uintptr_t zone_end = (address | (ZONE_BYTES - 1)) + 1,
                  range_end = end < zone_end ? end : zone_end;
        struct shadow_plane *plane = get_plane(OWNER_APPLICATION, address);
        if (!plane && by_allocator)
            plane = add_plane(OWNER_APPLICATION, address);
        if (plane)
            memset(&plane->allocator_mapped[address % ZONE_BYTES / MIN_PAGE_BYTES], by_allocator,
                   (range_end - address) / MIN_PAGE_BYTES);
        address = range_end;
    }
}

bool shadow_is_allocator_page(uintptr_t page) {
    const struct shadow_plane *plane = get_plane(OWNER_APPLICATION, page);
    return plane && plane->allocator_mapped[page % ZONE_BYTES / MIN_PAGE_BYTES];
}

/* For the eight cells from index `cell`: the top bit of each one that starts a block. */
static inline uint64_t find_start_bits(const struct shadow_plane *plane, size_t cell) {
    const uint64_t low_bits = 0x7f7f7f7f7f7f7f7f;
    uint64_t cells = 0;
    if (plane)
        memcpy(&cells, &plane->cells[cell], sizeof cells);
    return ((cells & low_bits) + low_bits) & ~cells & ~low_bits;
}

static const struct shadow_plane *filter_touched_plane(const struct shadow_plane *plane,
                                                       size_t cell) {
    return plane && plane->touched[cell / MIN_PAGE_BYTES] ? plane : nullptr;
}

static void visit_zone(const struct shadow_directory *directory, uintptr_t zone,
                       block_visitor *visit, void *context) {
    for (size_t page = 0; page < ZONE_CELLS; page += MIN_PAGE_BYTES) {
        const struct shadow_plane *planes[] = {
            filter_touched_plane(directory->planes[zone][0], page),
            filter_touched_plane(directory->planes[zone][1], page)};
        for (size_t first = page; (planes[0] || planes[1]) && first < page + MIN_PAGE_BYTES;
             first += 8) {
            uint64_t starts =
                find_start_bits(planes[0], first) >> 1 | find_start_bits(planes[1], first);
            for (; starts; starts &= starts - 1) {
                unsigned bit = (unsigned)__builtin_ctzll(starts), odd = bit & 1;
                size_t cell = first + bit / 8;
                visit(context, zone << ZONE_BITS | cell << CELL_BITS | odd << 3,
                      read_size(&planes[odd]->cells[cell]));
            }
        }
    }
}

void shadow_visit_blocks(enum block_owner owner, block_visitor *visit, void *context) {
    const struct shadow_directory *directory = directories[owner];
    for (uintptr_t zone = 0; zone < ZONE_COUNT; zone++) {
        if (!directory->used[zone / ZONES_PER_GROUP])
            zone += ZONES_PER_GROUP - 1;
        else if (directory->planes[zone][0] || directory->planes[zone][1])
            visit_zone(directory, zone, visit, context);
    }
}
