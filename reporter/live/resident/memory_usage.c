#include "live/resident/memory_usage.h"

#include "live/resident/block_residency.h"
#include "live/session/session.h"
#include "runtime/base/arena.h"
#include "runtime/base/process_state.h"
#include "runtime/base/procfs.h"
#include "runtime/buffers/journal.h"
#include "runtime/buffers/sample_map.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Pages are counted again when RSS or the heap has changed by 1/RECOUNT_DIVISOR of RSS, or by
     * 1/JOINT_RECOUNT_DIVISOR if they have changed together, */
    RECOUNT_DIVISOR = 16,
    JOINT_RECOUNT_DIVISOR = 2,
    /* but counting uses at most this fraction of a core, after an initial allowance. */
    COUNTING_COST_DIVISOR = 400,
    COUNTING_ALLOWANCE_NS = 10 * MILLISECOND_NS,
    /* The same for reading the PSS, which other processes change too. */
    SHARING_COST_DIVISOR = 1200,
    SHARING_ALLOWANCE_NS = 5 * MILLISECOND_NS,
    SHARING_INTERVAL_NS = 400 * MILLISECOND_NS,
    MIN_SHARING_AGE_NS = 10 * MILLISECOND_NS,
    /* See memory_usage_is_brief. */
    BRIEF_AGE_NS = 100 * MILLISECOND_NS,
    BRIEF_BYTES = 4 * 1024 * 1024,
    /* A smaller heap is taken to be resident. */
    MIN_COUNTED_HEAP_BYTES = 1024 * 1024,
    /* The budget of empty pages for one count: this many, and more for each resident page. */
    MIN_EMPTY_PAGE_BUDGET = 1 << 20,
    EMPTY_PAGES_PER_RESIDENT_PAGE = 8,
};

static struct usage_state {
    long tid;
    int statm_fd, pagemap_fd, maps_fd, rollup_fd;
    struct memory_status status;
    struct memory_usage last;
    uint64_t live_bytes, mapped_bytes; /* requested, and not necessarily resident */
    /* At the last count: */
    uint64_t counted_resident, counted_live_bytes;
    double absent_heap_bytes; /* live, but not resident */
    double mapped_fraction;   /* of the anonymous memory that is not heaptap's */
    uint64_t counting_cost_ns;
    uint64_t failed_heap_cost_ns; /* of the last count of the heap, if it exceeded its budget */
    /* At the last reading of the PSS: */
    uint64_t shared_excess_bytes; /* RSS minus PSS */
    uint64_t sharing_file_bytes, sharing_cost_ns, next_sharing_ns;
    uint64_t accounted_high_water;
    address_regions regions;
} state;
static _Atomic bool has_forked;

static int open_thread_file(const char *path) {
    return (int)RAW_SYSCALL(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

/* /proc/self has no memory once the main thread has ended. */
void memory_usage_open(void) {
    state.tid = RAW_SYSCALL(gettid);
    state.statm_fd = open_thread_file("/proc/thread-self/statm");
    state.pagemap_fd = pagemap_open();
    state.maps_fd = open_thread_file("/proc/thread-self/maps");
    state.rollup_fd = open_thread_file("/proc/thread-self/smaps_rollup");
}

bool memory_usage_is_open(void) {
    return state.tid == RAW_SYSCALL(gettid) && state.last.resident > 0;
}

void memory_usage_after_fork_in_parent(void) {
    has_forked = true;
}

void memory_usage_after_fork(void) {
    state = (struct usage_state){.last.resident_profiler = state.last.resident_profiler,
                                 .absent_heap_bytes = state.absent_heap_bytes,
                                 .mapped_fraction = state.mapped_fraction};
    has_forked = true;
    block_residency_after_fork();
}

void memory_usage_release(void) {
    array_free(&state.regions);
    block_residency_release();
}

const struct memory_usage *memory_usage_get_last(void) {
    return &state.last;
}

struct page_reader memory_usage_open_reader(uint64_t cost_limit_ns) {
    return (struct page_reader){state.pagemap_fd, state.rollup_fd, cost_limit_ns,
                                MIN_EMPTY_PAGE_BUDGET + (int64_t)(state.last.resident / PAGE_BYTES *
                                                                  EMPTY_PAGES_PER_RESIDENT_PAGE)};
}

static uint64_t subtract_saturating(uint64_t value, uint64_t subtrahend) {
    return value > subtrahend ? value - subtrahend : 0;
}

static uint64_t get_distance(uint64_t first, uint64_t second) {
    return first > second ? first - second : second - first;
}

static uint64_t get_anonymous_bytes(const struct memory_usage *usage) {
    return subtract_saturating(usage->resident, usage->resident_files + usage->resident_profiler);
}

/* --- Counting pages --- */

struct profiler_count {
    struct page_reader *reader;
    uint64_t bytes;
};

static void add_profiler_pages(void *context, uintptr_t start, size_t bytes) {
    struct profiler_count *count = context;
    unsigned kinds = PAGE_ANONYMOUS | (has_forked ? PAGE_INCLUDE_ZERO : PAGE_EXCLUDE_ZERO);
    count->bytes += page_reader_count(count->reader, start, start + bytes, kinds);
}

/* Returns whether it counted the heap's blocks. */
static bool count_pages(struct page_reader *reader, struct memory_usage *usage, bool counts_heap,
                        struct resident_encoder *encoder) {
    struct profiler_count profiler = {reader, journal_get_resident_bytes(false) +
                                                  journal_get_resident_bytes(true)};
    arena_visit_mappings(add_profiler_pages, &profiler);
    add_profiler_pages(&profiler, (uintptr_t)sample_filter, sizeof sample_filter);
    usage->resident_profiler = profiler.bytes;
    bool has_regions =
        counts_heap && address_space_list_regions(reader, state.maps_fd, &state.regions);
    struct block_residency blocks =
        block_residency_count(reader, has_regions ? &state.regions : nullptr, encoder);
    double mapped = (double)blocks.mapped_bytes, anonymous = (double)get_anonymous_bytes(usage);
    if (blocks.has_mappings)
        state.mapped_fraction = mapped < anonymous ? mapped / anonymous : mapped > 0;
    if (blocks.has_heap)
        state.absent_heap_bytes = (double)blocks.live_bytes - blocks.heap_bytes;
    else if (state.absent_heap_bytes > (double)blocks.live_bytes)
        state.absent_heap_bytes = 0;
    state.counted_resident = usage->resident;
    state.counted_live_bytes = state.live_bytes = blocks.live_bytes;
    return blocks.has_heap;
}

static bool is_count_stale(const struct memory_usage *usage) {
    uint64_t step_bytes = usage->resident / RECOUNT_DIVISOR;
    /* Without large mappings, such a change consists of resident blocks, as finish_usage assumes.
     */
    if (state.mapped_bytes <= step_bytes &&
        get_distance(usage->resident + state.counted_live_bytes,
                     state.counted_resident + state.live_bytes) <= step_bytes)
        step_bytes = usage->resident / JOINT_RECOUNT_DIVISOR;
    return get_distance(usage->resident, state.counted_resident) > step_bytes ||
           get_distance(state.live_bytes, state.counted_live_bytes) >
               step_bytes + MIN_COUNTED_HEAP_BYTES;
}

static void count_pages_if_due(struct memory_usage *usage) {
    uint64_t budget_ns = subtract_saturating(COUNTING_ALLOWANCE_NS +
                                                 session_get_elapsed_ns() / COUNTING_COST_DIVISOR,
                                             state.counting_cost_ns);
    /* If all blocks were resident, so are those that remain. */
    if (state.absent_heap_bytes <= MIN_COUNTED_HEAP_BYTES &&
        state.live_bytes < state.counted_live_bytes)
        state.counted_live_bytes = state.live_bytes;
    if (budget_ns == 0 || !is_count_stale(usage))
        return;
    struct page_reader reader = memory_usage_open_reader(budget_ns);
    bool counts_heap =
        state.live_bytes >= MIN_COUNTED_HEAP_BYTES && budget_ns > 2 * state.failed_heap_cost_ns;
    bool has_heap = count_pages(&reader, usage, counts_heap, nullptr);
    if (counts_heap)
        state.failed_heap_cost_ns = has_heap ? 0 : reader.cost_ns;
    state.counting_cost_ns += reader.cost_ns;
}

static void read_sharing(struct page_reader *reader, const struct memory_usage *usage) {
    const struct page_totals *totals = page_reader_get_totals(reader);
    state.shared_excess_bytes = subtract_saturating(totals->resident, totals->proportional);
    state.sharing_file_bytes = usage->resident_files;
    state.next_sharing_ns = session_get_elapsed_ns() + SHARING_INTERVAL_NS;
}

/* Without a fork, a process shares only files and shared memory. */
static void read_sharing_if_due(const struct memory_usage *usage) {
    uint64_t now_ns = session_get_elapsed_ns();
    bool is_due = (has_forked && now_ns >= state.next_sharing_ns) ||
                  get_distance(usage->resident_files, state.sharing_file_bytes) >
                      usage->resident / RECOUNT_DIVISOR;
    if (!is_due || now_ns < MIN_SHARING_AGE_NS ||
        state.sharing_cost_ns > SHARING_ALLOWANCE_NS + now_ns / SHARING_COST_DIVISOR)
        return;
    struct page_reader reader = memory_usage_open_reader(0);
    read_sharing(&reader, usage);
    state.sharing_cost_ns += reader.cost_ns;
}

/* --- Samples --- */

static void read_live_bytes(void *) {
    state.live_bytes = recorder_get_heap_bytes(session.decoder.recorder);
    state.mapped_bytes =
        subtract_saturating(recorder_get_live_bytes(session.decoder.recorder), state.live_bytes);
}

/* Replaces the values that statm has. */
static bool read_usage(struct memory_usage *usage) {
    char text[128];
    if (!session_run(read_live_bytes, nullptr, SESSION_DRAIN, NO_TIMEOUT) ||
        !read_proc_file(state.statm_fd, text, sizeof text))
        return false;
    char *cursor = text;
    address_space_bytes = strtoull(cursor, &cursor, 10) * PAGE_BYTES;
    usage->resident = strtoull(cursor, &cursor, 10) * PAGE_BYTES;
    usage->resident_files = strtoull(cursor, &cursor, 10) * PAGE_BYTES;
    /* The journal's pages are counted as heaptap's, unless the kernel has evicted them. */
    uint64_t journal_bytes = journal_get_resident_bytes(true);
    usage->resident_files -= journal_bytes < usage->resident_files ? journal_bytes : 0;
    return true;
}

/* heaptap's own memory at the time of a spike is between those of the adjacent samples. */
static void update_high_water(struct memory_usage *usage) {
    uint64_t bytes = subtract_saturating(usage->resident, usage->resident_profiler);
    uint64_t profiler_bytes = usage->resident_profiler > state.last.resident_profiler
                                  ? usage->resident_profiler
                                  : state.last.resident_profiler;
    /* The kernel's first value is from before the attach. */
    if (session.setup.pre_attach_bytes && !state.accounted_high_water)
        state.accounted_high_water = state.status.high_water;
    if (state.status.high_water != state.accounted_high_water &&
        state.status.high_water > bytes + profiler_bytes)
        bytes = state.status.high_water - profiler_bytes;
    state.accounted_high_water = state.status.high_water;
    if (bytes > usage->high_water)
        usage->high_water = bytes;
}

static void emit_usage(void *usage) {
    decoder_emit(&session.decoder,
                 &(struct event){EVENT_USAGE, .usage = *(const struct memory_usage *)usage});
}

static void finish_usage(struct memory_usage *usage) {
    uint64_t anonymous_bytes = get_anonymous_bytes(usage);
    usage->resident_mapped = (uint64_t)(state.mapped_fraction * (double)anonymous_bytes);
    /* Under a filter, `mapped_bytes` is not the size of all mappings. */
    if (usage->resident_mapped > state.mapped_bytes && !query_has_filters(&session.query))
        usage->resident_mapped = state.mapped_bytes;
    double heap_bytes = (double)state.live_bytes - state.absent_heap_bytes;
    usage->resident_heap = heap_bytes > 0 ? (uint64_t)heap_bytes : 0;
    if (usage->resident_heap > anonymous_bytes - usage->resident_mapped)
        usage->resident_heap = anonymous_bytes - usage->resident_mapped;
    usage->proportional = subtract_saturating(usage->resident, state.shared_excess_bytes);
    update_high_water(usage);
    if (memcmp(usage, &state.last, sizeof *usage) != 0)
        session_run(emit_usage, usage, SESSION_NO_DRAIN, NO_TIMEOUT);
    state.last = *usage;
}

bool memory_usage_is_brief(uint64_t live_bytes) {
    return session_get_elapsed_ns() < BRIEF_AGE_NS &&
           live_bytes < session.inherited_bytes + BRIEF_BYTES;
}

void memory_usage_record(const struct memory_status *status) {
    struct memory_usage usage = state.last;
    state.status = *status;
    if (!read_usage(&usage))
        return;
    /* Walking the page tables of an inherited heap costs more than the fork did. A child that may
     * exit soon keeps its parent's count, and leaves the shared pages to its parent's PSS. */
    if (session.inherited_bytes >= BRIEF_BYTES &&
        memory_usage_is_brief(state.live_bytes + state.mapped_bytes)) {
        uint64_t anonymous_bytes = get_anonymous_bytes(&usage);
        state.shared_excess_bytes =
            session.inherited_bytes < anonymous_bytes ? session.inherited_bytes : anonymous_bytes;
    } else {
        count_pages_if_due(&usage);
        read_sharing_if_due(&usage);
    }
    finish_usage(&usage);
}

void memory_usage_measure(struct page_reader *reader, struct resident_summary *summary,
                          struct resident_encoder *encoder) {
    struct memory_usage usage = state.last;
    if (!read_usage(&usage))
        return;
    if (count_pages(reader, &usage, true, encoder)) {
        summary->flags |= SCAN_HAS_BLOCKS;
        address_space_count_regions(reader, &state.regions, summary);
        summary->flags |= page_reader_can_continue(reader) ? SCAN_HAS_REGIONS : 0;
    }
    if (has_forked)
        read_sharing(reader, &usage);
    summary->shared_bytes = state.status.shared;
    summary->swap_bytes = state.status.swapped;
    finish_usage(&usage);
}
