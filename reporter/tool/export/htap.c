/* Writes the events that pass the filter as one trace, with a section for each process and with
 * embedded symbols. Each section keeps its kind: event stream or checkpoint. */
#include "shared/encoding/writer.h"
#include "tool/export/exporter.h"
#include "tool/graph/decoder.h"
#include "tool/input/checkpoint_plan.h"
#include "tool/input/resident_input.h"
#include "tool/input/selection.h"
#include "tool/support/intern.h"
#include "tool/trace/embedded_symbols.h"

struct htap_export {
    struct replay_consumer consumer;
    const struct query *query;
    struct model *model;
    struct selection selection;
    FILE *file;
    byte_array bytes;
    bool has_graph;

    /* Only with --hide, --frames or --collapse. */
    stack_map rewritten_stacks;
    ARRAY(uint32_t) rewritten_contexts; /* by context id */

    /* The section being written. */
    const struct process_input *input;
    struct section_header header;
    struct id_remapper remapper;
    struct trace_writer writer;
    bool has_section;
    bool skips_checkpoint; /* of a rotated input, because it has been written */
};

static uint32_t rewrite_context(struct htap_export *export, uint32_t context_id) {
    if (export->rewritten_stacks.count == 0)
        return context_id;
    array_extend(&export->rewritten_contexts, (size_t)context_id + 1);
    if (!export->rewritten_contexts.items[context_id]) {
        struct allocation_context rewritten = export->model->contexts.items[context_id];
        rewritten.stack = export->rewritten_stacks.items[rewritten.stack];
        export->rewritten_contexts.items[context_id] =
            model_intern_context(export->model, &rewritten);
    }
    return export->rewritten_contexts.items[context_id];
}

/* Called at the first event, because an importer has not filled in its process before that. */
static void begin_section(struct htap_export *export) {
    if (export->has_section)
        return;
    struct process process = export->model->processes.items[export->input->process];
    const char *filter = query_get_string(export->selection.filter.query);
    process.filter =
        intern_format(export->model, "%s%s%s", model_get_string(export->model, process.filter),
                      process.filter && *filter ? " " : "", filter);
    remapper_start(&export->remapper, export->model, &process);
    export->remapper.to->resolver = nullptr;
    trace_writer_begin(&export->writer, export->remapper.to, &export->header, &export->bytes);
    export->has_section = true;
}

static void flush_bytes(struct htap_export *export) {
    if (export->bytes.count > 0)
        fwrite(export->bytes.items, 1, export->bytes.count, export->file);
    export->bytes.count = 0;
}

/* A graph describes all blocks, so it is dropped if a filter is set. */
static bool accept_event(struct htap_export *export, const struct event *event) {
    if (event->kind != EVENT_GRAPH)
        return true;
    if (query_has_filters(export->query))
        return false;
    graph_intern_global_frames(export->model, event);
    return export->has_graph = true;
}

static void write_event(struct sink *sink, const struct event *event) {
    struct htap_export *export = (struct htap_export *)sink;
    if ((export->skips_checkpoint && export->selection.replay.is_in_checkpoint) ||
        !accept_event(export, event))
        return;
    begin_section(export);
    struct event copy = *event;
    /* The format cannot describe skipped input, so the result is marked as incomplete. */
    if (copy.kind == EVENT_END && export->input->file->public.corruption.text[0])
        copy.end.termination_reason = TERMINATION_NONE;
    copy.time_ns -= export->input->offset_ns;
    if (copy.kind == EVENT_ALLOC) {
        copy.block.allocation_time_ns -= export->input->offset_ns;
        copy.block.context_id = rewrite_context(export, copy.block.context_id);
    }
    remap_event(&export->remapper, &copy);
    trace_writer_add_event(&export->writer, &copy);
    flush_bytes(export);
}

static void write_totals(void *context, uint32_t context_id,
                         const struct allocation_stats *totals) {
    struct htap_export *export = context;
    bool is_span = totals->span_count && !totals->allocated.samples;
    context_id = is_span ? context_id : rewrite_context(export, context_id);
    trace_writer_add_totals(&export->writer, remap_context(&export->remapper, context_id), totals);
}

/* Reads the section directly: a replay would round allocation times to a tick, and lose their order
 * within it. */
static void write_unfreed_blocks(struct htap_export *export) {
    const struct process_input *input = export->input;
    struct event_reader reader;
    struct event event;
    event_reader_begin_checkpoint(&reader, input->section, input->offset_ns);
    while (event_reader_read(&reader, &event, 1)) {
        struct block block = event.block;
        block.allocation_time_ns = round_down_to_tick(block.allocation_time_ns);
        if (event.kind == EVENT_ALLOC &&
            selection_accepts_input_block(&export->selection, input, &block))
            write_event(&export->consumer.sink, &event);
    }
    event_reader_end(&reader);
}

static void write_extras(struct htap_export *export) {
    struct event_reader reader;
    struct event event;
    event_reader_begin(&reader, export->input->section, 0);
    reader.kinds = 1U << CHUNK_EXTRA;
    while (event_reader_read(&reader, &event, 1)) {
        if ((event.kind == EVENT_GRAPH || event.kind == EVENT_END) && accept_event(export, &event))
            trace_write_extra_event(&event, &export->bytes);
        flush_bytes(export);
    }
    event_reader_end(&reader);
}

static void write_checkpoint_chunks(struct htap_export *export,
                                    const struct checkpoint_plan *plan) {
    export->header.capabilities = plan->capabilities;
    export->header.flags |= (plan->has_timeline ? 0 : SECTION_NO_TIMELINE) |
                            (plan->use == USE_UNFREED ? SECTION_UNFREED_ONLY : 0);
    begin_section(export);
    struct profile *overview = memory_allocate(sizeof *overview);
    checkpoint_plan_read_overview(plan, overview);
    trace_writer_add_overview(&export->writer, overview, &export->remapper);
    overview_free(overview);
    memory_free(overview);
    checkpoint_plan_read_totals(plan, write_totals, export);
    write_unfreed_blocks(export);
    trace_writer_end_checkpoint(&export->writer);
}

static bool write_checkpoint(struct htap_export *export, struct error *error) {
    struct checkpoint_plan plan;
    if (export->input->substitute)
        return error_set(error, "--live-at selects a snapshot, which is already a trace; export "
                                "that file, or choose another format");
    if (!checkpoint_plan_init(&plan, export->input, &export->selection.filter, error))
        return false;
    write_checkpoint_chunks(export, &plan);
    write_extras(export);
    return true;
}

/* If the filter needs none of the dropped blocks, the result is a plain stream. */
static bool write_rotated(struct htap_export *export, struct error *error) {
    struct checkpoint_plan plan;
    if (!checkpoint_plan_init_rotated(&plan, export->input, &export->selection, false, error))
        return false;
    if (plan.omits_dropped_blocks)
        plan.capabilities &= ~(CAPABILITY_PEAK | CAPABILITY_ALLOCATED);
    plan.has_timeline = plan.use <= USE_MAPPINGS;
    if (plan.use == USE_EVENTS && !plan.omits_dropped_blocks)
        export->header.kind = SECTION_STREAM;
    else
        write_checkpoint_chunks(export, &plan);
    export->skips_checkpoint = export->has_section;
    bool written = selection_run(&export->selection, &export->consumer, error);
    export->skips_checkpoint = false;
    return written;
}

static bool write_process(struct htap_export *export, struct process_input *input,
                          struct error *error) {
    export->input = export->selection.replay.single_input = input;
    export->header = input->section ? input->section->head
                                    : (struct section_header){.capabilities = input->capabilities};
    export->header.sequence_number = export->header.initial_thread_count = 0;
    export->header.flags &= ~SECTION_MAPPED_IN_TOTAL;
    export->header.flags |=
        (query_has_filters(export->query) ? SECTION_FILTERED : 0) |
        (export->selection.filter.mapped_in_total ? SECTION_MAPPED_IN_TOTAL : 0);
    bool written = input_is_checkpoint(input) ? write_checkpoint(export, error)
                   : input_is_rotated(input)
                       ? write_rotated(export, error)
                       : selection_run(&export->selection, &export->consumer, error);
    begin_section(export);
    trace_writer_flush(&export->writer);
    resident_input_copy_scan(input, &export->bytes);
    trace_writer_free(&export->writer);
    model_free(export->remapper.to);
    export->has_section = false;
    export->selection.replay.single_input = nullptr;
    flush_bytes(export);
    return written;
}

static bool prepare_stack_map(struct htap_export *export, struct inputs *inputs,
                              struct error *error) {
    if (!export_has_stack_options(export->query))
        return true;
    struct profile *profile = inputs_build_profile(inputs, export->query, error);
    if (!profile)
        return false;
    export->rewritten_stacks = export_build_stack_map(profile, export->query);
    profile_free(profile);
    return true;
}

static bool write_htap(const struct export_job *job, FILE *out, struct error *error) {
    struct inputs *inputs = job->inputs;
    struct htap_export export = {{{write_event}}, job->query, inputs->model, .file = out};
    bool written = prepare_stack_map(&export, inputs, error) &&
                   selection_prepare(&export.selection, inputs, job->query, true, error);
    model_resolve_frames(export.model);
    array_extend(&export.bytes, TRACE_HEADER_BYTES);
    trace_encode_file_header(0, 0, export.bytes.items);
    bool has_match = false;
    for (size_t i = 0; written && i < inputs->processes.count; i++)
        if (replay_selects_input(&export.selection.replay, &inputs->processes.items[i])) {
            written = write_process(&export, &inputs->processes.items[i], error);
            has_match = true;
        }
    if (written && !has_match)
        written = error_set(
            error, "no process matches --process; `heaptap report --by process` lists them");
    if (written && export.has_graph) {
        model_resolve_frames(export.model);
        trace_write_symbols(export.model, &export.bytes);
        flush_bytes(&export);
    }
    array_free(&export.rewritten_stacks);
    array_free(&export.rewritten_contexts);
    array_free(&export.bytes);
    remapper_free(&export.remapper);
    selection_free(&export.selection);
    return written;
}

static const struct exporter htap = {
    .name = "htap",
    .suffixes = ".htap",
    .next_step = "Read it with `heaptap report` or `heaptap view`",
    .binary = true,
    .write = write_htap,
};
REGISTER(exporter, htap);
