#include "tool/support/atomic_file.h"

#include "shared/core/array.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Read by the signal handler. */
static struct {
    int directory_fd;
    char path[PATH_MAX + 32];
} temporary;

static void remove_and_reraise(int signal_number) {
    unlinkat(temporary.directory_fd, temporary.path, 0);
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

/* A signal that is ignored or already handled does not terminate the process, and is left as is. */
static void install_cleanup_handlers(void) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGXFSZ};
    struct sigaction current;
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        if (sigaction(signals[i], nullptr, &current) == 0 && current.sa_handler == SIG_DFL)
            signal(signals[i], remove_and_reraise);
}

bool atomic_file_create(struct atomic_file *file, int directory_fd, const char *path, mode_t mode) {
    *file = (struct atomic_file){.directory_fd = temporary.directory_fd = directory_fd};
    snprintf(file->path, sizeof file->path, "%s", path);
    snprintf(temporary.path, sizeof temporary.path, "%.*s.heaptap-%08x%08x",
             (int)(basename(path) - path), path, arc4random(), arc4random());
    install_cleanup_handlers();
    int fd = openat(directory_fd, temporary.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    file->stream = fd < 0 ? nullptr : fdopen(fd, "w");
    return file->stream != nullptr;
}

bool atomic_file_replace(struct atomic_file *file, const char *path, struct stat *status) {
    char target[PATH_MAX];
    if (!realpath(path, target) || stat(target, status) != 0 ||
        !atomic_file_create(file, AT_FDCWD, target, 0600))
        return false;
    fchmod(fileno(file->stream), status->st_mode & 0777); /* some file systems have no modes */
    return true;
}

bool atomic_file_close(struct atomic_file *file, bool commit) {
    commit = commit && fflush(file->stream) == 0 && !ferror(file->stream) &&
             (!file->durable || fsync(fileno(file->stream)) == 0);
    int saved_errno = errno;
    if (fclose(file->stream) == 0 && commit &&
        renameat(file->directory_fd, temporary.path, file->directory_fd, file->path) == 0)
        return !file->durable || fsync(file->directory_fd) == 0;
    saved_errno = commit ? errno : saved_errno;
    unlinkat(file->directory_fd, temporary.path, 0);
    errno = saved_errno;
    return false;
}
