/* Allocates in a loop, and reads the clock in between. On each SIGUSR1, prints the longest time in
 * milliseconds between two readings since the previous one. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

static volatile sig_atomic_t is_report_requested;

static void request_report(int number) {
    is_report_requested = number;
}

static double read_time_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    signal(SIGUSR1, request_report);
    for (double previous_ms = read_time_ms(), longest_ms = 0;;) {
        free(malloc(100));
        nanosleep(&(struct timespec){0, 100000}, NULL);
        double now_ms = read_time_ms();
        longest_ms = now_ms - previous_ms > longest_ms ? now_ms - previous_ms : longest_ms;
        previous_ms = now_ms;
        if (is_report_requested) {
            printf("%.1f\n", longest_ms);
            fflush(stdout);
            longest_ms = is_report_requested = 0;
        }
    }
}
