/* The parts of the data segment that the application, not its allocator, got from sbrk or brk. */
#pragma once
#include <stdint.h>

/* For the scanner process. A range may also include blocks. */
void break_ranges_visit(void (*visit)(uintptr_t start, uintptr_t end));
