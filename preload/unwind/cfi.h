/* Converts call frame information (CFI) into unwind rules. The caller holds the call site lock. */
#pragma once
#include "preload/unwind/eh_frame.h"

/* The rule for the frame that contains `return_address`. `module` may be NULL. */
uint32_t cfi_compute_rule(const struct elf_image *module, uintptr_t return_address);
/* The same, for a frame description entry (FDE) outside any module, which may be invalid. */
uint32_t cfi_compute_rule_from_fde(uintptr_t fde, uintptr_t return_address);
/* The code that `fde` describes; empty if it is invalid. */
struct code_range cfi_get_fde_range(uintptr_t fde);
