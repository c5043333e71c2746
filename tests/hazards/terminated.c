/* Resets SIGTERM through syscall(), and takes it during a call that unblocks it only meanwhile. */
#include "hazard_support.h"

int main(void) {
    unsigned long default_action[4] = {(unsigned long)SIG_DFL}, before[4];
    CHECK(syscall(SYS_rt_sigaction, SIGTERM, default_action, before, 8) == 0);
    CHECK(before[0] == (unsigned long)SIG_DFL);
    sigset_t blocked, none;
    sigemptyset(&none);
    sigfillset(&blocked);
    CHECK(sigprocmask(SIG_BLOCK, &blocked, NULL) == 0 && kill(getpid(), SIGTERM) == 0);
    inject_leak();
    print_text("ok\n");
    sigsuspend(&none);
    return 1;
}
