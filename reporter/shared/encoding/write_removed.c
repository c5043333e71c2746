/* Writes the trace that stands for a tree's removed processes: one continuation with no events. */
#include "shared/encoding/writer.h"

#include <inttypes.h>
#include <stdio.h>

static uint32_t define_process(struct model *model, const struct tree_member *removed,
                               uint64_t uid) {
    char name[48];
    snprintf(name, sizeof name, "[%" PRIu64 " removed process%s]", removed->process_count,
             removed->process_count == 1 ? "" : "es");
    struct location label = {.function = model_intern_string(model, "[removed processes]")};
    struct process process = {.uid = uid,
                              .start_ns = removed->start_ns,
                              .rate_bytes = 1,
                              .program = model_intern_string(model, name),
                              .flags = removed->flags};
    struct thread thread = {model_add_process(model, &process), 0, label.function};
    struct allocation_context context = {
        .stack = model_intern_node(model, 0, model_intern_named_frame(model, &label, 1)),
        .thread = model_add_thread(model, &thread)};
    return model_intern_context(model, &context);
}

void trace_write_removed(const struct tree_member *removed, uint64_t uid, byte_array *out) {
    array_extend(out, TRACE_HEADER_BYTES + MEMBER_CHUNK_BYTES);
    trace_encode_fixed_chunk(CHUNK_MEMBER, removed, sizeof *removed,
                             out->items + TRACE_HEADER_BYTES);
    struct model *model = model_new();
    uint32_t context_id = define_process(model, removed, uid);
    struct profile *overview = memory_allocate(sizeof *overview);
    overview->end_ns = round_down_to_tick(removed->end_ns - removed->start_ns) + TICK_NS;
    struct trace_writer writer;
    struct section_header header = {SECTION_CONTINUATION, 0, NATIVE_CAPABILITIES & ~CAPABILITY_PEAK,
                                    uid};
    trace_writer_begin(&writer, model, &header, out);
    trace_writer_add_overview(&writer, overview, nullptr);
    trace_writer_add_totals(&writer, context_id,
                            &(struct allocation_stats){.allocated = removed->totals.allocated,
                                                       .short_lived = removed->totals.short_lived});
    trace_writer_end_checkpoint(&writer);
    trace_write_extra_event(
        &(struct event){EVENT_END, .time_ns = overview->end_ns, .end = {TERMINATION_EXIT}}, out);
    size_t begin = TRACE_HEADER_BYTES + MEMBER_CHUNK_BYTES;
    trace_encode_file_header(begin, out->count - begin, out->items);
    trace_writer_free(&writer);
    memory_free(overview);
    model_free(model);
}
