/* Makes a running process call the hooks of a library that it has loaded with dlopen. */
#pragma once
#include "shared/core/error.h"

/* Returns false if the process's allocator cannot be hooked. It changes nothing. */
bool hook_installation_check(struct error *error);
/* Call it with TRACER_ATTACHING: the hooks appear one by one, so they must not record yet. */
bool hook_installation_run(struct error *error);
