/* What the debug build of the library adds: it traps on a violation of the lock order, and fails
 * allocations and timed locks on request. */
#include "runtime/base/debug.h"
#include "runtime/base/mutex.h"
#include "runtime/base/raw_syscall.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FAULT_FILE_PREFIX "FAULT_FILE="

/* Mapped from that file, so that forked children and the test share it. */
static struct fault_state {
    _Atomic int32_t allocation_count;
    int32_t first_failure, last_failure; /* allocation numbers, from 1 */
} *faults;

static thread_local unsigned held_ranks;

/* While a program sets this, the session mutex times out at once. */
[[gnu::visibility("default")]] _Atomic bool heaptap_debug_session_times_out;

void debug_on_lock(unsigned rank, bool blocking) {
    if (rank == 0 || (blocking && held_ranks >> rank))
        __builtin_trap();
    held_ranks |= 1U << rank;
}

void debug_on_unlock(unsigned rank) {
    if (!(held_ranks >> rank & 1))
        __builtin_trap();
    held_ranks &= ~(1U << rank);
}

/* Its thread-local storage may be that of the parent's reporter thread. */
void debug_on_raw_thread_start(void) {
    held_ranks = 0;
}

bool debug_fail_timed_lock(unsigned rank) {
    return rank == RANK_SESSION && heaptap_debug_session_times_out;
}

bool debug_fail_allocation(void) {
    static _Atomic bool initialized;
    for (char **entry = atomic_exchange(&initialized, true) ? nullptr : environ; entry && *entry;
         entry++) {
        if (strncmp(*entry, FAULT_FILE_PREFIX, strlen(FAULT_FILE_PREFIX)) != 0)
            continue;
        long file = RAW_SYSCALL(openat, AT_FDCWD, *entry + strlen(FAULT_FILE_PREFIX), O_RDWR);
        faults = (struct fault_state *)RAW_SYSCALL(mmap, nullptr, sizeof *faults,
                                                   PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        RAW_SYSCALL(close, file);
    }
    if (!faults)
        return false;
    int32_t number = ++faults->allocation_count;
    return number >= faults->first_failure && number <= faults->last_failure;
}
