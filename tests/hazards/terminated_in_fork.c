/* fork has run its handlers and waits for stdio's list, whose holder takes a fatal signal. */
#include "hazard_support.h"

static int flushing;

static ssize_t write_and_raise(void *cookie, const char *bytes, size_t length) {
    (void)cookie, (void)bytes;
    STORE(flushing, 1);
    sleep_ms(100);
    raise(SIGTERM);
    return (ssize_t)length;
}

static void *flush_all(void *stream) {
    fputc('x', stream);
    fflush(NULL);
    return NULL;
}

int main(void) {
    inject_leak();
    print_text("ok\n");
    create_thread(flush_all,
                  fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_and_raise}));
    while (!LOAD(flushing))
        sleep_ms(1);
    if (fork() != 0)
        pause();
    _exit(1);
}
