/* The kernel rejects each attempt to install a filter that would end tracing, so the leak that
 * follows must be traced, and the environment must be unchanged. */
#include "sandbox_support.h"

static void check_rejected(struct sock_filter rule, unsigned flags, int expected_errno) {
    struct sock_fprog program = {1, &rule};
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) == -1 &&
          errno == expected_errno);
}

int main(void) {
    struct sock_filter kill_all = OTHERWISE(SECCOMP_RET_KILL_PROCESS);
    struct sock_filter allow_all = OTHERWISE(SECCOMP_RET_ALLOW);
    if (geteuid() != 0 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 0)
        check_rejected(kill_all, 0, EACCES);
    install_filter(&allow_all, 1);
    check_rejected(kill_all, 1U << 30, EINVAL);
    check_rejected((struct sock_filter)LOAD_NUMBER, 0, EINVAL);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT, 0, 0, 0) == -1 && errno == EINVAL);
    CHECK(getenv("HEAPTAP_ONLY") == NULL);
    inject_leak();
    print_text("ok\n");
    return 0;
}
