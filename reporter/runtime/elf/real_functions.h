/* The real definition of each hooked function: the one that the process would call untraced. */
#pragma once
#include "runtime/elf/elf_image.h"

#include <grp.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORT [[gnu::visibility("default")]]
/* For a callee that must find the application's frame directly above its own. GCC accepts this
 * spelling too. */
#define TAIL_CALL [[clang::musttail]] return

int capset(void *header, const void *data);
/* NOLINTBEGIN(bugprone-reserved-identifier): glibc exports these, but no longer declares them. */
int __xstat(int version, const char *path, struct stat *status);
int __xstat64(int version, const char *path, struct stat64 *status);
int __fxstatat(int version, int fd, const char *path, struct stat *status, int flags);
int __fxstatat64(int version, int fd, const char *path, struct stat64 *status, int flags);
/* NOLINTEND(bugprone-reserved-identifier) */

/* clang-format off */
#define REAL_FUNCTIONS(X) \
    X(malloc) X(calloc) X(realloc) X(free) X(posix_memalign) X(aligned_alloc) X(memalign) \
    X(valloc) X(pvalloc) X(malloc_usable_size) \
    X(mmap) X(munmap) X(mremap) X(mprotect) X(syscall) X(sbrk) X(brk) X(sigaltstack) \
    X(_exit) X(quick_exit) X(execve) X(execvpe) X(fexecve) X(execveat) X(_Fork) X(clone) \
    X(sigaction) X(signal) X(sysv_signal) X(sigset)  \
    X(setuid) X(seteuid) X(setreuid) X(setresuid) X(setgid) X(setegid) X(setregid) X(setresgid) \
    X(setgroups) X(initgroups) X(capset) X(chroot) X(unshare) X(setns) X(prctl) \
    X(posix_spawn) X(posix_spawnp) X(system) X(popen) X(fopen) X(fopen64) \
    X(stat) X(stat64) X(fstatat) X(fstatat64) X(__xstat) X(__xstat64) X(__fxstatat) X(__fxstatat64) \
    X(umount2) X(daemon)
/* clang-format on */

/* sigset is obsolete, but programs still call it. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
struct real_functions {
#define DECLARE_MEMBER(name) typeof(name) *(name);
    REAL_FUNCTIONS(DECLARE_MEMBER)
    bool found;
};

/* Use REAL(name); real_functions.free alone may be called at any time. */
extern struct real_functions real_functions;

extern struct known_images {
    struct elf_image heaptap, loader, allocator;
    bool allocator_is_libc;
    bool is_injected; /* heaptap was loaded by dlopen, so its exports interpose nothing */
    uintptr_t initial_thread_pointer; /* of the main thread, as far as that is known */
} known_images;

/* Resolves all functions at once, in the first hook that runs. A later dlsym could wait for the
 * loader's lock, or clear a dlerror that the application has not read. It does not allocate. */
void real_functions_resolve(void);
/* If known_images.is_injected: the first definition of `name` in the libraries up to libc, and its
 * module; or NULL. */
Elf64_Sym *real_functions_find_definition(const char *name, struct elf_image *image);

#define REAL(name)                                                                   \
    (__builtin_expect(real_functions.found, 1) ? (void)0 : real_functions_resolve(), \
     real_functions.name)
