/* Writes a file under a temporary name and renames it when it is complete, so that readers never
 * see partial contents. The temporary file is removed on failure, and on SIGINT, SIGTERM, SIGHUP or
 * SIGXFSZ. Only one may be open at a time. Functions that return false set errno. */
#pragma once
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

struct atomic_file {
    FILE *stream;
    int directory_fd;    /* the base of a relative `path`, or AT_FDCWD */
    char path[PATH_MAX]; /* the rename's target; may be changed to a sibling before closing */
    bool durable;        /* set before closing to fsync the file and `directory_fd` */
};

/* The umask applies to `mode`. */
bool atomic_file_create(struct atomic_file *file, int directory_fd, const char *path, mode_t mode);
/* For an existing file, whose permissions are kept and whose `status` is returned. If `path` is a
 * symbolic link, its target is replaced. */
bool atomic_file_replace(struct atomic_file *file, const char *path, struct stat *status);
/* Renames the file if `commit` is set and every write succeeded; returns whether it did. Without
 * `commit`, errno is preserved. */
bool atomic_file_close(struct atomic_file *file, bool commit);
