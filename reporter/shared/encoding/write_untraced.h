/* The whole trace of a program that cannot be traced: its process record and an end. */
#pragma once
#include "shared/core/model.h"

enum { UNTRACED_TRACE_BYTES = 2048 };

/* Allocates nothing. `program` and `hostname` replace the string ids of `process`. Returns the
 * length of the trace. */
size_t trace_encode_untraced(const struct process *process, const char *program,
                             const char *hostname, unsigned char output[UNTRACED_TRACE_BYTES]);
