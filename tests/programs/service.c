/* Models of a service.
 *
 *     service workers   holds 1 MiB; runs 20 workers that each exit holding 1 MiB more; then starts
 *                       a worker and that one's child, with 2 MiB more each. Lists their pids in
 *                       "workers", and creates "ready". Only the last of the three keeps
 * allocating. service series    takes snapshots 1 to 8 of the trace "series/s.htap". Before each,
 * leak_entry adds 1 MiB. run_batch holds 60 MiB during snapshots 3 to 5. Freed blocks that come
 * between the snapshots fill a stream.
 */
/* flags: -O0 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20 };

void *volatile last_block;

static void load_configuration(void) {
    last_block = malloc(MIB);
}

static void open_session(size_t bytes) {
    last_block = malloc(bytes);
}

static void leak_entry(void) {
    last_block = malloc(MIB);
}

static void *run_batch(void) {
    return malloc(60 * MIB);
}

static void run_workers(void) {
    load_configuration();
    for (int i = 0; i < 20; i++) {
        if (fork() == 0) {
            open_session(MIB);
            exit(0);
        }
        wait(NULL);
    }
    int descriptor = open("workers", O_WRONLY | O_CREAT | O_APPEND, 0644);
    for (int depth = 0; depth < 2; depth++) {
        if (fork() != 0)
            for (;;)
                pause();
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        open_session(2 * MIB);
        char line[16];
        if (write(descriptor, line, (size_t)snprintf(line, sizeof line, "%d\n", getpid())) < 0)
            exit(1);
    }
    close(open("ready", O_WRONLY | O_CREAT, 0644));
    for (;; usleep(10000))
        free(malloc(1000));
}

static void run_series(void) {
    void *batch = NULL;
    for (int number = 1; number <= 8; number++) {
        leak_entry();
        if (number == 3)
            batch = run_batch();
        if (number == 6)
            free(batch);
        for (int i = 0; i < 20000; i++)
            free(malloc(1 + (size_t)random() % 1000));
        usleep(30000);
        raise(SIGRTMIN + 10);
        char path[48];
        snprintf(path, sizeof path, "series/s.snapshot-%d.htap", number);
        for (int attempt = 0; access(path, F_OK) != 0; attempt++)
            if (attempt == 3000 || usleep(10000) != 0)
                exit(1);
    }
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "series") == 0)
        run_series();
    else
        run_workers();
    return 0;
}
