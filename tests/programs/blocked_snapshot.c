/* flags: -rdynamic */
/* blocked_snapshot BLOCK_COUNT: takes snapshot 2 of as many live blocks, and blocks the reporter
 * thread in the middle of encoding them. Meanwhile it replaces each block with two, and forks. The
 * reporter continues only afterwards, so a malloc or fork that waits for it times out, and loses
 * events. */
#include "heaptap.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FULL_CHUNK_BYTES = 100000 };
static _Atomic enum { UNARMED, ARMED, BLOCKED } state;
static volatile sig_atomic_t child_signal_count;

/* The library calls this to append each full chunk of live blocks to the snapshot. */
void *memcpy(void *target, const void *source, size_t length) {
    if (length >= FULL_CHUNK_BYTES && state == ARMED)
        for (state = BLOCKED; state == BLOCKED;)
            sched_yield();
    return memmove(target, source, length);
}

static void count_child_signal(int) {
    child_signal_count++;
}

static void *take_snapshot(void *) {
    heaptap_snapshot();
    return NULL;
}

[[gnu::noipa]] static void allocate_before(void **blocks, size_t count) {
    for (size_t i = 0; i < count; i++)
        blocks[i] = malloc(8);
}

[[gnu::noipa]] static void allocate_during(void **blocks, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free(blocks[i]);
        blocks[i] = malloc(9);
        blocks[i] = malloc(9);
    }
}

int main(int argument_count, char **arguments) {
    size_t count = argument_count == 2 ? strtoul(arguments[1], NULL, 10) : 0;
    if (count == 0)
        return 2;
    void **blocks = mmap(NULL, count * sizeof *blocks, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGCHLD, count_child_signal);
    allocate_before(blocks, count);
    take_snapshot(NULL);
    state = ARMED;
    pthread_t thread;
    pthread_create(&thread, NULL, take_snapshot, NULL);
    while (state != BLOCKED)
        usleep(1000);
    if (wait(NULL) != -1 || errno != ECHILD || child_signal_count > 0)
        return 3;
    allocate_during(blocks, count);
    pid_t child = fork();
    if (child == 0) {
        allocate_before(blocks, 1);
        exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    state = UNARMED;
    pthread_join(thread, NULL);
    return status != 0 || child_signal_count != 1;
}
