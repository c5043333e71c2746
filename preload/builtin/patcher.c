#include "preload/builtin/patcher.h"

#include "preload/builtin/code_analysis.h"
#include "preload/builtin/guarded_calls.h"
#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"

#include <string.h>
#include <sys/mman.h>

enum { MAPPING_ATTEMPT_COUNT = 64 };

/* The generated code of one entry point. */
struct entry_stubs {
    alignas(64) unsigned char entry_thunk[ARCH_THUNK_BYTES]; /* the destination of the patch */
    struct guard_targets targets;
    unsigned char trampoline[ARCH_TRAMPOLINE_BYTES];
    unsigned char call_thunk[ARCH_THUNK_BYTES]; /* the hook's real function */
};

/* --- Selecting the allocator's own functions --- */

static bool is_slow_path(const struct survey *survey, uintptr_t address) {
    FOR_EACH_ITEM (path, survey->slow_paths)
        if (path->start == address)
            return true;
    return false;
}

static bool is_allocator_entry(const struct survey *survey, uintptr_t address) {
    FOR_EACH_ITEM (entry, survey->entries)
        if (entry->code.start == address && entry->is_allocator_code)
            return true;
    return false;
}

/* Google's standard functions are aliases of names like TCMallocInternalFree. */
static bool has_allocator_alias(const struct survey *survey, uintptr_t address) {
    FOR_EACH_ITEM (function, survey->allocator_functions)
        if (function->start == address)
            return true;
    return false;
}

/* The name malloc is no evidence: jemalloc may have an unknown prefix, and malloc be a wrapper. */
static bool has_unprefixed_jemalloc(const struct survey *survey) {
    bool has_evidence = false;
    FOR_EACH_ITEM (entry, survey->entries) {
        const char *name = entry->row->name ? entry->row->name : "";
        if (strncmp(name, "je_", 3) == 0)
            return false;
        has_evidence |=
            strstr(name, "allocx") || (strcmp(name, "builtin_malloc") == 0 &&
                                       code_branches_to(survey, &entry->code, is_slow_path));
    }
    return has_evidence && survey_has_kind(survey, ALLOCATOR_JEMALLOC);
}

/* A wrapper, such as libstdc++'s operator new, stays unpatched: the function that it calls sees the
 * real block, and may be glibc's. */
static void identify_standard_functions(struct survey *survey) {
    bool is_unprefixed = has_unprefixed_jemalloc(survey);
    FOR_EACH_ITEM (entry, survey->entries) {
        if (entry->is_allocator_code)
            continue;
        const char *name = entry->row->name;
        bool is_in_jemalloc = strncmp(name, "builtin_", 8) == 0 || strstr(name, "allocx") ||
                              (!survey->source.has_local_symbols && strncmp(name, "_Z", 2) == 0);
        entry->is_allocator_code = (is_unprefixed && is_in_jemalloc) ||
                                   has_allocator_alias(survey, entry->code.start) ||
                                   code_branches_to(survey, &entry->code, is_slow_path);
    }
}

/* The first entry with the address of `entry`, which is the one that is patched. */
static const struct builtin_entry *find_first_alias(const struct survey *survey,
                                                    const struct builtin_entry *entry) {
    for (const struct builtin_entry *other = survey->entries.items; other < entry; other++)
        if (other->code.start == entry->code.start && other->is_allocator_code)
            return other;
    return entry;
}

/* A row has one real function, so two copies of an allocator cannot both be traced. */
static bool has_duplicate_rows(const struct survey *survey) {
    FOR_EACH_ITEM (entry, survey->entries)
        for (const struct builtin_entry *other = survey->entries.items; other < entry; other++)
            if (other->row == entry->row && entry->row->real && other->is_allocator_code &&
                entry->is_allocator_code && other->code.start != entry->code.start)
                return true;
    return false;
}

/* --- Preparing the patches --- */

static struct code_function get_entry_range(const struct survey *survey) {
    struct code_function range = {UINTPTR_MAX, 0};
    FOR_EACH_ITEM (entry, survey->entries) {
        if (entry->is_allocator_code && entry->code.start < range.start)
            range.start = entry->code.start;
        if (entry->is_allocator_code && entry->code.end > range.end)
            range.end = entry->code.end;
    }
    return range;
}

static struct entry_stubs *map_at(uintptr_t address, size_t bytes) {
    long result = RAW_SYSCALL(mmap, address, bytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    return result < 0 ? nullptr : (struct entry_stubs *)result;
}

/* Prefers the space below the executable, because the program break grows above it. */
static struct entry_stubs *map_stubs(const struct survey *survey, struct code_function range,
                                     size_t bytes) {
    uintptr_t below = range.start;
    for (unsigned i = 0; i < survey->source.program.segment_count; i++) {
        const Elf64_Phdr *segment = &survey->source.program.segments[i];
        if (segment->p_type == PT_LOAD &&
            survey->source.program.map->l_addr + segment->p_vaddr < below)
            below = survey->source.program.map->l_addr + segment->p_vaddr;
    }
    below &= -(uintptr_t)PAGE_BYTES;
    uintptr_t above = (range.start + ARCH_JUMP_RANGE_BYTES / 16 * 15) & -(uintptr_t)PAGE_BYTES;
    struct entry_stubs *stubs = nullptr;
    for (size_t i = 1; !stubs && i <= MAPPING_ATTEMPT_COUNT && (i + 1) * bytes < below &&
                       range.end - (below - i * bytes) < ARCH_JUMP_RANGE_BYTES / 16 * 15;
         i++)
        stubs = map_at(below - i * bytes, bytes);
    for (size_t i = 1; !stubs && i <= MAPPING_ATTEMPT_COUNT; i++)
        stubs = map_at(above - i * bytes, bytes);
    return stubs;
}

static void write_thunks(const struct builtin_entry *entry, struct entry_stubs *stubs) {
    const struct hook_row *row = entry->row;
    uintptr_t trampoline = (uintptr_t)stubs->trampoline;
    stubs->targets = (struct guard_targets){row->hook, trampoline};
    arch_write_thunk(stubs->call_thunk, guard_get_call_handler(), trampoline);
    if (row->operation == OPERATION_WATCH)
        arch_write_thunk(stubs->entry_thunk,
                         guard_get_watch_handler(!strstr(entry->code.name, "malloc_default")),
                         trampoline);
    else if (row->operation == OPERATION_INTERNAL)
        arch_write_thunk(stubs->entry_thunk, guard_get_call_handler(), trampoline);
    else if (row->operation == OPERATION_FREE || row->operation == OPERATION_DESTROY)
        arch_write_thunk(stubs->entry_thunk, row->hook, 0);
    else
        arch_write_thunk(stubs->entry_thunk, guard_get_allocation_handler(),
                         (uintptr_t)&stubs->targets);
}

static bool prepare_entry(const struct survey *survey, struct builtin_entry *entry,
                          struct entry_stubs *stubs) {
    const struct hook_row *row = entry->row;
    if (entry->code.end > code_find_segment(survey, entry->code.start).end ||
        entry->code.end <= entry->code.start ||
        (entry->is_internalized && !row->needs_only_leading_arguments))
        return false;
    write_thunks(entry, stubs);
    entry->real = (uintptr_t)stubs->call_thunk;
    if (!code_clobbers_all_registers(survey, entry->code.start)) {
        /* Only this hook is simple enough for a preserving thunk. */
        if (row->operation != OPERATION_QUERY_SIZE)
            return false;
        arch_write_preserving_thunk(stubs->entry_thunk, row->hook);
        entry->real = (uintptr_t)stubs->trampoline;
    }
    return arch_prepare_patch(entry->code.start, entry->code.end, (uintptr_t)stubs->entry_thunk,
                              stubs->trampoline, &entry->patch) &&
           !code_has_other_use(survey, entry);
}

/* A function that only jumps to another entry point needs no patch of its own. */
static bool is_forwarder(const struct survey *survey, const struct builtin_entry *entry) {
    struct instruction first;
    return entry->code.end <= code_find_segment(survey, entry->code.start).end &&
           arch_decode_instruction(entry->code.start, entry->code.end, &first) &&
           first.flow == FLOW_JUMP && first.target != entry->code.start &&
           is_allocator_entry(survey, first.target);
}

static bool is_allocation(const struct builtin_entry *entry) {
    return entry->row->operation <= OPERATION_RESOLVE_PATH;
}

static bool can_free(const struct builtin_entry *entry) {
    enum entry_operation operation = entry->row->operation;
    return operation == OPERATION_FREE || operation == OPERATION_DESTROY ||
           operation == OPERATION_REALLOCATE ||
           (operation == OPERATION_RESIZE && !strstr(entry->row->name, "expand"));
}

/* Returns false if a function that frees cannot be patched. */
static bool prepare_entries(struct survey *survey, struct entry_stubs *stubs,
                            struct patch_result *result) {
    FOR_EACH_ITEM (entry, survey->entries) {
        enum entry_operation operation = entry->row->operation;
        entry->real = entry->code.start;
        /* Only the graph needs to know that a program uses a block's usable size. */
        if (!entry->is_allocator_code || operation == OPERATION_CALL_ONLY ||
            (operation == OPERATION_QUERY_SIZE && !tracer.graph_enabled) ||
            find_first_alias(survey, entry) != entry ||
            prepare_entry(survey, entry, &stubs[entry - survey->entries.items]))
            continue;
        entry->patch.length = 0;
        entry->real = entry->code.start;
        if (is_forwarder(survey, entry))
            continue;
        if (can_free(entry))
            return false;
        result->has_unpatched_allocation |= is_allocation(entry);
    }
    return true;
}

/* --- Applying them --- */

static bool protect_range(uintptr_t start, uintptr_t end, int protection) {
    start &= -(uintptr_t)PAGE_BYTES;
    return RAW_SYSCALL(mprotect, start, round_up_to_page(end - start), protection) == 0;
}

/* The code stays executable throughout, because its pages also hold other functions. */
static bool protect_entries(const struct survey *survey, struct code_function range,
                            int protection) {
    bool succeeded = true;
    for (unsigned i = 0; i < survey->source.program.segment_count; i++) {
        const Elf64_Phdr *header = &survey->source.program.segments[i];
        struct code_function segment =
            code_find_segment(survey, survey->source.program.map->l_addr + header->p_vaddr);
        uintptr_t start = range.start > segment.start ? range.start : segment.start;
        uintptr_t end = range.end < segment.end ? range.end : segment.end;
        if (header->p_type == PT_LOAD && start < end)
            succeeded &= protect_range(start, end, protection);
    }
    return succeeded;
}

static bool apply_patches(const struct survey *survey, struct code_function range) {
    bool is_writable = protect_entries(survey, range, PROT_READ | PROT_WRITE | PROT_EXEC);
    FOR_EACH_ITEM (entry, survey->entries) {
        if (!is_writable || !entry->is_allocator_code)
            continue;
        /* Aliases may share a row, whose hook must not call the patched address. */
        if (entry->row->real)
            *entry->row->real = find_first_alias(survey, entry)->real;
        char *address = (char *)entry->patch.address;
        if (entry->patch.length) {
            memcpy(address, entry->patch.bytes, entry->patch.length);
            __builtin___clear_cache(address, address + entry->patch.length);
        }
    }
    protect_entries(survey, range, PROT_READ | PROT_EXEC);
    return is_writable;
}

static bool has_allocation_entry(const struct survey *survey) {
    FOR_EACH_ITEM (entry, survey->entries)
        if (entry->is_allocator_code && is_allocation(entry))
            return true;
    return false;
}

static bool covers_malloc(const struct survey *survey) {
    FOR_EACH_ITEM (entry, survey->entries)
        if (strcmp(entry->code.name, "malloc") == 0)
            return entry->is_allocator_code ||
                   code_branches_to(survey, &entry->code, is_allocator_entry);
    return false;
}

struct patch_result patcher_install_hooks(struct survey *survey) {
    identify_standard_functions(survey);
    struct code_function range = get_entry_range(survey);
    if (!has_allocation_entry(survey))
        return (struct patch_result){};
    if (survey->has_overflowed || has_duplicate_rows(survey))
        return (struct patch_result){BUILTIN_UNSAFE_CODE};
    struct patch_result result = {.is_patched = true, .covers_malloc = covers_malloc(survey)};
    /* jemalloc is watched while it runs. tcmalloc forbids inlining, but not cloning. */
    if (survey_has_kind(survey, ALLOCATOR_MIMALLOC) ||
        (survey_has_kind(survey, ALLOCATOR_TCMALLOC) && survey->has_clones))
        result.status = code_find_inlined_calls(survey);
    size_t bytes = round_up_to_page(survey->entries.count * sizeof(struct entry_stubs));
    struct entry_stubs *stubs = map_stubs(survey, range, bytes);
    if (!stubs)
        return (struct patch_result){BUILTIN_NOT_WRITABLE};
    enum builtin_status failure = BUILTIN_UNSAFE_CODE;
    if (prepare_entries(survey, stubs, &result)) {
        __builtin___clear_cache((char *)stubs, (char *)stubs + bytes);
        if (protect_range((uintptr_t)stubs, (uintptr_t)stubs + bytes, PROT_READ | PROT_EXEC) &&
            apply_patches(survey, range))
            return result;
        failure = BUILTIN_NOT_WRITABLE;
    }
    RAW_SYSCALL(munmap, stubs, bytes);
    return (struct patch_result){failure};
}
