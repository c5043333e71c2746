/* Counts its threads as Chromium's sandbox does, by the link count of /proc/self/task, which must
 * not include a tracer's threads: also in a new pid namespace, where /proc has other numbers. */
#include "hazard_support.h"

int __fxstatat64(int version, int fd, const char *path, struct stat64 *status, int flags);
/* The former _STAT_VER. */
#ifdef __aarch64__
enum { STAT_VERSION = 0 };
#else
enum { STAT_VERSION = 1 };
#endif

static int proc_fd;

static void check_thread_count(nlink_t expected) {
    struct stat status;
    struct stat64 status64;
    CHECK(fstatat(proc_fd, "self/task/", &status, 0) == 0 && status.st_nlink == 2 + expected);
    CHECK(stat("/proc/self/task", &status) == 0 && status.st_nlink == 2 + expected);
    CHECK(fstatat64(proc_fd, "self/task", &status64, 0) == 0 && status64.st_nlink == 2 + expected);
    CHECK(__fxstatat64(STAT_VERSION, proc_fd, "self/task/", &status64, 0) == 0);
    CHECK(status64.st_nlink == 2 + expected);
}

static void *run_thread(void *unused) {
    char path[64];
    struct stat status;
    check_thread_count(2);
    snprintf(path, sizeof path, "/proc/%d/task", getpid());
    CHECK(stat(path, &status) == 0 && status.st_nlink == 4);
    return unused;
}

int main(void) {
    proc_fd = open("/proc", O_RDONLY | O_DIRECTORY);
    inject_leak();
    check_thread_count(1);
    pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0);
    if (pid == 0) {
        allocate_and_free(300);
        check_thread_count(1);
        _exit(0);
    }
    skip_unless(pid > 0, "needs user namespaces");
    CHECK(wait_for_child(pid) == 0);
    join_thread(create_thread(run_thread, NULL));
    print_text("ok\n");
    return 0;
}
