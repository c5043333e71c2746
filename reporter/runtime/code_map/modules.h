/* The modules that appear in stacks, and the detection of their unloading.
 *
 * The loader frees a module's link map just after unmapping it, while it still holds its lock. A
 * pin, which is a dummy entry in the sample map, makes that free take the slow path, however
 * dlclose was called. modules_intern_frame and modules_remove run inside call_sites_run_locked. */
#pragma once
#include "runtime/elf/elf_image.h"
#include "shared/core/model.h"

/* Reads the program's path while /proc is still accessible. */
void modules_start(void);
/* Returns the module's id in `model`. Needs no lock. */
uint32_t modules_add_to_model(const struct elf_image *image, struct model *model);
/* Returns the frame of `address` in `model`, which must be the same in each call, and pins the
 * module. If its file is deleted or temporary, a new frame gets a provisional name from memory. */
uint32_t modules_intern_frame(const struct elf_image *image, uintptr_t address,
                              struct model *model);
/* Copies the provisional name of `frame` in `source`, if any, to `target_frame` in `target`. */
void modules_copy_frame_name(const struct model *source, const struct frame *frame,
                             struct model *target, uint32_t target_frame);
/* Whether modules_intern_frame has been called for `image` since it was loaded. */
bool modules_is_pinned(const struct elf_image *image);
/* Removes the pin of `block`, and returns whether it had one. */
bool modules_unpin(const void *block);
/* If `block` is a known module's link map, removes the module and stores its address range. */
bool modules_remove(const void *block, uintptr_t *start, uintptr_t *end);
/* Their pins remain, until the sample map is cleared. */
void modules_remove_all(void);
