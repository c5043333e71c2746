/* The HEAPTAP_ settings: one table for the environment, for `heaptap run` and for help. */
#pragma once
#include "shared/core/error.h"

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

enum { SETTING_STRING_BYTES = 4096, DEPTH_LIMIT = 2048 };
constexpr uint64_t RATE_LIMIT_BYTES = 1ULL << 40;

/* The keywords of HEAPTAP_RUNTIMES. */
enum runtime_kind {
    RUNTIME_PYTHON,
    RUNTIME_PYMALLOC,
    RUNTIME_JVM,
    RUNTIME_V8,
    RUNTIME_PERF_MAP,
    RUNTIME_COUNT
};

enum { THRESHOLD_LIMIT = 8 };

/* An entry of HEAPTAP_SNAPSHOT_AT. Exactly one of `bytes` and `fraction` is not 0. */
struct snapshot_threshold {
    bool is_growth;  /* relative to the RSS at the last snapshot that growth caused */
    uint64_t bytes;  /* of RSS */
    double fraction; /* of that RSS if `is_growth`, else of the cgroup's memory limit */
};

struct settings {
    uint64_t rate_bytes, interval_ns, keep, max_size_bytes, depth;
    uint64_t run_id;   /* from RUN_ID_VARIABLE; 0 if it is not set */
    int signal;        /* 0 for none */
    unsigned runtimes; /* bit N enables the enum runtime_kind N */
    bool live, graph;
    size_t threshold_count;
    struct snapshot_threshold thresholds[THRESHOLD_LIMIT];
    char output[SETTING_STRING_BYTES], filter[SETTING_STRING_BYTES], only[SETTING_STRING_BYTES];
};

/* `heaptap run` passes a random id to its descendants, which store it in bits 1 to 16 of their
 * process uids. It tells the run's traces from others in a shared directory. */
#define RUN_ID_VARIABLE "HEAPTAP_RUN_ID"
enum { MAX_RUN_ID = 0xffff };

static inline uint64_t settings_tag_uid(const struct settings *settings, uint64_t uid) {
    return settings->run_id ? (uid & ~(MAX_RUN_ID * 2ULL)) | settings->run_id * 2 : uid;
}

struct setting {
    const char *variable; /* "HEAPTAP_RATE" */
    const char *option;   /* "rate" */
    const char *argument; /* "SIZE"; NULL for a switch, whose option means "1" */
    const char *initial;  /* the default, as typed; "" for none */
    const char *help;
    /* The filter is only copied here; query_parse_live validates it. */
    bool (*parse)(struct settings *, const char *value, struct error *);
};

extern const struct setting setting_table[];
extern const size_t setting_count;

/* Applies the defaults, then each non-empty HEAPTAP_ variable of `environment`. An invalid value is
 * an error that names its variable. An unknown variable only sets `warning`, otherwise empty. */
bool settings_read(struct settings *settings, char *const *environment, struct error *warning,
                   struct error *error);
