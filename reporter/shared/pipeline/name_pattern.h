/* Whether a NAME that the user typed matches a function, thread or process. Every filter, --callers
 * and the viewer's search use these functions, which accept each label that a view shows
 * (docs/filters.md). A result depends only on the pattern and the candidate. */
#pragma once
#include "shared/core/model.h"

/* Matches `text` if it contains `pattern`, in which "..." stands for elided text; or, for "=NAME",
 * if it equals NAME. */
bool name_matches(const char *pattern, const char *text);

/* Tests the location at `position` of `frame`: its function in any enum name_form, that followed by
 * " (FILE:LINE)", " (FILE)" or " (MODULE)", or the file, line or module alone. */
bool pattern_matches_frame(const char *pattern, struct model *model, uint32_t frame,
                           size_t position);

/* Applies a pattern to the string ids of a model, for views that merge frames by function. */
struct name_matcher {
    struct model *model;
    const char *pattern; /* not owned; "" matches every name */
    bool ignores_case;

    /* Private. */
    bool has_scanned_frames;
    byte_array results; /* by string id */
};

/* Tests `name` as text and as a function. A function also matches if any of its frames does. */
bool name_matcher_accepts(struct name_matcher *matcher, uint32_t name);
void name_matcher_free(struct name_matcher *matcher);

/* Both accept a name, an id, or a label. An id or label of the counterpart in a diff also matches.
 */
bool pattern_matches_process(const char *pattern, const struct model *model, uint32_t process);
bool pattern_matches_thread(const char *pattern, const struct model *model, uint32_t thread);
/* Both return the string id of a label: "cc1plus (pid 41)", "sh (pid 40, #2)" or
 * "worker (thread 42)". As a pattern, it selects nothing that has another label. */
uint32_t process_intern_label(struct model *model, uint32_t process);
uint32_t thread_intern_label(struct model *model, uint32_t thread);

/* Whether a NAME-OR-ID is an id. */
bool name_is_id(const char *pattern);
/* Whether `pattern` is `id` in decimal. */
bool pattern_matches_id(const char *pattern, uint32_t id);
