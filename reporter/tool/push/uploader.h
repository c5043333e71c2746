/* Watches a directory, and uploads each snapshot once, in order of snapshot number. */
#pragma once
#include "tool/input/input.h"
#include "tool/push/pyroscope.h"

struct upload_options {
    const char *directory;
    const char *state_directory; /* NULL for .heaptap-push in `directory` */
    bool once;                   /* return after the existing snapshots */
    uint64_t max_retries;        /* per snapshot; UINT64_MAX selects limits by kind of failure */
    const struct query *query;
    struct input_options input;
    struct pyroscope_options server;
};

/* Runs until SIGINT, SIGTERM or a fatal error. With `once`, fails if any snapshot was not sent. */
bool uploader_run(const struct upload_options *options, struct error *error);
