/* Starting a program: ends the trace if the image is replaced, and removes the library from
 * LD_PRELOAD if the new image cannot load it. */
#pragma once
#include <spawn.h>

/* The arguments of one of the exec or spawn functions, without the environment. */
struct exec_call {
    /* Makes the call with `environment`, and returns its result. */
    long (*invoke)(const struct exec_call *, char *const *environment);
    const char *path;
    char *const *arguments;
    bool searches_path;
    int directory_fd, flags; /* as for execveat */
    /* Only for a spawn. */
    int *child; /* receives a pid, or a pidfd */
    bool returns_pidfd;
    const posix_spawn_file_actions_t *file_actions;
    const posix_spawnattr_t *attributes;
};

/* Async-signal-safe, and safe in a child of vfork. */
long exec_replace_image(const struct exec_call *call, char *const *environment);
int exec_spawn_child(const struct exec_call *call, char *const *environment);
/* Before libc starts /bin/sh with `environ`, by an exec that passes no hook. */
void exec_prepare_shell(void);
/* Call it at startup, before the program can change its environment. */
void exec_detect_preload(void);
