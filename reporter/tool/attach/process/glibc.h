/* The functions of a process's glibc that attaching calls, and its private state. */
#pragma once
#include "tool/attach/process/modules.h"

struct target_glibc {
    uintptr_t errno_location, mmap, munmap, memfd_create, close, dlopen, dlsym, dlerror;
    /* From a thread's errno to its pointer to the message that dlerror will return. */
    intptr_t dlerror_state_offset;
    uintptr_t loader_state;
    size_t loader_state_bytes;
};

/* `modules` must have libc and the loader. Fails if they are too old. */
bool target_glibc_find(struct target_glibc *glibc, const struct module_list *modules,
                       struct error *error);
/* Whether any thread holds a lock of the loader, as in dlopen, a constructor that it runs, or a
 * callback of dl_iterate_phdr. */
bool target_glibc_is_loader_locked(const struct target_glibc *glibc, const struct target *target);
