/* Its filter kills threads, not the process; but the death of the only one is the process's. */
#include "sandbox_support.h"

int main(void) {
    struct sock_filter rules[] = {LOAD_NUMBER, ON(getppid, SECCOMP_RET_KILL_THREAD),
                                  OTHERWISE(SECCOMP_RET_ALLOW)};
    set_resource_limit(RLIMIT_CORE, 0);
    install_filter(rules, COUNT_OF(rules));
    inject_leak();
    print_text("ok\n");
    return getppid();
}
