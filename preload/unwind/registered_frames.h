/* The call frame information of generated code, which a JIT compiler passes to __register_frame.
 * All but the last two functions run inside call_sites_run_locked. */
#pragma once
#include "preload/unwind/cfi.h"

/* `section` has the format of .eh_frame. */
void registered_frames_add(const void *section);
/* Returns the range that covers those of the section's functions for which a rule was computed. */
struct code_range registered_frames_remove(const void *section);
/* Returns RULE_NO_MODULE if no section gives the caller of the frame that contains
 * `return_address`. Otherwise returns a STOP_REGISTERED, so that a runtime can name the frame. */
uint32_t registered_frames_compute_rule(uintptr_t return_address);
/* Returns the rule that a STOP_REGISTERED stands for, and any other rule unchanged. */
uint32_t registered_frames_get_rule(uint32_t rule);
/* For a section that could not be removed: no section is read from now on. */
void registered_frames_disable(void);
