/* A client of Grafana Pyroscope's /ingest endpoint. Error messages never include the credentials,
 * or a URL that might contain them. */
#pragma once
#include "tool/export/pprof.h"

enum upload_result {
    UPLOAD_CONFIRMED,
    UPLOAD_RETRY,    /* the server is unavailable */
    UPLOAD_REFUSED,  /* not stored, as under a rate limit; may recur for this profile alone */
    UPLOAD_UNKNOWN,  /* the response was lost, so the server may have stored the profile */
    UPLOAD_REJECTED, /* this profile is invalid, but others may be accepted */
    UPLOAD_FATAL,    /* no profile will be accepted with these options */
};

/* The values of `heaptap push` options; NULL if not given. */
struct pyroscope_options {
    const char *url, *service, *tenant, *credentials_path;
    ARRAY(const char *) labels; /* each "NAME=VALUE" */
};

/* `options` must outlive the client. Credentials and tenant default to environment variables. */
struct pyroscope *pyroscope_new(const struct pyroscope_options *options, struct error *error);
void pyroscope_free(struct pyroscope *client);

/* Builds the next request. If `pprof` exceeds the server's default limits, its smallest stacks are
 * merged into one. */
bool pyroscope_prepare(struct pyroscope *client, struct pprof *pprof, const struct process *process,
                       struct error *error);
/* Sends the prepared request. Sets `retry_after_seconds` from the Retry-After header, or to 0. */
enum upload_result pyroscope_post(struct pyroscope *client, double *retry_after_seconds,
                                  struct error *error);
