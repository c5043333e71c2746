/* Prints a line for each heap block of at least MIN_BYTES: its size, then its markers and Java
 * frames with their lines, from the innermost outwards. A JavaScript frame also has its file.
 *
 * usage: list_script_stacks TRACE MIN_BYTES */
#include "tool/input/input.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct printer {
    struct sink sink;
    const struct model *model;
    uint64_t min_bytes;
};

static void print_block(struct sink *sink, const struct event *event) {
    const struct printer *printer = (const struct printer *)sink;
    const struct model *model = printer->model;
    if (event->kind != EVENT_ALLOC || event->block.size < printer->min_bytes)
        return;
    const struct allocation_context *context = &model->contexts.items[event->block.context_id];
    if (context->source != SOURCE_HEAP)
        return;
    printf("%" PRIu64, event->block.size);
    for (uint32_t node = context->stack; node; node = model->nodes.items[node].parent) {
        const struct frame *frame = &model->frames.items[model->nodes.items[node].frame];
        if (frame->kind == FRAME_CODE)
            continue;
        struct location location = model->locations.items[frame->first_location];
        printf(";%s %" PRIu32, model_get_string(model, location.function), location.line);
        if (model_get_frame_language(frame) == LANGUAGE_JAVASCRIPT)
            printf(" %s", model_get_string(model, location.file));
    }
    putchar('\n');
}

int main(int argc, char **argv) {
    struct error error = {"usage: list_script_stacks TRACE MIN_BYTES"};
    struct query query;
    query_init(&query);
    struct inputs *inputs =
        argc == 3 ? inputs_open(argv + 1, 1, &(struct input_options){}, &error) : nullptr;
    if (inputs) {
        struct printer printer = {
            {print_block}, inputs_get_model(inputs), strtoull(argv[2], nullptr, 10)};
        bool succeeded = inputs_replay(inputs, &query, true, &printer.sink, &error);
        inputs_close(inputs);
        if (succeeded)
            return 0;
    }
    fprintf(stderr, "%s\n", error.text);
    return 2;
}
