/* ptrace's register sets, for the files that implement processor.h. */
#pragma once
#include "tool/attach/arch/processor.h"

#include <elf.h>
#include <sys/ptrace.h>

/* rt_sigreturn ignores a `uc_stack` with invalid flags, so the alternate stack stays as it is. */
enum { KEEP_ALTERNATE_STACK = SS_ONSTACK | SS_DISABLE };

/* Returns the length that was read, or 0. */
size_t register_set_read(pid_t tid, long set, void *bytes, size_t capacity);
bool register_set_write(pid_t tid, long set, const void *bytes, size_t length);
bool register_set_read_extended(pid_t tid, int set, struct extended_registers *extended);
