/* Waits for the periodic work of heaptap's reporter thread, such as an RSS sample or a flush. A
 * fixed sleep cannot, because that thread may not be scheduled for seconds. Nothing here calls
 * malloc. */
#pragma once
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Returns the voluntary context switch count of thread `tid` if it is the reporter thread and is
 * asleep, and otherwise 0. */
static inline long read_sleep_count(const char *tid) {
    static const char label[] = "\nvoluntary_ctxt_switches:";
    char path[300], status[8192] = "";
    snprintf(path, sizeof path, "/proc/self/task/%s/status", tid);
    int descriptor = open(path, O_RDONLY);
    if (descriptor < 0)
        return 0;
    const char *line =
        read(descriptor, status, sizeof status - 1) > 0 ? strstr(status, label) : NULL;
    close(descriptor);
    return line && strstr(status, "Name:\theaptap\n") && strstr(status, "\nState:\tS")
               ? strtol(line + strlen(label), NULL, 10)
               : 0;
}

static inline long read_reporter_sleep_count(void) {
    struct dirent64 entries[8];
    long count = 0;
    int descriptor = open("/proc/self/task", O_RDONLY | O_DIRECTORY);
    for (ssize_t length; !count && (length = getdents64(descriptor, entries, sizeof entries)) > 0;)
        for (ssize_t offset = 0; !count && offset < length;) {
            const struct dirent64 *entry = (const void *)((const char *)entries + offset);
            count = read_sleep_count(entry->d_name);
            offset += entry->d_reclen;
        }
    close(descriptor);
    return count;
}

/* Returns after a whole tick that began after the call, or at once if the process is not traced.
 * While the program is idle, each sleep of the reporter ends with a tick, except its start delay.
 */
static inline void wait_for_reporter_tick(void) {
    enum { SLEEP_COUNT = 3, POLL_INTERVAL_US = 2000, MAX_POLL_COUNT = 30000 };
    long last_count = 0;
    for (int seen_count = 0, poll_count = 0; getenv("LD_PRELOAD") && seen_count < SLEEP_COUNT;) {
        long count = read_reporter_sleep_count();
        if (count > last_count) {
            last_count = count;
            seen_count++;
        } else if (++poll_count == MAX_POLL_COUNT) {
            fputs("timed out waiting for a tick of the reporter thread\n", stderr);
            _exit(1);
        } else {
            usleep(POLL_INTERVAL_US);
        }
    }
}
