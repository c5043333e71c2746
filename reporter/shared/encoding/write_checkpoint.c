/* Writes the overview and the totals of a checkpoint. */
#include "shared/encoding/writer.h"

enum { FULL_CHUNK_TOTALS = 32 * 1024 };

static void write_estimate(byte_array *samples, byte_array *values,
                           const struct estimate *estimate) {
    bool exact = estimate->count == (double)estimate->samples && estimate->variance == 0;
    write_varint(samples, (uint64_t)estimate->samples << 1 | !exact);
    if (estimate->samples != 0)
        write_real(values, estimate->bytes);
    if (estimate->samples != 0 && !exact) {
        write_real(values, estimate->count);
        write_real(values, estimate->variance);
    }
}

static void write_totals(byte_array *samples, byte_array *values,
                         const struct allocation_stats *totals) {
    write_estimate(samples, values, &totals->allocated);
    write_estimate(samples, values, &totals->short_lived);
    write_estimate(samples, values, &totals->peak);
    write_varint(samples, totals->span_count);
    if (totals->span_count)
        write_varint(values, totals->span_self_ns);
}

static void write_timeline(byte_array columns[CHUNK_COLUMNS], const struct profile *overview) {
    write_varint(columns, overview->timeline.count);
    write_varint(columns, overview->timeline.count ? overview->timeline.items[0].time_ns : 0);
    for (size_t i = 0; i < overview->timeline.count; i++) {
        const struct timeline_point *point = &overview->timeline.items[i];
        write_real(columns, point->live_bytes);
        write_real(columns, point->mapped_bytes);
        write_memory_usage(columns, 0, &point->usage);
    }
}

void trace_writer_add_overview(struct trace_writer *writer, const struct profile *overview,
                               struct id_remapper *remapper) {
    for (size_t i = 0; remapper && i < overview->annotations.count; i++)
        remap_string(remapper, overview->annotations.items[i].text);
    trace_writer_add_definitions(writer);
    byte_array *column = writer->scratch;
    write_varint(column, overview->lost_events);
    write_varint(column, MISUSE_COUNT);
    for (size_t i = 0; i < MISUSE_COUNT; i++)
        write_varint(column, overview->misuses[i]);
    write_real(column, overview->total.peak.bytes);
    write_varint(column, overview->peak_ns);
    write_real(column, overview->mapped.peak.bytes);
    write_varint(column, overview->mapped_peak_ns);
    write_memory_usage(column, 0, &overview->usage_at_max_resident);
    write_real(column, overview->live_bytes_at_max_resident);
    write_real(column, overview->mapped_bytes_at_max_resident);
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        write_totals(column, column, &overview->by_size[i]);
        write_estimate(column, column, &overview->by_lifetime[i]);
    }
    write_timeline(column, overview);
    write_varint(column, overview->annotations_dropped);
    write_varint(column, overview->annotations.count);
    for (size_t i = 0; i < overview->annotations.count; i++) {
        write_varint(column, overview->annotations.items[i].time_ns);
        uint32_t text = overview->annotations.items[i].text;
        write_varint(column, remapper ? remap_string(remapper, text) : text);
        write_varint(column, overview->annotations.items[i].snapshot);
    }
    write_varint(&column[EXTENSION_COLUMN], overview->max_resident_ns);
    write_memory_usage(column, EXTENSION_COLUMN, &overview->last_usage);
    chunk_compressor_write(&writer->compressor, CHUNK_OVERVIEW, overview->end_ns, writer->scratch);
}

void trace_writer_add_totals(struct trace_writer *writer, uint32_t context_id,
                             const struct allocation_stats *totals) {
    byte_array *columns = writer->totals;
    write_varint(&columns[TOTAL_CONTEXTS],
                 zigzag_encode((uint64_t)context_id - writer->last_totals_context));
    write_totals(&columns[TOTAL_SAMPLES], &columns[TOTAL_VALUES], totals);
    writer->last_totals_context = context_id;
    if (columns[TOTAL_CONTEXTS].count >= FULL_CHUNK_TOTALS)
        trace_writer_flush(writer);
}

void trace_writer_end_checkpoint(struct trace_writer *writer) {
    trace_writer_flush(writer);
    chunk_compressor_write(&writer->compressor, CHUNK_CHECKPOINT_END, 0, writer->scratch);
    predictor_reset(&writer->predictor);
}
