/* Concatenated protocol buffers merge, so each string, function, location and sample is packed as a
 * separate Profile on first use. The complete message tree is never built. */
#include "tool/export/pprof.h"
#include "shared/pipeline/inline_frames.h"

#include "pprof.pb-c.h"
#include "shared/core/function_names.h"
#include "tool/export/exporter.h"
#include "tool/support/escape.h"
#include "tool/support/intern.h"

/* Traces have no load addresses, so each module gets a synthetic range of 2^MAPPING_BITS bytes. */
enum { MAPPING_BITS = 40 };
constexpr uint32_t HIDDEN_LOCATION = UINT32_MAX;

/* Columns after the standard ones are written only if --metric selects them. */
enum { STANDARD_COLUMNS = 4 };
static const struct {
    enum metric metric;
    const char *type, *unit;
} columns[METRIC_COUNT] = {
    {METRIC_ALLOCATED_COUNT, "alloc_objects", "count"},
    {METRIC_ALLOCATED_BYTES, "alloc_space", "bytes"},
    {METRIC_LIVE_COUNT, "inuse_objects", "count"},
    {METRIC_LIVE_BYTES, "inuse_space", "bytes"},
    {METRIC_PEAK_COUNT, "peak_objects", "count"},
    {METRIC_PEAK_BYTES, "peak_space", "bytes"},
    {METRIC_SPAN_TIME, "span_time", "nanoseconds"},
    {METRIC_RESIDENT_BYTES, "resident_space", "bytes"},
    {METRIC_PINNED_BYTES, "pinned_space", "bytes"},
};

struct pprof_function {
    uint32_t name, file;
};

struct pprof_encoder {
    struct model *model;
    const struct query *query;
    byte_array bytes;
    /* The pprof id of each of the model's strings, modules and frames; 0 until it is written. */
    ARRAY(uint32_t) strings, mappings, locations;
    uint32_t string_count, mapping_count, location_count, no_stack_location;
    ARRAY(struct pprof_function) functions;
    struct hash_index function_index;
};

#define MESSAGE(name, ...) \
    {.base = PROTOBUF_C_MESSAGE_INIT(&pprof__##name##__descriptor), __VA_ARGS__}

static void append_part(struct pprof_encoder *encoder, Pprof__Profile part) {
    part.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&pprof__profile__descriptor);
    byte_array *bytes = &encoder->bytes;
    array_reserve(bytes, bytes->count + pprof__profile__get_packed_size(&part));
    /* NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): an array with a count has items */
    bytes->count += pprof__profile__pack(&part, bytes->items + bytes->count);
}

static uint32_t append_string(struct pprof_encoder *encoder, const char *string) {
    char *printable = escape_to_printable(string);
    append_part(encoder, (Pprof__Profile){.n_strings = 1, .strings = &printable});
    memory_free(printable);
    return encoder->string_count++;
}

static uint32_t intern_string(struct pprof_encoder *encoder, uint32_t string_id) {
    array_extend(&encoder->strings, string_id + 1);
    if (string_id && !encoder->strings.items[string_id])
        encoder->strings.items[string_id] =
            append_string(encoder, model_get_string(encoder->model, string_id));
    return encoder->strings.items[string_id];
}

static uint64_t intern_mapping(struct pprof_encoder *encoder, uint32_t module) {
    array_extend(&encoder->mappings, module + 1);
    if (!module || encoder->mappings.items[module])
        return encoder->mappings.items[module];
    uint64_t id = encoder->mappings.items[module] = ++encoder->mapping_count;
    /* The flags stop pprof from symbolizing with whichever file now has that path. */
    Pprof__Mapping mapping = MESSAGE(
        mapping, .id = id, .start = id << MAPPING_BITS, .limit = ((id + 1) << MAPPING_BITS) - 1,
        .has_functions = true, .has_files = true, .has_lines = true, .has_inlined_calls = true);
    mapping.file = intern_string(encoder, encoder->model->modules.items[module].path);
    mapping.build_id = intern_string(encoder, encoder->model->modules.items[module].build_id);
    append_part(encoder,
                (Pprof__Profile){.n_mappings = 1, .mappings = &(Pprof__Mapping *){&mapping}});
    return id;
}

static uint32_t intern_function(struct pprof_encoder *encoder, uint32_t name, uint32_t file) {
    struct pprof_function key = {name, file};
    size_t previous_count = encoder->functions.count;
    uint32_t id = intern_item(&encoder->functions, &encoder->function_index, hash_pair(name, file),
                              &key, sizeof key);
    if (id <= previous_count)
        return id;
    Pprof__Function function = MESSAGE(function, .id = id, .name = intern_string(encoder, name));
    function.file = intern_string(encoder, file);
    append_part(encoder,
                (Pprof__Profile){.n_functions = 1, .functions = &(Pprof__Function *){&function}});
    return id;
}

/* Returns the lines of a frame's visible calls, innermost first, and sets `*count`. The caller
 * frees the array with memory_free. */
static Pprof__Line *list_lines(struct pprof_encoder *encoder, uint32_t id, size_t *count) {
    struct model *model = encoder->model;
    uint32_t position = model->frames.items[id].location_count;
    position += position == 0;
    Pprof__Line *lines = memory_allocate(position * sizeof *lines);
    for (*count = 0; position-- > 0;) {
        if (query_hides_frame(encoder->query, model, id, position))
            continue;
        struct location source = model_get_location(model, id, position);
        uint32_t name = model_intern_frame_name(model, id, position);
        lines[(*count)++] = (Pprof__Line)MESSAGE(
            line, .function_id = intern_function(encoder, name, source.file), .line = source.line);
    }
    return lines;
}

/* Returns HIDDEN_LOCATION if the query hides all of the frame's calls. */
static uint32_t intern_location(struct pprof_encoder *encoder, uint32_t id) {
    array_extend(&encoder->locations, id + 1);
    if (encoder->locations.items[id])
        return encoder->locations.items[id];
    struct frame frame = encoder->model->frames.items[id];
    size_t count;
    Pprof__Line *lines = list_lines(encoder, id, &count);
    if (count == 0) {
        memory_free(lines);
        return encoder->locations.items[id] = HIDDEN_LOCATION;
    }
    Pprof__Location location = MESSAGE(location, .id = ++encoder->location_count, .n_lines = count,
                                       .lines = memory_allocate(count * sizeof(Pprof__Line *)));
    for (size_t i = 0; i < count; i++)
        location.lines[i] = &lines[i];
    if (frame.kind == FRAME_CODE) {
        location.mapping_id = intern_mapping(encoder, frame.module);
        location.address = (location.mapping_id << MAPPING_BITS) + frame.offset;
    }
    append_part(encoder,
                (Pprof__Profile){.n_locations = 1, .locations = &(Pprof__Location *){&location}});
    memory_free(location.lines);
    memory_free(lines);
    return encoder->locations.items[id] = encoder->location_count;
}

static Pprof__Column make_column(struct pprof_encoder *encoder, const char *type,
                                 const char *unit) {
    Pprof__Column column = MESSAGE(column, .type = append_string(encoder, type));
    column.unit = append_string(encoder, unit);
    return column;
}

static void append_header(struct pprof_encoder *encoder, const struct pprof *pprof) {
    append_string(encoder, "");
    Pprof__Column period = make_column(encoder, "space", "bytes");
    Pprof__Profile header = {.time_ns = (int64_t)pprof->time_ns,
                             .duration_ns = (int64_t)pprof->duration_ns,
                             .period_column = &period,
                             .period = (int64_t)pprof->period_bytes};
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        if (!(pprof->metrics & 1U << columns[i].metric))
            continue;
        Pprof__Column column = make_column(encoder, columns[i].type, columns[i].unit);
        append_part(encoder,
                    (Pprof__Profile){.n_columns = 1, .columns = &(Pprof__Column *){&column}});
        if (columns[i].metric == pprof->default_metric)
            header.default_type = column.type;
    }
    append_part(encoder, header);
    for (size_t i = 0; i < pprof->comments.count; i++) {
        int64_t comment = append_string(encoder, pprof->comments.items[i].text);
        append_part(encoder, (Pprof__Profile){.n_comments = 1, .comments = &comment});
    }
}

/* Readers treat the first mapping as the main executable. */
static void append_program_mapping(struct pprof_encoder *encoder) {
    const struct model *model = encoder->model;
    const char *program =
        model_get_string(model, model->processes.items[model->processes.count > 1].program);
    for (uint32_t module = 1; module < model->modules.count; module++)
        if (strcmp(path_get_basename(model_get_string(model, model->modules.items[module].path)),
                   program) == 0)
            intern_mapping(encoder, module);
}

/* No query hides this location. */
static uint32_t intern_no_stack_location(struct pprof_encoder *encoder) {
    if (!encoder->no_stack_location) {
        uint32_t name = model_intern_string(encoder->model, "[no stack]");
        Pprof__Line line = MESSAGE(line, .function_id = intern_function(encoder, name, 0));
        Pprof__Location location = MESSAGE(location, .id = ++encoder->location_count, .n_lines = 1,
                                           .lines = &(Pprof__Line *){&line});
        append_part(encoder, (Pprof__Profile){.n_locations = 1,
                                              .locations = &(Pprof__Location *){&location}});
        encoder->no_stack_location = encoder->location_count;
    }
    return encoder->no_stack_location;
}

static void append_samples(struct pprof_encoder *encoder, const struct pprof *pprof) {
    const struct model *model = pprof->model;
    ARRAY(uint64_t) locations = {};
    double carries[METRIC_COUNT] = {};
    for (size_t n = 0; n < pprof->samples.count; n++) {
        const struct pprof_sample *input = &pprof->samples.items[n];
        int64_t values[METRIC_COUNT], nonzero_bits = 0;
        Pprof__Sample sample = MESSAGE(sample, .values = values);
        for (size_t i = 0; i < COUNT_OF(columns); i++)
            if (pprof->metrics & 1U << columns[i].metric)
                nonzero_bits |= values[sample.n_values++] =
                    (int64_t)export_round_with_carry(input->values[columns[i].metric], &carries[i]);
        if (!nonzero_bits)
            continue;
        locations.count = 0;
        for (uint32_t stack = input->stack; stack; stack = model->nodes.items[stack].parent) {
            uint32_t location = intern_location(encoder, model->nodes.items[stack].frame);
            if (location != HIDDEN_LOCATION)
                array_push(&locations, location);
        }
        if (locations.count == 0)
            array_push(&locations, intern_no_stack_location(encoder));
        sample.location_ids = locations.items;
        sample.n_location_ids = locations.count;
        append_part(encoder,
                    (Pprof__Profile){.n_samples = 1, .samples = &(Pprof__Sample *){&sample}});
    }
    array_free(&locations);
}

uint32_t pprof_intern_label_stack(struct model *model, const char *label) {
    struct location location = {.function = model_intern_string(model, label)};
    return model_intern_node(model, 0, model_intern_named_frame(model, &location, 1));
}

byte_array pprof_encode(const struct pprof *pprof) {
    struct pprof_encoder encoder = {.model = pprof->model, .query = pprof->query};
    append_header(&encoder, pprof);
    append_program_mapping(&encoder);
    append_samples(&encoder, pprof);
    array_free(&encoder.strings);
    array_free(&encoder.mappings);
    array_free(&encoder.locations);
    array_free(&encoder.functions);
    hash_index_free(&encoder.function_index);
    return encoder.bytes;
}

bool pprof_write_compressed(const byte_array *encoded, FILE *out, struct error *error) {
    if (encoded->count > INT32_MAX)
        return error_set(
            error, "the profile is larger than pprof's limit of 2 GiB; add a filter or --collapse");
    byte_array compressed = {};
    if (!export_compress_gzip(encoded->items, encoded->count, &compressed, error))
        return false;
    fwrite(compressed.items, 1, compressed.count, out);
    array_free(&compressed);
    return true;
}

static unsigned get_supported_metrics(const struct profile *profile, enum metric default_metric) {
    unsigned metrics = 1U << default_metric;
    for (size_t i = 0; i < STANDARD_COLUMNS; i++)
        if (profile_supports_metric(profile, columns[i].metric, &(struct error){}))
            metrics |= 1U << columns[i].metric;
    return metrics;
}

struct pprof pprof_from_profile(const struct profile *profile, const struct query *query) {
    struct model *model = profile->model;
    struct pprof pprof = {.model = model,
                          .query = query,
                          .metrics = get_supported_metrics(profile, query->metric),
                          .default_metric = query->metric,
                          .period_bytes = export_get_min_rate_bytes(profile),
                          .time_ns = profile->start_ns,
                          .duration_ns = profile->end_ns,
                          .comments = coverage_list_warnings(profile, query)};
    /* The encoder omits hidden calls itself, so that the others keep their address and module. */
    stack_map rewritten_stacks =
        query->collapse == COLLAPSE_NONE ? (stack_map){} : export_build_stack_map(profile, query);
    uint32_t *sample_by_stack = memory_allocate(model->nodes.count * sizeof *sample_by_stack);
    for (uint32_t context_id = 1; context_id < model->contexts.count; context_id++) {
        struct allocation_stats stats;
        if (!profile_get_stats(profile, context_id, &stats))
            continue;
        uint32_t stack = model->contexts.items[context_id].stack;
        stack = rewritten_stacks.items ? rewritten_stacks.items[stack] : stack;
        if (!sample_by_stack[stack]) {
            array_push(&pprof.samples, (struct pprof_sample){.stack = stack});
            sample_by_stack[stack] = (uint32_t)pprof.samples.count;
        }
        for (int metric = 0; metric < METRIC_COUNT; metric++)
            pprof.samples.items[sample_by_stack[stack] - 1].values[metric] +=
                stats_get_value(&stats, metric);
    }
    memory_free(sample_by_stack);
    array_free(&rewritten_stacks);
    return pprof;
}

void pprof_free(struct pprof *pprof) {
    array_free(&pprof->samples);
    array_free(&pprof->comments);
}

static bool write_pprof(const struct export_job *job, FILE *out, struct error *error) {
    const struct profile *profile = export_get_metric_profile(job, job->inputs, error);
    if (!profile)
        return false;
    struct pprof pprof = pprof_from_profile(profile, job->query);
    byte_array encoded = pprof_encode(&pprof);
    bool written = pprof_write_compressed(&encoded, out, error);
    array_free(&encoded);
    pprof_free(&pprof);
    return written;
}

static const struct exporter pprof_exporter = {
    .name = "pprof",
    .suffixes = ".pb.gz .pprof .pprof.gz",
    .next_step = "Open it with go tool pprof -top, or -http=localhost:8080",
    .binary = true,
    .write = write_pprof,
};
REGISTER(exporter, pprof_exporter);
