/* The only thread ends itself, not the process. A tracer's thread must not keep that alive. */
#include "sandbox_support.h"

int main(void) {
    inject_leak();
    print_text("ok\n");
    MAKE_RAW_SYSCALL(SYS_exit, 6, 0, 0);
    return 1;
}
