#include "live/resident/block_residency.h"

#include "live/session/session.h"
#include "runtime/base/process_state.h"
#include "runtime/buffers/sample_map.h"

enum { BATCH_SAMPLES = 256, SAMPLE_COST_NS = 50 };

struct located_block {
    uint64_t id, start, size; /* `size` is 0 until it is looked up, or if the block is not live */
    double block_count;       /* that it represents */
};

struct block_counter {
    struct page_reader *reader;
    struct resident_encoder *encoder;
    bool is_custom;
    /* Whether the live bytes are those of the sampled heap blocks. Then only the absent bytes need
     * counting. */
    bool skips_resident_blocks;
    double heap_bytes, absent_bytes; /* of the blocks that were not skipped */
    uint64_t live_bytes, live_block_count;
    size_t sample_count;
    struct located_block samples[BATCH_SAMPLES];
};

/* The program's own. It is static so that running out of memory leaks nothing. */
static ARRAY(struct located_block) mappings;

void block_residency_after_fork(void) {
    mappings = (typeof(mappings)){};
}

void block_residency_release(void) {
    array_free(&mappings);
}

static void list_mappings(void *argument) {
    struct block_counter *counter = argument;
    counter->live_bytes = recorder_get_heap_bytes(session.decoder.recorder);
    counter->live_block_count = recorder_count_live_blocks(session.decoder.recorder);
    mappings.count = 0;
    for (uint64_t start = 0, end = 0, id = 0;
         (end = mapping_table_find_writable(&session.decoder.mappings, end, &start, &id));)
        array_push(&mappings, (struct located_block){id, start, end - start});
}

static uint64_t count_block(struct block_counter *counter, const struct located_block *block,
                            unsigned kinds) {
    return page_reader_count(counter->reader, block->start, block->start + block->size, kinds);
}

/* Returns its anonymous resident bytes. Shared memory is resident too, but in another row. */
static uint64_t measure_block(struct block_counter *counter, const struct located_block *block) {
    counter->reader->cost_ns += SAMPLE_COST_NS;
    uint64_t anonymous_bytes = count_block(counter, block, PAGE_ANONYMOUS);
    if (counter->encoder && anonymous_bytes < block->size) {
        uint64_t bytes = anonymous_bytes ? anonymous_bytes : count_block(counter, block, PAGE_ANY);
        struct resident_block record = {block->id, block->size - bytes};
        resident_encoder_add(counter->encoder, RESIDENT_RECORD_ABSENT, &record, sizeof record);
    }
    return anonymous_bytes;
}

static void look_up_samples(void *argument) {
    struct block_counter *counter = argument;
    for (size_t i = 0; i < counter->sample_count; i++) {
        struct located_block *sample = &counter->samples[i];
        struct block block;
        if (!recorder_find_block(session.decoder.recorder, sample->id, &block))
            continue;
        sample->size = block.size;
        sample->block_count =
            estimate_block(&block, &session.decoder.model->contexts.items[block.context_id]).count;
    }
}

/* Blocks do not overlap, so all but the highest of the batch end before that one starts. If they
 * are dense and their range is resident, their sizes need no lookups, which miss the cache. */
static void skip_resident_blocks(struct block_counter *counter) {
    enum { MAX_RANGE_BYTES = 1024 * 1024 };
    struct located_block highest = counter->samples[0];
    uint64_t start = highest.start;
    for (size_t i = 1; i < counter->sample_count; i++) {
        start = counter->samples[i].start < start ? counter->samples[i].start : start;
        highest = counter->samples[i].start > highest.start ? counter->samples[i] : highest;
    }
    uint64_t bytes = highest.start - start;
    if (bytes > MAX_RANGE_BYTES ||
        page_reader_count(counter->reader, start, highest.start, PAGE_ANONYMOUS) < bytes)
        return;
    counter->reader->cost_ns += (counter->sample_count - 1) * SAMPLE_COST_NS;
    counter->samples[0] = highest;
    counter->sample_count = 1;
}

static bool measure_batch(struct block_counter *counter) {
    heartbeat_record_progress();
    if (counter->skips_resident_blocks && counter->sample_count > 0)
        skip_resident_blocks(counter);
    counter->reader->has_failed |=
        counter->sample_count &&
        !session_run(look_up_samples, counter, SESSION_NO_DRAIN, NO_TIMEOUT);
    for (size_t i = 0; i < counter->sample_count && page_reader_can_continue(counter->reader);
         i++) {
        const struct located_block *sample = &counter->samples[i];
        double bytes = (double)measure_block(counter, sample) * sample->block_count;
        /* A custom block is part of a heap block or a mapping, which is already counted. */
        counter->heap_bytes += counter->is_custom ? 0 : bytes;
        counter->absent_bytes += (double)sample->size * sample->block_count - bytes;
    }
    counter->sample_count = 0;
    return page_reader_can_continue(counter->reader);
}

static bool add_sample(void *context, uintptr_t address, uint64_t id) {
    struct block_counter *counter = context;
    if (id < FIRST_SAMPLE_ID)
        return true;
    counter->samples[counter->sample_count++] = (struct located_block){id, address};
    return counter->sample_count < BATCH_SAMPLES || measure_batch(counter);
}

static bool measure_samples(struct block_counter *counter, struct sample_map *map,
                            const address_regions *regions) {
    counter->is_custom = map == &custom_blocks;
    for (size_t i = 0; i < regions->count; i++)
        if (!sample_map_visit(map, regions->items[i].start, regions->items[i].end, add_sample,
                              counter))
            return false;
    return measure_batch(counter);
}

struct block_residency block_residency_count(struct page_reader *reader,
                                             const address_regions *regions,
                                             struct resident_encoder *encoder) {
    struct block_counter counter = {reader, encoder};
    counter.skips_resident_blocks =
        sampled_blocks.dense && !custom_blocks.dense && !query_has_filters(&session.query);
    struct block_residency result = {};
    if (!session_run(list_mappings, &counter, SESSION_DRAIN, NO_TIMEOUT))
        return result;
    for (size_t i = 0; i < mappings.count; i++)
        result.mapped_bytes += measure_block(&counter, &mappings.items[i]);
    result.has_mappings = !reader->has_failed;
    /* A count that is certain to exceed the limit is charged for it, but not begun. */
    if (regions && page_reader_can_continue(reader) &&
        counter.live_block_count * SAMPLE_COST_NS > reader->cost_limit_ns)
        reader->cost_ns = reader->cost_limit_ns + 1;
    result.has_heap =
        regions && page_reader_can_continue(reader) &&
        measure_samples(&counter, &sampled_blocks, regions) &&
        (!encoder || !custom_blocks.dense || measure_samples(&counter, &custom_blocks, regions));
    result.heap_bytes = counter.skips_resident_blocks
                            ? (double)counter.live_bytes - counter.absent_bytes
                            : counter.heap_bytes;
    result.live_bytes = counter.live_bytes;
    return result;
}
