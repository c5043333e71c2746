/* Traces a jemalloc, tcmalloc or mimalloc that is linked into the executable, by overwriting the
 * start of its entry points with jumps to the hooks (docs/allocators.md). */
#pragma once
#include "preload/builtin/survey.h"

/* Whether the executable has such an allocator, and its symbols. Only while the program starts. */
bool builtin_allocator_is_present(void);
/* Call it once while the program starts, before heaptap creates a thread; never after an attach,
 * when a thread may be inside the allocator. The outcome goes into detected_process_flags. */
void builtin_allocator_start(hook_enumerator *for_each_hook);

/* A name for the trace, or NULL unless an allocator is traced. */
const char *builtin_allocator_get_name(void);
/* Whether calls of the malloc that the executable exports are traced. */
bool builtin_allocator_covers_malloc(void);
/* The PROCESS_UNTRACED_* flags of the allocators that are traced. */
uint32_t builtin_allocator_get_traced_flags(void);
/* Whether a traced allocator makes the current call of mmap or sbrk, from `caller_ip`. */
bool builtin_allocator_is_caller(uintptr_t caller_ip);
