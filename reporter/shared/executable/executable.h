/* Decides from its file whether a program can be traced, before it starts. Reads what the kernel
 * and the dynamic loader will read: PATH, #! lines, mode bits and ELF headers.
 *
 * Allocates nothing and is async-signal-safe, so the exec hooks can call it in a child of vfork. */
#pragma once
#include <stddef.h>

/* Traces store these values. */
enum untraced_cause {
    UNTRACED_NONE, /* traceable, or the file cannot be inspected */
    UNTRACED_STATIC,
    UNTRACED_SETUID,
    UNTRACED_SETGID,
    UNTRACED_CAPABILITIES,
    UNTRACED_32_BIT,
    UNTRACED_ARCHITECTURE,
    UNTRACED_MUSL,
    UNTRACED_OLD_GLIBC,
    UNTRACED_SANITIZER,
    UNTRACED_LIBRARY_UNREADABLE,
    UNTRACED_NO_PRELOAD,
    UNTRACED_OUTPUT_UNWRITABLE,
    UNTRACED_SECCOMP,
    UNTRACED_CAUSE_COUNT
};

/* `key` is the JSON value; `description` follows the program's name in a sentence. */
extern const struct untraced_cause_text {
    const char *key, *description;
} untraced_cause_texts[UNTRACED_CAUSE_COUNT];

/* Starts the mark "untraced KEY PROGRAM", which replaces a trace that could not be created. */
#define UNTRACED_MARK_PREFIX "untraced "

/* Makes a system call; returns its result or a negative errno. */
typedef long syscall_function(long number, long a, long b, long c, long d, long e, long f);

struct executable_request {
    syscall_function *invoke_syscall;
    int directory_fd, flags; /* as for execveat */
    const char *path;
    bool searches_path;     /* as execvp does */
    bool follows_env;       /* "#!/usr/bin/env NAME" stands for NAME */
    char *const *arguments; /* may be NULL */
    const char *preload;    /* the new image's LD_PRELOAD; if NULL, only `will_fail` is set */
};

enum { SCRIPT_LINE_BYTES = 256 }; /* the kernel's limit */

struct executable_info {
    bool will_fail; /* the file or an interpreter is missing or not executable */
    enum untraced_cause cause;
    char interpreter[SCRIPT_LINE_BYTES]; /* the last one of a script; otherwise empty */
};

void executable_inspect(const struct executable_request *request, struct executable_info *info);
