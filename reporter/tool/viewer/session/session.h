/* The inputs of one viewer. Profiles are cached between requests, so that the inputs are read again
 * only when the filter changes. */
#pragma once
#include "tool/analysis/diff.h"
#include "tool/input/input.h"
#include "tool/viewer/session/parameters.h"
#include "tool/viewer/session/view_cache.h"

/* What the page can show or compare: one input, or several merged. */
struct dataset {
    char *const *paths;
    size_t path_count;
    bool use_baseline_column; /* the first column of two-column folded stacks */
    /* If NULL, `inputs` is opened on first use. An export supplies both (not owned), because all
     * its requests have the same filter. */
    struct inputs *inputs;
    const struct profile *fixed_profile;

    /* Private. */
    struct profile *unfiltered, *filtered;
    char *filter_string;
};

/* The data that one request selects. Valid until viewer_session_release_view. */
struct viewer_view {
    const struct parameter_list *parameters;
    struct query query; /* with the default metric applied */
    struct dataset *dataset, *base_dataset;
    struct model *model;
    const struct profile *profile;
    const struct profile *base; /* NULL unless it is a diff */
    enum grouping grouping;     /* the profile's default */
    struct view_cache *cache;
    struct viewer_session *session;
    bool accepts_preview;
};

struct viewer_session;

/* `options` apply to the datasets that the session opens. What both arguments point to must outlive
 * the session. */
struct viewer_session *viewer_session_new(const struct input_options *options,
                                          const struct parameter_list *initial);
void viewer_session_free(struct viewer_session *session);

/* Adds a dataset; the first is the default. What it points to must outlive the session. */
void viewer_session_add_dataset(struct viewer_session *session, const struct dataset *dataset);
/* Opens a dataset immediately, so that invalid input is reported at startup. */
bool viewer_session_open_dataset(struct viewer_session *session, size_t index, struct error *error);
/* Returns NULL if `index` is out of range. */
const struct dataset *viewer_session_get_dataset(const struct viewer_session *session,
                                                 size_t index);
const struct parameter_list *
viewer_session_get_initial_parameters(const struct viewer_session *session);
/* Returns the progress of the current replay, from 0 to 1. Thread-safe. */
double viewer_session_get_progress(const struct viewer_session *session);

/* Locks the session and fills `view`, reading the inputs if necessary. The caller must call
 * viewer_session_release_view, even after a failure. With `accepts_preview`, the profile may be a
 * preview (inputs_build_preview). */
bool viewer_session_acquire_view(struct viewer_session *session,
                                 const struct parameter_list *parameters, bool accepts_preview,
                                 struct viewer_view *view, struct error *error);
/* The replays of a request with the parameter `background` fail when a request without it waits. */
bool view_is_interrupted(const struct viewer_view *view);
void viewer_session_release_view(struct viewer_view *view);

/* Returns the unfiltered profile, which the session owns. */
const struct profile *view_get_unfiltered_profile(struct viewer_view *view, struct error *error);
