/* In strict mode only read, write and exit work, and reading the time stamp counter faults. */
#include "sandbox_support.h"

int main(void) {
    inject_leak();
    free(malloc(100));
    skip_unless(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0, "a filter is already installed");
    for (int i = 0; i < 10000; i++)
        free(malloc(100));
    print_text("ok\n");
    syscall(SYS_exit, 0);
    return 1;
}
