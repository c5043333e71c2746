/* flags: -O0 */
/* Leaks blocks of 70 small sizes, and many of one larger size. With an argument, it first starts a
 * child that is killed, and so leaves no pointer graph. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void leak_block(size_t size) {
    *(volatile char *)malloc(size) = 1; /* NOLINT(clang-analyzer-unix.Malloc) */
}

int main(int argc, char **) {
    if (argc > 1 && fork() == 0) {
        leak_block(10);
        raise(SIGKILL);
    }
    wait(NULL);
    for (size_t size = 100; size < 170; size++)
        for (int i = 0; i < 8; i++)
            leak_block(size);
    for (int i = 0; i < 200; i++)
        leak_block(4000);
    return 0;
}
