/* Finds resident memory that nothing recorded can explain. */
#pragma once
#include "shared/pipeline/profile.h"

/* Whether `query` keeps all blocks of the processes that it selects. */
bool resident_filters_only_processes(const struct query *query);

/* Returns the anonymous RSS of `process` that neither its recorded heap, with generous overhead and
 * fragmentation, nor its mappings, stacks and static data can explain. Returns 0 unless that is a
 * large part of it, or if a filter hides part of the heap. */
double resident_get_unexplained_bytes(const struct profile *profile, const struct query *query,
                                      uint32_t process);
