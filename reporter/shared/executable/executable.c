#include "shared/executable/executable.h"

#include "shared/executable/elf_inspection.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { INTERPRETER_LIMIT = 5 }; /* the kernel's */

const struct untraced_cause_text untraced_cause_texts[UNTRACED_CAUSE_COUNT] = {
    [UNTRACED_STATIC] = {"static", "is statically linked, so no library can be preloaded into it"},
    [UNTRACED_SETUID] = {"setuid", "is setuid, so the loader ignores LD_PRELOAD"},
    [UNTRACED_SETGID] = {"setgid", "is setgid, so the loader ignores LD_PRELOAD"},
    [UNTRACED_CAPABILITIES] = {"capabilities",
                               "has file capabilities, so the loader ignores LD_PRELOAD"},
    [UNTRACED_32_BIT] = {"32_bit", "is a 32-bit program, and heaptap traces 64-bit programs only"},
    [UNTRACED_ARCHITECTURE] = {"architecture",
                               "is for another processor, and heaptap traces native programs only"},
    [UNTRACED_MUSL] = {"musl", "is built with musl or another C library, and heaptap needs glibc"},
    [UNTRACED_OLD_GLIBC] = {"old_glibc", "runs on a glibc older than 2.35, which heaptap needs"},
    [UNTRACED_SANITIZER] = {"sanitizer", "is built with AddressSanitizer or another sanitizer "
                                         "that has its own allocator"},
    [UNTRACED_LIBRARY_UNREADABLE] = {"library_unreadable",
                                     "cannot read libheaptap.so from its root directory, working "
                                     "directory or user id"},
    [UNTRACED_NO_PRELOAD] = {"no_preload", "was started with an environment that lacks LD_PRELOAD"},
    [UNTRACED_OUTPUT_UNWRITABLE] =
        {"output_unwritable",
         "was forked or executed without write access to the output directory"},
    [UNTRACED_SECCOMP] =
        {"seccomp",
         "inherited a seccomp filter that denies system calls that heaptap needs at startup"},
};

struct inspection {
    const struct executable_request *request;
    struct executable_info *info;
    struct file_window file;
    struct stat status;
    struct elf_info elf;
};

static long invoke(const struct inspection *inspection, long number, long a, long b, long c,
                   long d) {
    return inspection->file.invoke_syscall(number, a, b, c, d, 0, 0);
}

static void close_file(struct inspection *inspection) {
    if (inspection->file.fd >= 0)
        invoke(inspection, SYS_close, inspection->file.fd, 0, 0, 0);
    inspection->file.fd = -1;
    inspection->file.length = 0;
}

/* An execute-only file is opened with O_PATH: its mount can be examined, but no read succeeds. */
static void open_file(struct inspection *inspection, int directory_fd, const char *path) {
    close_file(inspection);
    const long flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    long fd = invoke(inspection, SYS_openat, directory_fd, (long)path, flags, 0);
    inspection->file.fd =
        fd == -EACCES ? invoke(inspection, SYS_openat, directory_fd, (long)path, flags | O_PATH, 0)
                      : fd;
}

/* `fd` may have O_PATH, which only /proc can turn into a readable descriptor. */
static void reopen_descriptor(struct inspection *inspection, int fd) {
    char path[32] = "/proc/self/fd/", *digit = path + strlen(path);
    for (int rest = fd; rest >= 10; rest /= 10)
        digit++;
    for (int rest = fd; *digit != '/'; rest /= 10)
        *digit-- = (char)('0' + rest % 10);
    open_file(inspection, AT_FDCWD, path);
    if (inspection->file.fd < 0)
        inspection->file.fd = invoke(inspection, SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0, 0);
}

/* False only if exec will certainly fail. Any other error, such as the denial of a call by a
 * seccomp filter, leaves the file unopened. */
static bool open_executable(struct inspection *inspection, int directory_fd, const char *path,
                            int flags) {
    close_file(inspection);
    flags &= AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW;
    long result = invoke(inspection, SYS_newfstatat, directory_fd, (long)path,
                         (long)&inspection->status, flags);
    if (result != 0)
        return result != -ENOENT && result != -ENOTDIR && result != -EACCES && result != -ELOOP &&
               result != -ENAMETOOLONG && result != -EBADF && result != -EFAULT;
    if (!S_ISREG(inspection->status.st_mode) || !(inspection->status.st_mode & 0111) ||
        invoke(inspection, SYS_faccessat2, directory_fd, (long)path, X_OK, flags | AT_EACCESS) ==
            -EACCES)
        return false;
    if (!inspection->request->preload)
        return true;
    if (path && *path)
        open_file(inspection, directory_fd, path);
    else
        reopen_descriptor(inspection, directory_fd);
    return true;
}

/* Not getenv, which a program may replace with a function that is not async-signal-safe. */
static const char *get_search_path(void) {
    for (char **variable = environ; variable && *variable; variable++)
        if (strncmp(*variable, "PATH=", strlen("PATH=")) == 0)
            return *variable + strlen("PATH=");
    return "/bin:/usr/bin";
}

/* Calls `visit` with each path that execvp would try for `name`, until it returns true. */
static bool search_path(struct inspection *inspection, const char *name,
                        bool (*visit)(struct inspection *, const char *path)) {
    size_t name_length = strnlen(name, NAME_MAX + 1);
    if (strchr(name, '/') || name_length == 0 || name_length > NAME_MAX)
        return visit(inspection, name);
    for (const char *directory = get_search_path();; directory++) {
        size_t length = strcspn(directory, ":");
        if (length < PATH_MAX) {
            char path[length + name_length + 2];
            memcpy(path, directory, length);
            path[length] = '/';
            memcpy(path + length + (length > 0), name, name_length + 1);
            if (visit(inspection, path))
                return true;
        }
        if (!(directory = strchr(directory, ':')))
            return false;
    }
}

static bool open_interpreter(struct inspection *inspection, const char *path) {
    char *interpreter = inspection->info->interpreter;
    size_t length = strnlen(path, SCRIPT_LINE_BYTES - 1);
    memcpy(interpreter, path, length);
    interpreter[length] = '\0';
    return open_executable(inspection, inspection->request->directory_fd, path, 0);
}

/* If the open file is a script, copies its #! line without those two characters. */
static bool read_script_line(struct file_window *file, char line[SCRIPT_LINE_BYTES]) {
    const char *bytes = file_window_read(file, 0, 2);
    if (!bytes || memcmp(bytes, "#!", 2) != 0)
        return false;
    size_t length = (file->length < SCRIPT_LINE_BYTES ? file->length : SCRIPT_LINE_BYTES) - 2;
    memcpy(line, bytes + 2, length);
    line[length] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return line[strspn(line, " \t")] != '\0';
}

/* Replaces an open script with its last interpreter; false if one is missing. */
static bool follow_scripts(struct inspection *inspection) {
    char line[SCRIPT_LINE_BYTES], *rest = nullptr;
    for (int depth = 0; depth < INTERPRETER_LIMIT && read_script_line(&inspection->file, line);
         depth++) {
        const char *path = strtok_r(line, " \t", &rest), *name = nullptr;
        if (inspection->request->follows_env && strcmp(basename(path), "env") == 0)
            while ((name = strtok_r(nullptr, " \t", &rest)) && (*name == '-' || strchr(name, '=')))
                continue;
        if (!(name ? search_path(inspection, name, open_interpreter)
                   : open_interpreter(inspection, path)))
            return false;
    }
    return true;
}

/* Whether the open file will start in secure-execution mode (AT_SECURE). */
static enum untraced_cause check_privileges(const struct inspection *inspection) {
    const struct stat *status = &inspection->status;
    uid_t uids[3] = {};
    gid_t gids[3] = {};
    if (invoke(inspection, SYS_getresuid, (long)&uids[0], (long)&uids[1], (long)&uids[2], 0) != 0 ||
        invoke(inspection, SYS_getresgid, (long)&gids[0], (long)&gids[1], (long)&gids[2], 0) != 0)
        return UNTRACED_NONE;
    bool sets_uid = status->st_mode & S_ISUID;
    bool sets_gid = status->st_mode & S_ISGID && status->st_mode & S_IXGRP;
    bool has_capabilities = uids[0] != 0 && invoke(inspection, SYS_fgetxattr, inspection->file.fd,
                                                   (long)"security.capability", 0, 0) > 0;
    struct statfs mount = {};
    if ((sets_uid || sets_gid || has_capabilities) &&
        (invoke(inspection, SYS_fstatfs, inspection->file.fd, (long)&mount, 0, 0) != 0 ||
         mount.f_flags & ST_NOSUID ||
         invoke(inspection, SYS_prctl, PR_GET_NO_NEW_PRIVS, 0, 0, 0) == 1))
        sets_uid = sets_gid = has_capabilities = false;
    if ((sets_uid ? status->st_uid : uids[1]) != uids[0])
        return UNTRACED_SETUID;
    if ((sets_gid ? status->st_gid : gids[1]) != gids[0])
        return UNTRACED_SETGID;
    return has_capabilities ? UNTRACED_CAPABILITIES : UNTRACED_NONE;
}

/* In "ld.so [OPTION]... PROGRAM", returns PROGRAM or NULL. */
static const char *find_loaded_program(char *const *arguments) {
    if (!arguments || !*arguments)
        return nullptr;
    for (arguments++; *arguments && strncmp(*arguments, "--", 2) == 0; arguments++)
        if (strcmp(*arguments, "--inhibit-cache") != 0 && !*++arguments)
            break;
    return *arguments;
}

/* Sets the cause for the open file; false if its loader is missing. */
static bool inspect_binary(struct inspection *inspection) {
    const struct executable_request *request = inspection->request;
    struct elf_info *elf = &inspection->elf;
    enum untraced_cause *cause = &inspection->info->cause;
    if ((*cause = check_privileges(inspection)))
        return true;
    elf_inspect(&inspection->file, elf);
    if ((*cause = elf->cause))
        return true;
    if (elf->loader_path[0]) {
        if (!open_executable(inspection, request->directory_fd, elf->loader_path, 0))
            return false;
        elf_inspect(&inspection->file, elf);
        *cause = elf->is_loader ? elf->cause : UNTRACED_NONE;
    } else if (elf->is_loader && find_loaded_program(request->arguments)) {
        open_executable(inspection, request->directory_fd, find_loaded_program(request->arguments),
                        0);
        elf_inspect(&inspection->file, elf);
        *cause = elf->cause == UNTRACED_SANITIZER ? elf->cause : UNTRACED_NONE;
    }
    if (!*cause && elf_names_sanitizer(request->preload))
        *cause = UNTRACED_SANITIZER;
    return true;
}

static bool inspect_path(struct inspection *inspection, const char *path) {
    const struct executable_request *request = inspection->request;
    *inspection->info = (struct executable_info){};
    return open_executable(inspection, request->directory_fd, path, request->flags) &&
           (inspection->file.fd < 0 || (follow_scripts(inspection) && inspect_binary(inspection)));
}

void executable_inspect(const struct executable_request *request, struct executable_info *info) {
    struct inspection inspection = {request, info, {request->invoke_syscall, -1}};
    *info = (struct executable_info){};
    bool found = request->searches_path ? search_path(&inspection, request->path, inspect_path)
                                        : inspect_path(&inspection, request->path);
    info->will_fail = !found;
    close_file(&inspection);
}
