/* Questions about the executable's machine code. They need an open decoder. */
#pragma once
#include "preload/builtin/survey.h"

/* The executable segment that contains `address`. It is empty if there is none. */
struct code_function code_find_segment(const struct survey *survey, uintptr_t address);
/* Whether an instruction of `function` is a direct call or jump for which `is_target` is true. */
bool code_branches_to(const struct survey *survey, const struct code_function *function,
                      bool (*is_target)(const struct survey *, uintptr_t));
/* Whether callers must assume that the function changes every caller-saved register. GCC's -fipa-ra
 * lets them assume less, unless it can reach a call of unknown code. */
bool code_clobbers_all_registers(const struct survey *survey, uintptr_t start);
/* Whether anything but a call of the entry may execute the bytes that its patch displaces. */
bool code_has_other_use(const struct survey *survey, const struct builtin_entry *entry);
/* Searches all code for calls of the slow paths from outside the allocator. Returns the
 * BUILTIN_HIDDEN_* bits. */
unsigned code_find_inlined_calls(const struct survey *survey);
