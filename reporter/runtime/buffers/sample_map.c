/* A region has one inline slot and a list of direct-mapped tables, newest first. An entry may be in
 * the inline slot, or in the slot that its offset selects in any of the tables. An insertion that
 * finds all of these occupied adds a table. Only a compaction moves entries and frees tables.
 * Each change is a single store or compare-and-swap, so a fork at any time inherits a valid map.
 *
 * A slot or count refers to no other memory, so it is accessed relaxed. */
#include "runtime/buffers/sample_map.h"

#include "runtime/base/arena.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/buffers/memory_orders.h"
#include "shared/core/event.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/single_threaded.h>

enum {
    REGION_BYTES = 1 << SAMPLE_REGION_SHIFT,
    /* An entry is id << ID_SHIFT | key, where a key is KEY_FLAG | offset; 0 is an empty slot. */
    ID_SHIFT = 16,
    KEY_FLAG = 1 << 15,
    /* A table's slot covers 1 << shift bytes. A link is table address << LINK_BITS | shift, with
     * HAS_NEXT unless the table is the last. That saves a cache miss on its `next_link`. */
    COARSE_SHIFT = 11,
    FINE_SHIFT = 5, /* glibc's blocks are at least 32 bytes apart */
    HAS_NEXT = 1 << 5,
    LINK_BITS = 6,
    TABLE_BLOCK_BYTES = 128 * 1024,
    REGIONS_PER_STEP = 512, /* of a compaction */
};

struct sample_table {
    uintptr_t next_link;
    _Atomic uint64_t slots[];
};

/* Tables are cut from blocks, without a lock. */
struct table_block {
    struct table_block *next;
    _Atomic size_t used_bytes;
    unsigned char data[TABLE_BLOCK_BYTES - 2 * sizeof(size_t)];
};

struct sample_region {
    _Atomic uint64_t inline_slot;
    _Atomic uintptr_t first_link;
};

struct sample_map sampled_blocks, custom_blocks;
alignas(ARCH_MAX_PAGE_BYTES) _Atomic uint8_t sample_filter[SAMPLE_FILTER_BYTES];

void sample_map_start(bool is_dense) {
    sampled_blocks.dense = is_dense;
    RAW_SYSCALL(madvise, sample_filter, sizeof sample_filter, MADV_NOHUGEPAGE);
}

static inline void adjust_filter(const struct sample_map *map, uintptr_t address, int change) {
    _Atomic uint8_t *count = sample_filter_get_count(address);
    if (map != &sampled_blocks || (map->dense && change < 0))
        return;
    if (map->dense) {
        sample_filter_saturate(address);
        return;
    }
    for (uint8_t old = atomic_load_explicit(count, memory_order_relaxed);
         old != SAMPLE_COUNT_SATURATED;) {
        uint8_t desired = (uint8_t)(old + change);
        if (__libc_single_threaded) {
            atomic_store_explicit(count, desired, memory_order_relaxed);
            return;
        }
        if (atomic_compare_exchange_weak_explicit(count, &old, desired, memory_order_relaxed,
                                                  memory_order_relaxed))
            return;
    }
}

static inline _Atomic(struct sample_region *) *get_leaf_slot(struct sample_map *map,
                                                             uintptr_t address) {
    return &map->leaves[address >> SAMPLE_LEAF_SHIFT & (SAMPLE_LEAF_COUNT - 1)];
}

static inline size_t get_region_index(uintptr_t address) {
    return address >> SAMPLE_REGION_SHIFT & (SAMPLE_REGIONS_PER_LEAF - 1);
}

/* NULL if the region's leaf does not exist. */
static inline struct sample_region *find_region(struct sample_map *map, uintptr_t address) {
    struct sample_region *leaf =
        atomic_load_explicit(get_leaf_slot(map, address), ORDER_FIND_TABLE);
    return leaf ? leaf + get_region_index(address) : nullptr;
}

static inline uint16_t get_key(uintptr_t address) {
    return KEY_FLAG | address % REGION_BYTES;
}

static inline bool is_in_same_cell(uint64_t entry, uintptr_t address) {
    return (uint16_t)(entry ^ get_key(address)) >> SAMPLE_CELL_SHIFT == 0;
}

static inline struct sample_table *get_table(uintptr_t link) {
    return (struct sample_table *)(link >> LINK_BITS);
}

static inline unsigned get_shift(uintptr_t link) {
    return link % HAS_NEXT;
}

static inline uintptr_t get_next_link(uintptr_t link) {
    return __builtin_expect(link & HAS_NEXT, 0) ? get_table(link)->next_link : 0;
}

static inline _Atomic uint64_t *get_slot(uintptr_t link, uintptr_t address) {
    return &get_table(link)->slots[address % REGION_BYTES >> get_shift(link)];
}

static inline bool compare_and_swap(_Atomic uint64_t *word, uint64_t expected, uint64_t desired) {
    /* A locked instruction waits for all earlier stores, which is most of what a change costs. */
    if (!__libc_single_threaded)
        return atomic_compare_exchange_strong_explicit(word, &expected, desired,
                                                       memory_order_relaxed, memory_order_relaxed);
    atomic_store_explicit(word, desired, memory_order_relaxed);
    return true;
}

/* Returns the slot that holds `address`, or NULL. Sets *empty_slot to the last empty slot that it
 * visited, if any. */
static inline _Atomic uint64_t *find_slot(struct sample_region *region, uintptr_t address,
                                          _Atomic uint64_t **empty_slot) {
    _Atomic uint64_t *slot = &region->inline_slot;
    for (uintptr_t link = atomic_load_explicit(&region->first_link, ORDER_FIND_TABLE);;
         link = get_next_link(link)) {
        uint64_t entry = atomic_load_explicit(slot, memory_order_relaxed);
        if ((uint16_t)entry == get_key(address))
            return slot;
        if (entry == 0)
            *empty_slot = slot;
        if (!link)
            return nullptr;
        slot = get_slot(link, address);
    }
}

/* Small tables come first, so that memory stays low where samples are sparse. */
static unsigned choose_shift(bool is_dense, const struct sample_region *region, uintptr_t address) {
    enum { COARSE_TABLE_COUNT = 2, CELL_TABLE_COUNT = 3 };
    unsigned table_count = 0;
    for (uintptr_t link = region->first_link; link; link = get_next_link(link))
        table_count++;
    if (is_dense)
        return table_count > 0 || is_in_same_cell(region->inline_slot, address) ? FINE_SHIFT
                                                                                : SAMPLE_CELL_SHIFT;
    return table_count < COARSE_TABLE_COUNT                      ? COARSE_SHIFT
           : table_count < COARSE_TABLE_COUNT + CELL_TABLE_COUNT ? SAMPLE_CELL_SHIFT
                                                                 : FINE_SHIFT;
}

static struct sample_table *allocate_table(struct sample_map *map, unsigned shift) {
    size_t bytes = sizeof(struct sample_table) + (REGION_BYTES >> shift) * sizeof(uint64_t);
    for (struct table_block *block = map->blocks;; block = map->blocks) {
        size_t offset = block ? atomic_fetch_add(&block->used_bytes, bytes) : 0;
        if (block && offset + bytes <= sizeof block->data)
            return (struct sample_table *)(block->data + offset);
        struct table_block *new_block = arena_allocate(sizeof *new_block);
        if (!new_block)
            return nullptr;
        new_block->next = block;
        if (atomic_compare_exchange_strong(&map->blocks, &block, new_block))
            map->table_bytes += sizeof *new_block;
        else
            arena_free(new_block, sizeof *new_block);
    }
}

/* Puts `entry`, which is not in the region, in a slot that is still empty or in a new table. */
[[gnu::noinline, gnu::cold]] static bool insert_slow_path(struct sample_map *map, bool is_dense,
                                                          struct sample_region *region,
                                                          uintptr_t address, uint64_t entry) {
    _Atomic uint64_t *slot;
    do {
        slot = nullptr;
        find_slot(region, address, &slot);
        if (slot && compare_and_swap(slot, 0, entry))
            return true;
    } while (slot);
    unsigned shift = choose_shift(is_dense, region, address);
    struct sample_table *table = allocate_table(map, shift);
    if (!table)
        return false;
    uintptr_t link = (uintptr_t)table << LINK_BITS | shift;
    *get_slot(link, address) = entry;
    while (!atomic_compare_exchange_weak_explicit(&region->first_link, &table->next_link,
                                                  link | (table->next_link ? HAS_NEXT : 0),
                                                  ORDER_ADD_TABLE, memory_order_relaxed))
        continue;
    return true;
}

[[gnu::noinline, gnu::cold]] static struct sample_region *add_leaf(struct sample_map *map,
                                                                   uintptr_t address) {
    struct sample_region *leaf = arena_map(SAMPLE_REGIONS_PER_LEAF * sizeof *leaf);
    struct sample_region *existing = nullptr;
    if (leaf && !atomic_compare_exchange_strong(get_leaf_slot(map, address), &existing, leaf))
        arena_unmap(leaf);
    return find_region(map, address);
}

[[gnu::noinline]] static uint64_t insert_with_search(struct sample_map *map, uintptr_t address,
                                                     uint64_t id) {
    struct sample_region *region = find_region(map, address);
    if (!region && !(region = add_leaf(map, address)))
        return id;
    uint64_t entry = id << ID_SHIFT | get_key(address);
    _Atomic uint64_t *empty_slot = nullptr;
    _Atomic uint64_t *stale_slot = find_slot(region, address, &empty_slot);
    if (__builtin_expect(stale_slot != nullptr, 0))
        return atomic_exchange(stale_slot, entry) >> ID_SHIFT;
    /* First, so that the count is never too low, even in a child that is forked now. */
    adjust_filter(map, address, 1);
    if ((empty_slot && compare_and_swap(empty_slot, 0, entry)) ||
        insert_slow_path(map, map->dense, region, address, entry))
        return 0;
    adjust_filter(map, address, -1);
    return id;
}

static inline bool holds_address(_Atomic uint64_t *slot, uintptr_t address) {
    return (uint16_t)atomic_load_explicit(slot, memory_order_relaxed) == get_key(address);
}

/* At low rates, most regions' newest table is a fine one, in which the block's slot is empty. */
HOT_PATH_INLINE uint64_t sample_map_insert(struct sample_map *map, uintptr_t address, uint64_t id) {
    struct sample_region *region = map->dense ? find_region(map, address) : nullptr;
    uintptr_t link = region ? atomic_load_explicit(&region->first_link, ORDER_FIND_TABLE) : 0;
    if (__builtin_expect(get_shift(link) != FINE_SHIFT, 0) ||
        holds_address(&region->inline_slot, address))
        return insert_with_search(map, address, id);
    _Atomic uint64_t *slot = get_slot(link, address);
    while ((link = get_next_link(link)))
        if (holds_address(get_slot(link, address), address))
            return insert_with_search(map, address, id);
    adjust_filter(map, address, 1);
    return atomic_load_explicit(slot, memory_order_relaxed) == 0 &&
                   compare_and_swap(slot, 0, id << ID_SHIFT | get_key(address))
               ? 0
               : insert_with_search(map, address, id);
}

static inline _Atomic uint64_t *find_entry(struct sample_map *map, uintptr_t address) {
    struct sample_region *region = find_region(map, address);
    _Atomic uint64_t *unused;
    return region ? find_slot(region, address, &unused) : nullptr;
}

HOT_PATH_INLINE uint64_t sample_map_remove(struct sample_map *map, uintptr_t address) {
    _Atomic uint64_t *slot = find_entry(map, address);
    if (!slot)
        return 0;
    uint64_t id = atomic_load_explicit(slot, memory_order_relaxed) >> ID_SHIFT;
    atomic_store_explicit(slot, 0, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    adjust_filter(map, address, -1);
    return id;
}

uint64_t sample_map_find(struct sample_map *map, uintptr_t address) {
    _Atomic uint64_t *slot = find_entry(map, address);
    return slot ? *slot >> ID_SHIFT : 0;
}

struct entry_visitor {
    uintptr_t start, end;
    bool (*visit)(void *context, uintptr_t address, uint64_t id);
    void *context;
};

static bool visit_entry(const struct entry_visitor *visitor, uintptr_t base, uint64_t entry) {
    uintptr_t address = base + entry % REGION_BYTES;
    return !entry || address < visitor->start || address >= visitor->end ||
           visitor->visit(visitor->context, address, entry >> ID_SHIFT);
}

static bool visit_region(const struct entry_visitor *visitor, uintptr_t base,
                         const struct sample_region *region) {
    for (uintptr_t link = region->first_link; link; link = get_next_link(link))
        for (size_t i = 0; i < (size_t)REGION_BYTES >> get_shift(link); i++)
            if (!visit_entry(visitor, base, get_table(link)->slots[i]))
                return false;
    return visit_entry(visitor, base, region->inline_slot);
}

bool sample_map_visit(struct sample_map *map, uintptr_t start, uintptr_t end,
                      bool (*visit)(void *context, uintptr_t address, uint64_t id), void *context) {
    const struct entry_visitor visitor = {start, end, visit, context};
    for (uintptr_t base = start & -(uintptr_t)REGION_BYTES; base < end; base += REGION_BYTES) {
        const struct sample_region *region = find_region(map, base);
        if (!region)
            base += (SAMPLE_REGIONS_PER_LEAF - 1 - get_region_index(base)) * REGION_BYTES;
        else if (!visit_region(&visitor, base, region))
            return false;
    }
    return true;
}

/* --- Compaction --- */

struct region_copy {
    struct sample_map *map;
    struct sample_region region;
    size_t entry_count;
};

static bool count_entry(void *argument, uintptr_t, uint64_t) {
    struct region_copy *copy = argument;
    copy->entry_count++;
    return true;
}

static bool copy_entry(void *argument, uintptr_t address, uint64_t id) {
    enum { MAX_SPARSE_ENTRIES = 16 };
    struct region_copy *copy = argument;
    uint64_t entry = id << ID_SHIFT | get_key(address);
    return entry == copy->region.inline_slot ||
           insert_slow_path(copy->map, copy->map->dense && copy->entry_count > MAX_SPARSE_ENTRIES,
                            &copy->region, address, entry);
}

/* The inline slot keeps its value, so that one store replaces the tables. */
static bool compact_region(struct sample_map *map, struct sample_region *region) {
    constexpr uint64_t UNAVAILABLE_SLOT = 1; /* neither empty nor a key */
    struct region_copy copy = {map, {region->inline_slot ? region->inline_slot : UNAVAILABLE_SLOT}};
    visit_region(&(struct entry_visitor){0, REGION_BYTES, count_entry, &copy}, 0, region);
    if (copy.entry_count > 0 &&
        !visit_region(&(struct entry_visitor){0, REGION_BYTES, copy_entry, &copy}, 0, region))
        return false;
    region->first_link = copy.region.first_link;
    return true;
}

static uintptr_t get_cursor_address(const struct sample_map *map) {
    return map->next_region * REGION_BYTES;
}

void sample_map_begin_compaction(struct sample_map *map) {
    map->old_blocks = atomic_exchange(&map->blocks, nullptr);
    map->table_bytes = map->next_region = 0;
}

bool sample_map_find_compaction_step(struct sample_map *map) {
    while (map->next_region < (size_t)SAMPLE_LEAF_COUNT * SAMPLE_REGIONS_PER_LEAF) {
        const struct sample_region *regions = find_region(map, get_cursor_address(map));
        for (size_t i = 0; regions && i < REGIONS_PER_STEP; i++)
            if (regions[i].first_link || regions[i].inline_slot)
                return true;
        map->next_region += regions ? REGIONS_PER_STEP : SAMPLE_REGIONS_PER_LEAF;
    }
    for (struct table_block *block; (block = map->old_blocks); arena_free(block, sizeof *block))
        map->old_blocks = block->next;
    return false;
}

static void release_zero_pages(const void *start, size_t bytes) {
    for (uintptr_t page = round_up_to_page((uintptr_t)start);
         page + PAGE_BYTES <= (uintptr_t)start + bytes; page += PAGE_BYTES) {
        const char *contents = (const char *)page;
        if (contents[0] == 0 && memcmp(contents, contents + 1, PAGE_BYTES - 1) == 0)
            RAW_SYSCALL(madvise, page, PAGE_BYTES, MADV_DONTNEED);
    }
}

bool sample_map_run_compaction_step(struct sample_map *map) {
    struct sample_region *regions = find_region(map, get_cursor_address(map));
    for (size_t i = 0; i < REGIONS_PER_STEP; i++)
        if (regions[i].first_link && !compact_region(map, &regions[i]))
            return false;
    release_zero_pages(regions, REGIONS_PER_STEP * sizeof *regions);
    if (map == &sampled_blocks)
        release_zero_pages((const void *)sample_filter_get_count(get_cursor_address(map)),
                           REGIONS_PER_STEP * REGION_BYTES >> SAMPLE_CELL_SHIFT);
    map->next_region += REGIONS_PER_STEP;
    return true;
}

static void free_table_blocks(struct table_block *block) {
    for (struct table_block *next; block; block = next) {
        next = block->next;
        arena_free(block, sizeof *block);
    }
}

void sample_map_clear(struct sample_map *map) {
    for (size_t i = 0; i < SAMPLE_LEAF_COUNT; i++)
        if (map->leaves[i])
            arena_unmap(atomic_exchange(&map->leaves[i], nullptr));
    free_table_blocks(atomic_exchange(&map->blocks, nullptr));
    free_table_blocks(map->old_blocks);
    map->old_blocks = nullptr;
    map->table_bytes = 0;
    /* madvise fails for locked pages. */
    if (map == &sampled_blocks &&
        RAW_SYSCALL(madvise, sample_filter, sizeof sample_filter, MADV_DONTNEED) != 0)
        memset((void *)sample_filter, 0, sizeof sample_filter);
}
