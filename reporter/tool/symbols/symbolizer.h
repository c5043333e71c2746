/* Resolves code frames to functions and lines, using only files of the matching build. */
#pragma once
#include "shared/core/model.h"

struct symbolizer_options {
    const char *const *debug_dirs;
    size_t debug_dir_count;
    bool debuginfod; /* enables network access */
    /* Called once for each module that is missing or from another build, or whose debug
     * information is partly unreadable. May be NULL. */
    void (*warn)(void *context, const char *message);
    /* Called when frames stay unresolved because their module is missing. May be NULL. */
    void (*report_missing)(void *context);
    /* If not NULL, split DWARF is read only while this is true, since that opens files. */
    const bool *may_open;
    void *context;
};

/* The resolver may serve several models, and keeps no descriptor open between calls. Frames of a
 * missing module stay unresolved, so that a later run with the right file can resolve them. Frames
 * that have only an embedded symbol, or are provisional, gain lines if the module's debug file is
 * found. An address inside a global variable resolves to the variable's name. */
struct resolver *symbolizer_new(const struct symbolizer_options *options);
/* Also searches the root directory of the running process `pid`, which may be in a container.
 * Only the first call has an effect. */
void symbolizer_search_process_root(struct resolver *resolver, int pid);
/* Also searches the deleted or replaced files that process `pid` maps, instead of an earlier one's.
 */
void symbolizer_search_mapped_files(struct resolver *resolver, int pid);
void symbolizer_free(struct resolver *resolver);
