/* Which blocks pin free memory, and what would return free memory to the kernel. */
#pragma once
#include "tool/analysis/findings.h"

struct pinning_group {
    uint32_t process;
    struct resident_size_class blocks;
    char description[400]; /* "3,584 blocks of 41 to 56 B, probably from create_session" */
};
typedef ARRAY(struct pinning_group) pinning_groups;

struct resident_advice {
    pinning_groups groups; /* the few that pin a notable share of RSS, largest first */
    finding_list findings; /* by the bytes that they would return, largest first */
};

/* Empty unless resident_compute_breakdowns succeeds. `attribution` may be NULL. */
struct resident_advice resident_advice_compute(const struct profile *profile,
                                               const struct query *query,
                                               struct attribution *attribution);
void resident_advice_free(struct resident_advice *advice);
