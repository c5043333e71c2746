/* abort() calls the program's handler, then restores the default without calling any hook. */
#include "hazard_support.h"

static void on_abort(int sig) {
    (void)sig;
    print_text("ok\n");
}

int main(void) {
    set_resource_limit(RLIMIT_CORE, 0);
    CHECK(signal(SIGABRT, on_abort) == SIG_DFL);
    inject_leak();
    abort();
}
