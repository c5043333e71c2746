#include "tool/analysis/attribution/managed_heap.h"

#include "shared/core/function_names.h"
#include "shared/core/units.h"
#include "shared/pipeline/inline_frames.h"

#include <stdio.h>
#include <string.h>

/* Go calls mmap through two functions that a stripped program does not name. */
enum { INSPECTED_FRAME_COUNT = 3 };

static const struct managed_runtime {
    const char *key, *subject, *objects;
    const char *module, *function; /* prefixes that identify the caller of mmap; either is NULL */
} runtimes[MANAGED_RUNTIME_COUNT] = {
    {"jvm", "The JVM's heap, classes and code", "Java objects", .module = "libjvm.so"},
    {"v8", "V8's heap and code", "JavaScript objects", .function = "v8::base::OS::"},
    {"go", "Go's heap and stacks", "Go values", .function = "runtime.callCgoMmap"},
};

static bool has_prefix(const char *text, const char *prefix) {
    return prefix && strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_mapped_by(const struct model *model, uint32_t stack,
                         const struct managed_runtime *runtime) {
    for (int depth = 0; stack && depth < INSPECTED_FRAME_COUNT; depth++) {
        struct node node = model->nodes.items[stack];
        uint32_t path = model->modules.items[model->frames.items[node.frame].module].path;
        uint32_t function = model_get_location(model, node.frame, 0).function;
        if ((depth == 0 &&
             has_prefix(path_get_basename(model_get_string(model, path)), runtime->module)) ||
            has_prefix(model_get_string(model, function), runtime->function))
            return true;
        stack = node.parent;
    }
    return false;
}

struct managed_heaps managed_heaps_find(const struct profile *profile) {
    struct model *model = profile->model;
    struct managed_heaps heaps = {};
    struct managed_heap *heap = heaps.items;
    model_resolve_frames(model);
    for (const struct managed_runtime *runtime = runtimes; runtime < runtimes + COUNT_OF(runtimes);
         runtime++) {
        struct allocation_stats stats;
        for (uint32_t id = 1; id < model->contexts.count; id++) {
            if (model->contexts.items[id].source != SOURCE_MMAP ||
                !profile_get_mapped_stats(profile, id, &stats) ||
                !is_mapped_by(model, model->contexts.items[id].stack, runtime))
                continue;
            heap->peak_bytes += stats.peak.bytes;
            heap->live_bytes += stats.live.bytes;
        }
        if (heap->peak_bytes == 0 && heap->live_bytes == 0)
            continue;
        heap->runtime = runtime->key;
        snprintf(heap->text, sizeof heap->text,
                 "%s: %s of the mappings at their peak, touched or not. %s do not come from "
                 "malloc, so they are "
                 "in no heap total or site.",
                 runtime->subject, format_size(heap->peak_bytes).text, runtime->objects);
        heap++;
    }
    return heaps;
}
