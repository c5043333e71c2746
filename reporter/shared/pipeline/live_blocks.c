#include "shared/pipeline/live_blocks.h"

#include <string.h>

enum { INITIAL_TABLE_BITS = 3, MIN_SHRUNK_TABLE_BITS = 12, SMALL_PAGE_ENTRIES = 16 };

constexpr uint64_t DENSE = UINT64_MAX;

/* On baseline x86-64, __builtin_popcountll is a library call. */
static inline unsigned count_bits(uint64_t bits) {
    bits -= bits >> 1 & 0x5555555555555555ULL;
    bits = (bits & 0x3333333333333333ULL) + (bits >> 2 & 0x3333333333333333ULL);
    return (unsigned)(((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0fULL) * 0x0101010101010101ULL >> 56);
}

static inline struct live_entry *get_entry(const struct old_page *page, uint64_t id) {
    unsigned slot = id % PAGE_IDS;
    return &page->entries[page->layout == DENSE ? slot
                                                : count_bits(page->layout & ((1ULL << slot) - 1))];
}

static size_t get_home_slot(const struct live_block_table *table, uint64_t number) {
    return (number * 0x9e3779b97f4a7c15ULL) >> table->shift;
}

/* Returns page `number`, or the empty slot where it would be inserted. */
static inline struct old_page *find_old_page(const struct live_block_table *table,
                                             uint64_t number) {
    size_t index = get_home_slot(table, number);
    while (table->old[index].number != number && table->old[index].entries)
        index = (index + 1) & table->mask;
    return &table->old[index];
}

static void resize_table(struct live_block_table *table, unsigned bits) {
    struct old_page *old_pages = table->old;
    size_t old_size = old_pages ? table->mask + 1 : 0;
    table->old = memory_allocate(sizeof *old_pages << bits);
    table->mask = ((size_t)1 << bits) - 1;
    table->shift = 64 - bits;
    for (size_t i = 0; i < old_size; i++)
        if (old_pages[i].entries)
            *find_old_page(table, old_pages[i].number) = old_pages[i];
    memory_free(old_pages);
}

void live_blocks_init(struct live_block_table *table) {
    *table = (struct live_block_table){};
    for (size_t i = 0; i < RECENT_PAGES; i++)
        table->recent[i].number = UINT64_MAX;
    resize_table(table, INITIAL_TABLE_BITS);
}

static void free_retired_entries(struct live_block_table *table) {
    for (size_t i = 0; i < table->retired.count; i++)
        memory_free(table->retired.items[i]);
    array_free(&table->retired);
}

void live_blocks_free(struct live_block_table *table) {
    free_retired_entries(table);
    for (size_t i = 0; i < RECENT_PAGES; i++)
        memory_free(table->recent[i].entries);
    for (size_t i = 0; i <= table->mask; i++)
        memory_free(table->old[i].entries);
    while (table->spare_count > 0)
        memory_free(table->spares[--table->spare_count]);
    memory_free(table->old);
    array_free(&table->large);
}

static void release_entries(struct live_block_table *table, const struct old_page *page) {
    if (table->has_view)
        array_push(&table->retired, page->entries);
    else if (page->layout == DENSE && table->spare_count < SPARE_PAGES)
        table->spares[table->spare_count++] = page->entries;
    else
        memory_free(page->entries);
}

/* Backward-shift deletion, so that probes need no tombstones. */
static void remove_page(struct live_block_table *table, struct old_page *page) {
    release_entries(table, page);
    size_t hole = (size_t)(page - table->old);
    for (size_t next = (hole + 1) & table->mask; table->old[next].entries;
         next = (next + 1) & table->mask) {
        size_t home = get_home_slot(table, table->old[next].number);
        if (((next - home) & table->mask) >= ((next - hole) & table->mask)) {
            table->old[hole] = table->old[next];
            hole = next;
        }
    }
    table->old[hole] = (struct old_page){};
    if (--table->old_count < table->mask / 32 && 64 - table->shift > MIN_SHRUNK_TABLE_BITS)
        resize_table(table, 64 - table->shift - 2);
}

/* Compacts next when a quarter of the blocks remain. For a small page that is not worthwhile. */
static void schedule_compaction(struct old_page *page, unsigned live_count) {
    page->frees_to_compaction = live_count <= SMALL_PAGE_ENTRIES ? live_count : live_count * 3 / 4;
}

static void compact_page(struct live_block_table *table, struct old_page *page) {
    unsigned count = count_bits(page->live);
    if (count == 0) {
        remove_page(table, page);
        return;
    }
    struct live_entry *compacted = memory_resize(nullptr, count * sizeof *compacted);
    struct live_entry *next = compacted;
    for (uint64_t bits = page->live; bits; bits &= bits - 1) {
        unsigned slot = (unsigned)__builtin_ctzll(bits);
        *next++ = *get_entry(page, slot);
    }
    release_entries(table, page);
    page->entries = compacted;
    page->layout = page->live;
    schedule_compaction(page, count);
}

static void evict_page(struct live_block_table *table, struct recent_page *recent) {
    if (table->old_count++ >= table->mask / 2)
        resize_table(table, 64 - table->shift + 1);
    struct old_page *page = find_old_page(table, recent->number);
    *page = (struct old_page){recent->number, 0, recent->live, DENSE, recent->entries};
    recent->entries = nullptr;
    table->old_block_count += count_bits(page->live);
    if (count_bits(page->live) > PAGE_IDS * 3 / 4)
        schedule_compaction(page, count_bits(page->live));
    else
        compact_page(table, page);
}

void live_blocks_load_page(struct live_block_table *table, uint64_t number) {
    struct recent_page *recent = &table->recent[get_recent_slot(number)];
    if (recent->live)
        evict_page(table, recent);
    if (!recent->entries)
        recent->entries = table->spare_count
                              ? table->spares[--table->spare_count]
                              : memory_resize(nullptr, PAGE_IDS * sizeof *recent->entries);
    /* The next page will probably be loaded next, and will evict the page in its slot. */
    __builtin_prefetch(&table->old[get_home_slot(table, number + 1)]);
    __builtin_prefetch(
        &table->old[get_home_slot(table, table->recent[get_recent_slot(number + 1)].number)]);
    struct old_page *page = find_old_page(table, number);
    recent->number = number;
    recent->live = page->live;
    for (uint64_t bits = page->live; bits; bits &= bits - 1)
        recent->entries[__builtin_ctzll(bits)] = *get_entry(page, (uint64_t)__builtin_ctzll(bits));
    if (!page->entries)
        return;
    table->old_block_count -= count_bits(page->live);
    remove_page(table, page);
}

struct live_entry live_blocks_remove_old(struct live_block_table *table, uint64_t id) {
    struct old_page *page = &table->old[table->last_old_slot & table->mask];
    if (page->number != id / PAGE_IDS || !page->live) {
        page = find_old_page(table, id / PAGE_IDS);
        table->last_old_slot = (size_t)(page - table->old);
        table->old_page_switch_count++;
    }
    uint64_t bit = 1ULL << id % PAGE_IDS;
    if (!(page->live & bit))
        return (struct live_entry){};
    struct live_entry entry = *get_entry(page, id);
    page->live &= ~bit;
    table->old_block_count--;
    if (--page->frees_to_compaction == 0)
        compact_page(table, page);
    return entry;
}

/* A free of an old block has two dependent cache misses. Here those of many frees overlap. */
[[gnu::noinline]] static void prefetch_old_entries(const struct live_block_table *table,
                                                   const struct block_batch *batch) {
    for (const struct block_change *change = batch->begin; change < batch->end; change++)
        if (!change->context_id)
            __builtin_prefetch(&table->old[get_home_slot(table, change->id / PAGE_IDS)]);
    for (const struct block_change *change = batch->begin; change < batch->end; change++) {
        const struct old_page *page =
            change->context_id ? nullptr : find_old_page(table, change->id / PAGE_IDS);
        if (page && page->entries)
            __builtin_prefetch(get_entry(page, change->id));
    }
}

void live_blocks_prefetch(struct live_block_table *table, const struct block_batch *batch) {
    enum { MIN_PAGE_SWITCHES = 16, MAX_CACHED_PAGES = 512 };
    if (table->old_page_switch_count >= MIN_PAGE_SWITCHES && table->old_count > MAX_CACHED_PAGES)
        prefetch_old_entries(table, batch);
    table->old_page_switch_count = 0;
}

struct live_entry live_blocks_add_large(struct live_block_table *table, struct block block) {
    size_t index = table->free_list ? table->free_list - 1 : table->large.count;
    array_extend(&table->large, index + 1);
    table->free_list = table->large.items[index].id;
    table->large.items[index] = block;
    return (struct live_entry){index, block.context_id, UINT32_MAX};
}

static struct block decode_entry(const struct live_block_table *table, struct live_entry entry,
                                 uint64_t id) {
    struct block block = {id, entry.size, entry.allocation_time_ns, 0, 0};
    if (entry.size == UINT32_MAX)
        block = table->large.items[entry.allocation_time_ns];
    block.context_id = entry.context_id;
    return block;
}

struct block live_blocks_remove_large(struct live_block_table *table, struct live_entry entry) {
    struct block block = decode_entry(table, entry, 0);
    table->large.items[entry.allocation_time_ns].id = table->free_list;
    table->free_list = entry.allocation_time_ns + 1;
    return block;
}

/* Returns page `number`, recent or old, as a struct old_page. */
static struct old_page get_page(const struct live_block_table *table, uint64_t number) {
    const struct recent_page *recent = &table->recent[get_recent_slot(number)];
    return recent->number == number
               ? (struct old_page){number, 0, recent->live, DENSE, recent->entries}
               : *find_old_page(table, number);
}

bool live_blocks_find(const struct live_block_table *table, uint64_t id, struct block *block) {
    struct old_page page = get_page(table, id / PAGE_IDS);
    if (!(page.live >> id % PAGE_IDS & 1))
        return false;
    *block = decode_entry(table, *get_entry(&page, id), id);
    return true;
}

size_t live_blocks_count(const struct live_block_table *table) {
    size_t count = table->old_block_count;
    for (size_t i = 0; i < RECENT_PAGES; i++)
        count += table->recent[i].live ? count_bits(table->recent[i].live) : 0;
    return count;
}

/* A radix sort, because qsort may call malloc. Returns the buffer that holds the result. */
static uint64_t *sort_page_numbers(uint64_t *numbers, uint64_t *spare, size_t count) {
    uint64_t varying = 0;
    for (size_t i = 1; i < count; i++)
        varying |= numbers[i] ^ numbers[0];
    for (unsigned shift = 0; shift < 64 && varying >> shift; shift += 8) {
        size_t starts[257] = {};
        for (size_t i = 0; i < count; i++)
            starts[(numbers[i] >> shift & 0xff) + 1]++;
        for (size_t digit = 1; digit < 256; digit++)
            starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < count; i++)
            spare[starts[numbers[i] >> shift & 0xff]++] = numbers[i];
        uint64_t *filled = spare;
        spare = numbers;
        numbers = filled;
    }
    return numbers;
}

static uint64_t get_last_allocation_time(const struct live_block_table *table,
                                         const struct old_page *page) {
    uint64_t slot = PAGE_IDS - 1 - (uint64_t)__builtin_clzll(page->live);
    return decode_entry(table, *get_entry(page, slot), slot).allocation_time_ns;
}

void live_blocks_for_each(struct live_block_table *table, live_block_visitor *visit,
                          void *user_data) {
    live_blocks_for_each_recent(table, 0, visit, user_data);
}

void live_blocks_for_each_recent(struct live_block_table *table, uint64_t since_ns,
                                 live_block_visitor *visit, void *user_data) {
    uint64_t *buffer = memory_allocate(2 * (RECENT_PAGES + table->old_count) * sizeof *buffer);
    size_t count = 0;
    for (size_t i = 0; i < RECENT_PAGES; i++)
        if (table->recent[i].live)
            buffer[count++] = table->recent[i].number;
    for (size_t i = 0; i <= table->mask; i++)
        if (table->old[i].live &&
            (since_ns == 0 || get_last_allocation_time(table, &table->old[i]) >= since_ns))
            buffer[count++] = table->old[i].number;
    const uint64_t *numbers = sort_page_numbers(buffer, buffer + count, count);
    for (size_t i = 0; i < count; i++) {
        struct old_page page = get_page(table, numbers[i]);
        for (uint64_t bits = page.live; bits; bits &= bits - 1) {
            uint64_t id = numbers[i] * PAGE_IDS + (uint64_t)__builtin_ctzll(bits);
            struct live_entry *entry = get_entry(&page, id);
            struct block block = decode_entry(table, *entry, id);
            visit(user_data, &block);
            if (entry->context_id != block.context_id)
                entry->context_id = block.context_id;
        }
    }
    memory_free(buffer);
}

/* --- Views --- */

struct live_block_view {
    struct live_block_table table; /* until it is visited, `old` is an array without empty slots */
    struct live_entry recent_entries[RECENT_PAGES][PAGE_IDS];
};

struct live_block_view *live_blocks_open_view(struct live_block_table *table) {
    struct live_block_view *view = memory_allocate(sizeof *view);
    struct live_block_table *copy = &view->table;
    for (size_t i = 0; i < RECENT_PAGES; i++) {
        copy->recent[i] = table->recent[i];
        if (table->recent[i].live)
            copy->recent[i].entries = memcpy(view->recent_entries[i], table->recent[i].entries,
                                             sizeof view->recent_entries[i]);
    }
    copy->old = memory_allocate((table->old_count + 1) * sizeof *copy->old);
    for (size_t i = 0; i <= table->mask; i++)
        if (table->old[i].entries)
            copy->old[copy->old_count++] = table->old[i];
    copy->mask = copy->old_count;
    copy->shift = table->shift;
    for (size_t i = 0; i < table->large.count; i++)
        array_push(&copy->large, table->large.items[i]);
    table->has_view = true;
    return view;
}

void live_blocks_visit_view(struct live_block_view *view, live_block_visitor *visit,
                            void *user_data) {
    resize_table(&view->table, 64 - view->table.shift);
    live_blocks_for_each(&view->table, visit, user_data);
}

void live_blocks_close_view(struct live_block_table *table, struct live_block_view *view) {
    table->has_view = false;
    free_retired_entries(table);
    memory_free(view->table.old);
    array_free(&view->table.large);
    memory_free(view);
}
