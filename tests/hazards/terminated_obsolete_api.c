/* Saves and restores SIGTERM's action with each obsolete call, and then dies of it. */
#include "hazard_support.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

int main(void) {
    sighandler_t (*const setters[])(int, sighandler_t) = {sysv_signal, ssignal, sigset};
    for (int i = 0; i < COUNT_OF(setters); i++) {
        CHECK(setters[i](SIGTERM, SIG_IGN) == SIG_DFL);
        CHECK(setters[i](SIGTERM, SIG_DFL) == SIG_IGN);
    }
    print_text("ok\n");
    inject_leak();
    raise(SIGTERM);
    return 1;
}
