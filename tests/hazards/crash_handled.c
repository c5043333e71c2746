/* A crash handler that runs once, as sanitizers' and loggers' do, and returns to fault again. */
#include "hazard_support.h"

static char *volatile guard_address;

static void on_fault(int sig, siginfo_t *info, void *context) {
    struct sigaction now;
    CHECK(context && info->si_addr == guard_address);
    CHECK(sigaction(sig, NULL, &now) == 0 && now.sa_handler == SIG_DFL);
    inject_leak();
    print_text("ok\n");
}

int main(void) {
    struct sigaction set = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_RESETHAND},
                     actual;
    set_resource_limit(RLIMIT_CORE, 0);
    CHECK(sigaction(SIGSEGV, &set, NULL) == 0 && sigaction(SIGSEGV, NULL, &actual) == 0);
    CHECK(actual.sa_sigaction == on_fault && actual.sa_flags & SA_RESETHAND);
    guard_address = (char *)map_guarded_stack(4096) - 1;
    *(volatile char *)guard_address = 1;
    return 1;
}
