/* Evaluates the DWARF expressions of call frame information without knowing the registers' values,
 * so that the result holds for every activation of the frame. */
#pragma once
#include "preload/unwind/eh_frame.h"
#include "preload/unwind/unwind_rule.h"

/* `addend` plus the word at `base + load_offset` if `is_loaded`, and otherwise plus `base`.
 * BASE_NONE stands for 0, so the value is a constant. */
struct symbolic_value {
    enum location_base base;
    bool is_loaded;
    uint64_t load_offset, addend;
};

/* The value of a register in a frame that is executing the instruction at `ip`, plus `addend`. */
struct symbolic_value dwarf_get_register(uint64_t number, uint64_t addend, uintptr_t ip);
/* The result has BASE_UNKNOWN if a symbolic_value cannot represent it. `pushes_cfa`: the CFA is
 * on the evaluation stack at the start. */
struct symbolic_value dwarf_evaluate(struct dwarf_reader expression, bool pushes_cfa, uintptr_t ip);
