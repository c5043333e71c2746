/* Chooses a trace's location that a running process can write, with its own credentials and in its
 * own root directory. */
#pragma once
#include "shared/core/error.h"

#include <sys/types.h>

/* Returns the value for HEAPTAP_OUTPUT, which the caller frees, or NULL. `output` is NULL if the
 * user gave none: that means our current directory if possible, else a temporary directory. */
char *trace_location_choose(pid_t pid, const char *output, struct error *error);
