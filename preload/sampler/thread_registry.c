#include "preload/sampler/thread_registry.h"

#include "runtime/base/arena.h"
#include "runtime/base/mutex.h"
#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/thread_state.h"
#include "runtime/base/timeouts.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

enum { MIN_PRUNED_COUNT = 64, MIN_PROGRESS_CPU_NS = 20 * 1000, POLLS_PER_MS = 10 };

struct registration {
    struct registration *next, **link;
    volatile struct thread_state *state;
    uint32_t tid;
    bool is_cleared;
    uint64_t cpu_ns; /* the thread's, when its interval was last overwritten */
};

/* A thread's key destructor needs the mutex, so a holder may write to the registered threads' TLS.
 */
static struct thread_registry {
    struct mutex mutex;
    struct registration *first;
    size_t count, pruned_count;
    _Atomic bool is_incomplete;
} registry = {{RANK_THREAD_REGISTRY}};

static thread_local struct registration *own_registration;
static thread_local bool is_exiting;

static void link_registration(struct registration *entry) {
    *entry = (struct registration){registry.first, &registry.first, &thread_state,
                                   (uint32_t)RAW_SYSCALL(gettid)};
    if (registry.first)
        registry.first->link = &entry->next;
    registry.first = entry;
    registry.count++;
}

static void free_registration(struct registration *entry) {
    *entry->link = entry->next;
    if (entry->next)
        entry->next->link = entry->link;
    registry.count--;
    arena_free(entry, sizeof *entry);
}

static bool has_exited(const struct registration *entry) {
    return RAW_SYSCALL(tgkill, tracer.pid, entry->tid, 0) == -ESRCH;
}

/* A thread can exit without running its key destructor. */
static void prune_exited_threads(void) {
    for (struct registration *entry = registry.first, *next; entry; entry = next) {
        next = entry->next;
        if (has_exited(entry))
            free_registration(entry);
    }
    registry.pruned_count = registry.count;
}

bool thread_registry_add(void) {
    if (own_registration || is_exiting)
        return false;
    /* Without a pid, tracing never started. With another one, this is a child of vfork, or of a
     * fork that may have left the mutex locked. */
    bool may_lock = tracer.pid && RAW_SYSCALL(getpid) == tracer.pid;
    struct registration *entry = may_lock ? arena_allocate(sizeof *entry) : nullptr;
    if (!entry) {
        registry.is_incomplete = true;
        return false;
    }
    own_registration = entry;
    mutex_lock(&registry.mutex);
    if (registry.count >= 2 * registry.pruned_count + MIN_PRUNED_COUNT)
        prune_exited_threads();
    link_registration(entry);
    mutex_unlock(&registry.mutex);
    return true;
}

void thread_registry_remove(void) {
    is_exiting = true;
    if (!own_registration || RAW_SYSCALL(getpid) != tracer.pid)
        return;
    mutex_lock(&registry.mutex);
    free_registration(own_registration);
    own_registration = nullptr;
    mutex_unlock(&registry.mutex);
}

bool thread_registry_is_complete(void) {
    return !registry.is_incomplete;
}

void thread_registry_after_fork(void) {
    registry = (struct thread_registry){{RANK_THREAD_REGISTRY}};
    if (own_registration)
        link_registration(own_registration);
}

/* --- Clearing intervals --- */

static uint64_t read_cpu_ns(uint32_t tid) {
    enum { THREAD_CPU_CLOCK = 6 };
    return read_clock_ns((int)(~tid << 3 | THREAD_CPU_CLOCK));
}

static bool is_runnable(uint32_t tid) {
    char text[64];
    snprintf(text, sizeof text, "/proc/self/task/%u/stat", tid);
    read_proc_path(AT_FDCWD, text, text, sizeof text);
    const char *name_end = strrchr(text, ')');
    return name_end && strncmp(name_end, ") R", strlen(") R")) == 0;
}

static void clear_interval(struct registration *entry) {
    entry->state->bytes_until_sample = 0;
    entry->state->interval_rate = 0;
    entry->cpu_ns = read_cpu_ns(entry->tid);
    entry->is_cleared = false;
}

/* A thread that was interrupted in the fast path overwrites the 0 when it continues. So the 0 is
 * final only if it is still there after the thread has run, or while the thread sleeps. */
static bool verify_interval(struct registration *entry) {
    bool has_left_fast_path =
        read_cpu_ns(entry->tid) - entry->cpu_ns >= MIN_PROGRESS_CPU_NS || !is_runnable(entry->tid);
    if (has_exited(entry))
        return true;
    if (entry->state->bytes_until_sample == 0 && entry->state->interval_rate == 0)
        return has_left_fast_path;
    clear_interval(entry);
    return false;
}

void thread_registry_clear_intervals(void) {
    mutex_lock(&registry.mutex);
    prune_exited_threads();
    for (struct registration *entry = registry.first; entry; entry = entry->next)
        clear_interval(entry);
    for (int i = 0; i < INTERVAL_RESET_TIMEOUT_MS * POLLS_PER_MS; i++) {
        bool are_all_cleared = true;
        for (struct registration *entry = registry.first; entry; entry = entry->next) {
            entry->is_cleared = entry->is_cleared || verify_interval(entry);
            are_all_cleared &= entry->is_cleared;
        }
        if (are_all_cleared)
            break;
        sleep_for_ns(MILLISECOND_NS / POLLS_PER_MS);
    }
    mutex_unlock(&registry.mutex);
}
