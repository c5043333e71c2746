/* Reads num_threads from /proc/self/stat after a fork, as Python does to decide on a warning. The
 * count must not include a tracer's threads, and the rest of the line must be intact. */
#include "hazard_support.h"
#include <sys/prctl.h>

static void check_thread_count(int expected) {
    char line[1024] = "", start[64];
    FILE *file = fopen("/proc/self/stat", "r");
    CHECK(file && fread(line, 1, sizeof line - 1, file) > 0 && fclose(file) == 0);
    int length = snprintf(start, sizeof start, "%d (a) 1 b) ", getpid());
    CHECK(strncmp(line, start, length) == 0 && line[strlen(line) - 1] == '\n');
    char *field = line + length, text[32];
    for (int i = 3; i < 20; i++)
        CHECK((field = strchr(field, ' ')) && *++field != ' ');
    CHECK(strncmp(field, text, snprintf(text, sizeof text, "%d 0 ", expected)) == 0);
}

static void *wait_forever(void *unused) {
    pause();
    return unused;
}

int main(void) {
    CHECK(prctl(PR_SET_NAME, "a) 1 b") == 0);
    inject_leak();
    pid_t pid = fork();
    check_thread_count(1);
    if (pid == 0)
        _exit(0);
    CHECK(wait_for_child(pid) == 0);
    for (int count = 2; count <= 11; count++) {
        create_thread(wait_forever, NULL);
        check_thread_count(count);
    }
    print_text("ok\n");
    return 0;
}
