/* Decides from its stack whether a stopped thread can call dlopen and malloc. */
#pragma once
#include "tool/attach/process/glibc.h"
#include "tool/attach/thread/tracee.h"

enum hazard {
    HAZARD_NONE,
    HAZARD_LIBC,
    HAZARD_CALLBACK,
    HAZARD_LOADER,
    HAZARD_ALLOCATOR,
    HAZARD_SIGNAL,
    HAZARD_STACK,
    HAZARD_SYSCALL,
    HAZARD_REGISTERS,
    HAZARD_COUNT
};

/* Each completes "a thread was ...". */
extern const char *const hazard_descriptions[HAZARD_COUNT];

struct safe_point_checker {
    const struct target *target;
    const struct module_list *modules;
    const struct target_glibc *glibc;
    const struct traced_thread *tracee; /* private */
};

/* The caller sets the first three members. `checker` must not move afterwards. */
bool safe_point_start(struct safe_point_checker *checker, struct error *error);
enum hazard safe_point_find_hazard(struct safe_point_checker *checker,
                                   const struct traced_thread *tracee);
