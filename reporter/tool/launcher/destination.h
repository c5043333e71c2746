/* Chooses the output path of one `heaptap run`, and finds the files that the run produced. */
#pragma once
#include "shared/core/settings.h"
#include "tool/input/input.h"

enum destination_kind {
    DESTINATION_DEFAULT, /* no --output: a new directory for this run */
    DESTINATION_FILE,    /* a file, which becomes a directory if there are several traces */
    DESTINATION_SHARED,  /* a directory, or a pattern with % */
    DESTINATION_DEVICE,  /* a FIFO or character device, which cannot be read back */
};

struct destination {
    enum destination_kind kind;
    char *path;          /* as the user would write it, with % not yet expanded or escaped */
    char *setting;       /* the value of HEAPTAP_OUTPUT; absolute, since programs may chdir */
    char *existing_path; /* the requested path if it already existed, else NULL */

    /* Filled by destination_collect. */
    path_list traces, snapshots;
    size_t unrelated_trace_count; /* matching traces that are not known to be from this run */

    /* Private. */
    char *pattern;
    path_list preexisting_files;
};

/* `output` is NULL if --output was not given. Fails if the location is not writable. The caller
 * frees `destination` even on failure. */
bool destination_prepare(struct destination *destination, const char *output, const char *program,
                         bool overwrite, struct error *error);
/* Finds the files created since destination_prepare. In a location that other runs may share, keeps
 * only those with the run id of `settings` and their descendants, unless `settings` is NULL. */
void destination_collect(struct destination *destination, const struct settings *settings);
/* Leaves one file for a single trace or one directory for several, and updates the paths. Snapshots
 * are not moved, since their paths were already printed. No directory is removed unless
 * `all_exited`. */
void destination_consolidate(struct destination *destination, bool all_exited);
/* Returns the single INPUT path that covers the run's traces, or NULL if there is none. */
const char *destination_get_input_path(const struct destination *destination);
void destination_free(struct destination *destination);
