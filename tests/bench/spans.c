/* Prints the CPU nanoseconds of beginning and ending a span: on the calling thread in the fastest
 * of many batches, and on all threads over the entire run. */
#include "clock.h"

#include <heaptap.h>

#include <string.h>

enum { BATCH_COUNT = 100, SPANS_PER_BATCH = 100 * 1000 };

/* Not inlined, so that the compiler cannot hoist the test for the library out of the loop. */
__attribute__((noinline)) static void run_span(const char *name) {
    HEAPTAP_SPAN(name);
    __asm__ volatile("" ::: "memory");
}

int main(int argc, char **argv) {
    static const char *const names[] = {"parse request", "query", "render page", "send"};
    unsigned name_mask = argc > 1 && strcmp(argv[1], "varied") == 0 ? 3 : 0;
    double min_ns = 0;
    double first_ns = read_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    for (int batch = 0; batch < BATCH_COUNT; batch++) {
        double start_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
        for (unsigned i = 0; i < SPANS_PER_BATCH; i++)
            run_span(names[i & name_mask]);
        double elapsed_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
        if (batch == 0 || elapsed_ns < min_ns)
            min_ns = elapsed_ns;
    }
    heaptap_reporter_flush(); /* waits until the remaining records are processed */
    printf("%.2f %.2f\n", min_ns / SPANS_PER_BATCH,
           (read_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - first_ns) / BATCH_COUNT / SPANS_PER_BATCH);
    return 0;
}
