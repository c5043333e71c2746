#include "live/thread/snapshot_trigger.h"

#include "live/session/session.h"
#include "runtime/base/raw_syscall.h"
#include "shared/cgroup/cgroup.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum : uint64_t {
    /* The next poll precedes the earliest time at which this rate reaches a threshold. */
    MAX_GROWTH_BYTES_PER_NS = 4,
    MIN_DELAY_NS = 5 * MILLISECOND_NS,
    /* A process is always near its growth threshold, so that has a longer minimum. */
    MIN_GROWTH_DELAY_NS = 20 * MILLISECOND_NS,
    MAX_DELAY_NS = SECOND_NS,
    /* A limit can change, and a process can move to another cgroup. */
    LIMIT_REFRESH_NS = 5ULL * SECOND_NS,
    /* Start-up multiplies a small RSS several times. */
    MIN_BASELINE_BYTES = 16 << 20,
};

static size_t read_file(const char *path, uint64_t offset, char *bytes, size_t capacity) {
    long descriptor = RAW_SYSCALL(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return 0;
    long length = RAW_SYSCALL(pread64, descriptor, bytes, capacity, offset);
    RAW_SYSCALL(close, descriptor);
    return length > 0 ? (size_t)length : 0;
}

static struct snapshot_trigger {
    int statm_fd;
    struct cgroup cgroup;
    uint64_t physical_bytes;
    uint64_t next_refresh_ns;
    uint64_t baseline_bytes; /* RSS at the last growth snapshot; 0 before the first poll */
    bool is_reached[THRESHOLD_LIMIT];
} trigger;

void snapshot_trigger_open(void) {
    trigger.statm_fd =
        (int)RAW_SYSCALL(openat, AT_FDCWD, "/proc/thread-self/statm", O_RDONLY | O_CLOEXEC);
    trigger.cgroup.read_file = read_file;
    trigger.next_refresh_ns = 0;
}

void snapshot_trigger_reset(void) {
    trigger = (struct snapshot_trigger){};
}

static uint64_t read_resident_bytes(void) {
    char text[128];
    read_proc_file(trigger.statm_fd, text, sizeof text);
    return strtoull(strchrnul(text, ' '), nullptr, 10) * PAGE_BYTES;
}

/* The cgroup's limit, or the machine's memory if that is less; 0 if neither is known. */
static uint64_t get_limit_bytes(void) {
    uint64_t now_ns = session_get_elapsed_ns();
    if (now_ns >= trigger.next_refresh_ns) {
        trigger.next_refresh_ns = now_ns + LIMIT_REFRESH_NS;
        cgroup_find_limit(&trigger.cgroup);
        char text[64] = "";
        if (read_file("/proc/meminfo", 0, text, sizeof text - 1))
            trigger.physical_bytes = strtoull(strchrnul(text, ' '), nullptr, 10) * 1024;
    }
    uint64_t cgroup_bytes = trigger.cgroup.limit_bytes, physical_bytes = trigger.physical_bytes;
    return cgroup_bytes && (cgroup_bytes < physical_bytes || !physical_bytes) ? cgroup_bytes
                                                                              : physical_bytes;
}

static uint64_t get_threshold_bytes(const struct snapshot_threshold *threshold) {
    if (threshold->is_growth)
        return trigger.baseline_bytes + threshold->bytes +
               (uint64_t)(threshold->fraction * (double)trigger.baseline_bytes);
    if (threshold->bytes)
        return threshold->bytes;
    uint64_t limit_bytes = get_limit_bytes();
    return limit_bytes ? (uint64_t)(threshold->fraction * (double)limit_bytes) : UINT64_MAX;
}

bool snapshot_trigger_poll(uint64_t *delay_ns) {
    const struct settings *settings = session.setup.settings;
    uint64_t resident_bytes = read_resident_bytes();
    if (!trigger.baseline_bytes)
        trigger.baseline_bytes = MAX(resident_bytes, MIN_BASELINE_BYTES);
    bool is_due = false;
    *delay_ns = MAX_DELAY_NS;
    for (size_t i = 0; i < settings->threshold_count; i++) {
        const struct snapshot_threshold *threshold = &settings->thresholds[i];
        uint64_t threshold_bytes = get_threshold_bytes(threshold);
        uint64_t used_bytes =
            threshold->is_growth || threshold->bytes ? 0 : cgroup_read_usage(&trigger.cgroup);
        used_bytes = MAX(used_bytes, resident_bytes);
        if (used_bytes >= threshold_bytes) {
            is_due |= !trigger.is_reached[i];
            if (threshold->is_growth)
                trigger.baseline_bytes = resident_bytes;
            else
                trigger.is_reached[i] = true;
        } else if (used_bytes < threshold_bytes / 10 * 9) {
            /* Hysteresis: usage that hovers at a threshold causes one snapshot. */
            trigger.is_reached[i] = false;
        }
        if (trigger.is_reached[i])
            continue;
        uint64_t headroom_bytes = threshold_bytes - MIN(used_bytes, threshold_bytes);
        uint64_t min_delay_ns = threshold->is_growth ? MIN_GROWTH_DELAY_NS : MIN_DELAY_NS;
        *delay_ns = MIN(*delay_ns, MAX(headroom_bytes / MAX_GROWTH_BYTES_PER_NS, min_delay_ns));
    }
    return is_due;
}
