/* Writes the blocks of any timed input as one memtrace trace. Native blocks become external
 * allocations, and frees become collections. */
#include "shared/pipeline/live_blocks.h"
#include "tool/export/exporter.h"
#include "tool/export/memtrace_writer.h"

struct memtrace_converter {
    struct block_observer observer;
    struct model *model;
    struct ctf_writer *writer;
    stack_map rewritten_stacks;
    double sample_bytes;   /* the weight of one memtrace sample */
    ARRAY(double) carries; /* rounding remainders, by context id */
    /* Live blocks, by the process of their context. `allocation_time_ns` holds the object id. */
    ARRAY(struct live_block_table) objects;
};

/* Sample counts are integers, so each context carries a rounding remainder. The initial remainders
 * are uniformly distributed, so that contexts with one block do not all round in one direction. */
static uint64_t count_samples(struct memtrace_converter *converter, const struct block *block,
                              uint64_t words) {
    const struct allocation_context *context = &converter->model->contexts.items[block->context_id];
    if (context->rate_bytes == 1)
        return words;
    while (converter->carries.count <= block->context_id) {
        double start = hash_integer(converter->carries.count) * 0x1p-32 - 0.5;
        array_push(&converter->carries, start);
    }
    return export_round_with_carry(estimate_block(block, context).bytes / converter->sample_bytes,
                                   &converter->carries.items[block->context_id]);
}

static uint64_t write_allocation(struct memtrace_converter *converter, const struct block *block,
                                 uint64_t time_ns) {
    struct allocation_context context = converter->model->contexts.items[block->context_id];
    struct ctf_allocation allocation = {
        .words = block->size / CTF_WORD_BYTES + (block->size % CTF_WORD_BYTES != 0),
        .source = context.source >= SOURCE_MINOR ? context.source - SOURCE_MINOR : CTF_EXTERNAL,
        .stack = converter->rewritten_stacks.items[context.stack],
    };
    uint64_t samples = count_samples(converter, block, allocation.words);
    allocation.samples = samples > 0 ? samples : 1;
    return ctf_write_allocation(converter->writer, time_ns, &allocation);
}

static void convert_block(struct block_observer *observer, enum event_kind kind,
                          const struct block *block, uint64_t time_ns) {
    struct memtrace_converter *converter = (struct memtrace_converter *)observer;
    const struct model *model = converter->model;
    uint32_t process =
        model->threads.items[model->contexts.items[block->context_id].thread].process;
    struct live_block_table *objects = &converter->objects.items[process];
    struct block object = {.id = block->id, .context_id = block->context_id};
    if (kind == EVENT_ALLOC) {
        object.allocation_time_ns = write_allocation(converter, block, time_ns);
        live_blocks_add(objects, &object);
    } else if (kind == EVENT_FREE && live_blocks_remove(objects, object.id, &object)) {
        ctf_write_change(converter->writer, time_ns, CTF_COLLECTION, object.allocation_time_ns);
    } else if (kind == EVENT_PROMOTE && live_blocks_find(objects, object.id, &object)) {
        ctf_write_change(converter->writer, time_ns, CTF_PROMOTION, object.allocation_time_ns);
    }
}

static bool write_memtrace(const struct export_job *job, FILE *out, struct error *error) {
    const struct profile *profile = export_get_profile(job, job->inputs, error);
    if (!profile ||
        !export_check_block_list(job, profile, CAPABILITY_SIZES | CAPABILITY_TIMES, error))
        return false;
    struct memtrace_converter converter = {
        .observer = {convert_block},
        .model = profile->model,
        .sample_bytes = fmax((double)export_get_min_rate_bytes(profile), CTF_WORD_BYTES),
        .rewritten_stacks = export_build_stack_map(profile, job->query),
    };
    struct process process = profile->model->processes.items[1];
    process.start_ns = profile->start_ns;
    array_extend(&converter.objects, converter.model->processes.count);
    for (size_t i = 0; i < converter.objects.count; i++)
        live_blocks_init(&converter.objects.items[i]);
    converter.writer =
        ctf_writer_new(out, converter.model, &process, CTF_WORD_BYTES / converter.sample_bytes);
    /* The replay builds the same profile again, so free the first to lower the peak memory. */
    profile_free(job->profiles->input_profile);
    job->profiles->input_profile =
        inputs_build_profile_with_observer(job->inputs, job->query, &converter.observer, error);
    ctf_writer_finish(converter.writer);
    array_free(&converter.rewritten_stacks);
    array_free(&converter.carries);
    for (size_t i = 0; i < converter.objects.count; i++)
        live_blocks_free(&converter.objects.items[i]);
    array_free(&converter.objects);
    return job->profiles->input_profile != nullptr;
}

static const struct exporter memtrace = {
    .name = "memtrace",
    .suffixes = ".ctf",
    .next_step = "Open it with memtrace-viewer",
    .binary = true,
    .write = write_memtrace,
};
REGISTER(exporter, memtrace);
