/* Records changes to the program's own anonymous mappings, however it reached the kernel. */
#pragma once
#include "preload/unwind/unwinder.h"

/* Taken before the call: another thread may map the same range as soon as that begins. */
struct mapping_call {
    long number;       /* SYS_mmap, SYS_munmap, SYS_mremap or SYS_mprotect */
    long arguments[4]; /* the first four, as the kernel takes them */
    struct unwind_registers caller;
    uint64_t stamp;
};

uint64_t mapping_call_get_timestamp(void);
/* `result` is -1 for a failure. */
void mapping_call_finish(const struct mapping_call *call, long result);
