/* Access to the loader's list of modules while other threads call dlopen and dlclose. */
#pragma once
#include "runtime/elf/elf_image.h"

/* These call `function` once, or `visit` for each module that is fully relocated, while no thread
 * can add or remove a module. The callbacks must not call dlopen or dlsym. */
void loaded_modules_run_locked(void (*function)(void));
void loaded_modules_visit(void (*visit)(const struct elf_image *module));
/* Returns once every dlopen that had begun has finished. */
void loaded_modules_wait_for_dlopen(void);
