/* The scan for pointers, which runs in the scanner process. */
#pragma once
#include "live/heap_scan/process_snapshot.h"

/* Writes each graph chunk to `output_fd`, after its length as a uint32_t, and exits. */
[[noreturn]] void scanner_run(struct process_snapshot *snapshot, uintptr_t real_malloc,
                              int output_fd);
