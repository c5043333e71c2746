/* The interface of an output format of `heaptap export`, and helpers for implementing one. The
 * command opens the output, checks it for write errors, and replaces a file only on success. */
#pragma once
#include "tool/analysis/findings.h"
#include "tool/input/input.h"
#include "tool/support/registry.h"

#include <math.h>
#include <stdio.h>

/* Caches the profiles of a job's inputs and base. Each is NULL until it is built. */
struct export_profiles {
    struct profile *input_profile, *base_profile;
};

struct export_job {
    struct inputs *inputs;
    struct inputs *base; /* the baseline of a diff, or NULL */
    const struct query *query;
    const char *title;  /* the inputs' names, as typed */
    char *const *paths; /* the same names, separately */
    size_t path_count;
    const char *base_path; /* NULL without a base, or if the one input holds both sides */
    const char *by;        /* --by, or NULL */
    bool stacks;           /* --stacks: DevTools' allocation stacks in a heapsnapshot */
    struct export_profiles *profiles; /* owned by the command */
};

/* Returns the cached profile of `inputs` (`job->inputs` or `job->base`) for the job's query. */
const struct profile *export_get_profile(const struct export_job *job, struct inputs *inputs,
                                         struct error *error);

/* As export_get_profile, but fails unless the profile supports the query's metric. */
const struct profile *export_get_metric_profile(const struct export_job *job, struct inputs *inputs,
                                                struct error *error);

/* Returns the warnings of the job's profile, which must have been built, or those of its diff. The
 * caller frees the list with array_free. */
finding_list export_list_warnings(const struct export_job *job);

/* Whether an option changes stacks. By default, only evaluation frames are omitted. */
static inline bool export_has_stack_options(const struct query *query) {
    return query->hide.count > 0 || query->collapse != COLLAPSE_NONE || query->frames != FRAMES_ALL;
}

typedef ARRAY(uint32_t) stack_map;

/* Maps each stack id of the profile's model to the stack that the query's views show, interned in
 * the same model. The caller frees the map with array_free. */
stack_map export_build_stack_map(const struct profile *profile, const struct query *query);

/* Replaces the contents of `compressed`. */
bool export_compress_gzip(const void *bytes, size_t length, byte_array *compressed,
                          struct error *error);

/* For a format that lists individual blocks: fails unless `profile` has the `required`
 * capabilities, and its inputs have every block that the query selects. */
bool export_check_block_list(const struct export_job *job, const struct profile *profile,
                             unsigned required, struct error *error);

/* Returns the smallest mean sample interval in `profile`: 1 if any context is exact. */
uint64_t export_get_min_rate_bytes(const struct profile *profile);

/* Rounds one of a series of estimates, and adds the remainder to `carry` (initially 0) so that the
 * sum is preserved. Returns 0 if `value` is not positive. */
static inline uint64_t export_round_with_carry(double value, double *carry) {
    if (value <= 0)
        return 0;
    double rounded = fmin(fmax(floor(value + *carry + 0.5), 0), 0x1p62);
    *carry = fmin(*carry + (value - rounded), 0.5);
    return (uint64_t)rounded;
}

struct exporter {
    const char *name; /* also listed in FORMATS of the export command, for help and completion */
    const char *suffixes;  /* ".pb.gz .pprof" */
    const char *next_step; /* how to open the result; may be NULL */
    const char *option;    /* a command option that only this format accepts; may be NULL */
    bool binary;           /* must not be written to a terminal */
    bool differential;     /* accepts a base */
    bool (*write)(const struct export_job *, FILE *out, struct error *);
};
REGISTRY(exporter);
