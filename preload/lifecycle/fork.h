/* Gives each forked child its own trace, which starts with the samples that it inherited. */
#pragma once
#include "preload/sampler/tracer_state.h"

void fork_register_handlers(void);

/* Around any call that copies the process. They reserve the mutexes of the shared tables. */
void fork_before(void);
void fork_after_in_parent(void);
void fork_after_in_child(void);
