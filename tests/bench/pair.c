/* Prints the CPU nanoseconds of one malloc and free of a small block. Uses the fastest of many
 * batches, to exclude other load on the machine. */
#include "clock.h"

#include <stdio.h>
#include <stdlib.h>

enum { BATCH_COUNT = 40, PAIRS_PER_BATCH = 500 * 1000 };

int main(void) {
    double min_ns = 0;
    for (int batch = 0; batch < BATCH_COUNT; batch++) {
        double start_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
        for (int i = 0; i < PAIRS_PER_BATCH; i++)
            free(malloc(16));
        double elapsed_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
        if (batch == 0 || elapsed_ns < min_ns)
            min_ns = elapsed_ns;
    }
    printf("%.3f\n", min_ns / PAIRS_PER_BATCH);
    return 0;
}
