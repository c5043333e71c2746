/* The live blocks of one process, by id. A free has only an id; this table supplies its block.
 *
 * Ids are mostly consecutive, so blocks are stored in pages of 64 ids, at 16 bytes each. Recent
 * pages are dense and direct-mapped. An evicted page moves to a hash table, and is compacted as its
 * blocks are freed. */
#pragma once
#include "shared/core/array.h"
#include "shared/core/event.h"

enum { PAGE_IDS = 64, RECENT_PAGES = 128, SPARE_PAGES = 8 };

struct live_entry {
    uint64_t allocation_time_ns; /* or, if `size` is UINT32_MAX, an index into `large` */
    uint32_t context_id, size;
};

struct recent_page {
    uint64_t number; /* id / PAGE_IDS; UINT64_MAX while it has no entries */
    uint64_t live;   /* by id % PAGE_IDS */
    struct live_entry *entries;
};

struct old_page {
    uint64_t number : 58, frees_to_compaction : 6;
    uint64_t live, layout;      /* `layout` has the ids that have an entry */
    struct live_entry *entries; /* NULL in an empty slot of the hash table */
};

/* Private, but for `old_count` and `has_view`. */
struct live_block_table {
    struct recent_page recent[RECENT_PAGES];
    struct old_page *old; /* open addressing */
    size_t mask, old_count, old_block_count;
    unsigned shift;
    /* Since live_blocks_prefetch: how often a free was in another old page than the previous. */
    size_t old_page_switch_count;
    size_t last_old_slot; /* of that previous page, unless the table has changed */
    struct live_entry *spares[SPARE_PAGES];
    size_t spare_count;
    /* Blocks too large for an entry. `free_list` and a free slot's id are 1 + the next free
     * slot. */
    ARRAY(struct block) large;
    size_t free_list;
    bool has_view;
    ARRAY(struct live_entry *) retired; /* entries that only the view may still read */
};

typedef void live_block_visitor(void *user_data, struct block *);

void live_blocks_init(struct live_block_table *table);
void live_blocks_free(struct live_block_table *table);
size_t live_blocks_count(const struct live_block_table *table);
bool live_blocks_find(const struct live_block_table *table, uint64_t id, struct block *block);
/* Prefetches the entries that `batch` frees, if the previous batch had many cache misses. */
void live_blocks_prefetch(struct live_block_table *table, const struct block_batch *batch);
/* Visits the blocks in order of id. `visit` may change only a block's context_id. */
void live_blocks_for_each(struct live_block_table *table, live_block_visitor *visit,
                          void *user_data);
/* The same, but omits the pages whose blocks were all allocated before `since_ns`. Ids in a page
 * must have been added in increasing order. */
void live_blocks_for_each_recent(struct live_block_table *table, uint64_t since_ns,
                                 live_block_visitor *visit, void *user_data);

/* A view has the blocks that were live when it was opened. It shares the entries of old pages,
 * which never change, so opening it takes time for each page and not for each block. Another thread
 * may visit it, once, while the table changes; live_blocks_for_each must then change no block. A
 * table has at most one view. */
struct live_block_view;
struct live_block_view *live_blocks_open_view(struct live_block_table *table);
void live_blocks_visit_view(struct live_block_view *view, live_block_visitor *visit,
                            void *user_data);
void live_blocks_close_view(struct live_block_table *table, struct live_block_view *view);

/* For the inline functions below. They pass values, so that a caller's block stays in registers. */
void live_blocks_load_page(struct live_block_table *table, uint64_t number);
struct live_entry live_blocks_add_large(struct live_block_table *table, struct block block);
struct block live_blocks_remove_large(struct live_block_table *table, struct live_entry entry);
/* The result's context_id is 0 if the block is not live. */
struct live_entry live_blocks_remove_old(struct live_block_table *table, uint64_t id);

/* Threads reserve ids in power-of-two ranges, which must not all collide in one slot. */
static inline size_t get_recent_slot(uint64_t number) {
    return (uint32_t)number * 0x02070000U / (UINT32_MAX / RECENT_PAGES + 1);
}

/* False, and nothing changes, if the id is live already. */
HOT_PATH_INLINE static bool live_blocks_add(struct live_block_table *table,
                                            const struct block *block) {
    struct recent_page *page = &table->recent[get_recent_slot(block->id / PAGE_IDS)];
    unsigned slot = block->id % PAGE_IDS;
    if (__builtin_expect(page->number != block->id / PAGE_IDS, 0))
        live_blocks_load_page(table, block->id / PAGE_IDS);
    if (__builtin_expect((long)(page->live >> slot & 1), 0))
        return false;
    struct live_entry entry = {block->allocation_time_ns, block->context_id, (uint32_t)block->size};
    if (__builtin_expect(block->size >= UINT32_MAX || block->weight_bytes > 0, 0))
        entry = live_blocks_add_large(table, *block);
    page->live |= 1ULL << slot;
    page->entries[slot] = entry;
    return true;
}

/* Removes block `id` and stores it in `block`. False if it is not live. */
HOT_PATH_INLINE static bool live_blocks_remove(struct live_block_table *table, uint64_t id,
                                               struct block *block) {
    struct recent_page *page = &table->recent[get_recent_slot(id / PAGE_IDS)];
    uint64_t bit = 1ULL << id % PAGE_IDS;
    struct live_entry entry;
    if (page->number == id / PAGE_IDS && page->live & bit) {
        entry = page->entries[id % PAGE_IDS];
        page->live &= ~bit;
    } else if ((entry = live_blocks_remove_old(table, id)).context_id == 0) {
        return false;
    }
    *block = (struct block){id, entry.size, entry.allocation_time_ns, 0, entry.context_id};
    if (__builtin_expect(entry.size == UINT32_MAX, 0))
        *block = live_blocks_remove_large(table, entry);
    return true;
}
