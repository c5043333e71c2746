/* How long a blocked thread has slept, so that a restarted epoll_wait keeps its deadline. The
 * kernel does not record when the call began, but the scheduler knows when the thread last ran. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

struct sleep_time {
    uint64_t elapsed_ms; /* a lower bound; 0 if it is unknown */
    uint64_t switch_count;
};

/* Call it just before stopping the thread. */
struct sleep_time sleep_time_measure(pid_t tid);
/* Returns `time.elapsed_ms` if the stopped thread was still in the same sleep, and otherwise 0. */
uint64_t sleep_time_confirm(pid_t tid, struct sleep_time time);
