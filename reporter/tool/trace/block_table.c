#include "tool/trace/block_table.h"

#include <sys/param.h>

enum {
    MIN_WINDOW_SIZE = 16384,    /* a move covers the 4,096 ids that a thread reserves at once */
    MAX_WINDOW_SIZE = 1 << 18,  /* cache misses cancel the gain of a larger one */
    ENTRIES_PER_LIVE_BLOCK = 4, /* the window doubles while it has fewer */
    MOVE_DIVISOR = 4,           /* it moves by this fraction of its size */
    /* It closes unless the additions between two moves are at least this fraction of its size. That
     * bounds the entries that are scanned for each block. */
    ADDITIONS_DIVISOR = 64,
    REOPENING_ADDITIONS = 1024,
};

/* The window stays closed after a higher id, so that its end cannot overflow. */
constexpr uint64_t MAX_FIRST_ID = 1ULL << 62;

void block_table_init(struct block_table *table) {
    *table = (struct block_table){};
    live_blocks_init(&table->rest);
}

void block_table_free(struct block_table *table) {
    memory_free(table->window);
    live_blocks_free(&table->rest);
}

bool block_table_find(const struct block_table *table, uint64_t id, struct block *block) {
    const struct live_entry *entry = block_table_get_entry(table, id);
    if (!entry || !entry->context_id)
        return live_blocks_find(&table->rest, id, block);
    *block = live_entry_get_block(*entry, id);
    return true;
}

void block_table_for_each(struct block_table *table, live_block_visitor *visit, void *user_data) {
    live_blocks_for_each(&table->rest, visit, user_data);
    for (uint64_t id = table->first_id; id < table->first_id + table->window_size; id++) {
        struct block block = live_entry_get_block(*block_table_get_entry(table, id), id);
        if (block.context_id)
            visit(user_data, &block);
    }
}

static void move_window(struct block_table *table, size_t distance) {
    struct live_entry *window = table->window;
    size_t mask = table->window_size - 1;
    for (uint64_t id = table->first_id, end = id + distance; id < end; id++) {
        if (!window[id & mask].context_id)
            continue;
        struct block block = live_entry_get_block(window[id & mask], id);
        live_blocks_add(&table->rest, &block);
        window[id & mask].context_id = 0;
    }
    table->first_id += distance;
}

static void close_window(struct block_table *table) {
    move_window(table, table->window_size);
    memory_free(table->window);
    table->window = nullptr;
    table->window_size = 0;
}

static void double_window(struct block_table *table) {
    size_t size = table->window_size;
    table->window = memory_resize(table->window, 2 * size * sizeof *table->window);
    table->window_size *= 2;
    for (uint64_t id = table->first_id; id < table->first_id + size; id++) {
        struct live_entry entry = table->window[id & (size - 1)];
        table->window[id & (2 * size - 1)] = entry;
        table->window[(id + size) & (2 * size - 1)] = (struct live_entry){};
    }
}

/* Makes the open window contain `block`, or closes it. */
static void adjust_window(struct block_table *table, const struct block *block) {
    size_t size = table->window_size;
    if (!block_fits_entry(block) || block->id - table->first_id >= size + size / MOVE_DIVISOR ||
        table->added_count - table->added_at_last_change < size / ADDITIONS_DIVISOR)
        close_window(table);
    else if (size < MAX_WINDOW_SIZE &&
             size < ENTRIES_PER_LIVE_BLOCK * (table->added_count - table->removed_count))
        double_window(table);
    else
        move_window(table, size / MOVE_DIVISOR);
    table->added_at_last_change = table->added_count;
}

bool block_table_add_outside(struct block_table *table, uint64_t id, uint64_t size,
                             uint64_t time_ns, double weight_bytes, uint32_t context_id) {
    struct block block = {id, size, time_ns, weight_bytes, context_id};
    if (table->window && id >= table->first_id)
        adjust_window(table, &block);
    struct live_entry *entry = block_table_get_entry(table, id);
    if (entry)
        *entry = (struct live_entry){time_ns, context_id, size};
    else if (!live_blocks_add(&table->rest, &block))
        return false;
    table->added_count++;
    if (table->window)
        return true;
    table->first_id = MAX(table->first_id, MIN(id, MAX_FIRST_ID) + 1);
    if (table->added_count - table->added_at_last_change >= REOPENING_ADDITIONS &&
        table->first_id <= MAX_FIRST_ID) {
        table->window_size = MIN_WINDOW_SIZE;
        table->window = memory_allocate(MIN_WINDOW_SIZE * sizeof *table->window);
    }
    return true;
}
