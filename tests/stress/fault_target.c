/* Usage: fault_target plain|fork|api. Exercises heaptap, tolerates every failure of its API, and
 * prints only what does not depend on it. */
/* flags: -rdynamic */
#include <heaptap.h>

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile retained_block;

/* Hides the system's debug files from the symbolizer: reading them would be most of each run. */
int open(const char *path, int flags, ...) {
    errno = ENOENT;
    return strstr(path, "/usr/lib/debug") ? -1 : openat(AT_FDCWD, path, flags, 0600);
}

__attribute__((noinline)) static void *allocate_blocks(void *argument) {
    for (size_t size = 16; size < 1 << 20; size *= 4) {
        retained_block = malloc(size);
        free(realloc(calloc(1, size), 2 * size));
    }
    munmap(mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
    return argument;
}

static void run_thread_and_plugin(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, allocate_blocks, NULL);
    pthread_join(thread, NULL);
    dlclose(dlopen("libm.so.6", RTLD_NOW));
    prctl(PR_SET_NAME, "renamed");
    heaptap_snapshot();
    /* Makes heaptap open all modules, under the loader's lock. */
    printf("setuid %d\n", setuid(getuid()));
    dlclose(dlopen("libm.so.6", RTLD_NOW));
}

static void run_child(void) {
    heaptap_snapshot();
    pid_t child = fork();
    allocate_blocks(NULL);
    if (child == 0)
        exit(3);
    int status = 0;
    waitpid(child, &status, 0);
    printf("child status %#x\n", status);
}

static void ignore_event(const struct heaptap_event *event, void *context) {
    (void)event, (void)context;
}

static void use_api(void) {
    static char pool[64];
    static FILE *null_stream; /* the reporter uses it until exit */
    null_stream = fopen("/dev/null", "w");
    heaptap_reporter *callback = heaptap_reporter_new(ignore_event, NULL);
    heaptap_reporter *printer = heaptap_reporter_print(null_stream);
    heaptap_reporter *delayed = heaptap_reporter_delayed(callback);
    heaptap_reporter_set(heaptap_reporter_tee(printer, delayed));
    heaptap_capture *capture = heaptap_capture_begin("--size 16..");
    heaptap_task task = heaptap_task_create("task", heaptap_task_current());
    for (int round = 0; round < 2; round++) {
        heaptap_span_begin("span");
        heaptap_track_alloc(pool, sizeof pool);
        retained_block = malloc(100);
        heaptap_track_free(pool);
        heaptap_span_end();
        heaptap_mark("mark");
        heaptap_reporter_release(delayed);
    }
    heaptap_task_finish(task);
    heaptap_capture_totals(capture);
    heaptap_capture_save(capture, "capture.htap");
    heaptap_capture_free(capture);
    heaptap_reporter_flush();
}

int main(int argument_count, char **arguments) {
    if (argument_count != 2)
        return 2;
    if (strcmp(arguments[1], "api") == 0) {
        use_api();
    } else {
        allocate_blocks(NULL);
        (strcmp(arguments[1], "fork") == 0 ? run_child : run_thread_and_plugin)();
    }
    puts("done");
    return 7;
}
