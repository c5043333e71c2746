/* The live blocks of one process during a replay. Most blocks are freed soon, and ids are mostly
 * consecutive, so the latest ids have a flat array: the window. A block that outlives the window
 * moves to the library's compact table. The window takes up to 128 bytes for each live block, and
 * at most 4 MiB, which a traced process could not afford. */
#pragma once
#include "shared/pipeline/live_blocks.h"

/* Private. */
struct block_table {
    /* The entry of an id is at id % window_size. It is unused if its context_id is 0. */
    struct live_entry *window;
    uint64_t first_id;
    size_t window_size; /* a power of two, or 0 while ids are too sparse for a window */
    size_t added_count, removed_count;
    size_t added_at_last_change;  /* `added_count` when the window last moved or was closed */
    struct live_block_table rest; /* its ids are all below the window */
};

/* These behave like their namesakes in live_blocks.h, but `visit` must not change a block. */
void block_table_init(struct block_table *table);
void block_table_free(struct block_table *table);
bool block_table_find(const struct block_table *table, uint64_t id, struct block *block);
void block_table_for_each(struct block_table *table, live_block_visitor *visit, void *user_data);

/* For the inline functions below. They pass values, so that a caller's block stays in registers. */
bool block_table_add_outside(struct block_table *table, uint64_t id, uint64_t size,
                             uint64_t time_ns, double weight_bytes, uint32_t context_id);

/* Returns NULL if `id` is outside the window. */
static inline struct live_entry *block_table_get_entry(const struct block_table *table,
                                                       uint64_t id) {
    if (__builtin_expect(id - table->first_id >= table->window_size, 0))
        return nullptr;
    struct live_entry *entry = &table->window[id & (table->window_size - 1)];
    if (!entry)
        __builtin_unreachable();
    return entry;
}

static inline bool block_fits_entry(const struct block *block) {
    return block->size <= UINT32_MAX && !(block->weight_bytes > 0);
}

static inline struct block live_entry_get_block(struct live_entry entry, uint64_t id) {
    return (struct block){id, entry.size, entry.allocation_time_ns, 0, entry.context_id};
}

HOT_PATH_INLINE static bool block_table_add(struct block_table *table, const struct block *block) {
    struct live_entry *entry = block_table_get_entry(table, block->id);
    if (!entry || !block_fits_entry(block))
        return block_table_add_outside(table, block->id, block->size, block->allocation_time_ns,
                                       block->weight_bytes, block->context_id);
    if (__builtin_expect(entry->context_id != 0, 0))
        return false;
    *entry = (struct live_entry){block->allocation_time_ns, block->context_id, block->size};
    table->added_count++;
    return true;
}

HOT_PATH_INLINE static bool block_table_remove(struct block_table *table, uint64_t id,
                                               struct block *block) {
    struct live_entry *entry = block_table_get_entry(table, id);
    if (entry && __builtin_expect(entry->context_id != 0, 1)) {
        *block = live_entry_get_block(*entry, id);
        entry->context_id = 0;
    } else if (!live_blocks_remove(&table->rest, id, block)) {
        return false;
    }
    table->removed_count++;
    return true;
}
