/* libc's wrappers for the calls in sandbox.h. They are forwarded to libc, not to the kernel,
 * because libc repeats a change of ids on each of its threads. */
#include "preload/lifecycle/sandbox.h"
#include "runtime/base/raw_syscall.h"
#include "runtime/elf/real_functions.h"

#include <stdarg.h>

/* The sixth argument, which none of these calls uses, holds the real function. */
static long call_libc_function(const struct system_call *call) {
    const long *arguments = call->arguments;
    int (*function)(long, ...) = (int (*)(long, ...))arguments[5];
    return function(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]);
}

#define CALL_SANDBOX_FUNCTION(name, syscall_name, ...)                                    \
    (int)sandbox_make_call(                                                               \
        &(struct system_call){SYS_##syscall_name, {__VA_ARGS__, [5] = (long)REAL(name)}}, \
        call_libc_function)

EXPORT int setuid(uid_t user) {
    return CALL_SANDBOX_FUNCTION(setuid, setuid, user);
}

EXPORT int seteuid(uid_t user) {
    return CALL_SANDBOX_FUNCTION(seteuid, setresuid, user);
}

EXPORT int setreuid(uid_t real, uid_t effective) {
    return CALL_SANDBOX_FUNCTION(setreuid, setreuid, real, effective);
}

EXPORT int setresuid(uid_t real, uid_t effective, uid_t saved) {
    return CALL_SANDBOX_FUNCTION(setresuid, setresuid, real, effective, saved);
}

EXPORT int setgid(gid_t group) {
    return CALL_SANDBOX_FUNCTION(setgid, setgid, group);
}

EXPORT int setegid(gid_t group) {
    return CALL_SANDBOX_FUNCTION(setegid, setresgid, group);
}

EXPORT int setregid(gid_t real, gid_t effective) {
    return CALL_SANDBOX_FUNCTION(setregid, setregid, real, effective);
}

EXPORT int setresgid(gid_t real, gid_t effective, gid_t saved) {
    return CALL_SANDBOX_FUNCTION(setresgid, setresgid, real, effective, saved);
}

EXPORT int setgroups(size_t count, const gid_t *groups) {
    return CALL_SANDBOX_FUNCTION(setgroups, setgroups, (long)count, (long)groups);
}

EXPORT int initgroups(const char *user, gid_t group) {
    return CALL_SANDBOX_FUNCTION(initgroups, setgroups, (long)user, group);
}

EXPORT int capset(void *header, const void *data) {
    return CALL_SANDBOX_FUNCTION(capset, capset, (long)header, (long)data);
}

EXPORT int chroot(const char *path) {
    return CALL_SANDBOX_FUNCTION(chroot, chroot, (long)path);
}

EXPORT int unshare(int flags) {
    return CALL_SANDBOX_FUNCTION(unshare, unshare, flags);
}

EXPORT int setns(int namespace, int flags) {
    return CALL_SANDBOX_FUNCTION(setns, setns, namespace, flags);
}

EXPORT int umount2(const char *path, int flags) {
    return CALL_SANDBOX_FUNCTION(umount2, umount2, (long)path, flags);
}

EXPORT int umount(const char *path) {
    return umount2(path, 0);
}

EXPORT int prctl(int option, ...) {
    long arguments[4];
    va_list variadic;
    va_start(variadic, option);
    for (int i = 0; i < 4; i++)
        arguments[i] = va_arg(variadic, long);
    va_end(variadic);
    return CALL_SANDBOX_FUNCTION(prctl, prctl, option, arguments[0], arguments[1], arguments[2],
                                 arguments[3]);
}
