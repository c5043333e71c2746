#include "tool/support/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

static char directory[] = "/tmp/heaptap-atomic-file-XXXXXX";

/* Starts replacing the file "target", which contains "old" and has mode 0640, with "new". */
static void begin_replacement(struct atomic_file *file, const char *path) {
    assert_true(atomic_file_create(file, AT_FDCWD, "target", 0600));
    fputs("old", file->stream);
    assert_true(atomic_file_close(file, true));
    assert_int_equal(chmod("target", 0640), 0);
    assert_true(atomic_file_replace(file, path, &(struct stat){}));
    fputs("new", file->stream);
    fflush(file->stream);
}

static void assert_target_contains(const char *expected) {
    char contents[8] = "";
    int fd = open("target", O_RDONLY);
    assert_true(fd >= 0 && read(fd, contents, sizeof contents - 1) > 0);
    close(fd);
    assert_string_equal(contents, expected);
}

static void assert_no_temporary_file(void) {
    assert_int_equal(glob(".heaptap*", 0, nullptr, &(glob_t){}), GLOB_NOMATCH);
}

static void commit_replaces_link_target_and_keeps_mode(void **) {
    struct atomic_file file;
    assert_int_equal(symlink("target", "link"), 0);
    begin_replacement(&file, "link");
    assert_target_contains("old");
    assert_true(atomic_file_close(&file, true));
    assert_target_contains("new");
    struct stat status;
    assert_true(lstat("link", &status) == 0 && S_ISLNK(status.st_mode));
    assert_true(stat("target", &status) == 0 && (status.st_mode & 0777) == 0640);
    assert_no_temporary_file();
}

static void discard_keeps_old_contents_and_errno(void **) {
    struct atomic_file file;
    begin_replacement(&file, "target");
    errno = EDOM;
    assert_false(atomic_file_close(&file, false));
    assert_int_equal(errno, EDOM);
    assert_target_contains("old");
    assert_no_temporary_file();
}

static void fatal_signal_removes_temporary_file(void **) {
    pid_t child = fork();
    if (child == 0) {
        signal(SIGTERM, SIG_DFL);
        begin_replacement(&(struct atomic_file){}, "target");
        _exit(raise(SIGTERM));
    }
    int status;
    assert_true(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGTERM);
    assert_target_contains("old");
    assert_no_temporary_file();
}

static int enter_directory(void **) {
    return !mkdtemp(directory) || chdir(directory) != 0;
}

static int remove_directory(void **) {
    unlink("link");
    unlink("target");
    return rmdir(directory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commit_replaces_link_target_and_keeps_mode),
        cmocka_unit_test(discard_keeps_old_contents_and_errno),
        cmocka_unit_test(fatal_signal_removes_temporary_file),
    };
    return cmocka_run_group_tests(tests, enter_directory, remove_directory);
}
