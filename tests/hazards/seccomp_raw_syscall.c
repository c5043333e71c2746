/* Installs a filter that no hook sees, for its own thread, and goes on allocating. */
#include "sandbox_support.h"

int main(void) {
    struct sock_filter rules[] = {LOAD_NUMBER, KILL_ON(openat), KILL_ON(clone), KILL_ON(clone3),
                                  OTHERWISE(SECCOMP_RET_ALLOW)};
    struct sock_fprog program = {COUNT_OF(rules), rules};
    allocate_and_free(300);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(MAKE_RAW_SYSCALL(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, (long)&program) == 0);
    allocate_and_free(3000);
    sleep_ms(200);
    inject_leak();
    print_text("ok\n");
    return 0;
}
