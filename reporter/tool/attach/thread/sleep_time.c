#include "tool/attach/thread/sleep_time.h"

#include "tool/support/procfs.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PROCESSOR_FIELD_INDEX = 39 }; /* of /proc/TID/stat, from 1 */

struct scheduler_state {
    uint64_t last_run_ms; /* by the clock of the processor that it ran on; 0 if it is unknown */
    uint64_t switch_count;
};

static uint64_t find_value(const char *text, const char *label) {
    const char *line = strstr(text, label), *colon = line ? strchr(line, ':') : nullptr;
    return colon ? strtoull(colon + 1, nullptr, 10) : 0;
}

static struct scheduler_state read_scheduler_state(pid_t tid) {
    char text[4096];
    procfs_read_file(text, sizeof text, "/proc/%d/sched", tid);
    return (struct scheduler_state){find_value(text, "\nse.exec_start "),
                                    find_value(text, "\nnr_switches ")};
}

static long read_processor(pid_t tid) {
    char text[1024];
    procfs_read_file(text, sizeof text, "/proc/%d/task/%d/stat", tid, tid);
    const char *field = strrchr(text, ')');
    for (int index = 2; field && index < PROCESSOR_FIELD_INDEX; index++)
        field = strchr(field + 1, ' ');
    return field ? strtol(field, nullptr, 10) : -1;
}

/* Each processor has its own clock, which can be read only by running there. */
static uint64_t read_processor_clock_ms(long processor) {
    cpu_set_t previous, single = {};
    if (processor < 0 || processor >= CPU_SETSIZE ||
        sched_getaffinity(0, sizeof previous, &previous) != 0)
        return 0;
    CPU_SET(processor, &single);
    if (sched_setaffinity(0, sizeof single, &single) != 0)
        return 0;
    sched_yield();
    uint64_t now_ms = read_scheduler_state(getpid()).last_run_ms;
    sched_setaffinity(0, sizeof previous, &previous);
    return now_ms;
}

/* The margin covers rounding, and the drift of that clock from the one of timeouts. */
struct sleep_time sleep_time_measure(pid_t tid) {
    struct scheduler_state state = read_scheduler_state(tid);
    uint64_t now_ms = state.last_run_ms ? read_processor_clock_ms(read_processor(tid)) : 0;
    uint64_t elapsed_ms = now_ms > state.last_run_ms ? now_ms - state.last_run_ms - 1 : 0;
    return (struct sleep_time){elapsed_ms - elapsed_ms / 1000, state.switch_count};
}

/* The stop itself is one context switch. */
uint64_t sleep_time_confirm(pid_t tid, struct sleep_time time) {
    return time.elapsed_ms && read_scheduler_state(tid).switch_count == time.switch_count + 1
               ? time.elapsed_ms
               : 0;
}
