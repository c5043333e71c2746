/* Runs COMMAND and writes to RESULT: the CPU seconds of all its threads and descendants, including
 * orphans; the wall seconds; and the peak RSS in KiB of the largest process. This is a small C
 * program because a child's peak RSS starts at its parent's RSS.
 *
 * usage: meter RESULT REPEATS [NAME=VALUE]... COMMAND... */
#include "clock.h"

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <unistd.h>

static int run_command(char **command) {
    pid_t child;
    int spawn_error = posix_spawnp(&child, command[0], NULL, NULL, command, environ), status = 0;
    if (spawn_error) {
        fprintf(stderr, "%s: %s\n", command[0], strerror(spawn_error));
        return 127;
    }
    waitpid(child, &status, 0);
    while (waitpid(-1, NULL, __WALL) > 0)
        continue;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int main(int argc, char **argv) {
    if (argc < 4)
        return 2;
    char **command = argv + 3;
    while (command[1] && strchr(*command, '='))
        putenv(*command++);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    long repeats = strtol(argv[2], NULL, 10);
    double start_seconds = read_clock_ns(CLOCK_MONOTONIC) / 1e9;
    for (long i = 0; i < repeats; i++) {
        int status = run_command(command);
        if (status != 0)
            return status;
    }
    double wall_seconds = read_clock_ns(CLOCK_MONOTONIC) / 1e9 - start_seconds;

    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    double cpu_seconds = (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                         (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
    FILE *result = fopen(argv[1], "we");
    if (!result)
        return 2;
    fprintf(result, "%.9f %.9f %ld\n", cpu_seconds / (double)repeats,
            wall_seconds / (double)repeats, usage.ru_maxrss);
    return fclose(result) != 0;
}
