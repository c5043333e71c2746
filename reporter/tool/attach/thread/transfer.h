/* Computes the remainder of a system call that a stop has ended after part of its data. */
#pragma once
#include "shared/syscalls/interruption.h"
#include "tool/attach/process/target.h"

/* If `call` is such a partial transfer, changes its arguments to cover only the remainder. A new
 * I/O vector is written below `*stack_top`, which is then lowered. */
bool transfer_skip_completed_bytes(const struct target *target, struct syscall_state *call,
                                   uintptr_t *stack_top);
