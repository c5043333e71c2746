/* Installs the hooks for the additional entry points of replacement allocators: the library that
 * provides malloc, and any other shared jemalloc, tcmalloc or mimalloc that is loaded at startup.
 * With glibc's allocator none is needed, since operator new calls malloc. */
#pragma once
#include "runtime/elf/rebind.h"

void allocator_exports_start(void);
/* Whether `address` is in a replacement allocator whose entry points are hooked, or will be. */
bool allocator_exports_contains(uintptr_t address);
/* Visits the hooks that allocator_exports_start has installed. */
void allocator_exports_visit_hooks(void (*visit)(uintptr_t real, uintptr_t hook));
