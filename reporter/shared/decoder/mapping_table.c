/* A treap of disjoint ranges by address, whose priorities are hashes of the addresses. */
#include "shared/decoder/decoder.h"

struct mapping_node {
    struct mapping_node *lower, *higher;
    uint64_t start, end, timestamp;
    uint64_t id; /* of its block; 0 if it is only reserved */
};

static uint32_t get_priority(const struct mapping_node *node) {
    return hash_integer(node->start);
}

static struct mapping_node **get_child_link(struct mapping_node *parent, uint64_t start) {
    return start < parent->start ? &parent->lower : &parent->higher;
}

static void insert_node(struct mapping_table *table, struct mapping_node value) {
    struct mapping_node *node = memory_allocate(sizeof *node);
    *node = value;
    struct mapping_node **link = &table->root;
    while (*link && get_priority(*link) > get_priority(node))
        link = get_child_link(*link, node->start);
    struct mapping_node *subtree = *link;
    *link = node;
    struct mapping_node **lower = &node->lower;
    struct mapping_node **higher = &node->higher;
    while (subtree) {
        struct mapping_node ***side = subtree->start < node->start ? &lower : &higher;
        **side = subtree;
        *side = get_child_link(subtree, node->start);
        subtree = **side;
    }
    *lower = *higher = nullptr;
    table->count++;
}

static void erase_node(struct mapping_table *table, struct mapping_node *node) {
    struct mapping_node **link = &table->root;
    while (*link != node)
        link = get_child_link(*link, node->start);
    struct mapping_node *lower = node->lower;
    struct mapping_node *higher = node->higher;
    while (lower && higher) {
        struct mapping_node **side = get_priority(lower) > get_priority(higher) ? &lower : &higher;
        *link = *side;
        link = get_child_link(*side, node->start);
        *side = *link;
    }
    *link = lower ? lower : higher;
    memory_free(node);
    table->count--;
}

static struct mapping_node *find_ending_after(const struct mapping_table *table, uint64_t address) {
    struct mapping_node *found = nullptr;
    for (struct mapping_node *node = table->root; node;
         node = node->end > address ? node->lower : node->higher)
        found = node->end > address ? node : found;
    return found;
}

/* Returns the first mapping that overlaps `range` and ends after `address`, or NULL. */
static struct mapping_node *find_overlap(const struct decoder *decoder,
                                         const struct mapping_range *range, uint64_t address) {
    struct mapping_node *node = find_ending_after(&decoder->mappings, address);
    return address < range->end && node && node->start < range->end ? node : nullptr;
}

static void add_mapping(struct decoder *decoder, struct mapping_range range, uint32_t context) {
    struct mapping_table *table = &decoder->mappings;
    if (range.start >= range.end)
        return;
    uint64_t id = 0;
    if (context) {
        if (table->next_id % SAMPLE_ID_RANGE == 0)
            table->next_id = decoder->callbacks.reserve_sample_ids(decoder);
        id = table->next_id++;
        struct block block = {id, range.end - range.start, decoder->time_ns, 0, context};
        decoder_emit(decoder, &(struct event){EVENT_ALLOC, range.thread, .block = block});
    }
    insert_node(table, (struct mapping_node){.start = range.start, range.end, range.timestamp, id});
}

/* Removes the part of a mapping that lies in `range`. The remainder keeps its stack. */
static void split_mapping(struct decoder *decoder, struct mapping_node *node,
                          const struct mapping_range *range) {
    struct mapping_node old = *node;
    erase_node(&decoder->mappings, node);
    uint32_t remainder = 0;
    struct block block;
    if (old.id && recorder_find_block(decoder->recorder, old.id, &block)) {
        decoder_emit(decoder, &(struct event){EVENT_FREE, range->thread, .block = {.id = old.id}});
        struct allocation_context context = decoder->model->contexts.items[block.context_id];
        context.flags = CONTEXT_REMAINDER;
        if (old.start < range->start || old.end > range->end)
            remainder = model_intern_context(decoder->model, &context);
    }
    struct mapping_range before = {old.start, range->start, old.timestamp, range->thread};
    struct mapping_range after = {range->end, old.end, old.timestamp, range->thread};
    add_mapping(decoder, before, remainder);
    add_mapping(decoder, after, remainder);
}

enum mapping_kind mapping_table_remove(struct decoder *decoder, const struct mapping_range *range) {
    enum mapping_kind removed = MAPPING_NONE;
    struct mapping_node *node;
    /* mremap with an old size of 0 duplicates a shared mapping: the copy has the same kind. */
    if (range->start == range->end && (node = find_ending_after(&decoder->mappings, range->start)))
        return node->start > range->start ? MAPPING_NONE
               : node->id                 ? MAPPING_WRITABLE
                                          : MAPPING_RESERVED;
    for (uint64_t address = range->start; (node = find_overlap(decoder, range, address));) {
        address = node->end;
        if (node->timestamp > range->timestamp)
            continue;
        removed = node->id || removed == MAPPING_WRITABLE ? MAPPING_WRITABLE : MAPPING_RESERVED;
        split_mapping(decoder, node, range);
    }
    return removed;
}

void mapping_table_add(struct decoder *decoder, const struct mapping_range *range,
                       uint32_t context) {
    mapping_table_remove(
        decoder, &(struct mapping_range){range->start, range->end, UINT64_MAX, range->thread});
    add_mapping(decoder, *range, context);
}

void mapping_table_protect(struct decoder *decoder, const struct mapping_range *range,
                           uint32_t context) {
    struct mapping_node *node;
    for (uint64_t address = range->start; (node = find_overlap(decoder, range, address));) {
        struct mapping_range overlap = {node->start > address ? node->start : address,
                                        node->end < range->end ? node->end : range->end,
                                        node->timestamp, range->thread};
        address = overlap.end;
        if ((node->id != 0) != (context != 0)) {
            split_mapping(decoder, node, &overlap);
            add_mapping(decoder, overlap, context);
        }
    }
}

uint64_t mapping_table_find_writable(const struct mapping_table *table, uint64_t address,
                                     uint64_t *start, uint64_t *id) {
    const struct mapping_node *node = find_ending_after(table, address);
    while (node && !node->id)
        node = find_ending_after(table, node->end);
    *start = node ? node->start : 0;
    *id = node ? node->id : 0;
    return node ? node->end : 0;
}

void mapping_table_serialize(struct mapping_table *table, struct serializer *serializer) {
    bool is_loading = serializer_is_loading(serializer);
    uint64_t previous_end = 0;
    for (size_t count = serialize_count(serializer, table->count); count > 0; count--) {
        struct mapping_node node =
            is_loading ? (struct mapping_node){} : *find_ending_after(table, previous_end);
        SERIALIZE(serializer, node.start);
        SERIALIZE_AT_MOST(serializer, node.end, INT64_MAX / 2);
        SERIALIZE(serializer, node.timestamp);
        SERIALIZE(serializer, node.id);
        serializer->failed |= node.start < previous_end || node.end <= node.start;
        if (is_loading && !serializer->failed)
            insert_node(table, node);
        previous_end = node.end;
    }
}

void mapping_table_free(struct mapping_table *table) {
    while (table->root)
        erase_node(table, table->root);
}
