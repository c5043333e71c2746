/* fork takes the lock of stdio's list after its handlers have run, and a thread that flushes all
 * streams holds that lock while it allocates. A tracer whose handler holds what a hook needs must
 * not deadlock. */
#include "hazard_support.h"

static int flushing;

static NOINLINE void allocate_at_new_call_site(void) {
    allocate_and_free(3000);
}

static ssize_t write_with_delay(void *cookie, const char *bytes, size_t length) {
    (void)cookie, (void)bytes;
    STORE(flushing, 1);
    sleep_ms(50);
    allocate_at_new_call_site();
    return (ssize_t)length;
}

static void *flush_all(void *stream) {
    fputc('x', stream);
    fflush(NULL);
    return NULL;
}

int main(void) {
    pthread_t t = create_thread(
        flush_all, fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_with_delay}));
    while (!LOAD(flushing))
        sleep_ms(1);
    pid_t pid = fork();
    if (pid == 0)
        _exit(0);
    CHECK(wait_for_child(pid) == 0);
    join_thread(t);
    inject_leak();
    print_text("ok\n");
    return 0;
}
