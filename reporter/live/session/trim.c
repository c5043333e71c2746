#include "live/session/trim.h"

#include "live/session/drain.h"
#include "live/session/session.h"
#include "runtime/base/arena.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/buffers/sample_map.h"
#include "runtime/buffers/thread_buffer.h"

enum {
    /* Memory is returned once it has been unused for this long. */
    TRIM_INTERVAL_NS = 500 * MILLISECOND_NS,
    MAX_IDLE_STREAM_BYTES = 256 * 1024,
    /* A sample map is oversized if its tables exceed this, and this much for each live block. */
    MIN_COMPACTED_BYTES = 1024 * 1024,
    TABLE_BYTES_PER_BLOCK = 256,
    MAX_STEPS_PER_TICK = 64,
};

struct map_trimmer {
    struct sample_map *map;
    size_t retained_bytes;  /* after the last compaction */
    size_t max_block_count; /* since then */
    bool was_oversized, is_compaction_due;
};

static struct trim_state {
    struct map_trimmer maps[2];
    uint64_t last_trim_ns;
    size_t block_count;
    bool may_pause, is_trim_due;
} state = {{{&sampled_blocks}, {&custom_blocks}}};

/* A compaction may not reach TABLE_BYTES_PER_BLOCK. So the next one also needs the tables to have
 * doubled, or enough blocks to have been freed to account for a good part of them. */
static bool is_oversized(const struct map_trimmer *trimmer) {
    size_t bytes = trimmer->map->table_bytes;
    size_t freed_count = trimmer->max_block_count - state.block_count;
    return bytes > MIN_COMPACTED_BYTES + state.block_count * TABLE_BYTES_PER_BLOCK &&
           (bytes > 2 * trimmer->retained_bytes ||
            (freed_count > state.block_count && freed_count * PAGE_BYTES > bytes));
}

static void check_map_size(struct map_trimmer *trimmer) {
    if (state.block_count > trimmer->max_block_count)
        trimmer->max_block_count = state.block_count;
    bool was_oversized = trimmer->was_oversized;
    trimmer->was_oversized = !trimmer->map->old_blocks && is_oversized(trimmer);
    trimmer->is_compaction_due = was_oversized && trimmer->was_oversized;
}

static bool run_compaction_step(struct sample_map *map) {
    if (!thread_buffers_pause())
        return false;
    bool succeeded = thread_buffers_wait_until_quiescent();
    if (succeeded && map->old_blocks)
        succeeded = sample_map_run_compaction_step(map);
    else if (succeeded)
        sample_map_begin_compaction(map);
    thread_buffers_resume();
    /* The mutex is not fair, so the threads that waited need time to take it. */
    sleep_for_ns(MILLISECOND_NS / 2);
    return succeeded;
}

static void compact_map(struct map_trimmer *trimmer) {
    struct sample_map *map = trimmer->map;
    if (trimmer->is_compaction_due)
        run_compaction_step(map);
    trimmer->is_compaction_due = false;
    for (int step = 0; map->old_blocks && step < MAX_STEPS_PER_TICK; step++) {
        if (!sample_map_find_compaction_step(map))
            *trimmer = (struct map_trimmer){map, map->table_bytes, state.block_count};
        else if (!run_compaction_step(map))
            return;
    }
}

void trim_after_fork(void) {
    state = (struct trim_state){{{&sampled_blocks}, {&custom_blocks}}};
}

static void trim_session(void *) {
    if (state.may_pause)
        drain_make_threads_idle();
    if (!state.is_trim_due)
        return;
    state.block_count = recorder_count_live_blocks(session.decoder.recorder);
    drain_free_copies();
    if (session.stream.count == 0 && session.stream.capacity > MAX_IDLE_STREAM_BYTES)
        array_free(&session.stream);
}

void trim_run_due_tasks(bool may_pause) {
    uint64_t now_ns = session_get_elapsed_ns();
    state.is_trim_due = now_ns - state.last_trim_ns >= TRIM_INTERVAL_NS;
    state.may_pause = may_pause;
    if (!session_run(trim_session, nullptr, SESSION_NO_DRAIN, NO_TIMEOUT))
        return;
    for (size_t i = 0; may_pause && i < COUNT_OF(state.maps); i++) {
        if (state.is_trim_due)
            check_map_size(&state.maps[i]);
        compact_map(&state.maps[i]);
    }
    if (!state.is_trim_due)
        return;
    state.last_trim_ns = now_ns;
    journal_trim();
    arena_trim();
}
