/* A stack of heaptap's, for code that needs more than a small application thread has. */
#pragma once

/* Initialize with zeros. One thread at a time may use it, under its owner's mutex, which also keeps
 * signal handlers off a stack that the application does not know. */
struct private_stack {
    unsigned char *top;
};

bool private_stack_prepare(struct private_stack *stack);
/* Calls `function` under run_with_oom_handler. Preserves errno and the floating-point state. */
bool private_stack_run(struct private_stack *stack, void (*function)(void *), void *argument);
