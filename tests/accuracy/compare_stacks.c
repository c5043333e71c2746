/* Compares each stack of a trace with those that reference_unwinder.c recorded in the same run. At
 * rate 1 the counts must be equal; a sampled trace must have no stack that the reference lacks.
 *
 * usage: compare_stacks TRACE */
#include "reference_unwinder.h"
#include "tool/input/input.h"
#include "tool/symbols/symbolizer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

static uint64_t hash_stack(const struct model *model, uint32_t node) {
    uint64_t stack = 1;
    for (; node; node = model->nodes.items[node].parent) {
        const struct frame *frame = &model->frames.items[model->nodes.items[node].frame];
        stack = extend_stack_hash(stack, frame->kind == FRAME_TRUNCATED ? TRUNCATED_FRAME_OFFSET
                                                                        : frame->offset);
    }
    return stack;
}

static void print_stack(struct model *model, uint32_t node) {
    if (!model->resolver)
        model->resolver = symbolizer_new(&(struct symbolizer_options){});
    model_resolve_frames(model);
    for (; node; node = model->nodes.items[node].parent)
        printf("    %s\n", model_get_string(model, model_intern_frame_name(
                                                       model, model->nodes.items[node].frame, 0)));
}

int main(int argc, char **argv) {
    struct error error;
    struct query query;
    query_init(&query);
    struct inputs *inputs = inputs_open(argv + 1, argc - 1, &(struct input_options){}, &error);
    struct profile *profile = inputs ? inputs_build_profile(inputs, &query, &error) : nullptr;
    if (!profile) {
        puts(error.text);
        return 2;
    }
    struct model *model = profile->model;
    const struct process *process = &model->processes.items[1];
    char path[32];
    snprintf(path, sizeof path, "reference.%" PRIu32, process->pid);
    struct reference_stacks *reference = mmap(nullptr, sizeof *reference, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE, open(path, O_RDONLY), 0);
    if (reference == MAP_FAILED) {
        perror(path);
        return 2;
    }
    madvise(reference, sizeof *reference, MADV_RANDOM);

    uint64_t samples = 0, mismatch_count = 0;
    for (uint32_t origin = 1; origin < model->contexts.count; origin++) {
        struct allocation_stats stats;
        if (!profile_get_stats(profile, origin, &stats))
            continue;
        uint32_t node = model->contexts.items[origin].stack;
        uint64_t count = (uint64_t)stats.allocated.samples;
        _Atomic uint64_t *unmatched = find_stack_count(reference, hash_stack(model, node));
        samples += count;
        if (*unmatched >= count) {
            *unmatched -= count;
        } else if (mismatch_count++ < 3) {
            printf("%" PRIu64 " blocks, where libgcc has %" PRIu64 ", from:\n", count, *unmatched);
            print_stack(model, node);
        }
    }
    printf("%" PRIu64 " samples of %" PRIu64 " allocations, %" PRIu64 " stacks differ\n", samples,
           reference->allocation_count, mismatch_count);
    return mismatch_count > 0 || samples == 0 ||
           (process->rate_bytes == 1 && samples != reference->allocation_count);
}
