#include "preload/builtin/builtin_allocator.h"

#include "live/resident/free_memory.h"
#include "preload/builtin/guarded_calls.h"
#include "preload/builtin/patcher.h"
#include "runtime/base/arena.h"
#include "runtime/base/process_state.h"

#include <string.h>
#include <sys/single_threaded.h>

static const struct kind_description {
    char name[20];
    uint32_t untraced_flag;
} kind_descriptions[ALLOCATOR_KIND_COUNT] = {
    [ALLOCATOR_JEMALLOC] = {"built-in jemalloc", PROCESS_UNTRACED_JEMALLOC},
    [ALLOCATOR_TCMALLOC] = {"built-in tcmalloc", PROCESS_UNTRACED_TCMALLOC},
    [ALLOCATOR_MIMALLOC] = {"built-in mimalloc", PROCESS_UNTRACED_MIMALLOC},
};

static struct {
    enum { PRESENCE_UNKNOWN, PRESENCE_NO, PRESENCE_YES } presence;
    bool covers_malloc;
    struct elf_image program; /* set before the allocator can be called */
    uint32_t traced_flags;
    const char *name;
    /* They also run outside the entry points, as on a background thread. */
    BOUNDED_ARRAY(struct code_function, 64) mapping_functions;
} state;

bool builtin_allocator_is_present(void) {
    if (state.presence == PRESENCE_UNKNOWN) {
        struct survey_source source;
        state.presence = survey_detect_allocators(&source) ? PRESENCE_YES : PRESENCE_NO;
        if (state.presence == PRESENCE_YES)
            executable_file_unmap(&source.file);
    }
    return state.presence == PRESENCE_YES;
}

static void keep_mapping_functions(const struct survey *survey) {
    typeof(state.mapping_functions) *kept = &state.mapping_functions;
    FOR_EACH_ITEM (function, survey->allocator_functions)
        if (kept->count < COUNT_OF(kept->items) &&
            (strstr(function->name, "pages_map") || strstr(function->name, "pages_commit") ||
             strstr(function->name, "mmap") || strstr(function->name, "Mmap") ||
             strstr(function->name, "mi_prim_") || strstr(function->name, "extent_alloc_dss")))
            kept->items[kept->count++] = (struct code_function){function->start, function->end};
}

/* Of several allocators, the first names the process and has its free memory measured. */
static void describe_allocators(const struct survey *survey) {
    for (enum allocator_kind kind = ALLOCATOR_KIND_COUNT; kind-- > ALLOCATOR_JEMALLOC;) {
        if (!survey_has_kind(survey, kind))
            continue;
        state.traced_flags |= kind_descriptions[kind].untraced_flag;
        state.name = kind_descriptions[kind].name;
        free_memory_builtin_allocator = (struct builtin_allocator_controls){
            kind, kind == ALLOCATOR_JEMALLOC ? survey->mallctl : survey->purge,
            survey->get_property, survey->default_extent_hooks};
    }
    keep_mapping_functions(survey);
}

static enum builtin_status patch_allocators(struct survey *survey, hook_enumerator *for_each_hook) {
    uint32_t earlier_flags = detected_process_flags;
    survey_collect_functions(survey, for_each_hook);
    /* If loading initializes the allocator, that may start threads which call no entry point. */
    if (!guard_call_function(arch_open_decoder))
        return BUILTIN_NO_DECODER;
    struct patch_result result = patcher_install_hooks(survey);
    arch_close_decoder();
    if (!result.is_patched)
        return result.status;
    describe_allocators(survey);
    state.covers_malloc = result.covers_malloc;
    bool has_counters = survey->mallctl && guard_watch_jemalloc_counters(survey->mallctl) &&
                        survey->source.kinds == 1 << ALLOCATOR_JEMALLOC;
    detected_process_flags &= ~state.traced_flags;
    /* An allocator that has mapped an arena already has blocks. */
    bool is_partial =
        earlier_flags & state.traced_flags || (result.has_unpatched_allocation && !has_counters);
    return result.status | (is_partial ? BUILTIN_HIDDEN_ALLOCATIONS : 0);
}

void builtin_allocator_start(hook_enumerator *for_each_hook) {
    struct survey_source source;
    if (state.presence == PRESENCE_NO || !survey_detect_allocators(&source))
        return;
    enum builtin_status status =
        __libc_single_threaded ? BUILTIN_NOT_WRITABLE : BUILTIN_HAS_THREADS;
    struct survey *survey = __libc_single_threaded ? arena_map(sizeof *survey) : nullptr;
    if (survey) {
        survey->source = source;
        state.program = source.program;
        status = patch_allocators(survey, for_each_hook);
        arena_unmap(survey);
    }
    executable_file_unmap(&source.file);
    detected_process_flags |= (uint32_t)status << PROCESS_BUILTIN_STATUS_SHIFT;
}

const char *builtin_allocator_get_name(void) {
    return state.name;
}

bool builtin_allocator_covers_malloc(void) {
    return state.covers_malloc;
}

uint32_t builtin_allocator_get_traced_flags(void) {
    return state.traced_flags;
}

bool builtin_allocator_is_caller(uintptr_t caller_ip) {
    if (!state.program.map || !elf_image_is_executable(&state.program, caller_ip))
        return false;
    FOR_EACH_ITEM (function, state.mapping_functions)
        if (caller_ip > function->start && caller_ip <= function->end)
            return true;
    return guard_is_inside_allocator();
}
