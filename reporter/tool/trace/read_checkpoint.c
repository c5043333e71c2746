/* Reads a checkpoint's overview and totals: the inverse of write_checkpoint.c. */
#include "tool/trace/reader.h"

static double read_quantity(struct chunk_reader *reader, size_t column) {
    return read_real(reader, column, 0x1p64);
}

static struct estimate read_estimate(struct chunk_reader *reader, size_t samples, size_t values) {
    uint64_t code = read_bounded(reader, samples, 1ULL << 56);
    struct estimate estimate = {.count = (double)(code >> 1), .samples = (int64_t)(code >> 1)};
    if (estimate.samples != 0)
        estimate.bytes = read_quantity(reader, values);
    if (estimate.samples != 0 && code & 1) {
        estimate.count = read_quantity(reader, values);
        estimate.variance = read_real(reader, values, 0x1p200);
    }
    return estimate;
}

static struct allocation_stats read_totals(struct chunk_reader *reader, size_t samples,
                                           size_t values) {
    struct allocation_stats totals = {};
    totals.allocated = read_estimate(reader, samples, values);
    totals.short_lived = read_estimate(reader, samples, values);
    totals.peak = read_estimate(reader, samples, values);
    totals.span_count = read_varint(reader, samples);
    if (totals.span_count)
        totals.span_self_ns = read_varint(reader, values);
    return totals;
}

static uint64_t read_ordered_time(struct chunk_reader *reader) {
    return read_bounded(reader, 0, round_down_to_tick(reader->time_ns) + TICK_NS);
}

static void read_timeline(struct chunk_reader *reader, struct profile *overview) {
    size_t count = read_bounded(reader, 0, TIMELINE_POINTS + 1);
    uint64_t step_ns = read_bounded(reader, 0, QUANTITY_LIMIT / (count + 1));
    for (size_t i = 0; i < count; i++) {
        struct timeline_point point = {.time_ns = (i + 1) * step_ns};
        point.live_bytes = read_quantity(reader, 0);
        point.mapped_bytes = read_quantity(reader, 0);
        point.usage = read_memory_usage(reader, 0);
        array_push(&overview->timeline, point);
    }
}

static void read_annotations(struct chunk_reader *reader, struct profile *overview) {
    overview->annotations_dropped = read_varint(reader, 0);
    for (size_t remaining = read_bounded(reader, 0, ANNOTATION_LIMIT + 1); remaining > 0;
         remaining--) {
        struct timeline_annotation annotation = {read_ordered_time(reader),
                                                 reader->section->process};
        annotation.text = read_string_id(reader, 0);
        annotation.snapshot = read_varint(reader, 0);
        array_push(&overview->annotations, annotation);
    }
}

static void read_overview(struct chunk_reader *reader, struct profile *overview) {
    overview->lost_events = read_varint(reader, 0);
    for (size_t i = 0, count = read_bounded(reader, 0, MISUSE_COUNT + 1); i < count; i++)
        overview->misuses[i] = read_varint(reader, 0);
    overview->total.peak.bytes = read_quantity(reader, 0);
    overview->peak_ns = read_ordered_time(reader);
    overview->mapped.peak.bytes = read_quantity(reader, 0);
    overview->mapped_peak_ns = read_ordered_time(reader);
    overview->usage_at_max_resident = read_memory_usage(reader, 0);
    overview->live_bytes_at_max_resident = read_quantity(reader, 0);
    overview->mapped_bytes_at_max_resident = read_quantity(reader, 0);
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        overview->by_size[i] = read_totals(reader, 0, 0);
        overview->by_lifetime[i] = read_estimate(reader, 0, 0);
    }
    read_timeline(reader, overview);
    read_annotations(reader, overview);
    if (column_has_data(reader, EXTENSION_COLUMN)) {
        overview->max_resident_ns = read_bounded(reader, EXTENSION_COLUMN, reader->time_ns + 1);
        overview->last_usage = read_memory_usage(reader, EXTENSION_COLUMN);
    } else if (overview->timeline.count > 0) {
        overview->last_usage = array_last(&overview->timeline).usage;
    }
}

void section_read_overview(struct section *section, struct profile *overview) {
    struct chunk_reader reader;
    chunk_reader_begin(&reader, section);
    if (chunk_reader_advance(&reader, 1U << CHUNK_OVERVIEW))
        read_overview(&reader, overview);
    if (reader.parse_error) {
        chunk_reader_advance(&reader, 0);
        overview_free(overview);
        *overview = (struct profile){};
    }
    bool is_continuation = section->head.kind == SECTION_CONTINUATION;
    overview->end_ns = is_continuation ? section->checkpoint_ns : section->end_ns;
    overview->events_since_ns = is_continuation ? section->checkpoint_ns + TICK_NS : 0;
    chunk_reader_end(&reader);
}

void overview_free(struct profile *overview) {
    array_free(&overview->timeline);
    array_free(&overview->annotations);
}

void section_read_totals(struct section *section, stats_visitor *visit, void *user_data) {
    struct chunk_reader reader;
    uint64_t context_id = 0;
    for (chunk_reader_begin(&reader, section); chunk_reader_advance(&reader, 1U << CHUNK_TOTALS);)
        while (column_has_data(&reader, TOTAL_CONTEXTS)) {
            context_id += zigzag_decode(read_varint(&reader, TOTAL_CONTEXTS));
            struct allocation_stats totals = read_totals(&reader, TOTAL_SAMPLES, TOTAL_VALUES);
            if (context_id == 0 || context_id > section->context_count)
                chunk_reader_fail(&reader, "a total has an unknown allocation context");
            if (!reader.parse_error)
                visit(user_data, section->context_base + (uint32_t)context_id, &totals);
        }
    chunk_reader_end(&reader);
}
