/* The signal goes to the main thread. The sender must get no further than it would untraced. */
#include "hazard_support.h"

static void *run_thread(void *unused) {
    inject_leak();
    print_text("ok\n");
    kill(getpid(), SIGTERM);
    print_text("still here\n");
    abort();
    return unused;
}

int main(void) {
    join_thread(create_thread(run_thread, NULL));
    return 1;
}
