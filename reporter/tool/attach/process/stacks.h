/* Whether the stack of a thread has space for a frame of ours. */
#pragma once
#include "tool/attach/process/target.h"

/* Whether `sp` is on the stack that the thread was created with, far enough from its end. The stack
 * of a goroutine, a coroutine or a signal handler has unknown bounds. */
bool stack_is_native(const struct target *target, uintptr_t sp, uintptr_t thread_pointer);
/* Whether `sp` is far enough from the end of the main stack, or of one that has a guard page. */
bool stack_is_guarded(const struct target *target, uintptr_t sp);
