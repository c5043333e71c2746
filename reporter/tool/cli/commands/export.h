/* The export path shared by `export` and `diff`. */
#pragma once
#include "tool/cli/framework/command.h"

/* Exports `paths` according to --format and --output. `base` is the baseline of a diff, or NULL. If
 * it is the pointer paths[0], the baseline is that file's first column. */
bool export_files(struct invocation *invocation, char *const *paths, size_t count, char *base,
                  struct error *error);
