#include "tool/control/response_file.h"

#include "shared/encoding/format.h"
#include "tool/support/atomic_file.h"
#include "tool/support/escape.h"
#include "tool/support/paths.h"
#include "tool/support/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Copies the trace in `source_fd` to `directory`, or to the working directory if that is NULL, and
 * returns its absolute path. Since `suggested_path` is untrusted, only its base name is used, and
 * no file is replaced. */
static char *save_copy(int source_fd, const char *suggested_path, const char *directory,
                       struct error *error) {
    const char *name = basename(suggested_path);
    if (!path_has_trace_suffix(name) || *name == '.' || *name == '-')
        name = "heaptap.snapshot.htap";
    char *preferred =
        directory ? string_format("%s/%s", directory, name) : path_make_absolute(name);

    struct atomic_file file;
    struct stat status;
    bool created = fstat(source_fd, &status) == 0 &&
                   atomic_file_create(&file, AT_FDCWD, directory ? preferred : name, 0600);
    bool copied =
        created && remote_copy_range(source_fd, 0, (uint64_t)status.st_size, fileno(file.stream));
    int saved_errno = errno;
    /* Chosen after the copy, so that a concurrent snapshot is unlikely to pick it too. */
    char *path = path_make_unique(preferred);
    memory_free(preferred);
    snprintf(file.path, sizeof file.path, "%s", directory ? path : basename(path));
    if (created && atomic_file_close(&file, copied))
        return path;
    error_set(error, "cannot save the snapshot as %s: %s; run this in a writable directory", path,
              strerror(copied ? errno : saved_errno));
    memory_free(path);
    return nullptr;
}

/* Returns the path in `response` if it names the same file in our root and `directory` is NULL,
 * else that of a copy. */
static char *locate_or_copy_file(const struct remote_response *response, const char *directory,
                                 struct error *error) {
    int path_fd = path_open_in_root(response->root_fd, response->path, O_PATH | O_NOFOLLOW);
    struct stat remote, local;
    bool exists_remotely = path_fd >= 0 && fstat(path_fd, &remote) == 0 && S_ISREG(remote.st_mode);
    bool exists_locally = lstat(response->path, &local) == 0 && S_ISREG(local.st_mode);
    char *path = nullptr;
    if (!directory && exists_locally &&
        (!exists_remotely || (local.st_dev == remote.st_dev && local.st_ino == remote.st_ino))) {
        path = string_format("%s", response->path);
    } else {
        char name[32];
        snprintf(name, sizeof name, "/proc/self/fd/%d", path_fd);
        int source_fd = exists_remotely ? open(name, O_RDONLY | O_CLOEXEC)
                        : exists_locally
                            ? open(response->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                            : -1;
        if (source_fd < 0) {
            error_set(error, "cannot read the snapshot %s that the process reported",
                      response->path);
        } else {
            if ((path = save_copy(source_fd, response->path, directory, error)) && !directory)
                print_notice("copied from %s in the process's mount namespace or chroot",
                             response->path);
            close(source_fd);
        }
    }
    if (path_fd >= 0)
        close(path_fd);
    return path;
}

/* Returns 0 if the file does not exist. */
static mode_t read_file_mode(int path_fd) {
    struct stat status;
    return fstat(path_fd, &status) == 0 ? status.st_mode : 0;
}

/* --output need not end in .htap. */
static bool is_trace_file(const struct remote_response *response) {
    char name[32], magic[TRACE_MAGIC_BYTES] = "";
    int path_fd = path_open_in_root(response->root_fd, response->path, O_PATH | O_NOFOLLOW);
    if (path_fd < 0)
        return false;
    snprintf(name, sizeof name, "/proc/self/fd/%d", path_fd);
    int descriptor = S_ISREG(read_file_mode(path_fd)) ? open(name, O_RDONLY | O_CLOEXEC) : -1;
    bool is_trace = descriptor >= 0 && read(descriptor, magic, sizeof magic) > 0 &&
                    memcmp(magic, TRACE_MAGIC, sizeof magic) == 0;
    if (descriptor >= 0)
        close(descriptor);
    close(path_fd);
    return is_trace;
}

bool response_file_is_stream(const struct remote_response *response) {
    int path_fd = path_open_in_root(response->root_fd, response->path, O_PATH);
    if (path_fd < 0)
        return false;
    mode_t mode = read_file_mode(path_fd);
    close(path_fd);
    return S_ISFIFO(mode) || S_ISCHR(mode);
}

char *response_file_locate(const struct remote_response *response, const char *directory,
                           struct error *error) {
    char *printable = escape_to_printable(response->path);
    bool is_printable = strcmp(printable, response->path) == 0;
    memory_free(printable);
    if (response->trace_fd >= 0)
        return save_copy(response->trace_fd, is_printable ? response->path : "", directory, error);
    if (*response->path == '/' &&
        (path_has_trace_suffix(response->path) || is_trace_file(response)))
        return locate_or_copy_file(response, directory, error);
    error_set(error, "invalid snapshot path '%s' in the control response", response->path);
    return nullptr;
}

/* Whether /proc/`pid`/`name` exists, and is another file than /proc/self/`name`. */
static bool differs_from_self(pid_t pid, const char *name) {
    char remote_path[64], local_path[64];
    snprintf(remote_path, sizeof remote_path, "/proc/%d/%s", pid, name);
    snprintf(local_path, sizeof local_path, "/proc/self/%s", name);
    struct stat remote, local;
    return stat(remote_path, &remote) == 0 && stat(local_path, &local) == 0 &&
           (remote.st_dev != local.st_dev || remote.st_ino != local.st_ino);
}

bool response_file_is_from_container(pid_t pid) {
    return differs_from_self(pid, "ns/mnt") || differs_from_self(pid, "root");
}

void response_file_print_path(const char *path) {
    if (isatty(STDOUT_FILENO))
        escape_print(stdout, path);
    else
        fputs(path, stdout);
    putchar('\n');
    fflush(stdout);
}
