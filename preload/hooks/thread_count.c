/* Subtracts heaptap's threads from the counts in /proc, for programs that require that they are
 * single-threaded: Chromium's sandbox reads the link count of /proc/self/task, and Python's fork
 * reads num_threads in /proc/self/stat. */
#include "live/thread/reporter_thread.h"
#include "preload/lifecycle/fork.h"
#include "preload/lifecycle/tracer.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/elf/real_functions.h"
#include "runtime/threads/helper_thread.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

enum {
    DOT_LINK_COUNT = 2,              /* a task directory has these, and one for each thread */
    FIELDS_BEFORE_THREAD_COUNT = 17, /* after the command name, in /proc/self/stat */
    ATTEMPT_LIMIT = 4,
};

/* Returns the number of the program's threads, at most `total_count`. The task directory `path` is
 * read again, at a time when no helper thread is starting or ending. */
static unsigned long count_application_threads(int fd, const char *path,
                                               unsigned long total_count) {
    fork_detect_child();
    if (RAW_SYSCALL(getpid) != tracer.pid) /* untraced, or a child of vfork */
        return total_count;
    struct stat status = {.st_nlink = DOT_LINK_COUNT + total_count};
    uint64_t snapshot = 0;
    for (int attempt = 0; attempt < ATTEMPT_LIMIT; attempt++) {
        snapshot = helper_threads_begin_count();
        RAW_SYSCALL(newfstatat, fd, path, &status, 0);
        helper_threads_wait_until_counted();
        if (snapshot == helper_threads_begin_count())
            break;
    }
    unsigned other_count =
        DOT_LINK_COUNT + reporter_thread_is_running() + helper_threads_end_count(snapshot);
    unsigned long count = status.st_nlink > other_count ? status.st_nlink - other_count : 1;
    return count < total_count ? count : total_count;
}

/* Whether `path` ends in "self/task" or "PID/task". A sandbox has only a descriptor of /proc. */
static bool is_own_task_directory(const char *path) {
    const char *end = path + strlen(path);
    while (end > path && end[-1] == '/')
        end--;
    if (end - path <= (long)strlen("/task") || memcmp(end - 5, "/task", 5) != 0)
        return false;
    end -= strlen("/task");
    const char *slash = memrchr(path, '/', (size_t)(end - path)), *name = slash ? slash + 1 : path;
    if (strncmp(name, "self/", strlen("self/")) == 0)
        return true;
    unsigned long pid = 0;
    for (; name < end && *name >= '0' && *name <= '9'; name++)
        pid = pid * 10 + (unsigned long)(*name - '0');
    return name == end && pid == (unsigned long)tracer.pid;
}

[[gnu::cold, gnu::noinline]] static void correct_link_count(int fd, const char *path,
                                                            nlink_t *link_count) {
    /* Hides the nonnull attribute: with AT_EMPTY_PATH, Linux 6.11 accepts NULL. */
    __asm__("" : "+r"(path));
    if (path && is_own_task_directory(path))
        *link_count =
            DOT_LINK_COUNT + count_application_threads(fd, path, *link_count - DOT_LINK_COUNT);
}

/* Only a directory of procfs is likely to have this mode and no size. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define STAT_HOOK(name, directory_fd, parameters, arguments)                              \
    EXPORT int name parameters {                                                          \
        int result = REAL(name) arguments;                                                \
        if (result == 0 && status->st_mode == (S_IFDIR | 0555) && status->st_size == 0 && \
            status->st_nlink > DOT_LINK_COUNT + 1)                                        \
            correct_link_count(directory_fd, path, &status->st_nlink);                    \
        return result;                                                                    \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* Programs linked against a glibc before 2.33 call the functions with a `version`. */
#define STAT_HOOKS(suffix)                                                                     \
    STAT_HOOK(stat##suffix, AT_FDCWD, (const char *path, struct stat##suffix *status),         \
              (path, status))                                                                  \
    STAT_HOOK(fstatat##suffix, fd,                                                             \
              (int fd, const char *path, struct stat##suffix *status, int flags),              \
              (fd, path, status, flags))                                                       \
    STAT_HOOK(__xstat##suffix, AT_FDCWD,                                                       \
              (int version, const char *path, struct stat##suffix *status),                    \
              (version, path, status))                                                         \
    STAT_HOOK(__fxstatat##suffix, fd,                                                          \
              (int version, int fd, const char *path, struct stat##suffix *status, int flags), \
              (version, fd, path, status, flags))

STAT_HOOKS()
STAT_HOOKS(64)

/* Rewrites num_threads in the stream's buffer. If it gets shorter, the text before it moves up. */
static void correct_buffered_count(FILE *file) {
    char *start = file->_IO_read_ptr, *end = file->_IO_read_end;
    char *field = memrchr(start, ')', (size_t)(end - start));
    for (int i = 0; field && i <= FIELDS_BEFORE_THREAD_COUNT; i++)
        field = memchr(field + 1, ' ', (size_t)(end - field - 1));
    if (!field++)
        return;
    char *digit = field;
    unsigned long count = 0;
    for (; digit < end && *digit != ' '; digit++)
        count = count * 10 + (unsigned long)(*digit - '0');
    count = count_application_threads(AT_FDCWD, "/proc/self/task", count);
    for (; count > 0 && digit > field; count /= 10)
        *--digit = (char)('0' + count % 10);
    file->_IO_read_ptr = memmove(start + (digit - field), start, (size_t)(field - start));
}

/* Fills the buffer of `file` at once, which holds the whole line. */
[[gnu::cold, gnu::noinline]] static FILE *correct_stat_file(FILE *file) {
    int saved_errno = errno;
    if (file && ungetc(getc(file), file) != EOF)
        correct_buffered_count(file);
    errno = saved_errno;
    return file;
}

#define FOPEN_HOOK(name)                                                                      \
    EXPORT FILE *name(const char *path, const char *mode) {                                   \
        if (path && path[0] == '/' && path[1] == 'p' && strcmp(path, "/proc/self/stat") == 0) \
            return correct_stat_file(REAL(name)(path, mode));                                 \
        TAIL_CALL REAL(name)(path, mode);                                                     \
    }

FOPEN_HOOK(fopen)
FOPEN_HOOK(fopen64)
