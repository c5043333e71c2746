#include "live/output/tree_limit.h"

#include "live/output/trace_file.h"
#include "live/output/tree_files.h"
#include "live/session/session.h"
#include "runtime/base/raw_syscall.h"
#include "shared/encoding/writer.h"

#include <sys/mman.h>
#include <time.h>

enum {
    /* A scan is due when the tree's files have grown by this fraction of the limit, or of a share.
     */
    SCANS_PER_LIMIT = 64,
    SCANS_PER_SHARE = 4,
    /* A running process waits this many times the duration of its last scan. */
    SCAN_COST_FACTOR = 100,
    /* The processes that have ended keep this fraction of the limit, whatever the others need. */
    ENDED_DIVISOR = 4,
    /* This fraction is left free, for what is written until the next scan. */
    HEADROOM_DIVISOR = 16,
};
/* A process that learns its share only from its own scans repeats them this often. A file that
 * stays above its share for this long is shrunk, even if no more events come. */
constexpr uint64_t IDLE_INTERVAL_NS = 10ULL * SECOND_NS;

/* Shared through fork, because a process that has dropped its privileges cannot list the files. */
struct tree_counters {
    _Atomic uint64_t unscanned_bytes;
    _Atomic uint64_t share_bytes; /* the limit of each running process; 0 until a scan */
};

static struct tree_counters private_counters;
static _Atomic(struct tree_counters *) counters = &private_counters;
static _Atomic uint64_t root_uid; /* of the first ancestor that forked, or 0 */

static struct tree_limit {
    uint64_t counted_bytes, next_scan_ns, last_scan_ns, within_share_ns;
} state;

void tree_limit_before_fork(void) {
    if (!atomic_compare_exchange_strong(&root_uid, &(uint64_t){0}, identity.uid))
        return;
    long page = RAW_SYSCALL(mmap, nullptr, PAGE_BYTES, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page < 0)
        return;
    struct tree_counters *shared = (struct tree_counters *)page;
    shared->unscanned_bytes = private_counters.unscanned_bytes;
    shared->share_bytes = private_counters.share_bytes;
    counters = shared;
}

void tree_limit_after_fork(void) {
    state = (struct tree_limit){};
}

void tree_limit_release(void) {
    struct tree_counters *previous = atomic_exchange(&counters, &private_counters);
    if (previous != &private_counters)
        RAW_SYSCALL(munmap, previous, PAGE_BYTES);
    private_counters = (struct tree_counters){};
    root_uid = 0;
    tree_limit_after_fork();
}

static uint64_t get_tree_id(void) {
    uint64_t run_id = session.setup.settings->run_id, uid = root_uid;
    return run_id ? run_id : uid ? uid : identity.uid;
}

void tree_limit_encode_member(const struct member_totals *totals,
                              unsigned char chunk[MEMBER_CHUNK_BYTES]) {
    struct tree_member member = {tree_files_compute_tag(get_tree_id(), trace_file_get_path()),
                                 identity.pid, .process_count = 1, .start_ns = identity.start_ns};
    if (totals) {
        member.end_ns = identity.start_ns + session_get_elapsed_ns();
        member.totals = *totals;
    }
    trace_encode_fixed_chunk(CHUNK_MEMBER, &member, sizeof member, chunk);
}

/* --- Dividing the limit --- */

static uint64_t get_minimum(uint64_t one, uint64_t other) {
    return one < other ? one : other;
}

/* The size of the files of the processes that ended after `time_ns`. */
static uint64_t sum_ended_after(const struct tree_files *tree, uint64_t time_ns) {
    uint64_t bytes = 0;
    for (const struct tree_file *file = tree->files.items;
         file < tree->files.items + tree->files.count; file++)
        bytes += !file->is_running && file->member.end_ns > time_ns ? file->bytes : 0;
    return bytes;
}

/* What the running processes may take by the next scan, if each is limited to `share_bytes`: one of
 * them its whole share, and the others twice their present size. */
static uint64_t sum_demand(const struct tree_files *tree, uint64_t share_bytes) {
    uint64_t bytes = 0, max_bytes = 0;
    for (const struct tree_file *file = tree->files.items;
         file < tree->files.items + tree->files.count; file++) {
        uint64_t demand_bytes = file->is_running ? get_minimum(2 * file->bytes, share_bytes) : 0;
        bytes += demand_bytes;
        max_bytes = demand_bytes > max_bytes ? demand_bytes : max_bytes;
    }
    return bytes - max_bytes + share_bytes;
}

/* Returns the first value up to `high` at which `is_reached` holds, as it does for all later ones.
 */
static uint64_t bisect(const struct tree_files *tree, uint64_t high, uint64_t budget_bytes,
                       bool (*is_reached)(const struct tree_files *, uint64_t, uint64_t)) {
    uint64_t low = 0;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (is_reached(tree, middle, budget_bytes))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static bool fits_ended_after(const struct tree_files *tree, uint64_t time_ns,
                             uint64_t budget_bytes) {
    return sum_ended_after(tree, time_ns) <= budget_bytes;
}

static bool exhausts_budget(const struct tree_files *tree, uint64_t share_bytes,
                            uint64_t budget_bytes) {
    return sum_demand(tree, share_bytes) >= budget_bytes;
}

static void divide_limit(struct tree_files *tree, uint64_t limit_bytes) {
    uint64_t running_bytes = 0, reserved_bytes = limit_bytes / ENDED_DIVISOR;
    for (size_t i = 0; i < tree->files.count; i++)
        running_bytes += tree->files.items[i].is_running ? tree->files.items[i].bytes : 0;
    uint64_t ended_bytes = sum_ended_after(tree, 0);
    uint64_t budget_bytes = limit_bytes - get_minimum(ended_bytes, reserved_bytes);
    counters->share_bytes = bisect(tree, budget_bytes, budget_bytes, exhausts_budget) | 1;
    budget_bytes = limit_bytes - get_minimum(running_bytes, limit_bytes - reserved_bytes) -
                   limit_bytes / HEADROOM_DIVISOR;
    if (ended_bytes > budget_bytes)
        tree_files_remove(tree, bisect(tree, UINT64_MAX, budget_bytes, fits_ended_after));
}

/* --- Scans --- */

static void scan_tree(uint64_t limit_bytes) {
    uint64_t start_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    uint64_t unscanned_bytes = atomic_exchange(&counters->unscanned_bytes, 0);
    struct tree_files tree;
    bool is_listed = tree_files_list(&tree, get_tree_id(), trace_file_get_path());
    if (is_listed)
        divide_limit(&tree, limit_bytes);
    else
        counters->unscanned_bytes += unscanned_bytes;
    tree_files_free(&tree);
    uint64_t cost_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    state.last_scan_ns = session_get_elapsed_ns();
    state.next_scan_ns =
        state.last_scan_ns + (is_listed ? cost_ns * SCAN_COST_FACTOR : IDLE_INTERVAL_NS);
}

static uint64_t get_share(uint64_t limit_bytes) {
    uint64_t share_bytes = counters->share_bytes;
    return share_bytes ? share_bytes : limit_bytes;
}

static bool is_scan_due(uint64_t limit_bytes, uint64_t now_ns, bool is_terminating) {
    uint64_t step_bytes =
        get_minimum(limit_bytes / SCANS_PER_LIMIT, get_share(limit_bytes) / SCANS_PER_SHARE) + 1;
    uint64_t bytes = round_up_to_page(trace_file_get_written_bytes());
    /* Processes that share no counters start theirs at a random value, so that even those with
     * small traces scan once per step on average. */
    if (state.counted_bytes == 0 && counters == &private_counters)
        counters->unscanned_bytes += hash_integer(identity.uid) % step_bytes;
    if (bytes > state.counted_bytes)
        counters->unscanned_bytes += bytes - state.counted_bytes;
    state.counted_bytes = bytes;
    /* A scan would delay the exit, so it is left to a running relative if that is timely. */
    if (is_terminating)
        return counters->unscanned_bytes >= step_bytes * (counters == &private_counters ? 1 : 2);
    return now_ns >= state.next_scan_ns &&
           (counters->unscanned_bytes >= step_bytes ||
            (session.setup.settings->run_id && bytes >= step_bytes &&
             now_ns - state.last_scan_ns >= IDLE_INTERVAL_NS));
}

void tree_limit_enforce(bool is_terminating) {
    if ((!root_uid && !session.setup.settings->run_id) || !trace_file_is_regular())
        return;
    uint64_t limit_bytes = session.setup.settings->max_size_bytes;
    uint64_t now_ns = session_get_elapsed_ns();
    if (is_scan_due(limit_bytes, now_ns, is_terminating))
        scan_tree(limit_bytes);
    uint64_t share_bytes = session.size_limit_bytes = get_share(limit_bytes);
    if (trace_file_get_size() <= share_bytes + share_bytes / HEADROOM_DIVISOR) {
        state.within_share_ns = now_ns;
    } else if (now_ns - state.within_share_ns >= IDLE_INTERVAL_NS) {
        trace_file_shrink();
        state.within_share_ns = now_ns;
    }
}
