/* Usage: sudden_death HOW STEP_COUNT [child]. Runs a seeded workload on three threads, one after
 * the other, with spans, a task, marks and mappings, and ends as HOW says, with no delay after its
 * last step. With "child", a forked child does all of that while the parent waits. */
#include "raw_syscall.h"

#include "heaptap.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SLOT_COUNT = 4096, MAPPED_PAGES = 64 };
#define PAGE_SIZE ((size_t)getpagesize())

static void *slots[SLOT_COUNT];
static unsigned seed = 1;
static long step_count;

[[gnu::noipa]] static void allocate_small(void **slot) {
    *slot = malloc(16 + rand_r(&seed) % 200);
}

[[gnu::noipa]] static void allocate_large(void **slot) {
    *slot = malloc(1000 + rand_r(&seed) % 9000);
}

[[gnu::noipa]] static char *map_region(void) {
    char *region = mmap(NULL, MAPPED_PAGES * PAGE_SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return region == MAP_FAILED ? NULL : region;
}

[[gnu::noipa]] static void *run_workload(void *unused) {
    for (long step = 0; step < step_count; step++) {
        void **slot = &slots[rand_r(&seed) % SLOT_COUNT];
        free(*slot);
        (step % 7 == 0 ? allocate_large : allocate_small)(slot);
    }
    return unused;
}

int main(int argument_count, char **arguments) {
    if (argument_count < 3)
        return 2;
    const char *how = arguments[1];
    step_count = strtol(arguments[2], NULL, 10);
    if (argument_count > 3 && fork() != 0)
        return wait(NULL) < 0;

    char *region = map_region();
    pthread_t thread;
    pthread_create(&thread, NULL, run_workload, NULL);
    pthread_join(thread, NULL);
    heaptap_mark("joined");
    heaptap_task_resume(heaptap_task_create("job", 0));
    heaptap_span_begin("outer");
    run_workload(NULL);
    heaptap_span_begin("inner");
    pthread_create(&thread, NULL, run_workload, NULL);
    pthread_join(thread, NULL);
    allocate_large(&slots[0]);
    heaptap_span_end();
    munmap(region + PAGE_SIZE, PAGE_SIZE);
    allocate_small(&slots[1]);

    if (strcmp(how, "exit_group") == 0)
        MAKE_RAW_SYSCALL(SYS_exit_group, 7);
    if (strcmp(how, "abort") == 0)
        abort();
    if (strcmp(how, "fault") == 0)
        region[PAGE_SIZE] = 1;
    if (strcmp(how, "exit") != 0)
        kill(getpid(), strcmp(how, "term") == 0 ? SIGTERM : SIGKILL);
    _exit(0);
}
