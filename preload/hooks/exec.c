/* The functions that start a program. libc's call each other directly, so each needs a hook. */
#include "preload/lifecycle/exec.h"

#include "runtime/base/thread_state.h"
#include "runtime/elf/real_functions.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>

static long invoke_execve(const struct exec_call *call, char *const *environment) {
    return (call->searches_path ? REAL(execvpe) : REAL(execve))(call->path, call->arguments,
                                                                environment);
}

static long invoke_fexecve(const struct exec_call *call, char *const *environment) {
    return REAL(fexecve)(call->directory_fd, call->arguments, environment);
}

static long invoke_execveat(const struct exec_call *call, char *const *environment) {
    return REAL(execveat)(call->directory_fd, call->path, call->arguments, environment,
                          call->flags);
}

static int exec_path(const char *path, bool searches_path, char *const *arguments,
                     char *const *environment) {
    return (int)exec_replace_image(
        &(struct exec_call){invoke_execve, path, arguments, searches_path, AT_FDCWD}, environment);
}

EXPORT int execve(const char *path, char *const arguments[], char *const environment[]) {
    return exec_path(path, false, arguments, environment);
}

EXPORT int execv(const char *path, char *const arguments[]) {
    return exec_path(path, false, arguments, environ);
}

EXPORT int execvpe(const char *name, char *const arguments[], char *const environment[]) {
    return exec_path(name, true, arguments, environment);
}

EXPORT int execvp(const char *name, char *const arguments[]) {
    return exec_path(name, true, arguments, environ);
}

EXPORT int fexecve(int fd, char *const arguments[], char *const environment[]) {
    return (int)exec_replace_image(
        &(struct exec_call){invoke_fexecve, "", arguments, false, fd, AT_EMPTY_PATH}, environment);
}

EXPORT int execveat(int directory_fd, const char *path, char *const arguments[],
                    char *const environment[], int flags) {
    return (int)exec_replace_image(
        &(struct exec_call){invoke_execveat, path, arguments, false, directory_fd, flags},
        environment);
}

static int exec_list(const char *path, bool searches_path, const char *first, va_list rest,
                     bool has_environment) {
    va_list counting;
    va_copy(counting, rest);
    size_t count = 1;
    for (const char *argument = first; argument; argument = va_arg(counting, const char *))
        count++;
    va_end(counting);
    char *arguments[count];
    arguments[0] = (char *)first;
    for (size_t i = 1; i < count; i++)
        arguments[i] = va_arg(rest, char *);
    return exec_path(path, searches_path, arguments,
                     has_environment ? va_arg(rest, char *const *) : environ);
}

#define LIST_HOOK(name, searches_path, has_environment)                            \
    EXPORT int name(const char *path, const char *first, ...) {                    \
        va_list rest;                                                              \
        va_start(rest, first);                                                     \
        int result = exec_list(path, searches_path, first, rest, has_environment); \
        va_end(rest);                                                              \
        return result;                                                             \
    }

LIST_HOOK(execl, false, false)
LIST_HOOK(execle, false, true)
LIST_HOOK(execlp, true, false)

#define PIDFD_SPAWN_VERSION "GLIBC_2.39"

static typeof(posix_spawn) *find_spawn_function(const struct exec_call *call) {
    if (!call->returns_pidfd)
        return call->searches_path ? REAL(posix_spawnp) : REAL(posix_spawn);
    struct recursion_guard guard = recursion_guard_enter();
    void *function = dlvsym(RTLD_NEXT, call->searches_path ? "pidfd_spawnp" : "pidfd_spawn",
                            PIDFD_SPAWN_VERSION);
    recursion_guard_leave(guard);
    return (typeof(posix_spawn) *)function;
}

static long invoke_spawn(const struct exec_call *call, char *const *environment) {
    typeof(posix_spawn) *spawn = find_spawn_function(call);
    return spawn ? spawn(call->child, call->path, call->file_actions, call->attributes,
                         call->arguments, environment)
                 : ENOSYS;
}

#define SPAWN_HOOK(name, searches_path, returns_pidfd, prologue)                                  \
    EXPORT int name(int *child, const char *path, const posix_spawn_file_actions_t *file_actions, \
                    const posix_spawnattr_t *attributes, char *const arguments[],                 \
                    char *const environment[]) {                                                  \
        prologue;                                                                                 \
        return exec_spawn_child(&(struct exec_call){invoke_spawn, path, arguments, searches_path, \
                                                    AT_FDCWD, 0, child, returns_pidfd,            \
                                                    file_actions, attributes},                    \
                                environment);                                                     \
    }

/* Exported only as a non-default version (see versions.map), which binds the references of programs
 * linked against a glibc that has the function. On an older one, dlsym and weak references must
 * still find nothing. */
#define PIDFD_HOOK(name, searches_path)               \
    SPAWN_HOOK(versioned_##name, searches_path, true, \
               __asm__(".symver versioned_" #name ", " #name "@" PIDFD_SPAWN_VERSION ", remove"))

SPAWN_HOOK(posix_spawn, false, false, )
SPAWN_HOOK(posix_spawnp, true, false, )
PIDFD_HOOK(pidfd_spawn, false)
PIDFD_HOOK(pidfd_spawnp, true)

EXPORT int system(const char *command) {
    exec_prepare_shell();
    TAIL_CALL REAL(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode) {
    exec_prepare_shell();
    TAIL_CALL REAL(popen)(command, mode);
}
