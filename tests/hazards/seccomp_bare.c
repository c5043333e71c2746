/* Its filter denies the system calls that a tracer needs, so the trace must be finished beforehand.
 */
#include "sandbox_support.h"

int main(void) {
    struct sock_filter rules[] = {LOAD_NUMBER, ALLOW(write), ALLOW(brk), ALLOW(exit_group),
                                  OTHERWISE(SECCOMP_RET_KILL_PROCESS)};
    struct sock_fprog program = {COUNT_OF(rules), rules};
    inject_leak();
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0);
    allocate_and_free(30000);
    print_text("ok\n");
    return 0;
}
