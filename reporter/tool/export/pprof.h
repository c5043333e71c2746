/* Profiles in pprof's format, for `export` and for `push`, which adjusts the samples first. */
#pragma once
#include "tool/analysis/coverage.h"

#include <stdio.h>

struct pprof_sample {
    uint32_t stack;
    double values[METRIC_COUNT];
};

struct pprof {
    struct model *model;
    const struct query *query;          /* selects the calls to hide; may be NULL */
    ARRAY(struct pprof_sample) samples; /* one for each stack */
    unsigned metrics;                   /* the metrics to write, as bits indexed by enum metric */
    enum metric default_metric;         /* what a viewer shows first */
    uint64_t period_bytes, time_ns, duration_ns;
    coverage_warning_list comments;
};

struct pprof pprof_from_profile(const struct profile *profile, const struct query *query);
void pprof_free(struct pprof *pprof);
/* Returns a stack of one synthetic frame named `label`, such as "[no stack]". */
uint32_t pprof_intern_label_stack(struct model *model, const char *label);
/* Returns the uncompressed protocol buffer. The caller frees it with array_free. */
byte_array pprof_encode(const struct pprof *pprof);
/* Writes `encoded` with gzip, as pprof's readers expect. */
bool pprof_write_compressed(const byte_array *encoded, FILE *out, struct error *error);
