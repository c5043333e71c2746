/* A query about one period decodes only the partitions that overlap it. */
#include "tests/unit/shared/recorder/recorder_fixture.h"

enum { PARTITION_COUNT = 10, TICKS_PER_PARTITION = 10, BLOCKS_PER_TICK = 20 };

/* Each partition is 1 ms long. Its first block lives until the next one's last tick. */
static void record_partitions(struct recorder_fixture *fixture, size_t *partition_offsets) {
    fixture_start(fixture, nullptr, 7, 0);
    uint32_t context_id = fixture_intern_context(fixture, 1);
    uint64_t id = 0, long_lived_id = 0;
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
        partition_offsets[partition] = fixture->stream.count;
        uint64_t previous_long_lived_id = long_lived_id;
        fixture->time_ns = partition * TICKS_PER_PARTITION * TICK_NS;
        fixture_alloc(fixture, long_lived_id = ++id, 1000, context_id);
        for (size_t i = 0; i < (size_t)TICKS_PER_PARTITION * BLOCKS_PER_TICK; i++) {
            fixture->time_ns = (partition * TICKS_PER_PARTITION + i / BLOCKS_PER_TICK) * TICK_NS;
            fixture_alloc(fixture, ++id, 10, context_id);
            fixture_free_block(fixture, id);
        }
        if (previous_long_lived_id)
            fixture_free_block(fixture, previous_long_lived_id);
        recorder_end_partition(fixture->recorder);
    }
    fixture_end(fixture);
}

static void assert_totals(const byte_array *stream, const char *filter, double allocated_bytes) {
    struct read_result result;
    read_files(&result, stream, 1, filter);
    assert_true(result.profile->complete);
    assert_int_equal(result.profile->total.allocated.bytes, allocated_bytes);
    assert_int_equal(result.profile->total.live.bytes, 0);
    read_result_free(&result);
}

static void other_partitions_are_not_decoded(void **) {
    struct recorder_fixture fixture;
    size_t partition_offsets[PARTITION_COUNT];
    record_partitions(&fixture, partition_offsets);
    for (size_t partition = 0; partition + 1 < PARTITION_COUNT; partition++)
        if (partition != 5)
            fixture_corrupt_events(fixture.stream.items + partition_offsets[partition]);
    assert_totals(&fixture.stream, "--allocated 5ms..5.4ms", 1000 + 5 * BLOCKS_PER_TICK * 10);
    assert_totals(&fixture.stream, "--freed 5.2ms..5.3ms", 2 * BLOCKS_PER_TICK * 10);
    assert_totals(&fixture.stream, "--live-at 5.5ms", 2 * 1000);

    struct read_result result;
    read_files(&result, &fixture.stream, 1, "");
    assert_false(result.profile->complete);
    read_result_free(&result);
    fixture_free(&fixture);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(other_partitions_are_not_decoded)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
