/* One hook for each row of allocator_entry_points.h. None is exported. */
#pragma once
#include <stdint.h>

/* Calls `visit` for each entry point. `*real` must be set to the allocator's definition before
 * `hook` is installed. `hook` is 0 for a function that is only called. */
void allocator_hooks_for_each(void (*visit)(const char *name, uintptr_t *real, uintptr_t hook));
