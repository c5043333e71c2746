/* Decides which of a survey's functions to patch, and patches all of those or none. */
#pragma once
#include "preload/builtin/survey.h"
#include "shared/core/model.h"

struct patch_result {
    /* The BUILTIN_HIDDEN_* bits that are known now, or the cause of a failure. */
    enum builtin_status status;
    bool is_patched;               /* false without a cause if no entry point has a known name */
    bool has_unpatched_allocation; /* an entry point that only allocates had to be left out */
    bool covers_malloc;            /* the executable's malloc is patched, or calls what is */
};

/* No other thread may be able to run the allocator's entry points. It needs an open decoder. */
struct patch_result patcher_install_hooks(struct survey *survey);
