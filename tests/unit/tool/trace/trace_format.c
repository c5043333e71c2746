/* The .htap format: every event kind round-trips, and a truncated, corrupt or oversized file yields
 * its valid prefix. With a directory as its argument, it writes the fuzzer's seeds there. */
#include "tests/unit/shared/recorder/recorder_fixture.h"

#include "tool/trace/embedded_symbols.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

static const unsigned char payload[] = {0, 1, 2, 255, 254};

/* send_samples fills in the string and context ids. */
static const struct event samples[] = {
    {EVENT_THREAD_START},
    {EVENT_ALLOC, .block = {9, 100}},
    {EVENT_ALLOC, .task_id = 77, .block = {1ULL << 50, 6ULL << 30}},
    {EVENT_ALLOC, .block = {10, 0}},
    {EVENT_PROMOTE, .block = {9, 100}},
    {EVENT_USAGE, .usage = {4096, 3, 2, 1, 1000, 2048, 8192}},
    {EVENT_THREAD_NAME},
    {EVENT_MARK},
    {EVENT_SNAPSHOT, .number = 12},
    {EVENT_SPAN_BEGIN},
    {EVENT_SPAN_END, .span.self_ns = 12345},
    {EVENT_TASK, .task_id = 77, .task = {78, 77, 0, TASK_BLOCK}},
    {EVENT_MISUSE, .number = MISUSE_LONG_NAME},
    {EVENT_LOSS, .number = 5},
    {EVENT_GRAPH, .task_id = 3, .payload = {payload, sizeof payload}},
    {EVENT_FREE, .block = {1ULL << 50, 6ULL << 30}},
    {EVENT_THREAD_END},
    {EVENT_END, .end = {TERMINATION_SIGNAL, 11}},
};

static void send_samples(struct recorder_fixture *fixture) {
    fixture_start(fixture, nullptr, 1, 0);
    struct model *model = recorder_get_model(fixture->recorder);
    uint32_t text = model_intern_string(model, "mark");
    uint32_t stack =
        model_intern_node(model, model_intern_node(model, 0, model_intern_truncated_frame(model)),
                          model_intern_span_frame(model, text));
    uint32_t span = model_intern_context(
        model, &(struct allocation_context){1, stack, fixture->thread, text, text, 1 + text});
    uint32_t second = model_add_thread(model, &(struct thread){1, 101});
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        struct event event = samples[i];
        fixture->time_ns = i * i / 4 * TICK_NS;
        fixture->thread = i % 2 ? 1 : second;
        if (event.kind == EVENT_ALLOC) {
            event.block.allocation_time_ns = fixture->time_ns;
            event.block.context_id = fixture_intern_context(fixture, i);
        } else if (event.kind == EVENT_THREAD_NAME) {
            event.text = model->threads.items[fixture->thread].name = text;
        } else if (event.kind == EVENT_MARK) {
            event.text = text;
        } else if (event.kind == EVENT_SPAN_BEGIN || event.kind == EVENT_SPAN_END) {
            event.span.context_id = span;
        } else if (event.kind == EVENT_TASK) {
            event.task.name = text;
        }
        assert_true(fixture_send(fixture, event));
        if (i == 0)
            recorder_flush(fixture->recorder);
    }
    recorder_stop_stream(fixture->recorder);
}

struct event_checker {
    struct sink sink;
    struct model *model;
    size_t count;
};

static void compare_with_sample(struct sink *sink, const struct event *event) {
    struct event_checker *checker = (struct event_checker *)sink;
    size_t i = checker->count++;
    struct event expected = samples[i];
    uint32_t text = model_intern_string(checker->model, "mark");
    assert_int_equal(event->kind, expected.kind);
    assert_int_equal(event->time_ns, i * i / 4 * TICK_NS);
    assert_int_equal(event->task_id, expected.task_id);
    assert_int_equal(checker->model->threads.items[event->thread].tid, i % 2 ? 100 : 101);
    if (event->kind <= EVENT_PROMOTE) {
        assert_int_equal(event->block.id, expected.block.id);
        assert_int_equal(event->block.size, expected.block.size);
    } else if (event->kind == EVENT_USAGE) {
        assert_memory_equal(&event->usage, &expected.usage, sizeof expected.usage);
    } else if (event->kind == EVENT_THREAD_NAME || event->kind == EVENT_MARK) {
        assert_int_equal(event->text, text);
    } else if (event->kind == EVENT_SPAN_BEGIN || event->kind == EVENT_SPAN_END) {
        const struct allocation_context *context =
            &checker->model->contexts.items[event->span.context_id];
        assert_true(context->task == text && context->class_name == text &&
                    context->value == 1 + text);
        assert_int_equal(checker->model->nodes.items[context->stack].frame,
                         model_intern_span_frame(checker->model, text));
        assert_int_equal(event->span.self_ns, expected.span.self_ns);
    } else if (event->kind == EVENT_TASK) {
        expected.task.name = text;
        assert_memory_equal(&event->task, &expected.task, sizeof expected.task);
    } else if (event->kind == EVENT_GRAPH) {
        assert_int_equal(event->payload.length, sizeof payload);
        assert_memory_equal(event->payload.bytes, payload, sizeof payload);
    } else if (event->kind != EVENT_THREAD_START && event->kind != EVENT_THREAD_END) {
        assert_int_equal(event->number, expected.number);
    }
}

static void every_event_kind_round_trips(void **) {
    struct recorder_fixture fixture;
    struct read_result result;
    send_samples(&fixture);
    read_files(&result, &fixture.stream, 1, "--thread mark");
    assert_int_equal(result.profile->total.allocated.bytes, 6ULL << 30);
    read_result_free(&result);
    read_files(&result, &fixture.stream, 1, "");
    struct event_checker checker = {{compare_with_sample}, inputs_get_model(result.inputs)};
    assert_true(inputs_replay(result.inputs, &result.query, false, &checker.sink, &result.error));
    assert_int_equal(checker.count, COUNT_OF(samples));
    read_result_free(&result);

    byte_array snapshot = fixture_write_checkpoint(&fixture);
    trace_write_extra_event(&samples[14], &snapshot);
    byte_array files[] = {fixture.stream, snapshot};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        read_files(&result, &files[i], 1, "");
        const struct profile *profile = result.profile;
        assert_true(profile->complete && profile->has_graph);
        assert_int_equal(profile->lost_events, 5);
        assert_int_equal(profile->misuses[MISUSE_LONG_NAME], 1);
        assert_int_equal(profile->total.span_self_ns, 12345);
        assert_int_equal(profile->usage_at_max_resident.resident, 4096);
        assert_int_equal(profile->usage_at_max_resident.high_water, 8192);
        assert_int_equal(profile->max_resident_ns, 6 * TICK_NS);
        assert_int_equal(profile->annotations.count, 2);
        assert_int_equal(profile->annotations.items[1].snapshot, 12);
        assert_string_equal(result.warning.text, "");
        read_result_free(&result);
    }
    array_free(&snapshot);
    fixture_free(&fixture);
}

/* --- Corruption --- */

enum { FLUSHES = 5, BLOCKS_PER_FLUSH = 150 };

struct flushed_stream {
    struct recorder_fixture fixture;
    size_t lengths[FLUSHES]; /* of the file after each flush */
};

static void record_stream(struct flushed_stream *recorded) {
    uint64_t seed = 1;
    fixture_start(&recorded->fixture, nullptr, 2, 0);
    for (uint64_t id = 1; id <= FLUSHES * BLOCKS_PER_FLUSH; id++) {
        recorded->fixture.time_ns = id / 50 * TICK_NS;
        fixture_alloc(&recorded->fixture, id, 8 << random_below(&seed, 6),
                      fixture_intern_context(&recorded->fixture, id / 40));
        if (id % 3 == 0)
            fixture_free_block(&recorded->fixture, id - 1);
        if (id == FLUSHES * BLOCKS_PER_FLUSH)
            fixture_end(&recorded->fixture);
        if (id % BLOCKS_PER_FLUSH == 0) {
            recorder_flush(recorded->fixture.recorder);
            recorded->lengths[id / BLOCKS_PER_FLUSH - 1] = recorded->fixture.stream.count;
        }
    }
}

static void assert_readable_up_to(const struct flushed_stream *recorded, const byte_array *bytes,
                                  size_t corrupt_offset) {
    size_t flushes = 0;
    while (flushes < FLUSHES && recorded->lengths[flushes] <= corrupt_offset)
        flushes++;
    struct read_result result;
    read_files(&result, bytes, 1, "");
    assert_non_null(result.profile);
    assert_false(result.profile->complete);
    assert_int_equal(result.profile->total.allocated.samples, flushes * BLOCKS_PER_FLUSH);
    const char *substring = strstr(result.warning.text, "at offset ");
    assert_non_null(substring);
    assert_in_range(strtoul(substring + 10, nullptr, 10),
                    flushes ? recorded->lengths[flushes - 1] : 0, corrupt_offset);
    read_result_free(&result);
}

static void truncated_or_corrupt_stream_yields_its_valid_prefix(void **) {
    struct flushed_stream recorded;
    record_stream(&recorded);
    byte_array bytes = recorded.fixture.stream;
    for (size_t offset = TRACE_MAGIC_BYTES; offset < bytes.count; offset++) {
        assert_readable_up_to(&recorded, &(byte_array){bytes.items, offset}, offset);
        bytes.items[offset] ^= 1 << offset % 8;
        if (offset >= TRACE_HEADER_BYTES)
            assert_readable_up_to(&recorded, &bytes, offset);
        bytes.items[offset] ^= 1 << offset % 8;
    }
    fixture_free(&recorded.fixture);
}

static void assert_sample_count(const byte_array *bytes, int64_t min_samples, bool complete) {
    struct read_result result;
    read_files(&result, bytes, 1, "");
    assert_in_range(result.profile->total.allocated.samples, min_samples,
                    FLUSHES * BLOCKS_PER_FLUSH);
    assert_int_equal(result.profile->complete, complete);
    assert_int_equal(!result.warning.text[0], complete);
    read_result_free(&result);
}

/* A stream that stopped at its second flush, junk, a checkpoint, and more junk. */
static byte_array make_stream_and_checkpoint(struct flushed_stream *recorded, size_t junk_bytes,
                                             size_t *checkpoint_offset) {
    byte_array bytes = {};
    byte_array_append(&bytes, recorded->fixture.stream.items, recorded->lengths[1]);
    array_extend(&bytes, bytes.count + junk_bytes);
    *checkpoint_offset = bytes.count;
    struct event end = fixture_make_end_event(&recorded->fixture);
    recorder_write_checkpoint(recorded->fixture.recorder, &end, &bytes);
    if (junk_bytes)
        trace_encode_file_header(*checkpoint_offset, bytes.count - *checkpoint_offset, bytes.items);
    array_extend(&bytes, bytes.count + junk_bytes);
    return bytes;
}

static void only_a_valid_checkpoint_replaces_the_stream(void **) {
    struct flushed_stream recorded;
    record_stream(&recorded);
    for (size_t junk_bytes = 0; junk_bytes <= 9000; junk_bytes += 9000) {
        size_t checkpoint_offset = 0;
        byte_array bytes = make_stream_and_checkpoint(&recorded, junk_bytes, &checkpoint_offset);
        assert_sample_count(&bytes, FLUSHES * BLOCKS_PER_FLUSH, true);
        for (size_t offset = checkpoint_offset; offset < bytes.count - junk_bytes; offset += 3) {
            assert_sample_count(&(byte_array){bytes.items, offset}, 2 * BLOCKS_PER_FLUSH, false);
            bytes.items[offset] ^= 0x10;
            assert_sample_count(&bytes, 2 * BLOCKS_PER_FLUSH, false);
            bytes.items[offset] ^= 0x10;
        }
        array_free(&bytes);
    }
    byte_array alone = fixture_write_checkpoint(&recorded.fixture);
    for (size_t offset = TRACE_MAGIC_BYTES; offset < alone.count; offset += 3)
        assert_sample_count(&(byte_array){alone.items, offset}, 0, false);
    array_free(&alone);
    fixture_free(&recorded.fixture);
}

/* --- Limits --- */

static void assert_warning(byte_array *bytes, const char *substring) {
    struct read_result result;
    read_files(&result, bytes, 1, "");
    assert_false(result.profile->complete);
    if (!strstr(result.warning.text, substring))
        fail_msg("'%s' does not contain '%s'", result.warning.text, substring);
    read_result_free(&result);
}

/* Appends a chunk whose first column is `numbers` to a valid trace, and expects a warning. */
static void assert_chunk_rejected(enum chunk_kind kind, const uint64_t *numbers, size_t count,
                                  size_t claimed_raw_bytes, const char *substring) {
    struct recorder_fixture fixture;
    send_samples(&fixture);
    struct chunk_compressor compressor = {&fixture.stream};
    byte_array columns[CHUNK_COLUMNS] = {{}};
    for (size_t i = 0; i < count; i++)
        write_varint(columns, numbers ? numbers[i] : 0);
    size_t offset = fixture.stream.count;
    chunk_compressor_write(&compressor, kind, 1ULL << 40, columns);
    unsigned char *header = fixture.stream.items + offset;
    if (claimed_raw_bytes) {
        memcpy(header + 8, &(uint32_t){(uint32_t)claimed_raw_bytes}, 4);
        uint32_t checksum =
            crc32(crc32(0, header, CHUNK_CHECKED_BYTES), header + CHUNK_HEADER_BYTES,
                  fixture.stream.count - offset - CHUNK_HEADER_BYTES);
        memcpy(header + CHUNK_CHECKED_BYTES, &checksum, 4);
    }
    assert_warning(&fixture.stream, substring);
    chunk_compressor_free(&compressor);
    free_columns(columns);
    fixture_free(&fixture);
}

static void values_above_the_format_limits_are_rejected(void **) {
    assert_chunk_rejected(CHUNK_EVENTS, nullptr, 5000, 1U << 31, "limit of 32 MiB");
    assert_chunk_rejected(CHUNK_EVENTS, nullptr, 5000, 100, "cannot be decompressed");
    assert_chunk_rejected(CHUNK_DEFINITIONS, (uint64_t[]){DEFINE_STRING, 1ULL << 40}, 2, 0,
                          "out of range");
    assert_chunk_rejected(CHUNK_DEFINITIONS, (uint64_t[]){DEFINE_STRING, 5}, 2, 0,
                          "longer than its chunk");
    assert_chunk_rejected(CHUNK_DEFINITIONS, (uint64_t[]){DEFINE_FRAME, 0, 0, 1 << 20}, 4, 0,
                          "out of range");
    assert_chunk_rejected(CHUNK_NODES, (uint64_t[]){NODE_NEW_FRAME}, 1, 0, "unknown frame");
    assert_chunk_rejected(CHUNK_EVENTS, (uint64_t[]){TAG_ALLOC + NEW_CONTEXT, TAG_ALLOC}, 2, 0,
                          "unknown allocation context");

    struct recorder_fixture fixture;
    fixture_start(&fixture, nullptr, 3, 0);
    struct model *model = recorder_get_model(fixture.recorder);
    uint32_t frame = model_intern_code_frame(model, 0, 1);
    for (uint32_t stack = 0; stack <= STACK_DEPTH_LIMIT;)
        stack = model_intern_node(model, stack, frame);
    fixture_end(&fixture);
    assert_warning(&fixture.stream, "limit of a million frames");

    struct read_result result;
    fixture.stream.items[TRACE_MAGIC_BYTES]++;
    read_files(&result, &fixture.stream, 1, "");
    assert_null(result.inputs);
    assert_non_null(strstr(result.error.text, "newer"));
    read_result_free(&result);
    fixture_free(&fixture);
}

/* --- Embedded symbols --- */

static void resolve_by_offset(struct resolver *, struct model *model, const uint32_t *frames,
                              size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!model->frames.items[frames[i]].resolved) {
            const char *name = model->frames.items[frames[i]].offset ? "later" : "first";
            model_set_frame_locations(model, frames[i],
                                      &(struct location){model_intern_string(model, name)}, 1);
        }
}

static byte_array embed_symbols(const byte_array *bytes) {
    char path[] = "/tmp/heaptap-test.XXXXXX";
    int descriptor = mkstemp(path);
    assert_int_equal(write(descriptor, bytes->items, bytes->count), bytes->count);
    assert_int_equal(chmod(path, 0640), 0);
    close(descriptor);
    struct symbol_embedding embedding = {};
    struct error error;
    struct stat first, second;
    assert_true(
        trace_embed_symbols(path, &(struct resolver){resolve_by_offset}, &embedding, &error));
    assert_true(embedding.resolved_before == 0 &&
                embedding.resolved_after == embedding.code_frames);
    assert_int_equal(stat(path, &first), 0);
    assert_true(
        trace_embed_symbols(path, &(struct resolver){resolve_by_offset}, &embedding, &error));
    assert_int_equal(embedding.resolved_before, embedding.code_frames);
    assert_int_equal(stat(path, &second), 0);
    assert_true(first.st_ino == second.st_ino && (first.st_mode & 0777) == 0640);
    byte_array output = {};
    array_extend(&output, (size_t)first.st_size);
    descriptor = open(path, O_RDONLY);
    assert_int_equal(read(descriptor, output.items, output.count), output.count);
    close(descriptor);
    unlink(path);
    return output;
}

static void embedding_symbols_preserves_totals(void **) {
    struct flushed_stream recorded;
    size_t checkpoint_offset = 0;
    record_stream(&recorded);
    byte_array checkpoint = make_stream_and_checkpoint(&recorded, 9000, &checkpoint_offset);
    byte_array files[] = {recorded.fixture.stream,
                          {recorded.fixture.stream.items, recorded.lengths[2] + 40},
                          {recorded.fixture.stream.items, recorded.lengths[2]},
                          checkpoint,
                          {checkpoint.items, checkpoint_offset + 200}};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct read_result before, after, filtered;
        byte_array output = embed_symbols(&files[i]);
        read_files(&before, &files[i], 1, "");
        read_files(&after, &output, 1, "");
        read_files(&filtered, &output, 1, "--require =first");
        assert_memory_equal(&before.profile->total, &after.profile->total,
                            sizeof(struct allocation_stats));
        assert_int_equal(before.profile->complete, after.profile->complete);
        assert_int_equal(filtered.profile->total.allocated.samples, 39);
        read_result_free(&before);
        read_result_free(&after);
        read_result_free(&filtered);
        array_free(&output);
    }
    array_free(&checkpoint);
    fixture_free(&recorded.fixture);
}

/* --- Seeds for the fuzzer --- */

static void save_seed(const char *directory, const char *name, byte_array bytes) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.htap", directory, name);
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    assert_int_equal(write(descriptor, bytes.items, bytes.count), bytes.count);
    close(descriptor);
}

static void write_seeds(const char *directory) {
    struct recorder_fixture fixture;
    struct flushed_stream recorded;
    size_t checkpoint_offset = 0;
    send_samples(&fixture);
    record_stream(&recorded);
    byte_array seeds[] = {fixture_write_checkpoint(&fixture),
                          make_stream_and_checkpoint(&recorded, 8, &checkpoint_offset),
                          embed_symbols(&fixture.stream),
                          {}};
    save_seed(directory, "snapshot", seeds[0]);
    save_seed(directory, "checkpoint", seeds[1]);
    save_seed(directory, "symbols", seeds[2]);
    /* A parent's stream, its child's stream and its grandchild's checkpoint, as one file. */
    byte_array_append(&seeds[3], fixture.stream.items, fixture.stream.count);
    for (uint64_t uid = 5; uid <= 6; uid++) {
        fixture.time_ns = 0;
        fixture.thread = recorder_reset_after_fork(
            fixture.recorder, &(struct process){uid, uid == 5 ? 1 : 5, EPOCH_NS + uid * TICK_NS},
            7);
        if (uid == 5)
            recorder_start_stream(fixture.recorder, &seeds[3]);
        fixture_alloc(&fixture, 20 + uid, 64, fixture_intern_context(&fixture, 1));
        fixture_free_block(&fixture, 4 + uid);
        fixture_end(&fixture);
    }
    recorder_write_checkpoint(fixture.recorder, nullptr, &seeds[3]);
    save_seed(directory, "process_tree", seeds[3]);
    for (size_t i = 0; i < COUNT_OF(seeds); i++)
        array_free(&seeds[i]);
    fixture_free(&fixture);
    fixture_free(&recorded.fixture);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        write_seeds(argv[1]);
        return 0;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_event_kind_round_trips),
        cmocka_unit_test(truncated_or_corrupt_stream_yields_its_valid_prefix),
        cmocka_unit_test(only_a_valid_checkpoint_replaces_the_stream),
        cmocka_unit_test(values_above_the_format_limits_are_rejected),
        cmocka_unit_test(embedding_symbols_preserves_totals),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
