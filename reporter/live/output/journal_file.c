#include "live/output/journal_file.h"

#include "live/output/file.h"
#include "live/session/session.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/buffers/journal.h"
#include "runtime/code_map/call_sites.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* The file is sparse. Its size leaves space for the pool to double twice before the next call of
 * journal_file_extend, and for a burst of two thousand new threads. */
enum { MIN_FILE_BYTES = 64 << 20, GROWTH_FACTOR = 4 };
enum { OPEN_FLAGS = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC };

static char path[PATH_MAX];
static struct journal_file {
    bool exists;
    int descriptor;
    uint64_t bytes, device, inode;
} file;

void journal_file_after_fork(void) {
    file = (struct journal_file){};
}

/* These file systems overwrite a page in place, so only its first write can fail (see back_page).
 * On a copy-on-write or network file system any write can, and raises SIGBUS in the process. */
static bool is_safe_to_map(int descriptor) {
    struct statfs status = {};
    RAW_SYSCALL(fstatfs, descriptor, &status);
    return status.f_type == EXT4_SUPER_MAGIC || status.f_type == XFS_SUPER_MAGIC ||
           status.f_type == TMPFS_MAGIC || status.f_type == RAMFS_MAGIC ||
           status.f_type == OVERLAYFS_SUPER_MAGIC;
}

void journal_file_extend(void) {
    uint64_t bytes = GROWTH_FACTOR * journal_get_mapped_bytes();
    bytes = bytes > MIN_FILE_BYTES ? bytes : MIN_FILE_BYTES;
    if (!file.exists || bytes <= file.bytes)
        return;
    uint64_t limit = file_get_size_limit();
    bytes = bytes < limit ? bytes : limit;
    if (bytes > file.bytes && RAW_SYSCALL(ftruncate, file.descriptor, bytes) == 0)
        journal_set_file_size(file.bytes = bytes);
}

static bool create_file(const char *trace_path) {
    if (!trace_path || !journal_make_path(path, trace_path))
        return false;
    long descriptor = RAW_SYSCALL(openat, AT_FDCWD, path, OPEN_FLAGS | O_CREAT | O_EXCL, 0600);
    /* The trace was just created, so the existing journal is that of a deleted trace. */
    if (descriptor == -EEXIST && RAW_SYSCALL(unlinkat, AT_FDCWD, path, 0) == 0)
        descriptor = RAW_SYSCALL(openat, AT_FDCWD, path, OPEN_FLAGS | O_CREAT | O_EXCL, 0600);
    if (descriptor < 0)
        return false;
    struct stat status = {};
    RAW_SYSCALL(fstat, descriptor, &status);
    file = (struct journal_file){true, (int)descriptor, 0, status.st_dev, status.st_ino};
    journal_file_extend();
    /* The mapping holds the lock until the process ends, which readers detect with flock. */
    return file.bytes >= JOURNAL_INITIAL_BYTES && is_safe_to_map(file.descriptor) &&
           RAW_SYSCALL(flock, descriptor, LOCK_EX | LOCK_NB) == 0;
}

void journal_file_create(const char *trace_path) {
    int descriptor = create_file(trace_path) ? file.descriptor : -1;
    if (journal_start(descriptor, file.bytes, identity.uid))
        call_sites_start_journal();
    else
        journal_file_remove();
}

static bool is_our_file(const struct stat *status) {
    return status->st_dev == file.device && status->st_ino == file.inode;
}

void journal_file_remove(void) {
    if (!file.exists)
        return;
    journal_invalidate();
    struct stat status = {};
    if (RAW_SYSCALL(newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        is_our_file(&status))
        RAW_SYSCALL(unlinkat, AT_FDCWD, path, 0);
    journal_file_close();
    file.exists = false;
}

void journal_file_reopen(void) {
    struct stat status = {};
    file.descriptor = file.exists ? (int)RAW_SYSCALL(openat, AT_FDCWD, path, OPEN_FLAGS) : -1;
    if (file.descriptor >= 0 &&
        (RAW_SYSCALL(fstat, file.descriptor, &status) != 0 || !is_our_file(&status)))
        journal_file_close();
}

void journal_file_close(void) {
    if (file.exists && file.descriptor >= 0)
        RAW_SYSCALL(close, file.descriptor);
    file.descriptor = -1;
}
