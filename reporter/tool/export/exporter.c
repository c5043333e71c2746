#include "tool/export/exporter.h"

#include "tool/analysis/call_tree/tree.h"

#include <libdeflate.h>

/* Higher levels are much slower on numeric data, and compress little better. */
enum { GZIP_LEVEL = 3 };

const struct profile *export_get_profile(const struct export_job *job, struct inputs *inputs,
                                         struct error *error) {
    struct profile **profile =
        inputs == job->inputs ? &job->profiles->input_profile : &job->profiles->base_profile;
    if (!*profile)
        *profile = inputs_build_profile(inputs, job->query, error);
    return *profile;
}

const struct profile *export_get_metric_profile(const struct export_job *job, struct inputs *inputs,
                                                struct error *error) {
    const struct profile *profile = export_get_profile(job, inputs, error);
    return profile && profile_supports_metric(profile, job->query->metric, error) ? profile
                                                                                  : nullptr;
}

finding_list export_list_warnings(const struct export_job *job) {
    const struct export_profiles *profiles = job->profiles;
    if (!profiles->base_profile)
        return findings_list_warnings(profiles->input_profile, job->query);
    return diff_list_warnings(profiles->base_profile, profiles->input_profile, job->query,
                              job->base_path ? job->base_path : job->paths[0], job->paths[0]);
}

/* Reuses the original frame, with its address and module, unless it has inlined calls. */
static uint32_t get_node_frame(const struct tree *tree, uint32_t node) {
    uint32_t frame = tree->nodes.items[node].frame;
    if (frame && tree->model->frames.items[frame].location_count <= 1)
        return frame;
    struct location location = tree_get_location(tree, node);
    location.function = tree->nodes.items[node].name;
    return model_intern_named_frame(tree->model, &location, 1);
}

stack_map export_build_stack_map(const struct profile *profile, const struct query *query) {
    stack_map map = {};
    for (uint32_t stack = 0; stack < profile->model->nodes.count; stack++)
        array_push(&map, stack);
    if (!export_has_stack_options(query) && !profile->model->languages)
        return map;

    struct tree *tree = tree_new(
        profile, &(struct tree_options){.query = query, .by_call_site = true, .every_stack = true});
    uint32_t *stack_by_node = memory_allocate(tree->nodes.count * sizeof *stack_by_node);
    for (uint32_t node = 1; node < tree->nodes.count; node++)
        stack_by_node[node] = model_intern_node(
            tree->model, stack_by_node[tree->nodes.items[node].parent], get_node_frame(tree, node));
    for (size_t stack = 0; stack < map.count && stack < tree->node_of_stack.count; stack++)
        map.items[stack] = stack_by_node[tree->node_of_stack.items[stack]];
    memory_free(stack_by_node);
    tree_free(tree);
    return map;
}

bool export_compress_gzip(const void *bytes, size_t length, byte_array *compressed,
                          struct error *error) {
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(GZIP_LEVEL);
    if (!compressor)
        return error_set(error, "cannot allocate the gzip compressor");
    array_reserve(compressed, libdeflate_gzip_compress_bound(compressor, length));
    compressed->count = libdeflate_gzip_compress(compressor, bytes, length, compressed->items,
                                                 compressed->capacity);
    libdeflate_free_compressor(compressor);
    return true;
}

bool export_check_block_list(const struct export_job *job, const struct profile *profile,
                             unsigned required, struct error *error) {
    unsigned missing = required & ~profile->capabilities;
    if (missing)
        return error_set(error, "this format needs the %s of each block, which %s lacks; use pprof",
                         missing & CAPABILITY_SIZES ? "size" : "time", job->title);
    if (!(profile->capabilities & CAPABILITY_EVENTS) && job->query->live_at != TIME_POINT_END &&
        !job->query->never_freed)
        return error_set(error,
                         "this format lists each block, but %s has only totals of the freed ones; "
                         "add --live-at end",
                         job->title);
    return true;
}

uint64_t export_get_min_rate_bytes(const struct profile *profile) {
    const struct model *model = profile->model;
    uint64_t min_rate = 0;
    for (uint32_t id = 1; id < model->contexts.count; id++) {
        const struct allocation_context *context = &model->contexts.items[id];
        uint32_t process = model->threads.items[context->thread].process;
        uint64_t rate_bytes =
            context->rate_bytes ? context->rate_bytes : model->processes.items[process].rate_bytes;
        struct allocation_stats stats;
        if ((min_rate == 0 || rate_bytes < min_rate) && profile_get_stats(profile, id, &stats) &&
            stats.allocated.samples + stats.live.samples > 0)
            min_rate = rate_bytes;
    }
    return min_rate ? min_rate : 1;
}
