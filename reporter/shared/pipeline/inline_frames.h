/* A model's frames with their inlined calls expanded, named and tested for visibility. */
#pragma once
#include "shared/pipeline/frame_visibility.h"
#include "shared/pipeline/name_pattern.h"
#include "shared/pipeline/query.h"

struct inline_frame {
    uint32_t name; /* string id */
    bool hidden;
};

/* Frame F has the entries of `list` from first[F] up to first[F + 1], outermost first. Every frame
 * has at least one; that of frame 0 is entry 0. */
struct inline_frames {
    ARRAY(struct inline_frame) list;
    ARRAY(uint32_t) first;
};

/* `query` may be NULL. */
struct inline_frames inline_frames_new(struct model *model, const struct query *query);
void inline_frames_free(struct inline_frames *frames);

/* Zeroed if `frame` has no location at `position`. */
struct location model_get_location(const struct model *model, uint32_t frame, uint32_t position);
