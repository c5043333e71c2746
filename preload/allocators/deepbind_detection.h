/* Detects modules whose allocator calls bypass the hooks, as after dlopen with RTLD_DEEPBIND.
 * dlopen has no hook, because one would change the caller's RUNPATH and namespace. */
#pragma once

/* At exit: sets PROCESS_DEEPBIND_MODULE if a loaded module is bound to the real allocator. */
void deepbind_detection_inspect_modules(void);
