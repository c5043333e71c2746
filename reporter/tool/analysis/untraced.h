/* The programs that a traced process started, but that could not be traced. */
#pragma once
#include "shared/executable/executable.h"
#include "shared/pipeline/profile.h"

struct untraced_entry {
    enum untraced_cause cause;
    const char *program; /* owned by the model */
    size_t run_count;
};
typedef ARRAY(struct untraced_entry) untraced_list;

/* UNTRACED_NONE for a process that was traced. */
enum untraced_cause untraced_get_cause(const struct process *process);
/* One entry for each cause and program, in that order. The caller frees it with array_free. */
untraced_list untraced_list_programs(const struct profile *profile);
