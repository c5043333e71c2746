/* Profile loading and option handling shared by the commands that read a profile. */
#pragma once
#include "tool/analysis/supported_queries.h"
#include "tool/cli/framework/command.h"

struct loaded_profile {
    struct inputs *inputs;
    struct profile *profile;
};

/* Opens `paths` and runs the invocation's query. `use_base_column` selects the first column of
 * differential folded stacks. The caller closes `loaded` even on failure. */
bool loaded_profile_open(struct loaded_profile *loaded, struct invocation *invocation,
                         char *const *paths, size_t count, bool use_baseline_column,
                         struct error *error);
/* Opens both sides of a diff, with their processes and threads paired. `base_path` may be NULL; if
 * it is the pointer `paths[0]`, `before` is the first column of differential folded stacks. */
bool loaded_profile_open_pair(struct loaded_profile *before, struct loaded_profile *after,
                              struct invocation *invocation, char *base_path, char *const *paths,
                              size_t count, struct error *error);
void loaded_profile_close(struct loaded_profile *loaded);
/* Prints a summary of `paths` on stderr, or why they cannot be read. */
void invocation_print_summary(struct invocation *invocation, char *const *paths, size_t count);

/* Parses --by; the default depends on `profile` and the metric. */
bool invocation_parse_grouping(const struct invocation *invocation, const struct profile *profile,
                               enum grouping *grouping, struct error *error);
/* Parses --top: 0 if it was not given, SIZE_MAX for "all". */
bool invocation_parse_row_limit(const struct invocation *invocation, size_t *row_limit,
                                struct error *error);
