/* What the server has received for one process image, persisted so that `push` can restart. It
 * includes the allocation totals, since the snapshot that they came from may be deleted. */
#pragma once
#include "tool/export/pprof.h"

struct stack_total {
    uint64_t key; /* identifies a stack across all snapshots of the image */
    double bytes, count;
};

struct upload_state {
    uint64_t uid;
    uint64_t newest_number, newest_ns; /* of the snapshot that `totals` came from */
    ARRAY(struct range) confirmed;
    ARRAY(struct stack_total) totals; /* sorted by key */
};

/* Creates the directory if needed, and returns a descriptor that holds its lock, or -1. */
int upload_state_open_directory(const char *path, struct error *error);
/* Deletes state files that are older than 30 days, unless `in_use` returns true for their uid. */
void upload_state_prune(int directory_fd, bool (*in_use)(void *context, uint64_t uid),
                        void *context);

/* If `uid` has no state file, `state` is empty. The caller frees `state` even on failure. */
bool upload_state_load(struct upload_state *state, int directory_fd, uint64_t uid,
                       struct error *error);
bool upload_state_is_confirmed(const struct upload_state *state, uint64_t number);
void upload_state_confirm(struct upload_state *state, uint64_t number);
/* Converts the cumulative allocation totals in `pprof`, from snapshot `number`, to deltas since the
 * last upload, and records them as sent. Adjusts its time and duration too. */
void upload_state_add_snapshot(struct upload_state *state, uint64_t number, struct pprof *pprof);
/* Replaces the state file atomically and durably. */
bool upload_state_save(const struct upload_state *state, int directory_fd, struct error *error);
void upload_state_free(struct upload_state *state);
