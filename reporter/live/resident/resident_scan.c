#include "live/resident/resident_scan.h"

#include "live/resident/free_memory.h"
#include "live/resident/memory_usage.h"
#include "live/session/session.h"
#include "runtime/base/arena.h"
#include "runtime/elf/real_functions.h"

enum {
    /* Recurring scans of free memory use at most this fraction of a core. */
    RECURRING_COST_DIVISOR = 20,
    /* A scan at exit may cost this much, and this fraction of the run time. */
    EXIT_ALLOWANCE_NS = 30 * MILLISECOND_NS,
    EXIT_COST_DIVISOR = 20,
    /* At exit, a younger process never measures free memory. */
    MIN_EXIT_AGE_NS = 100 * MILLISECOND_NS,
    /* At exit, free memory is measured if the slack is this large, and this fraction of RSS. */
    MIN_EXIT_SLACK_BYTES = 16 * 1024 * 1024,
    MIN_EXIT_SLACK_DIVISOR = 4,
};

constexpr uint64_t SNAPSHOT_COST_LIMIT_NS = 10ULL * SECOND_NS;

static struct scan_state {
    bool is_active;
    enum resident_scan_cause cause;
    uint64_t next_recurring_ns;
    struct page_reader reader;
    struct resident_summary summary;
    struct resident_encoder encoder;
} scan;

void resident_scan_after_fork(void) {
    if (scan.is_active || scan.next_recurring_ns)
        scan = (struct scan_state){};
}

static void count_pages(void *) {
    memory_usage_measure(&scan.reader, &scan.summary, &scan.encoder);
}

static void read_live_bytes(void *bytes) {
    *(uint64_t *)bytes = recorder_get_live_bytes(session.decoder.recorder);
}

static bool is_exit_worth_counting(void) {
    uint64_t live_bytes = 0;
    return session_run(read_live_bytes, &live_bytes, SESSION_NO_DRAIN, NO_TIMEOUT) &&
           !memory_usage_is_brief(live_bytes);
}

/* Running out of memory loses only the scan. */
static void end_scan(void) {
    page_reader_close(&scan.reader);
    resident_encoder_free(&scan.encoder);
    scan.is_active = false;
}

void resident_scan_begin(enum resident_scan_cause cause) {
    uint64_t age_ns = session_get_elapsed_ns();
    if (!memory_usage_is_open() || (cause == SCAN_AT_EXIT && !is_exit_worth_counting()))
        return;
    end_scan();
    scan.is_active = true;
    scan.cause = cause;
    scan.summary = (struct resident_summary){};
    scan.reader = memory_usage_open_reader(cause == SCAN_AT_EXIT
                                               ? EXIT_ALLOWANCE_NS + age_ns / EXIT_COST_DIVISOR
                                               : SNAPSHOT_COST_LIMIT_NS);
    if (!run_with_oom_handler(count_pages, nullptr))
        end_scan();
}

static bool should_measure_free_memory(void) {
    const struct memory_usage *usage = memory_usage_get_last();
    uint64_t age_ns = session_get_elapsed_ns();
    uint64_t explained_bytes = usage->resident_files + usage->resident_profiler +
                               usage->resident_mapped + usage->resident_heap +
                               scan.summary.stack_bytes + scan.summary.static_bytes;
    if (scan.cause == SCAN_AT_EXIT)
        return age_ns >= MIN_EXIT_AGE_NS &&
               usage->resident >= explained_bytes + MIN_EXIT_SLACK_BYTES &&
               usage->resident - explained_bytes >= usage->resident / MIN_EXIT_SLACK_DIVISOR;
    return scan.cause == SCAN_REQUESTED ||
           (scan.cause == SCAN_RECURRING && age_ns >= scan.next_recurring_ns);
}

static void complete_scan(void *) {
    if (page_reader_can_continue(&scan.reader) && should_measure_free_memory()) {
        (known_images.allocator_is_libc && !free_memory_builtin_allocator.kind
             ? free_memory_measure_glibc
             : free_memory_measure_copy)(&scan.reader, &scan.summary, &scan.encoder);
        scan.next_recurring_ns =
            session_get_elapsed_ns() + scan.reader.cost_ns * RECURRING_COST_DIVISOR;
    }
    resident_encoder_add(&scan.encoder, RESIDENT_RECORD_SUMMARY, &scan.summary,
                         sizeof scan.summary);
    resident_encoder_flush(&scan.encoder);
}

void resident_scan_finish(bool (*write_chunks)(void *context, byte_array *bytes), void *context) {
    if (!scan.is_active)
        return;
    if (run_with_oom_handler(complete_scan, nullptr))
        write_chunks(context, &scan.encoder.chunks);
    end_scan();
}
