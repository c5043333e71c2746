/* Detects the gaps in a profile's processes and input files. */
#include "shared/pipeline/filter.h"
#include "tool/analysis/coverage.h"
#include "tool/analysis/findings.h"
#include "tool/analysis/resident/unexplained.h"
#include "tool/analysis/untraced.h"
#include "tool/input/input.h"

#define NAMED_ALLOCATOR_GAP(flag, name)                                                         \
    {flag, QUANTITIES_HEAP, 0,                                                                  \
     "has its own built-in allocator (" name "), or loaded it with dlopen, and heaptap cannot " \
     "intercept it: its heap is missing from these results, not empty",                         \
     "Start an unstripped build under heaptap, or link " name                                   \
     " as a shared library with no symbol prefix."}

/* One row for each process flag that means that allocations bypassed the hooks. */
static const struct allocator_gap {
    uint32_t flag;
    unsigned too_low, too_high;
    const char *description; /* follows "PROGRAM (pid N) " */
    const char *remedy;
} allocator_gaps[] = {
    {PROCESS_UNTRACED_ALLOCATOR, QUANTITIES_HEAP, 0,
     "has its own built-in allocator, which heaptap cannot intercept: its heap is missing from "
     "these results, not empty",
     "Link the allocator as a shared library, or build with the system's malloc."},
    NAMED_ALLOCATOR_GAP(PROCESS_UNTRACED_JEMALLOC, "jemalloc"),
    NAMED_ALLOCATOR_GAP(PROCESS_UNTRACED_MIMALLOC, "mimalloc"),
    NAMED_ALLOCATOR_GAP(PROCESS_UNTRACED_TCMALLOC, "tcmalloc"),
    {PROCESS_UNTRACED_PARTITION_ALLOC, QUANTITIES_HEAP, 0,
     "has its own built-in allocator (PartitionAlloc), which heaptap cannot intercept: its heap is "
     "missing from these results, not empty",
     "Build it with the system's malloc."},
    {PROCESS_UNHOOKED_ENTRY_POINT, QUANTITIES_HEAP, QUANTITY_LIVE | QUANTITY_PEAK | QUANTITY_LEAKED,
     "imports from its allocator a function that heaptap does not hook: allocations or frees may "
     "be missing",
     "Upgrade heaptap, or call the allocator's standard functions."},
    {PROCESS_DEEPBIND_MODULE, QUANTITIES_HEAP, QUANTITY_LIVE | QUANTITY_PEAK | QUANTITY_LEAKED,
     "has a module that is bound directly to the allocator, as RTLD_DEEPBIND causes: its "
     "allocations and frees are missing",
     "Load the module without RTLD_DEEPBIND."},
};

#define PARTIAL_RESULT ": these results are partial"
#define INLINING_REMEDY \
    "Build it without link-time optimization, or link the allocator as a shared library."
#define NOT_PATCHED(cause)                                                          \
    "has its own built-in allocator, which heaptap could not patch, because " cause \
    ": its heap is missing from these results, not empty"

/* By enum builtin_status. */
static const struct allocator_gap builtin_gaps[] = {
    [BUILTIN_HIDDEN_ALLOCATIONS] = {0, QUANTITIES_HEAP, QUANTITY_LEAKED,
                                    "allocates from its built-in allocator in ways that heaptap "
                                    "cannot intercept, such as inlined calls" PARTIAL_RESULT,
                                    INLINING_REMEDY},
    [BUILTIN_HIDDEN_FREES] = {0, 0, QUANTITY_LIVE | QUANTITY_PEAK | QUANTITY_LEAKED,
                              "frees blocks of its built-in allocator in ways that heaptap cannot "
                              "intercept, such as inlined calls" PARTIAL_RESULT
                              ", and freed blocks may appear as live or leaked",
                              INLINING_REMEDY},
    [BUILTIN_HIDDEN_ALLOCATIONS |
     BUILTIN_HIDDEN_FREES] = {0, QUANTITIES_HEAP, QUANTITY_LIVE | QUANTITY_PEAK | QUANTITY_LEAKED,
                              "allocates and frees blocks of its built-in allocator in ways that "
                              "heaptap cannot intercept, such as inlined calls" PARTIAL_RESULT
                              ", and freed blocks may appear as live or leaked",
                              INLINING_REMEDY},
    [BUILTIN_NO_DECODER] =
        {0, QUANTITIES_HEAP, 0, NOT_PATCHED("the library Zydis 4 could not be loaded"),
         "Install Zydis where that process can read it (Debian: libzydis4.0 or libzydis4.1)."},
    [BUILTIN_NOT_WRITABLE] = {0, QUANTITIES_HEAP, 0,
                              NOT_PATCHED("the process may not modify or create code"),
                              "Run it without MemoryDenyWriteExecute or a similar policy, or link "
                              "the allocator as a shared library."},
    [BUILTIN_HAS_THREADS] = {0, QUANTITIES_HEAP, 0,
                             NOT_PATCHED("a library had already created a thread"),
                             "Link the allocator as a shared library."},
    [BUILTIN_UNSAFE_CODE] = {0, QUANTITIES_HEAP, 0,
                             NOT_PATCHED("not all functions that free can be patched safely"),
                             INLINING_REMEDY},
};

/* One row for each process flag that language_runtimes_report sets. */
static const struct script_gap {
    uint32_t flag;
    const char *description; /* follows "PROGRAM (pid N) " */
    const char *remedy;
} script_gaps[] = {
    {PROCESS_UNKNOWN_PYTHON_VERSION, "has no Python frames: its CPython is not 3.10 to 3.15",
     "Use one of those versions, or upgrade heaptap."},
    {PROCESS_UNKNOWN_PYTHON_BUILD,
     "has no Python frames: its CPython is a debug, prerelease or modified build, whose structures "
     "heaptap does not know",
     "Use a release build."},
    {PROCESS_UNKNOWN_JVM, "has no Java frames: heaptap does not know the structures of its JVM",
     "Use HotSpot 17 to 25, or upgrade heaptap."},
    {PROCESS_UNKNOWN_V8, "has no JavaScript frames: heaptap does not know the structures of its V8",
     "Use Node.js 26, or upgrade heaptap."},
    {PROCESS_SCRIPT_NAME_LIMIT,
     "generated more function names than heaptap keeps: later ones are shown as [unnamed] or as "
     "addresses"},
};

static const char *const untraced_remedies[UNTRACED_CAUSE_COUNT] = {
    [UNTRACED_STATIC] = "Link it dynamically, or select other programs with --process.",
    [UNTRACED_SETUID] = "Run a copy that is not setuid, or select other programs with --process.",
    [UNTRACED_SETGID] = "Run a copy that is not setgid, or select other programs with --process.",
    [UNTRACED_CAPABILITIES] = "Run a copy without them, or select other programs with --process.",
    [UNTRACED_32_BIT] = "Use a 64-bit build, or select other programs with --process.",
    [UNTRACED_ARCHITECTURE] = "Use a native build, or select other programs with --process.",
    [UNTRACED_MUSL] = "Use a glibc build, or select other programs with --process.",
    [UNTRACED_OLD_GLIBC] = "Use a newer glibc, or select other programs with --process.",
    [UNTRACED_SANITIZER] = "Build it without the sanitizer, or select others with --process.",
    [UNTRACED_LIBRARY_UNREADABLE] = "Install the library where that process can read it.",
    [UNTRACED_NO_PRELOAD] = "Pass on LD_PRELOAD and HEAPTAP_*, or select others with --process.",
    [UNTRACED_OUTPUT_UNWRITABLE] = "Set --output to a directory that this process can write to.",
    [UNTRACED_SECCOMP] = "Disable the filter, or select other programs with --process.",
};

static const char *get_program(const struct coverage *coverage, uint32_t process) {
    return model_get_string(coverage->model, coverage->model->processes.items[process].program);
}

static void add_allocator_gap(struct coverage *coverage, uint32_t process,
                              const struct allocator_gap *row) {
    coverage_add_gap(coverage,
                     (struct coverage_gap){GAP_UNTRACED_ALLOCATOR, process, row->too_low,
                                           row->too_high, .remedy = row->remedy},
                     "%.100s (pid %u) %s.", get_program(coverage, process),
                     coverage->model->processes.items[process].pid, row->description);
}

static void add_allocator_gaps(struct coverage *coverage, uint32_t process) {
    constexpr uint32_t PATCHABLE_FLAGS = PROCESS_UNTRACED_ALLOCATOR | PROCESS_UNTRACED_JEMALLOC |
                                         PROCESS_UNTRACED_MIMALLOC | PROCESS_UNTRACED_TCMALLOC;
    const struct process *entry = &coverage->model->processes.items[process];
    uint32_t flags = entry->flags;
    uint32_t status = (flags & PROCESS_BUILTIN_STATUS_MASK) >> PROCESS_BUILTIN_STATUS_SHIFT;
    /* The failure to patch an allocator matters only if that was used. */
    if (status >= BUILTIN_FIRST_FAILURE ? flags & PATCHABLE_FLAGS : status)
        add_allocator_gap(coverage, process, &builtin_gaps[status]);
    /* A row that names the cause or the allocator replaces a more general one. */
    if (status >= BUILTIN_FIRST_FAILURE)
        flags &= ~PATCHABLE_FLAGS;
    if (flags & PROCESS_NAMED_ALLOCATORS)
        flags &= ~(uint32_t)PROCESS_UNTRACED_ALLOCATOR;
    if (entry->pre_attach_bytes) /* add_attach_gaps describes it */
        flags &= ~(uint32_t)PROCESS_DEEPBIND_MODULE;
    for (const struct allocator_gap *row = allocator_gaps;
         row < allocator_gaps + COUNT_OF(allocator_gaps); row++)
        if (flags & row->flag)
            add_allocator_gap(coverage, process, row);
}

/* A trace's time starts at the attach, so totals of allocations are complete, and so is a selection
 * of blocks by the time of their allocation. */
static void add_attach_gaps(struct coverage *coverage, const struct query *query,
                            uint32_t process) {
    const struct process *entry = &coverage->model->processes.items[process];
    if (!entry->pre_attach_bytes)
        return;
    bool is_known = entry->pre_attach_bytes != PRE_ATTACH_BYTES_UNKNOWN;
    if (query->allocated_ns.low == 0)
        coverage_add_gap(
            coverage,
            (struct coverage_gap){
                GAP_BEFORE_ATTACH, process, QUANTITY_LIVE | QUANTITY_PEAK | QUANTITY_LEAKED,
                .max_bytes = is_known ? (double)entry->pre_attach_bytes : 0,
                .remedy = "To ask only about later blocks, add --allocated 1ns.."},
            "Memory from before the attach is not seen: %.100s (pid %u) already had %s.",
            get_program(coverage, process), entry->pid,
            is_known ? format_size((double)entry->pre_attach_bytes).text : "an unknown amount");
    if (entry->flags & PROCESS_DEEPBIND_MODULE)
        coverage_add_gap(
            coverage,
            (struct coverage_gap){GAP_UNTRACED_ALLOCATOR, process, QUANTITIES_HEAP,
                                  QUANTITY_LIVE | QUANTITY_PEAK | QUANTITY_LEAKED,
                                  .remedy = "Restart it with 'heaptap run'."},
            "%.100s (pid %u) saved the address of free before the attach, and any calls "
            "through it bypass heaptap: blocks that are freed that way still appear live.",
            get_program(coverage, process), entry->pid);
}

/* Without --require, no quantity depends on the missing names. */
static void add_script_gaps(struct coverage *coverage, const struct query *query,
                            uint32_t process) {
    const struct process *entry = &coverage->model->processes.items[process];
    unsigned too_low = query->require.count > 0 ? QUANTITIES_HEAP : 0;
    for (const struct script_gap *row = script_gaps; row < script_gaps + COUNT_OF(script_gaps);
         row++)
        if (entry->flags & row->flag)
            coverage_add_gap(coverage,
                             (struct coverage_gap){GAP_MISSING_SCRIPT_FRAMES, process, too_low,
                                                   .remedy = row->remedy},
                             "%.100s (pid %u) %s.", get_program(coverage, process), entry->pid,
                             row->description);
}

/* Go's heap is garbage-collected, so it has no leaks, and lies within the recorded mappings. */
static void add_go_heap(struct coverage *coverage, const struct profile *profile,
                        const struct query *query, uint32_t process) {
    const struct process *entry = &coverage->model->processes.items[process];
    if (entry->flags & PROCESS_UNTRACED_GO_HEAP)
        coverage_add_gap(
            coverage,
            (struct coverage_gap){
                GAP_UNTRACED_ALLOCATOR, process, QUANTITY_LIVE | QUANTITY_PEAK | QUANTITY_ALLOCATED,
                .max_bytes =
                    query_has_filters(query) || entry->filter ? 0 : profile->mapped.peak.bytes,
                .remedy = "Use Go's runtime/pprof for the Go heap."},
            "%.100s (pid %u) has Go's built-in allocator, which heaptap cannot intercept: these "
            "results have only what its C code allocates.",
            get_program(coverage, process), entry->pid);
}

static void add_untraced_programs(struct coverage *coverage, const struct profile *profile,
                                  const struct query *query) {
    untraced_list programs = untraced_list_programs(profile);
    for (size_t i = 0; i < programs.count; i++) {
        const struct untraced_entry *entry = &programs.items[i];
        bool is_selected = query->processes.count == 0;
        for (size_t k = 0; k < query->processes.count; k++)
            is_selected |= name_matches(query->processes.items[k], entry->program);
        if (is_selected)
            coverage_add_gap(coverage,
                             (struct coverage_gap){GAP_UNTRACED_PROCESS, .too_low = QUANTITIES_ALL,
                                                   .remedy = untraced_remedies[entry->cause]},
                             "%.120s ran untraced: it %s.", entry->program,
                             untraced_cause_texts[entry->cause].description);
    }
    array_free(&programs);
}

/* Returns whether it added a gap. */
static bool add_incomplete_trace(struct coverage *coverage, const struct profile *profile,
                                 uint32_t process) {
    const struct process *entry = &coverage->model->processes.items[process];
    struct coverage_gap gap = {GAP_INCOMPLETE_TRACE, process, QUANTITIES_ALL, QUANTITY_LIVE};
    uint32_t reason = entry->termination_reason;
    if (!entry->pid || !(profile->capabilities & CAPABILITY_THREADS))
        return false;
    gap.remedy = coverage->model->processes.count > 2
                     ? "Let it exit first, or select other programs with --process."
                     : nullptr;
    gap.is_expected =
        entry->is_running && (reason == TERMINATION_NONE || reason == TERMINATION_SNAPSHOT);
    if (gap.is_expected)
        coverage_add_gap(coverage, gap,
                         "%.100s (pid %u) is still running, so its trace is incomplete.",
                         get_program(coverage, process), entry->pid);
    else if (reason == TERMINATION_NONE)
        coverage_add_gap(
            coverage, gap,
            "The trace of %.100s (pid %u) is incomplete: it stops at %s. The process was killed, "
            "so its last events are missing, or the file is truncated or is an early copy.",
            get_program(coverage, process), entry->pid, format_duration(entry->end_ns).text);
    else if (reason == TERMINATION_SANDBOX || reason == TERMINATION_NO_MEMORY)
        coverage_add_gap(coverage, gap, "%.100s (pid %u) %s: events after %s are missing.",
                         get_program(coverage, process), entry->pid,
                         findings_describe_termination(entry).text,
                         format_duration(entry->end_ns).text);
    else
        return false;
    return true;
}

/* The next image has the same pid, and a trace of its own: an empty one if it is untraceable. */
static void add_missing_successor(struct coverage *coverage, const struct query *query,
                                  uint32_t process) {
    const struct process *processes = coverage->model->processes.items,
                         *entry = &processes[process];
    size_t count = coverage->model->processes.count;
    if (entry->termination_reason != TERMINATION_EXEC || untraced_get_cause(entry) ||
        (entry->flags & PROCESS_SELECTED_BY_NAME) || query->processes.count > 0)
        return;
    for (size_t distance = 1; distance < count; distance++) {
        const struct process *other = &processes[(process + distance) % count];
        if (other->pid == entry->pid && other->start_ns >= entry->start_ns)
            return;
    }
    coverage_add_gap(
        coverage,
        (struct coverage_gap){
            GAP_UNTRACED_PROCESS, process, QUANTITIES_ALL,
            .remedy = entry->pre_attach_bytes
                          ? "Attach to it again."
                          : "Pass all traces of the run, or select programs with --process."},
        "%.100s (pid %u) called exec, and the new program is not in this trace.",
        get_program(coverage, process), entry->pid);
}

/* The safety net for causes that no other gap describes. */
static void add_unexplained_resident(struct coverage *coverage, const struct profile *profile,
                                     const struct query *query, uint32_t process) {
    const struct process *entry = &coverage->model->processes.items[process];
    double unexplained_bytes = resident_get_unexplained_bytes(profile, query, process);
    if (unexplained_bytes > 0)
        coverage_add_gap(
            coverage,
            (struct coverage_gap){GAP_UNEXPLAINED_RESIDENT, process,
                                  QUANTITY_LIVE | QUANTITY_PEAK | QUANTITY_ALLOCATED,
                                  .max_bytes = (double)entry->max_heap_resident_bytes,
                                  .remedy = "Look for an allocator that calls sbrk or the kernel "
                                            "directly, or for very deep stacks."},
            "%.100s (pid %u) had %s of anonymous RSS outside its own mappings, of which at least "
            "%s is not explained by the recorded heap, stacks or static data.",
            get_program(coverage, process), entry->pid,
            format_size((double)entry->max_heap_resident_bytes).text,
            format_size(unexplained_bytes).text);
}

static void add_dropped_blocks(struct coverage *coverage, const struct profile *profile) {
    if (profile->omits_dropped_blocks)
        coverage_add_gap(
            coverage,
            (struct coverage_gap){
                GAP_DROPPED_HISTORY, 0, QUANTITY_PEAK | QUANTITY_ALLOCATED,
                .remedy = "Select a later range with --allocated, or raise HEAPTAP_MAX_SIZE."},
            "The blocks that were freed before %s are not counted: the size limit dropped their "
            "events.",
            format_duration(profile->events_since_ns).text);
}

/* Only their allocation totals remain, without stacks. A pid in --process selects a process that is
 * present, or else gets a warning of its own. */
static void add_removed_processes(struct coverage *coverage, const struct query *query,
                                  uint32_t process) {
    const struct process *entry = &coverage->model->processes.items[process];
    bool selects_only_pids = query->processes.count > 0;
    for (size_t i = 0; i < query->processes.count; i++)
        selects_only_pids &= name_is_id(query->processes.items[i]);
    if (!(entry->flags & PROCESS_REMOVED) || selects_only_pids)
        return;
    bool has_totals = !query_has_filters(query) && !(entry->flags & PROCESS_PARTIAL_TOTALS);
    coverage_add_gap(
        coverage,
        (struct coverage_gap){GAP_DROPPED_HISTORY, process,
                              QUANTITIES_ALL & ~(has_totals ? QUANTITY_ALLOCATED : 0),
                              .remedy = "Select a pid with --process, or raise HEAPTAP_MAX_SIZE."},
        "%.100s stands for the traces that the size limit removed, oldest first: %s.",
        get_program(coverage, process),
        has_totals ? "only their allocation totals are counted" : "their blocks may be missing");
}

static void add_input_defects(struct coverage *coverage, const struct input_defects *defects,
                              bool is_baseline) {
    for (size_t i = 0; defects && i < defects->list.count; i++) {
        const char *text = model_get_string(coverage->model, defects->list.items[i].text);
        if (!defects->list.items[i].is_stale)
            coverage_add_gap(coverage, (struct coverage_gap){GAP_SKIPPED_INPUT, 0, QUANTITIES_ALL},
                             "Part of the input is not counted (%.350s).", text);
        else if (!is_baseline)
            coverage_add_gap(
                coverage,
                (struct coverage_gap){
                    GAP_STALE_INPUT, 0, QUANTITIES_ALL, QUANTITIES_ALL,
                    .remedy =
                        "Record with --overwrite; to accept the earlier run, touch its trace."},
                "%s.", text);
    }
}

static struct coverage compute_gaps(const struct profile *profile, const struct query *query,
                                    bool is_baseline) {
    struct coverage coverage = {profile->model};
    add_input_defects(&coverage, profile->defects, is_baseline);
    bool has_incomplete_trace = false;
    for (uint32_t process = 1; process < profile->model->processes.count; process++) {
        add_removed_processes(&coverage, query, process);
        if (!filter_accepts_process(query, profile->model, process))
            continue;
        size_t gap_count = coverage.gaps.count;
        add_allocator_gaps(&coverage, process);
        add_go_heap(&coverage, profile, query, process);
        has_incomplete_trace |= add_incomplete_trace(&coverage, profile, process);
        if (coverage.gaps.count == gap_count && !profile->lost_events)
            add_unexplained_resident(&coverage, profile, query, process);
        add_attach_gaps(&coverage, query, process);
        add_missing_successor(&coverage, query, process);
        add_script_gaps(&coverage, query, process);
    }
    add_dropped_blocks(&coverage, profile);
    add_untraced_programs(&coverage, profile, query);
    if (!profile->complete && !has_incomplete_trace)
        coverage_add_gap(
            &coverage,
            (struct coverage_gap){GAP_INCOMPLETE_TRACE, 0, QUANTITIES_ALL, QUANTITY_LIVE},
            "The input is incomplete: only its valid prefix is counted.");
    if (profile->lost_events)
        coverage_add_gap(
            &coverage,
            (struct coverage_gap){GAP_LOST_EVENTS, 0, QUANTITIES_ALL,
                                  QUANTITY_LIVE | QUANTITY_PEAK},
            "%s events were lost because the output was blocked or full: results may be too low.",
            format_count((double)profile->lost_events).text);
    coverage_add_filter_gaps(&coverage, profile, query);
    return coverage;
}

struct coverage coverage_compute(const struct profile *profile, const struct query *query) {
    return compute_gaps(profile, query, false);
}

struct coverage coverage_compute_baseline(const struct profile *profile,
                                          const struct query *query) {
    return compute_gaps(profile, query, true);
}

void coverage_add_missing_graph(struct coverage *coverage, const struct query *query,
                                uint32_t process) {
    const struct process *entry = &coverage->model->processes.items[process];
    if (entry->termination_reason == TERMINATION_EXEC || untraced_get_cause(entry) ||
        !filter_accepts_process(query, coverage->model, process))
        return;
    for (size_t i = 0; i < coverage->gaps.count; i++)
        if (coverage->gaps.items[i].process == process &&
            coverage->gaps.items[i].kind == GAP_INCOMPLETE_TRACE)
            return;
    coverage_add_gap(coverage,
                     (struct coverage_gap){GAP_MISSING_GRAPH, process, QUANTITY_LEAKED,
                                           .remedy = "Select other processes with --process."},
                     "%.100s (pid %u) %s, and has no graph: its leaks are unknown.",
                     get_program(coverage, process), entry->pid,
                     findings_describe_termination(entry).text);
}
