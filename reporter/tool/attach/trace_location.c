#include "tool/attach/trace_location.h"

#include "tool/launcher/destination.h"
#include "tool/support/paths.h"
#include "tool/support/procfs.h"
#include "tool/support/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/wait.h>
#include <unistd.h>

/* The fields are the real, effective, saved and file system ids. */
static unsigned read_file_system_id(pid_t tid, const char *field) {
    struct status_field ids = procfs_read_field(tid, field);
    const char *last = strrchr(ids.text, '\t');
    return (unsigned)strtoul(last ? last : "", nullptr, 10);
}

/* These calls fail unless we are root; the ids are then ours already. */
static void assume_credentials(pid_t tid) {
    struct status_field list = procfs_read_field(tid, "Groups");
    gid_t groups[sizeof list.text / 2];
    size_t count = 0;
    for (char *next = list.text; *(next += strspn(next, " ")) >= '0';)
        groups[count++] = (gid_t)strtoul(next, &next, 10);
    setgroups(count, groups);
    setfsgid(read_file_system_id(tid, "Gid"));
    setfsuid(read_file_system_id(tid, "Uid"));
}

/* Returns 0 if thread `tid` can create files in its `directory`, else an errno value. */
static int check_writable(pid_t tid, const char *directory) {
    signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0) {
        int root_fd = procfs_open_root(tid);
        assume_credentials(tid);
        int descriptor = path_open_in_root(root_fd, directory, O_PATH | O_DIRECTORY);
        _exit(descriptor >= 0 && faccessat(descriptor, ".", W_OK | X_OK, AT_EACCESS) == 0 ? 0
                                                                                          : errno);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child ? WEXITSTATUS(status) : errno;
}

/* As for `heaptap run`: validates `output`, creates its directory, and avoids an existing file. */
static char *prepare_in_our_root(const char *output, struct error *error) {
    struct destination destination;
    char *setting = destination_prepare(&destination, output, "", false, error)
                        ? string_format("%s", destination.setting)
                        : nullptr;
    destination_free(&destination);
    return setting;
}

/* Returns the last directory of `setting` that has no placeholder, or only "%%". */
static char *get_fixed_directory(const char *setting) {
    char *directory = string_format("%s", setting), *end = directory;
    for (const char *next = setting; *next && (*next != '%' || *++next == '%'); next++)
        *end++ = *next;
    *end = '\0';
    strrchr(directory, '/')[1] = '\0';
    return directory;
}

/* A directory that root creates for `output` must belong to the user of thread `tid`. */
static char *prepare_for_user(pid_t tid, const char *output, struct error *error) {
    char *path = string_format("%s%s", *output == '/' ? "" : "./", output);
    char *directory = get_fixed_directory(path);
    bool is_new = access(directory, F_OK) != 0 && errno == ENOENT;
    char *setting = prepare_in_our_root(output, error);
    for (size_t length = strlen(directory); length > 1 && directory[length - 1] == '/';)
        directory[--length] = '\0'; /* or lchown would follow a link */
    if (setting && is_new && geteuid() == 0 &&
        lchown(directory, read_file_system_id(tid, "Uid"), read_file_system_id(tid, "Gid")) != 0)
        print_notice("--output: cannot change the owner of %s: %s", directory, strerror(errno));
    memory_free(directory);
    memory_free(path);
    return setting;
}

static char *choose_default(pid_t tid, struct error *error) {
    static const char *const fallbacks[] = {"/tmp/", "/var/tmp/", "/dev/shm/"};
    char *directory = getcwd(nullptr, 0);
    bool is_usable =
        directory && procfs_sees_same_file(tid, directory) && check_writable(tid, directory) == 0;
    free(directory);
    char *setting = is_usable ? prepare_in_our_root("heaptap.%e.%p.htap", error) : nullptr;
    for (size_t i = 0; !setting && i < COUNT_OF(fallbacks); i++)
        if (check_writable(tid, fallbacks[i]) == 0)
            setting = string_format("%s", fallbacks[i]);
    if (!setting)
        error_set(error, "it can write in neither the current directory nor its /tmp, /var/tmp or "
                         "/dev/shm; name a directory that it can write with --output");
    return setting;
}

static char *choose_for_thread(pid_t tid, const char *output, struct error *error) {
    if (!output)
        return choose_default(tid, error);
    bool is_in_other_root = *output == '/' && !procfs_sees_same_file(tid, "/");
    bool needs_slash =
        is_in_other_root && output[strlen(output) - 1] != '/' && check_writable(tid, output) == 0;
    char *setting = is_in_other_root ? string_format("%s%s", output, needs_slash ? "/" : "")
                                     : prepare_for_user(tid, output, error);
    if (!setting)
        return nullptr;
    char *directory = get_fixed_directory(setting);
    int error_number = check_writable(tid, directory);
    if (error_number) {
        error_set(error,
                  "--output: the process (uid %u) cannot write in %s: %s; the path is resolved in "
                  "its own root directory, with its permissions",
                  read_file_system_id(tid, "Uid"), directory, strerror(error_number));
        memory_free(setting);
        setting = nullptr;
    }
    memory_free(directory);
    return setting;
}

char *trace_location_choose(pid_t pid, const char *output, struct error *error) {
    return choose_for_thread(procfs_find_live_thread(pid), output, error);
}
