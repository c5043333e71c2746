/* Finds the mappings that a runtime with a garbage collector made for its own heap. */
#pragma once
#include "shared/pipeline/profile.h"

enum { MANAGED_RUNTIME_COUNT = 3 };

struct managed_heap {
    const char *runtime; /* "jvm", "v8" or "go"; NULL ends the list */
    /* Its part of the mappings, at their peak and at the end. */
    double peak_bytes, live_bytes;
    char text[320]; /* sentences that explain it */
};

struct managed_heaps {
    struct managed_heap items[MANAGED_RUNTIME_COUNT + 1];
};

struct managed_heaps managed_heaps_find(const struct profile *profile);
