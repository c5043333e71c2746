#include "tool/input/stale_marker.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct stale_marker {
    char path[PATH_MAX];
    char identity[80]; /* the first line; the second is the newer name */
};

/* Returns false if `path` does not exist; `marker->path` is set regardless. */
static bool describe_marker(const char *path, struct stale_marker *marker) {
    int end = (int)strlen(path);
    while (end > 1 && path[end - 1] == '/')
        end--;
    const char *slash = memrchr(path, '/', (size_t)end);
    int start = slash ? (int)(slash + 1 - path) : 0;
    snprintf(marker->path, sizeof marker->path, "%.*s.%.*s.stale", start, path, end - start,
             path + start);
    struct stat status;
    if (stat(path, &status) != 0)
        return false;
    snprintf(marker->identity, sizeof marker->identity, "%ju %jd.%09ld\n", (uintmax_t)status.st_ino,
             (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    return true;
}

void stale_marker_remove(const char *path) {
    struct stale_marker marker;
    describe_marker(path, &marker);
    unlink(marker.path);
}

void stale_marker_write(const char *path, const char *newer_path) {
    struct stale_marker marker;
    if (!describe_marker(path, &marker))
        return;
    unlink(marker.path);
    int fd = open(marker.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return;
    dprintf(fd, "%s%s", marker.identity, basename(newer_path));
    close(fd);
}

bool stale_marker_read(const char *path, char newer_name[NAME_MAX + 1]) {
    struct stale_marker marker;
    int fd =
        describe_marker(path, &marker) ? open(marker.path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    char text[sizeof marker.identity + NAME_MAX] = "";
    size_t identity_length = strlen(marker.identity);
    bool is_stale =
        read(fd, text, sizeof text - 1) > 0 && strncmp(text, marker.identity, identity_length) == 0;
    close(fd);
    snprintf(newer_name, NAME_MAX + 1, "%.*s", NAME_MAX, text + identity_length);
    return is_stale;
}
