/* Detects an allocator that no hook intercepts: one that is linked statically, even with a prefix
 * and without symbols, or loaded by dlopen. A module counts as one if it maps memory as allocators
 * do, and its read-only data contains an allocator's error message. Either alone is not enough:
 * CPython contains a mimalloc that it does not use by default. */
#pragma once
#include "preload/hooks/mmap.h"

/* Both are async-signal-safe. After a successful call: */
void allocator_detection_inspect_call(const struct mapping_call *call);
/* After the code at `caller_ip` has raised the program break, as gperftools does. */
void allocator_detection_inspect_module(uintptr_t caller_ip);
/* After an attach, which has missed the executable's earlier mappings. On any thread. */
void allocator_detection_inspect_program(void);
