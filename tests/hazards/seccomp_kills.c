/* Installs a filter that kills on anything outside a short list. The filter must reach every
 * thread of the process, and the trace must still be written. */
#include "sandbox_support.h"

int main(void) {
    /* Live mode rewrites its file in place; a stream needs only write. */
    unsigned pwrite_action = getenv("HEAPTAP_MODE") || getenv("HEAPTAP_FILTER")
                                 ? SECCOMP_RET_ALLOW
                                 : SECCOMP_RET_KILL_PROCESS;
    struct sock_filter first[] = {LOAD_NUMBER, KILL_ON(socket), OTHERWISE(SECCOMP_RET_ALLOW)};
    struct sock_filter rules[] = {LOAD_NUMBER,
                                  ALLOW(write),
                                  ALLOW(brk),
                                  ALLOW(mmap),
                                  ALLOW(munmap),
                                  ALLOW(futex),
                                  ALLOW(rt_sigprocmask),
                                  ALLOW(clock_gettime),
                                  ALLOW(clock_nanosleep),
                                  ALLOW(getpid),
                                  ALLOW(gettid),
                                  ALLOW(exit_group),
                                  ON(pwrite64, pwrite_action),
                                  OTHERWISE(SECCOMP_RET_KILL_PROCESS)};
    allocate_and_free(300);
    install_filter(first, COUNT_OF(first));
    CHECK(do_threads_share_status("Seccomp_filters"));
    install_filter(rules, COUNT_OF(rules));
    allocate_and_free(3000);
    sleep_ms(200);
    inject_leak();
    print_text("ok\n");
    return 0;
}
