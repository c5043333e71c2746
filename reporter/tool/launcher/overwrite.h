/* `heaptap run --overwrite`: deletes the traces of an earlier run, and no other file. */
#pragma once
#include "shared/core/error.h"

/* Deletes the trace `output`, or the traces in that directory. Fails, without deleting anything, if
 * `output` is another kind of file or a pattern, or if a trace is still being written. */
bool overwrite_remove_output(const char *output, struct error *error);
