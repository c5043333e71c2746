/* Detaching, shared by `detach` and `attach --duration`. */
#pragma once
#include "tool/cli/framework/command.h"
#include "tool/control/remote.h"

/* Stops tracing `pid`, embeds symbols in its trace, and appends the trace's path to `paths`. */
enum remote_status detach_process(struct invocation *invocation, pid_t pid, path_list *paths,
                                  struct error *error);
/* The same for each traced descendant of `pid` that is not in `excluded`. Prints any failure, and
 * returns whether there was none. */
bool detach_descendants(struct invocation *invocation, pid_t pid, const pid_list *excluded,
                        path_list *paths);
/* Prints the paths on stdout, and the next command on stderr. Frees them. */
void detach_print_paths(path_list *paths);
