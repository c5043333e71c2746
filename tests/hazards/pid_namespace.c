/* After unshare(CLONE_NEWPID) the kernel refuses this process any new thread, and its first child
 * is the init of the namespace, which signals with no handler do not end. */
#include "hazard_support.h"

int main(void) {
    allocate_and_free(300);
    skip_unless(unshare(CLONE_NEWUSER | CLONE_NEWPID) == 0, "needs user namespaces");
    pid_t pid = fork();
    if (pid == 0) {
        allocate_and_free(300);
        CHECK(getpid() == 1 && raise(SIGTERM) == 0);
        allocate_and_free(300);
        exit(7);
    }
    CHECK(wait_for_child(pid) == 7);
    allocate_and_free(30000);
    inject_leak();
    print_text("ok\n");
    return 0;
}
