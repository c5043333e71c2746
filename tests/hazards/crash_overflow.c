/* Overflows a thread's stack straight after the leak, so no handler could run on it. It must see
 * no alternate stack and no handler but its own. */
#include "hazard_support.h"

static NOINLINE int recurse(int depth) {
    volatile char frame[512];
    frame[0] = 1;
    return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

static void *run_thread(void *unused) {
    stack_t alternate;
    struct sigaction action;
    inject_leak();
    CHECK(sigaltstack(NULL, &alternate) == 0 && alternate.ss_flags == SS_DISABLE);
    CHECK(sigaction(SIGSEGV, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    print_text("ok\n");
    recurse(0);
    return unused;
}

int main(void) {
    set_resource_limit(RLIMIT_CORE, 0);
    join_thread(create_thread(run_thread, NULL));
    return 1;
}
