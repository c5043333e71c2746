/* Symbol embedding, shared by several commands. */
#pragma once
#include "shared/core/error.h"
#include "shared/core/model.h"

#include <sys/types.h>

/* Embeds symbols for the stack frames and the pointer graphs' globals. Errors include `path`. */
bool symbolize_file(const char *path, struct resolver *resolver, struct error *error);
/* The same for a file of the running process `pid`, whose root directory is searched. The file
 * keeps its modification time, by which `push` dates it. The process chose `path` unless `is_copy`,
 * so a file of another user is not modified. A failure is only printed. */
void symbolize_process_file(const char *path, bool is_copy, pid_t pid, struct resolver *resolver);
