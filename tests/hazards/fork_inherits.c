/* Leaks and then forks. The children inherit the blocks, which must count once in the tree. */
#include "hazard_support.h"

int main(void) {
    inject_leak();
    for (int i = 0; i < 2; i++) {
        pid_t pid = fork();
        if (pid == 0) {
            allocate_and_free(300);
            exit(0);
        }
        CHECK(wait_for_child(pid) == 0);
    }
    print_text("ok\n");
    return 0;
}
