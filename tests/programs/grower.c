/* For each line on stdin, runs one command and then prints its pid:
 *   grow      keeps 100 more blocks of 1000 bytes    fork   continues in a child
 *   churn     allocates and frees a million blocks   reset  sets every signal to SIG_DFL
 *   restrict  lowers RLIMIT_NOFILE to 1              abort  aborts
 * An interrupted wait is reported on stderr. With any argument it churns until it is killed. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile last_block;

__attribute__((noinline)) static void grow(void) {
    for (int i = 0; i < 100; i++)
        last_block = malloc(1000);
}

__attribute__((noinline)) static void churn(void) {
    static unsigned random = 1;
    for (int i = 0; i < 1000000; i++) {
        random = random * 1664525 + 1013904223;
        free(last_block = malloc(1 + (random >> 22)));
    }
}

static void run_command(const char *command) {
    if (strcmp(command, "grow\n") == 0)
        grow();
    if (strcmp(command, "churn\n") == 0)
        churn();
    for (int number = 1; strcmp(command, "reset\n") == 0 && number < NSIG; number++)
        signal(number, SIG_DFL);
    if (strcmp(command, "restrict\n") == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, 1});
    if (strcmp(command, "abort\n") == 0)
        abort();
    if (strcmp(command, "fork\n") == 0 && fork() != 0)
        exit(wait(NULL) < 0);
}

int main(int argc, char **argv) {
    (void)argv;
    for (grow(); argc > 1;)
        churn();
    char line[32];
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IONBF, 0);
    for (;;) {
        printf("%d\n", getpid());
        while (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, -1) < 0 && errno == EINTR)
            fputs("interrupted\n", stderr);
        if (!fgets(line, sizeof line, stdin))
            return 0;
        run_command(line);
    }
}
