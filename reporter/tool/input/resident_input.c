#include "tool/input/resident_input.h"

#include "shared/encoding/resident_encoding.h"

/* A brief process has no scan. Up to this size, its heap is taken to be resident. */
enum { MAX_UNSCANNED_BYTES = 4 << 20 };

struct scanned_block {
    uint64_t id, absent_bytes, pinned_bytes;
};

union resident_record {
    uint64_t fields[8];
    struct resident_summary summary;
    struct resident_arena arena;
    struct resident_size_class size_class;
    struct resident_block block;
};

typedef void record_visitor(void *user_data, uint64_t kind, const union resident_record *,
                            size_t field_count);

/* Missing fields are 0, and unknown ones are skipped. */
static void read_records(const struct process_input *input, record_visitor *visit,
                         void *user_data) {
    struct section *section = input->section;
    if (!section)
        return;
    while (section->next)
        section = section->next;
    struct chunk_reader reader;
    chunk_reader_begin(&reader, section);
    while (chunk_reader_advance(&reader, 1U << CHUNK_TOTALS)) {
        while (column_has_data(&reader, EXTENSION_COLUMN)) {
            union resident_record record = {};
            uint64_t kind = read_varint(&reader, EXTENSION_COLUMN);
            size_t field_count = 0;
            for (uint64_t remaining = read_varint(&reader, EXTENSION_COLUMN);
                 remaining > 0 && !reader.parse_error; remaining--) {
                uint64_t field = read_bounded(&reader, EXTENSION_COLUMN, QUANTITY_LIMIT);
                if (field_count < COUNT_OF(record.fields))
                    record.fields[field_count++] = field;
            }
            if (!reader.parse_error)
                visit(user_data, kind, &record, field_count);
        }
    }
    chunk_reader_end(&reader);
}

static void copy_record(void *encoder, uint64_t kind, const union resident_record *record,
                        size_t field_count) {
    resident_encoder_add(encoder, (enum resident_record_kind)kind, record,
                         field_count * sizeof *record->fields);
}

void resident_input_copy_scan(const struct process_input *input, byte_array *out) {
    struct resident_encoder encoder = {};
    read_records(input, copy_record, &encoder);
    resident_encoder_flush(&encoder);
    byte_array_append(out, encoder.chunks.items, encoder.chunks.count);
    resident_encoder_free(&encoder);
}

static struct process_resident *get_resident(const struct resident_builder *builder) {
    return &builder->aggregator->profile.residents.items[builder->input->process];
}

static struct scanned_block *find_block(struct resident_builder *builder, uint64_t id,
                                        bool creates) {
    struct hash_probe probe = hash_index_probe(&builder->block_index, hash_integer(id));
    for (uint32_t index; (index = hash_index_find_next(&builder->block_index, &probe));)
        if (builder->blocks.items[index - 1].id == id)
            return &builder->blocks.items[index - 1];
    if (!creates)
        return nullptr;
    array_push(&builder->blocks, (struct scanned_block){id});
    hash_index_add(&builder->block_index, &probe, (uint32_t)builder->blocks.count);
    return &array_last(&builder->blocks);
}

static void load_record(void *user_data, uint64_t kind, const union resident_record *record,
                        size_t) {
    struct resident_builder *builder = user_data;
    struct process_resident *resident = get_resident(builder);
    if (kind == RESIDENT_RECORD_SUMMARY && record->summary.allocator < ALLOCATOR_KIND_COUNT)
        resident->summary = record->summary;
    else if (kind == RESIDENT_RECORD_ARENA)
        array_push(&resident->arenas, record->arena);
    else if (kind == RESIDENT_RECORD_SIZE_CLASS)
        array_push(&resident->size_classes, record->size_class);
    else if (kind == RESIDENT_RECORD_ABSENT)
        find_block(builder, record->block.id, true)->absent_bytes += record->block.bytes;
    else if (kind == RESIDENT_RECORD_PINNED)
        find_block(builder, record->block.id, true)->pinned_bytes += record->block.bytes;
}

static void free_blocks(struct resident_builder *builder) {
    array_free(&builder->blocks);
    hash_index_free(&builder->block_index);
    builder->block_index = (struct hash_index){};
}

static struct process_resident *load_scan(struct resident_builder *builder,
                                          const struct process_input *input) {
    if (builder->input == input)
        return get_resident(builder);
    free_blocks(builder);
    builder->input = input;
    array_extend(&builder->aggregator->profile.residents, (size_t)input->process + 1);
    read_records(input, load_record, builder);
    struct process_resident *resident = get_resident(builder);
    if (!(resident->summary.flags & SCAN_HAS_RECLAIMABLE))
        resident->arenas.count = resident->size_classes.count = 0;
    return resident;
}

/* The estimate of a quantity of which each block that `weight` represents has `bytes`. */
static struct estimate scale_estimate(const struct estimate *weight, uint64_t bytes) {
    double total_bytes = (double)bytes * weight->count;
    return (struct estimate){total_bytes, weight->count,
                             total_bytes * (total_bytes - (double)bytes), 1};
}

static void add_pinning_sample(struct process_resident *resident, const struct block *block,
                               double pinned_bytes) {
    size_t count = resident->pinning_samples.count;
    if (count == 0 || array_last(&resident->pinning_samples).size != block->size ||
        array_last(&resident->pinning_samples).context_id != block->context_id)
        array_push(&resident->pinning_samples,
                   (struct pinning_samples){block->size, 0, block->context_id});
    array_last(&resident->pinning_samples).pinned_bytes += pinned_bytes;
}

void resident_builder_add_block(struct resident_builder *builder, const struct process_input *input,
                                const struct block *block) {
    struct aggregator *aggregator = builder->aggregator;
    struct process_resident *process = load_scan(builder, input);
    const struct scanned_block *scanned =
        builder->blocks.count ? find_block(builder, block->id, false) : nullptr;
    struct estimate resident =
        estimate_block(block, &aggregator->profile.model->contexts.items[block->context_id]);
    struct estimate pinned = {};
    bool is_mapped = aggregator_get_row(aggregator, block->context_id)->kind & ROW_MAPPED;
    *(is_mapped ? &process->mapped_bytes : &process->live_bytes) += resident.bytes;
    if (scanned && scanned->pinned_bytes && process->summary.flags & SCAN_HAS_PINNING_BLOCKS) {
        pinned = scale_estimate(&resident, scanned->pinned_bytes);
        add_pinning_sample(process, block, pinned.bytes);
    }
    if (scanned && scanned->absent_bytes)
        resident = scale_estimate(&resident, block->size > scanned->absent_bytes
                                                 ? block->size - scanned->absent_bytes
                                                 : 0);
    size_t keys[] = {HISTOGRAM_BUCKETS + (size_t)block->context_id,
                     get_histogram_bucket(block->size)};
    for (size_t i = 0; i < (is_mapped ? 1U : 2U); i++) {
        struct extra_counters *counters = aggregator_get_extra(aggregator, keys[i]);
        estimate_add(&counters->resident, &resident);
        estimate_add(&counters->pinned, &pinned);
    }
}

void resident_builder_end_process(struct resident_builder *builder,
                                  const struct process_input *input) {
    struct aggregator *aggregator = builder->aggregator;
    struct profile *profile = &aggregator->profile;
    struct process_resident *resident = load_scan(builder, input);
    resident->time_ns = input->offset_ns + profile->model->processes.items[input->process].end_ns;
    if (input->process < aggregator->processes.count)
        resident->usage = aggregator->processes.items[input->process].usage;
    bool has_blocks = resident->summary.flags & SCAN_HAS_BLOCKS;
    builder->has_unscanned_heap |= !has_blocks && resident->live_bytes > MAX_UNSCANNED_BYTES;
    profile->has_resident_bytes |= has_blocks;
    profile->has_pinned_bytes |= (resident->summary.flags & SCAN_HAS_PINNING_BLOCKS) != 0;
}

void resident_builder_finish(struct resident_builder *builder, struct profile *profile) {
    if (profile && builder->has_unscanned_heap)
        profile->has_resident_bytes = false;
    free_blocks(builder);
}
