/* Writes Chrome's trace events, which Perfetto opens: memory as counters, spans as slices, marks
 * and snapshots as instants. */
#include "tool/analysis/coverage.h"
#include "tool/export/exporter.h"
#include "tool/support/escape.h"
#include "tool/support/intern.h"

#include <inttypes.h>
#include <stdlib.h>

struct chrome_writer {
    struct sink sink;
    FILE *out;
    struct model *model;
    const char *separator;
    ARRAY(char *) json_strings; /* by string id */
};

static const char *get_json_string(struct chrome_writer *writer, uint32_t id) {
    array_extend(&writer->json_strings, (size_t)id + 1);
    if (!writer->json_strings.items[id]) {
        struct interned_string text = writer->model->strings.items[id];
        writer->json_strings.items[id] = escape_to_json_source(text.bytes, text.length);
    }
    return writer->json_strings.items[id];
}

/* Leaves the event's object open. */
static void begin_event(struct chrome_writer *writer, char phase, const char *quoted_name,
                        uint64_t time_ns, uint32_t process, uint32_t tid) {
    fprintf(writer->out,
            "%s{\"ph\":\"%c\",\"name\":%s,\"ts\":%" PRIu64 ".%03u,\"pid\":%u,\"tid\":%u",
            writer->separator, phase, quoted_name, time_ns / 1000, (unsigned)(time_ns % 1000),
            writer->model->processes.items[process].pid, tid);
    writer->separator = ",\n";
}

static void write_name(struct chrome_writer *writer, const char *kind, uint32_t process,
                       uint32_t tid, uint32_t name) {
    if (!name)
        return;
    begin_event(writer, 'M', kind, 0, process, tid);
    fprintf(writer->out, ",\"args\":{\"name\":%s}}", get_json_string(writer, name));
}

static void write_names(struct chrome_writer *writer) {
    const struct model *model = writer->model;
    for (uint32_t id = 1; id < model->processes.count; id++)
        write_name(writer, "\"process_name\"", id, 0, model->processes.items[id].program);
    for (uint32_t id = 1; id < model->threads.count; id++) {
        const struct thread *thread = &model->threads.items[id];
        write_name(writer, "\"thread_name\"", thread->process, thread->tid, thread->name);
    }
}

static void write_counter(struct chrome_writer *writer, const char *name, uint64_t time_ns,
                          double bytes, double *previous_bytes) {
    if (bytes == *previous_bytes)
        return;
    *previous_bytes = bytes;
    begin_event(writer, 'C', name, time_ns, 1, 0);
    fprintf(writer->out, ",\"args\":{\"bytes\":%.0f}}", bytes);
}

/* A counter keeps its value until its next event, so each interval is written at its start. */
static void write_counters(struct chrome_writer *writer, const struct profile *profile) {
    /* Concurrent checkpoints have no common timeline: each one counts the inherited blocks. */
    bool is_summed = profile->timeline.count > 0 && !(profile->capabilities & CAPABILITY_PEAK);
    const char *heap_counter = is_summed ? "\"sum of each process's heap\"" : "\"live heap\"";
    double live_bytes = -1, mapped_bytes = 0, resident_bytes = 0;
    uint64_t start_ns = 0;
    for (size_t i = 0; i < profile->timeline.count; i++) {
        const struct timeline_point *point = &profile->timeline.items[i];
        write_counter(writer, heap_counter, start_ns, point->live_bytes, &live_bytes);
        write_counter(writer, "\"mappings\"", start_ns, point->mapped_bytes, &mapped_bytes);
        if (point->usage.resident > 0)
            write_counter(writer, "\"RSS\"", start_ns, (double)point->usage.resident,
                          &resident_bytes);
        start_ns = point->time_ns;
    }
    if (!is_summed)
        write_counter(writer, heap_counter, start_ns > profile->end_ns ? start_ns : profile->end_ns,
                      profile->total.live.bytes, &(double){-1});
}

/* A task's spans are asynchronous events, which Perfetto pairs by id and not by thread. */
static void write_span(struct chrome_writer *writer, const struct event *event) {
    struct model *model = writer->model;
    struct thread thread = model->threads.items[event->thread];
    uint32_t frame = model->nodes.items[model->contexts.items[event->span.context_id].stack].frame;
    const char *phases = event->task_id ? "be" : "BE";
    begin_event(writer, phases[event->kind == EVENT_SPAN_END],
                get_json_string(writer, model_intern_frame_name(model, frame, 0)), event->time_ns,
                thread.process, thread.tid);
    if (event->task_id)
        fprintf(writer->out, ",\"cat\":\"task\",\"id2\":{\"local\":\"0x%" PRIx64 "\"}",
                event->task_id);
    fputc('}', writer->out);
}

static void write_event(struct sink *sink, const struct event *event) {
    struct chrome_writer *writer = (struct chrome_writer *)sink;
    if (event->kind == EVENT_SPAN_BEGIN || event->kind == EVENT_SPAN_END)
        write_span(writer, event);
    if (event->kind != EVENT_MARK && event->kind != EVENT_SNAPSHOT)
        return;
    uint32_t name = event->kind == EVENT_MARK
                        ? event->text
                        : intern_format(writer->model, "snapshot %" PRIu64, event->number);
    struct thread thread = writer->model->threads.items[event->thread];
    begin_event(writer, 'i', get_json_string(writer, name), event->time_ns, thread.process,
                thread.tid);
    fputs(",\"s\":\"p\"}", writer->out);
}

static bool has_spans(const struct model *model) {
    for (size_t id = 1; id < model->frames.count; id++)
        if (model->frames.items[id].kind == FRAME_SPAN)
            return true;
    return false;
}

static bool write_chrome(const struct export_job *job, FILE *out, struct error *error) {
    const struct profile *profile = export_get_profile(job, job->inputs, error);
    if (!profile)
        return false;
    if (!(profile->capabilities & CAPABILITY_TIMES))
        return error_set(error, "%s has no times for a timeline; try --format pprof", job->title);
    struct chrome_writer writer = {
        .sink = {write_event}, .out = out, .model = profile->model, .separator = ""};
    struct coverage coverage = coverage_compute(profile, job->query);
    json_t *metadata = json_pack("{so}", "coverage", coverage_to_json(&coverage));
    fputs("{\"displayTimeUnit\":\"ms\",\"metadata\":", out);
    json_dumpf(metadata, out, JSON_COMPACT);
    json_decref(metadata);
    coverage_free(&coverage);
    fputs(",\"traceEvents\":[\n", out);
    write_names(&writer);
    write_counters(&writer, profile);
    bool written = (profile->annotations.count == 0 && !has_spans(profile->model)) ||
                   inputs_replay(job->inputs, job->query, false, &writer.sink, error);
    fputs("\n]}\n", out);
    for (size_t i = 0; i < writer.json_strings.count; i++)
        free(writer.json_strings.items[i]);
    array_free(&writer.json_strings);
    return written;
}

static const struct exporter chrome = {
    .name = "chrome",
    .suffixes = ".json",
    .next_step = "Open it at ui.perfetto.dev",
    .write = write_chrome,
};
REGISTER(exporter, chrome);
