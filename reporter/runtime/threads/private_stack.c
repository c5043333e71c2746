#include "runtime/threads/private_stack.h"

#include "runtime/arch/arch.h"
#include "runtime/base/arena.h"

#include <errno.h>

enum { STACK_BYTES = 256 * 1024 };

bool private_stack_prepare(struct private_stack *stack) {
    unsigned char *pages = stack->top ? nullptr : arena_map_stack(STACK_BYTES);
    if (pages)
        stack->top = pages + STACK_BYTES;
    return stack->top != nullptr;
}

bool private_stack_run(struct private_stack *stack, void (*function)(void *), void *argument) {
    if (!private_stack_prepare(stack))
        return false;
    int saved_errno = errno;
    struct fp_control fp_control = arch_reset_fp_control();
    bool finished = arch_call_on_stack(function, argument, stack->top, run_with_oom_handler);
    arch_restore_fp_control(fp_control);
    errno = saved_errno;
    return finished;
}
