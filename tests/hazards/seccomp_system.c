/* system() reaches exec inside libc, and the new image inherits the filter. */
#include "sandbox_support.h"

int main(void) {
    struct sock_filter rules[] = {LOAD_NUMBER, KILL_ON(memfd_create), OTHERWISE(SECCOMP_RET_ALLOW)};
    install_filter(rules, COUNT_OF(rules));
    CHECK(system("exit 3") == W_EXITCODE(3, 0));
    inject_leak();
    print_text("ok\n");
    return 0;
}
