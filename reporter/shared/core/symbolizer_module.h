/* The interface of libheaptap-names.so, the symbolizer for a traced process. It allocates with
 * malloc, so it only reads the caller's model, and returns results in a model of its own. Call it
 * from one pthread at a time. */
#pragma once
#include "shared/core/model.h"

#define SYMBOLIZER_MODULE_FILE "libheaptap-names.so"
#define SYMBOLIZER_MODULE_ENTRY "heaptap_names_look_up"

struct symbolizer_response {
    const struct model *model;
    /* By the request's frame id. A frame stays unresolved only if its module is unreadable. */
    const uint32_t *frames;
};

/* Resolves all code frames of `request`; unless `may_open`, only from files that are already open.
 * `response` is valid until the next call. Once memory has run out, every call returns false. */
typedef bool symbolizer_entry_point(const struct model *request, bool may_open,
                                    struct symbolizer_response *response);
