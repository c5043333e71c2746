/* Finds the closest match for a mistyped name. */
#pragma once
#include <stddef.h>

/* Initialize only `input`, then call suggestion_add_candidate for each valid name. */
struct suggestion {
    const char *input;
    const char *best_match; /* NULL if no candidate is close enough */
    size_t distance;
};

void suggestion_add_candidate(struct suggestion *suggestion, const char *candidate);
