/* Builds the JSON responses to the page's requests, for both the server and the HTML export. Their
 * types are declared in assets/api.js and in the modules that render them. */
#pragma once
#include "shared/pipeline/name_pattern.h"
#include "tool/viewer/responses/encode.h"
#include "tool/viewer/session/session.h"

/* Limits on the size of a response. */
struct response_limits {
    size_t frames, rows; /* at least 4 rows */
    double min_fraction; /* the minimum width of a frame, relative to the graph */
};

/* Builds the response for the parameter `part`. Strings that it refers to by id are added to
 * `names`. */
json_t *response_build(struct viewer_session *session, const struct parameter_list *parameters,
                       struct response_limits limits, struct name_table *names,
                       struct error *error);

/* --- One builder for each value of `part` --- */

struct request_context {
    struct viewer_view view;
    struct response_limits limits;
    struct name_table *names;
    const char *search;           /* the parameter `search` */
    struct name_matcher *matcher; /* for `search` */
    const struct diff *diff;      /* by the request's grouping; NULL without a base */
    enum grouping grouping;       /* the parameter `by` */
};

json_t *response_build_summary(struct request_context *request, struct error *error);
json_t *response_build_bands(struct request_context *request, struct error *error);
json_t *response_build_flame(struct request_context *request, struct error *error);
json_t *response_build_callers(struct request_context *request, struct error *error);
json_t *response_build_callees(struct request_context *request, struct error *error);
json_t *response_build_sites(struct request_context *request, struct error *error);
json_t *response_build_functions(struct request_context *request, struct error *error);
json_t *response_build_paths(struct request_context *request, struct error *error);
json_t *response_build_command(struct request_context *request, struct error *error);

/* The keys of the summary that say what the page offers. */
json_t *response_encode_controls(const struct viewer_view *view);
/* Returns [value, label] for --process or --thread. `index` is that of an entry of the model. */
json_t *response_encode_selector(const struct viewer_view *view, enum grouping grouping,
                                 uint32_t index);
/* Formats the request as a command line for `view`, or else for `report`, `diff` or `leaks`. */
json_t *response_encode_command_line(const struct request_context *request, bool for_viewer);
/* The timeline in the summary: JSON null if the inputs have none. */
json_t *response_build_timeline(struct request_context *request, struct error *error);
/* Returns true if the name with the string id `name`, or its label, matches the search. */
bool request_matches_name(const struct request_context *request, uint32_t name);
/* The same for one string. */
bool request_matches_text(const struct request_context *request, const char *text);
