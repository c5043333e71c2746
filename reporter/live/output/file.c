#include "live/output/file.h"

#include "live/session/session.h"
#include "runtime/base/process_state.h"
#include "runtime/base/raw_syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".htap"

enum { SEQUENTIAL_SUFFIX_LIMIT = 16, MAX_NAME_ATTEMPTS = 1000, MAX_WRITE_BYTES = 1024 * 1024 };

static char initial_directory[PATH_MAX];

void file_save_initial_directory(void) {
    if (RAW_SYSCALL(getcwd, initial_directory, sizeof initial_directory) < 0 ||
        initial_directory[0] != '/')
        memcpy(initial_directory, ".", sizeof ".");
}

static bool append_text(char path[PATH_MAX], const char *text, size_t length) {
    size_t used = strlen(path);
    if (used + length >= PATH_MAX)
        return false;
    memcpy(path + used, text, length);
    path[used + length] = '\0';
    return true;
}

static bool append_pattern(char path[PATH_MAX], const char *pattern,
                           const struct trace_name_fields *fields) {
    for (; *pattern; pattern++) {
        char field[NAME_MAX + 1] = {*pattern};
        if (*pattern == '%' && *++pattern != '%') {
            if (*pattern == 'e' || *pattern == 'h')
                snprintf(field, sizeof field, "%.128s",
                         *pattern == 'e' ? fields->program : fields->hostname);
            else
                snprintf(field, sizeof field, "%" PRIu64,
                         *pattern == 'p' ? fields->pid : fields->start_ns / SECOND_NS);
            for (char *slash = field; (slash = strchr(slash, '/'));)
                *slash = '_';
        }
        if (!append_text(path, field, strlen(field)))
            return false;
    }
    return true;
}

static mode_t get_file_mode(const char *path, int flags) {
    struct stat status = {};
    RAW_SYSCALL(newfstatat, AT_FDCWD, path, &status, flags);
    return status.st_mode;
}

static bool expand_pattern(char path[PATH_MAX], const struct trace_name_fields *fields) {
    const char *pattern = fields->pattern;
    path[0] = '\0';
    if (*pattern != '/' && !(append_text(path, fields->directory, strlen(fields->directory)) &&
                             (strcmp(path, "/") == 0 || append_text(path, "/", 1))))
        return false;
    if (!append_pattern(path, pattern, fields))
        return false;
    if (path[strlen(path) - 1] == '/')
        RAW_SYSCALL(mkdirat, AT_FDCWD, path, 0777);
    else if (!S_ISDIR(get_file_mode(path, 0)))
        return true;
    else if (!append_text(path, "/", 1))
        return false;
    return append_pattern(path, "heaptap.%e.%p" SUFFIX, fields);
}

bool file_insert_infix(char result[PATH_MAX], const char *path, const char *infix) {
    size_t stem_length = strlen(path);
    if (stem_length >= strlen(SUFFIX) && strcmp(path + stem_length - strlen(SUFFIX), SUFFIX) == 0)
        stem_length -= strlen(SUFFIX);
    result[0] = '\0';
    return append_text(result, path, stem_length) && append_text(result, infix, strlen(infix)) &&
           append_text(result, SUFFIX, strlen(SUFFIX));
}

long file_create(const char *path) {
    return RAW_SYSCALL(openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC,
                       0600);
}

/* Opened for reading too, a pipe needs no reader yet and raises no SIGPIPE. The lock keeps a second
 * process from mixing its trace in. */
static long open_pipe_or_device(const char *path) {
    mode_t mode = get_file_mode(path, AT_SYMLINK_NOFOLLOW);
    if (!S_ISFIFO(mode) && !S_ISCHR(mode))
        return -EEXIST;
    long descriptor = RAW_SYSCALL(openat, AT_FDCWD, path,
                                  O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    if (descriptor < 0 || S_ISCHR(mode) || RAW_SYSCALL(flock, descriptor, LOCK_EX | LOCK_NB) == 0)
        return descriptor;
    RAW_SYSCALL(close, descriptor);
    return -EEXIST;
}

long file_create_named_trace(char path[PATH_MAX], const struct trace_name_fields *fields) {
    char requested_path[PATH_MAX];
    bool fits = expand_pattern(requested_path, fields);
    memcpy(path, requested_path, PATH_MAX);
    long result = fits ? file_create(path) : -ENAMETOOLONG;
    if (result == -EEXIST)
        result = open_pipe_or_device(path);
    /* Thousands of processes may share one name, so later attempts start from the pid. */
    for (unsigned attempt = 1; result == -EEXIST && attempt < MAX_NAME_ATTEMPTS; attempt++) {
        char number[16];
        snprintf(number, sizeof number, ".%u",
                 attempt < SEQUENTIAL_SUFFIX_LIMIT
                     ? attempt
                     : fields->pid + attempt - SEQUENTIAL_SUFFIX_LIMIT);
        result =
            file_insert_infix(path, requested_path, number) ? file_create(path) : -ENAMETOOLONG;
    }
    return result;
}

long file_create_trace(char path[PATH_MAX]) {
    return file_create_named_trace(
        path, &(struct trace_name_fields){session.setup.settings->output, initial_directory,
                                          session.setup.program, identity.hostname, identity.pid,
                                          identity.start_ns});
}

static bool is_access_denied(int directory_fd, const char *path, int mode, int flags) {
    long result = flags ? RAW_SYSCALL(faccessat2, directory_fd, path, mode, flags)
                        : RAW_SYSCALL(faccessat, directory_fd, path, mode);
    return result == -EACCES || result == -EROFS || result == -ENOENT || result == -ENOTDIR;
}

bool file_is_output_unwritable(int directory_fd, const char *pattern, int access_flags) {
    size_t length = strlen(pattern);
    if (length == 0 || length >= PATH_MAX)
        return false;
    struct stat status = {};
    if (RAW_SYSCALL(newfstatat, directory_fd, pattern, &status, 0) == -EPERM)
        return false;
    if (S_ISDIR(status.st_mode) || S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode))
        return is_access_denied(directory_fd, pattern, W_OK, access_flags);
    /* The last component is the file, or the directory, that would be created. */
    while (length > 0 && pattern[length - 1] == '/')
        length--;
    while (length > 0 && pattern[length - 1] != '/')
        length--;
    char parent[length + sizeof "."];
    memcpy(mempcpy(parent, pattern, length), ".", sizeof ".");
    return !strchr(parent, '%') && is_access_denied(directory_fd, parent, W_OK, access_flags);
}

bool file_is_fork_output_unwritable(void) {
    const char *pattern = session.setup.settings->output;
    if (!*pattern || *pattern == '/')
        return file_is_output_unwritable(AT_FDCWD, pattern, AT_EACCESS);
    char path[strlen(initial_directory) + strlen(pattern) + sizeof "/"];
    stpcpy(stpcpy(stpcpy(path, initial_directory), "/"), pattern);
    return !strchr(initial_directory, '%') && file_is_output_unwritable(AT_FDCWD, path, AT_EACCESS);
}

bool file_format_removed_path(char path[PATH_MAX], uint32_t tree_hash) {
    char trace_path[PATH_MAX], infix[32];
    snprintf(infix, sizeof infix, ".removed-%08" PRIx32, tree_hash);
    return expand_pattern(trace_path, &(struct trace_name_fields){session.setup.settings->output,
                                                                  initial_directory, "tree",
                                                                  identity.hostname}) &&
           file_insert_infix(path, trace_path, infix);
}

uint64_t file_get_size_limit(void) {
    uint64_t limits[2] = {UINT64_MAX};
    RAW_SYSCALL(prlimit64, 0, RLIMIT_FSIZE, nullptr, limits);
    return limits[0];
}

/* The kernel does not apply RLIMIT_FSIZE to these. */
static bool is_pipe_or_device(int descriptor) {
    struct stat status = {};
    RAW_SYSCALL(fstat, descriptor, &status);
    return S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode);
}

long file_write(int descriptor, enum file_write_mode mode, const void *bytes, size_t length,
                uint64_t offset, size_t *written) {
    uint64_t limit = length ? file_get_size_limit() : 0;
    if (offset + length > limit && is_pipe_or_device(descriptor))
        limit = UINT64_MAX;
    for (*written = 0; *written < length;) {
        if (offset + *written >= limit)
            return -EFBIG;
        size_t count = length - *written < MAX_WRITE_BYTES ? length - *written : MAX_WRITE_BYTES;
        heartbeat++;
        long result = raw_syscall_invoke(mode == FILE_APPEND ? SYS_write : SYS_pwrite64, descriptor,
                                         (long)bytes + (long)*written, (long)count,
                                         (long)(offset + *written), 0, 0);
        heartbeat++;
        if (result <= 0)
            return result ? result : -ENOSPC;
        *written += (size_t)result;
    }
    return 0;
}
