#include "preload/lifecycle/exec.h"

#include "live/control/reporter.h"
#include "live/output/file.h"
#include "preload/lifecycle/sandbox.h"
#include "preload/lifecycle/termination.h"
#include "preload/lifecycle/untraced_record.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/base/thread_state.h"
#include "runtime/elf/real_functions.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <paths.h>
#include <string.h>
#include <sys/prctl.h>

#define PRELOAD_PREFIX "LD_PRELOAD="
#define PRELOAD_SEPARATORS " :"
enum { PRELOAD_PREFIX_BYTES = sizeof PRELOAD_PREFIX - 1 };

static bool is_preload_variable(const char *variable) {
    return strncmp(variable, PRELOAD_PREFIX, PRELOAD_PREFIX_BYTES) == 0;
}

/* Returns the first entry of `list` that has this library's file name, or NULL. */
static const char *find_library_entry(const char *list, size_t *length) {
    const char *name = basename(known_images.heaptap.map->l_name);
    size_t name_length = strlen(name);
    for (; *(list += strspn(list, PRELOAD_SEPARATORS)); list += *length) {
        *length = strcspn(list, PRELOAD_SEPARATORS);
        const char *slash = memrchr(list, '/', *length), *base = slash ? slash + 1 : list;
        if (list + *length == base + name_length && memcmp(base, name, name_length) == 0)
            return list;
    }
    return nullptr;
}

/* Returns the value of LD_PRELOAD if it names this library. The last duplicate takes effect. */
static const char *find_preload_list(char *const *environment) {
    const char *list = nullptr;
    size_t length = 0;
    for (; environment && *environment; environment++)
        if (is_preload_variable(*environment))
            list = *environment + PRELOAD_PREFIX_BYTES;
    return list && find_library_entry(list, &length) ? list : nullptr;
}

/* False in a program that links the library, whose children are not expected to be traced. */
static bool was_preloaded;

void exec_detect_preload(void) {
    was_preloaded = find_preload_list(environ) != nullptr;
}

/* Copies `list` without this library's entries, each with one adjacent separator. */
static void remove_library_entries(const char *list, char *output) {
    const char *start = output;
    size_t length = 0;
    for (const char *entry; (entry = find_library_entry(list, &length));) {
        output = mempcpy(output, list, (size_t)(entry - list));
        list = entry + length;
        if (*list)
            list++;
        else if (output > start)
            output--;
    }
    memcpy(output, list, strlen(list) + 1);
}

/* Otherwise the loader would print "cannot be preloaded". faccessat uses the real ids and, except
 * for root, no capabilities: what the new image will have. */
[[gnu::noinline]] static bool is_library_readable(int directory_fd, const char *list) {
    size_t length = 0;
    const char *entry = find_library_entry(list, &length);
    /* The loader searches for a bare name, and expands $LIB and the like. */
    if (!memchr(entry, '/', length) || memchr(entry, '$', length) || length >= PATH_MAX) {
        entry = known_images.heaptap.map->l_name;
        length = strlen(entry);
    }
    char path[length + 1];
    *(char *)mempcpy(path, entry, length) = '\0';
    long result = RAW_SYSCALL(faccessat, directory_fd, path, R_OK);
    return result != -ENOENT && result != -EACCES && result != -ENOTDIR;
}

/* The new image has the real ids, and of a non-root user's capabilities only the ambient ones. */
static bool is_output_unwritable(int working_fd, char *const *environment) {
    static const char prefix[] = "HEAPTAP_OUTPUT=";
    const char *pattern = "";
    for (; *environment; environment++)
        if (strncmp(*environment, prefix, sizeof prefix - 1) == 0)
            pattern = *environment + sizeof prefix - 1;
    return file_is_output_unwritable(working_fd, *pattern ? pattern : ".", 0) &&
           RAW_SYSCALL(prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_IS_SET, CAP_DAC_OVERRIDE, 0, 0) != 1;
}

/* A static program ignores LD_PRELOAD, and passes it on to children that can be traced. With the
 * last two causes, the library loads but does not start. */
static bool requires_removal(enum untraced_cause cause) {
    return cause != UNTRACED_NONE && cause != UNTRACED_STATIC && cause != UNTRACED_NO_PRELOAD &&
           cause != UNTRACED_OUTPUT_UNWRITABLE && cause != UNTRACED_SECCOMP;
}

/* `working_fd` is the new image's working directory. Returns as find_preload_list does. */
static const char *inspect_target(const struct exec_call *call, char *const *environment,
                                  int working_fd, struct executable_info *info) {
    (void)REAL(execve);             /* fills known_images */
    if (known_images.is_injected) { /* an attach does not extend to a new image */
        *info = (struct executable_info){};
        return nullptr;
    }
    const char *list = find_preload_list(environment);
    executable_inspect(&(struct executable_request){raw_syscall_invoke, call->directory_fd,
                                                    call->flags, call->path, call->searches_path,
                                                    .arguments = call->arguments, list},
                       info);
    if (list && !info->will_fail && !requires_removal(info->cause) &&
        !is_library_readable(working_fd, list))
        *info = (struct executable_info){.cause = UNTRACED_LIBRARY_UNREADABLE};
    if (list && !info->will_fail && !info->cause)
        info->cause = !sandbox_allows_start()                         ? UNTRACED_SECCOMP
                      : is_output_unwritable(working_fd, environment) ? UNTRACED_OUTPUT_UNWRITABLE
                                                                      : UNTRACED_NONE;
    if (!list && !info->will_fail && was_preloaded)
        info->cause = UNTRACED_NO_PRELOAD;
    return list;
}

/* If `list` is set, replaces LD_PRELOAD with the rest of it. Otherwise appends HEAPTAP_ONLY=/: the
 * last duplicate variable takes effect, and the base name of "/" matches no program. */
[[gnu::noinline]] static long invoke_untraced(const struct exec_call *call,
                                              char *const *environment, const char *list) {
    size_t count = 0;
    while (environment[count])
        count++;
    char *variables[count + 2], preload[sizeof PRELOAD_PREFIX + (list ? strlen(list) : 0)];
    char *remaining = mempcpy(preload, PRELOAD_PREFIX, PRELOAD_PREFIX_BYTES), **end = variables;
    if (list)
        remove_library_entries(list, remaining);
    for (size_t i = 0; i < count; i++)
        if (!list || !is_preload_variable(environment[i]))
            *end++ = environment[i];
    if (!list || *remaining)
        *end++ = list ? preload : DISABLE_TRACING_VARIABLE;
    *end = nullptr;
    return call->invoke(call, variables);
}

static long invoke_call(const struct exec_call *call, char *const *environment, const char *list,
                        enum untraced_cause cause) {
    if (known_images.is_injected)
        return call->invoke(call, environment);
    if (requires_removal(cause) || (list && tracer.is_detached))
        return invoke_untraced(call, environment, list);
    /* The new image will be under the same seccomp filters, but could not read them. */
    return environment && !sandbox_allows_start() ? invoke_untraced(call, environment, nullptr)
                                                  : call->invoke(call, environment);
}

static long invoke_exec(const struct exec_call *call, char *const *environment, const char *list,
                        enum untraced_cause cause) {
    bool trace_ended = termination_expect_exec();
    long result = invoke_call(call, environment, list, cause);
    if (trace_ended)
        reporter_cancel_termination();
    return result;
}

/* As the library names a program: by its path, unless that only names a descriptor. */
static const char *get_program_path(const struct exec_call *call) {
    bool is_descriptor = !call->path || !*call->path || strncmp(call->path, "/proc/", 6) == 0 ||
                         strncmp(call->path, "/dev/fd/", 8) == 0;
    if (!is_descriptor)
        return call->path;
    return call->arguments && *call->arguments ? *call->arguments : "";
}

[[gnu::noinline]] static long exec_untraced(const struct exec_call *call, char *const *environment,
                                            const char *list, const struct executable_info *info) {
    struct untraced_program program = {get_program_path(call), info, environment,
                                       (pid_t)RAW_SYSCALL(getpid), (pid_t)RAW_SYSCALL(getppid)};
    untraced_record_write(&program);
    long result = invoke_exec(call, environment, list, info->cause);
    if (program.trace_path[0])
        RAW_SYSCALL(unlinkat, AT_FDCWD, program.trace_path, 0);
    return result;
}

long exec_replace_image(const struct exec_call *call, char *const *environment) {
    /* An invalid pointer must give EFAULT. is_address_readable is also false if it is denied.
     */
    if (environment && environment != environ &&
        RAW_SYSCALL(faccessat, -1, environment, F_OK) == -EFAULT)
        return call->invoke(call, environment);
    struct executable_info info;
    const char *list = inspect_target(call, environment, AT_FDCWD, &info);
    if (info.will_fail)
        return invoke_call(call, environment, list, UNTRACED_NONE);
    return info.cause ? exec_untraced(call, environment, list, &info)
                      : invoke_exec(call, environment, list, UNTRACED_NONE);
}

/* Returns a descriptor of the directory that the chdir actions lead to, or AT_FDCWD. */
static int open_child_directory(const posix_spawn_file_actions_t *file_actions) {
    enum { ACTION_CHDIR = 3, ACTION_FCHDIR };
    /* glibc's struct __spawn_action, unchanged since version 2.29. */
    const struct spawn_action {
        int tag;
        union {
            const char *path;
            int fd;
            char largest_member[24];
        };
    } *actions = file_actions ? (const void *)file_actions->__actions : nullptr;
    int directory_fd = AT_FDCWD;
    for (int i = 0; actions && i < file_actions->__used; i++) {
        bool by_path = actions[i].tag == ACTION_CHDIR;
        if (!by_path && actions[i].tag != ACTION_FCHDIR)
            continue;
        long fd = RAW_SYSCALL(openat, by_path ? directory_fd : actions[i].fd,
                              by_path ? actions[i].path : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (directory_fd >= 0)
            RAW_SYSCALL(close, directory_fd);
        directory_fd = fd >= 0 ? (int)fd : AT_FDCWD;
    }
    return directory_fd;
}

[[gnu::noinline]] static void record_child(const char *path, const struct executable_info *info,
                                           char *const *environment, pid_t pid) {
    untraced_record_write(
        &(struct untraced_program){path, info, environment, pid, (pid_t)RAW_SYSCALL(getpid)});
}

int exec_spawn_child(const struct exec_call *call, char *const *environment) {
    struct exec_call spawn = *call;
    pid_t pid = 0;
    spawn.child = call->child || call->returns_pidfd ? call->child : &pid;
    spawn.directory_fd = open_child_directory(call->file_actions);
    struct executable_info info;
    const char *list = inspect_target(&spawn, environment, spawn.directory_fd, &info);
    if (spawn.directory_fd >= 0)
        RAW_SYSCALL(close, spawn.directory_fd);
    int error = (int)invoke_call(&spawn, environment, list, info.cause);
    if (!error && info.cause)
        record_child(get_program_path(call), &info, environment,
                     call->returns_pidfd ? 0 : *spawn.child);
    return error;
}

/* The removal is permanent: other threads may be starting a shell too. A privileged shell ignores
 * the variable, and its cause is usually a temporary seteuid, so it stays then. */
void exec_prepare_shell(void) {
    struct executable_info info;
    const char *list =
        inspect_target(&(struct exec_call){.path = _PATH_BSHELL, .directory_fd = AT_FDCWD}, environ,
                       AT_FDCWD, &info);
    if (info.will_fail || !info.cause)
        return;
    record_child(_PATH_BSHELL, &info, environ, 0);
    if (!requires_removal(info.cause) || info.cause == UNTRACED_SETUID ||
        info.cause == UNTRACED_SETGID)
        return;
    char remaining[strlen(list) + 1];
    remove_library_entries(list, remaining);
    struct recursion_guard guard = recursion_guard_enter();
    if (*remaining)
        setenv("LD_PRELOAD", remaining, 1);
    else
        unsetenv("LD_PRELOAD");
    recursion_guard_leave(guard);
}
