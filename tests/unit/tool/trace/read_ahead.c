/* A stream that is long enough for a second thread: whole, corrupt, and interrupted. */
#include "tests/unit/shared/recorder/recorder_fixture.h"
#include "tool/input/process_inputs.h"

enum { CHUNK_COUNT = 12, BLOCKS_PER_CHUNK = 10000, LOST_EVENTS = 5 };

/* Each chunk has one tick. It keeps a block of 1,000 bytes, and frees its others, of 10 bytes. */
static void record_chunks(struct recorder_fixture *fixture, size_t *chunk_offsets) {
    fixture_start(fixture, nullptr, 7, 0);
    uint32_t context_id = fixture_intern_context(fixture, 1);
    uint64_t id = 0;
    for (size_t chunk = 0; chunk < CHUNK_COUNT; chunk++) {
        recorder_flush(fixture->recorder);
        chunk_offsets[chunk] = fixture->stream.count;
        fixture->time_ns += TICK_NS;
        fixture_alloc(fixture, ++id, 1000, context_id);
        for (size_t i = 0; i < BLOCKS_PER_CHUNK; i++) {
            fixture_alloc(fixture, ++id, 10, context_id);
            fixture_free_block(fixture, id);
        }
    }
    fixture_send(fixture, (struct event){EVENT_LOSS, .number = LOST_EVENTS});
    fixture_end(fixture);
}

static void assert_totals(const struct profile *profile, size_t chunk_count) {
    assert_int_equal(profile->complete, chunk_count == CHUNK_COUNT);
    assert_int_equal(profile->total.allocated.bytes, chunk_count * (1000 + 10 * BLOCKS_PER_CHUNK));
    assert_int_equal(profile->total.live.bytes, chunk_count * 1000);
    assert_int_equal(profile->total.peak.bytes, chunk_count * 1000 + 10);
    assert_int_equal(profile->peak_ns, chunk_count * TICK_NS);
}

static void events_before_a_corrupt_chunk_count(void **) {
    struct recorder_fixture fixture;
    size_t chunk_offsets[CHUNK_COUNT];
    record_chunks(&fixture, chunk_offsets);
    struct read_result result;
    read_files(&result, &fixture.stream, 1, "");
    assert_totals(result.profile, CHUNK_COUNT);
    read_result_free(&result);

    fixture_corrupt_events(fixture.stream.items + chunk_offsets[9]);
    read_files(&result, &fixture.stream, 1, "");
    assert_totals(result.profile, 9);
    assert_non_null(strstr(result.warning.text, "a chunk cannot be decompressed"));
    read_result_free(&result);
    fixture_free(&fixture);
}

static bool interrupt_after_polls(void *remaining_polls) {
    return --*(size_t *)remaining_polls == 0;
}

static void interrupted_replay_changes_no_result(void **) {
    struct recorder_fixture fixture;
    record_chunks(&fixture, (size_t[CHUNK_COUNT]){});
    struct test_file file = create_memory_file(&fixture.stream);
    size_t remaining_polls = SIZE_MAX;
    struct input_options options = {.should_interrupt = interrupt_after_polls,
                                    .context = &remaining_polls};
    struct error error;
    struct inputs *inputs = inputs_open((char *[]){file.path}, 1, &options, &error);
    struct query unfiltered, at_peak;
    query_init(&unfiltered);
    query_init(&at_peak);
    assert_true(query_parse_string(&at_peak, "--live-at peak", &error));
    profile_free(inputs_build_profile(inputs, &unfiltered, &error));

    remaining_polls = 80;
    assert_null(inputs_build_profile(inputs, &at_peak, &error));
    assert_string_equal(error.text, "reading the inputs was interrupted");
    assert_int_equal(inputs_get_model(inputs)->processes.items[1].lost_events, LOST_EVENTS);
    struct profile *profile = inputs_build_profile(inputs, &at_peak, &error);
    assert_int_equal(profile->total.peak.bytes, CHUNK_COUNT * 1000 + 10);

    profile_free(profile);
    query_free(&at_peak);
    inputs_close(inputs);
    close(file.descriptor);
    fixture_free(&fixture);
}

/* With truncated stacks, --require causes such a second unfiltered replay. */
static void interrupted_replay_keeps_the_preview_series(void **) {
    struct recorder_fixture fixture;
    record_chunks(&fixture, (size_t[CHUNK_COUNT]){});
    struct test_file file = create_memory_file(&fixture.stream);
    size_t remaining_polls = SIZE_MAX;
    struct input_options options = {.should_interrupt = interrupt_after_polls,
                                    .context = &remaining_polls,
                                    .expect_many_queries = true};
    struct error error;
    struct inputs *inputs = inputs_open((char *[]){file.path}, 1, &options, &error);
    struct query unfiltered;
    query_init(&unfiltered);
    profile_free(inputs_build_profile(inputs, &unfiltered, &error));
    remaining_polls = 2;
    assert_null(inputs_build_profile(inputs, &unfiltered, &error));
    assert_int_equal(array_last(&inputs->live_series.instants).time_ns, CHUNK_COUNT * TICK_NS);

    inputs_close(inputs);
    close(file.descriptor);
    fixture_free(&fixture);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_before_a_corrupt_chunk_count),
        cmocka_unit_test(interrupted_replay_changes_no_result),
        cmocka_unit_test(interrupted_replay_keeps_the_preview_series)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
