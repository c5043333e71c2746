/* Samples the blocks of CPython's own allocators: pymalloc, and the mimalloc inside free-threaded
 * builds. Their arenas are then left out of the mappings, so that each byte is counted once. */
#pragma once
#include "runtime/elf/elf_image.h"

#include <stddef.h>
#include <stdint.h>

/* After a successful mmap with these arguments. Installs the hooks if the mapping is the first
 * arena of an interpreter. Returns true if it is an arena whose blocks are sampled. */
bool pymalloc_inspect_mapping(uintptr_t caller_ip, size_t length, int flags);
/* Before sampling starts: if `module` is a running interpreter, installs or removes the hooks as
 * the settings require. */
void pymalloc_attach(const struct elf_image *module);
