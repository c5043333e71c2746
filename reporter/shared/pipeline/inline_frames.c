#include "shared/pipeline/inline_frames.h"

struct inline_frames inline_frames_new(struct model *model, const struct query *query) {
    struct inline_frames frames = {};
    array_push(&frames.first, 0);
    array_push(&frames.list, (struct inline_frame){.hidden = true});
    for (uint32_t frame = 1; frame < model->frames.count; frame++) {
        array_push(&frames.first, (uint32_t)frames.list.count);
        size_t position = 0;
        do {
            uint32_t name = model_intern_frame_name(model, frame, position);
            array_push(&frames.list, (struct inline_frame){
                                         name, query_hides_frame(query, model, frame, position)});
        } while (++position < model->frames.items[frame].location_count);
    }
    array_push(&frames.first, (uint32_t)frames.list.count);
    return frames;
}

void inline_frames_free(struct inline_frames *frames) {
    array_free(&frames->list);
    array_free(&frames->first);
}

struct location model_get_location(const struct model *model, uint32_t frame, uint32_t position) {
    const struct frame *entry = &model->frames.items[frame];
    if (position >= entry->location_count)
        return (struct location){};
    return model->locations.items[entry->first_location + position];
}
