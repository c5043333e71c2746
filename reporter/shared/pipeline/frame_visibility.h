/* Which frames a stack shows: applies --hide and --frames, and omits the evaluation frames of
 * interpreters, which are the native functions that only run or call script code. */
#pragma once
#include "shared/core/model.h"
#include "shared/pipeline/query.h"

/* `position` selects one of the frame's inlined calls. A NULL `query` has the default views. */
bool query_hides_frame(const struct query *query, struct model *model, uint32_t frame,
                       size_t position);
/* Whether the name of `module` is that of an interpreter from which `model` has script frames. */
bool module_is_interpreter(const struct model *model, uint32_t module);
