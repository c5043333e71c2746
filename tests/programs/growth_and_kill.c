/* Allocates 50 MB just after the first flush, and dies of SIGKILL after the reporter's next tick.
 * That is long before the next periodic checkpoint of live mode. */
#include "reporter_tick.h"

#include <signal.h>

static void *volatile block;

int main(void) {
    wait_for_reporter_tick();
    block = malloc(50000000);
    wait_for_reporter_tick();
    return raise(SIGKILL);
}
