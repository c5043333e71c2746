/* The recorder's memory stays bounded, and its live block table loses no block. */
#include "tests/unit/shared/recorder/recorder_fixture.h"

#include "shared/recorder/recorder_private.h"

enum { CAP_BYTES = 256 * 1024 };

static void count_and_check_order(void *user_data, struct block *block) {
    uint64_t *last_and_count = user_data;
    assert_true(block->id > last_and_count[0]);
    last_and_count[0] = block->id;
    last_and_count[1]++;
}

static void live_block_table_matches_a_plain_array(void **) {
    enum { IDS = 60000 };
    static struct block blocks[IDS];
    static struct live_block_table table;
    uint64_t seed = 3, live = 0;
    live_blocks_init(&table);
    for (uint64_t step = 0; step < 20 * IDS; step++) {
        /* The phases alternate between filling and draining, in sequential and in random order. */
        uint64_t phase = step / IDS;
        uint64_t index = phase % 3 ? random_below(&seed, IDS) : step % IDS;
        uint64_t id = 1 + index + (index / 9000 << 55);
        struct block block = {id, step % 97 ? step : step << 32, step, step % 89 ? 0 : 0.5,
                              1 + step % 7};
        struct block found;
        bool is_live = blocks[index].id != 0;
        assert_int_equal(live_blocks_find(&table, id, &found), is_live);
        if (random_below(&seed, 10) < (phase % 4 < 2 ? 9 : 1)) {
            assert_int_equal(live_blocks_add(&table, &block), !is_live);
            blocks[index] = is_live ? blocks[index] : block;
            live += !is_live;
            continue;
        }
        assert_int_equal(live_blocks_remove(&table, id, &found), is_live);
        if (is_live)
            assert_memory_equal(&found, &blocks[index],
                                offsetof(struct block, context_id) + sizeof found.context_id);
        blocks[index].id = 0;
        live -= is_live;
    }
    uint64_t last_and_count[2] = {};
    live_blocks_for_each(&table, count_and_check_order, last_and_count);
    assert_int_equal(last_and_count[1], live);
    live_blocks_free(&table);
}

enum { BATCH_THREADS = 3, BATCH_IDS_PER_THREAD = 1 << 20, MAX_BATCH_CHANGES = 300 };

/* Some frees are of blocks that are not live, and some are of old ones. */
static struct block_change draw_change(uint64_t *seed, uint64_t next_ids[], uint32_t thread,
                                       const uint32_t contexts[], size_t context_count) {
    uint64_t *next_id = &next_ids[thread - 1], first_id = (uint64_t)thread * BATCH_IDS_PER_THREAD;
    if (random_below(seed, 100) < 55)
        return (struct block_change){first_id + (*next_id += random_below(seed, 200) ? 1 : 70),
                                     random_below(seed, 5000) ? random_below(seed, 3) * 40
                                                              : 5ULL << 32,
                                     contexts[random_below(seed, context_count)], thread};
    uint64_t distance = random_below(seed, random_below(seed, 2) ? 8 : *next_id + 1);
    return (struct block_change){first_id + *next_id - distance, .thread = thread};
}

static void batches_give_the_same_bytes_as_single_events(void **) {
    struct recorder_fixture single, batched;
    struct recorder_fixture *fixtures[] = {&single, &batched};
    uint32_t contexts[20];
    for (size_t i = 0; i < COUNT_OF(fixtures); i++) {
        fixture_start(fixtures[i], nullptr, 1, 0);
        for (uint32_t tid = 101; tid < 100 + BATCH_THREADS; tid++)
            model_add_thread(recorder_get_model(fixtures[i]->recorder), &(struct thread){1, tid});
        for (size_t j = 0; j < COUNT_OF(contexts); j++)
            contexts[j] = fixture_intern_context(fixtures[i], j);
    }
    uint64_t seed = 5, next_ids[BATCH_THREADS] = {}, ignored_count = 0;
    for (uint32_t round = 0, thread = 1; round < 2000; round++) {
        struct block_change changes[MAX_BATCH_CHANGES];
        single.time_ns = batched.time_ns += random_below(&seed, 3) * TICK_NS;
        struct block_batch batch = {single.time_ns, round / 500, changes,
                                    changes + 1 + random_below(&seed, MAX_BATCH_CHANGES)};
        for (struct block_change *change = changes; change < batch.end; change++) {
            thread =
                random_below(&seed, 20) ? thread : 1 + (uint32_t)random_below(&seed, BATCH_THREADS);
            *change = draw_change(&seed, next_ids, thread, contexts,
                                  1 + round * COUNT_OF(contexts) / 2000);
        }
        while (batch.begin < batch.end) {
            const struct block_change *ignored = recorder_record_batch(batched.recorder, &batch);
            for (; batch.begin < batch.end && batch.begin <= ignored; batch.begin++) {
                struct event event = batch_get_event(&batch, batch.begin);
                assert_int_equal(recorder_record_event(single.recorder, &event),
                                 batch.begin != ignored);
            }
            ignored_count += ignored != batch.end;
        }
        for (size_t i = 0; round % 100 == 0 && i < COUNT_OF(fixtures); i++)
            (round % 300 ? recorder_flush : recorder_end_partition)(fixtures[i]->recorder);
    }
    assert_true(ignored_count > 0);
    for (size_t i = 0; i < COUNT_OF(fixtures); i++) {
        fixture_end(fixtures[i]);
        recorder_write_checkpoint(fixtures[i]->recorder, nullptr, &fixtures[i]->stream);
    }
    assert_int_equal(batched.stream.count, single.stream.count);
    assert_memory_equal(batched.stream.items, single.stream.items, single.stream.count);
    fixture_free(&single);
    fixture_free(&batched);
}

static double get_allocated_bytes(const struct profile *profile, const char *name) {
    double bytes = 0;
    for (uint32_t context_id = 1; context_id < profile->model->contexts.count; context_id++) {
        struct allocation_stats stats;
        uint32_t frame =
            profile->model->nodes.items[profile->model->contexts.items[context_id].stack].frame;
        if (profile_get_stats(profile, context_id, &stats) &&
            strcmp(
                model_get_string(profile->model, model_intern_frame_name(profile->model, frame, 0)),
                name) == 0)
            bytes += stats.allocated.bytes;
    }
    return bytes;
}

static void compaction_merges_cold_stacks_and_preserves_totals(void **) {
    enum { STACKS = 50000 };
    struct recorder_fixture fixture;
    size_t compactions = 0;
    fixture_start(&fixture, nullptr, 1, 0);
    fixture.recorder->live_cap_bytes = fixture.recorder->stream_cap_bytes = CAP_BYTES;
    fixture_alloc(&fixture, 1, 7, fixture_intern_context(&fixture, 1));
    for (uint64_t i = 1; i <= STACKS; i++) {
        fixture.time_ns = i / 100 * TICK_NS;
        fixture_alloc(&fixture, 2 * i, 1000, fixture_intern_context(&fixture, 2));
        fixture_alloc(&fixture, 2 * i + 1, 10, fixture_intern_context(&fixture, 0x100 + i));
        fixture_free_block(&fixture, 2 * i);
        fixture_free_block(&fixture, 2 * i + 1);
        compactions += recorder_compact(fixture.recorder, &fixture.thread, 1);
        assert_true(model_get_memory_size(recorder_get_model(fixture.recorder)) <= CAP_BYTES);
    }
    assert_true(compactions > 10);
    byte_array bytes = fixture_write_checkpoint(&fixture);
    struct read_result result;
    read_files(&result, &bytes, 1, "");
    assert_int_equal(result.profile->total.allocated.bytes, 7 + 1010 * STACKS);
    assert_int_equal(result.profile->total.peak.bytes, 1017);
    assert_int_equal(get_allocated_bytes(result.profile, "fixture+0x1"), 7);
    assert_int_equal(get_allocated_bytes(result.profile, "fixture+0x2"), 1000 * STACKS);
    assert_true(get_allocated_bytes(result.profile, "[cold stacks]") > 9 * STACKS);
    read_result_free(&result);

    /* The merged totals may include that function, but a live block's stack is never merged. */
    read_files(&result, &bytes, 1, "--require =fixture+0x1");
    assert_int_equal(result.profile->total.live.bytes, 7);
    assert_false(profile_supports_metric(result.profile, METRIC_ALLOCATED_BYTES, &result.error));
    read_result_free(&result);
    array_free(&bytes);
    fixture_free(&fixture);
}

/* A request has a thread, a unique mark, a span, a usage sample and a block. */
static void simulate_request(struct recorder_fixture *fixture, uint64_t request) {
    struct model *model = recorder_get_model(fixture->recorder);
    uint32_t main_thread = fixture->thread;
    char text[32];
    snprintf(text, sizeof text, "request %lu", request);
    fixture->time_ns = request * 10 * TICK_NS;
    fixture->thread = model_add_thread(
        model, &(struct thread){1, 1000 + request, model_intern_string(model, "worker")});
    fixture_send(fixture, (struct event){EVENT_MARK, .text = model_intern_string(model, text)});
    fixture_send(fixture,
                 (struct event){EVENT_SPAN_END, .span = {fixture_intern_context(fixture, 2), 5}});
    fixture_send(fixture, (struct event){EVENT_USAGE, .usage = {1 << 20}});
    fixture_alloc(fixture, request * 4096, 64, fixture_intern_context(fixture, 1));
    if (request > 100)
        fixture_free_block(fixture, (request - 100) * 4096);
    fixture_send(fixture, (struct event){EVENT_THREAD_END});
    fixture->thread = main_thread;
    recorder_compact(fixture->recorder, &fixture->thread, 1);
}

static void memory_use_is_independent_of_running_time(void **) {
    enum { EARLY = 5000, LATE = 10 * EARLY };
    struct recorder_fixture fixture;
    size_t max_bytes[2] = {};
    fixture_start(&fixture, nullptr, 1, 0);
    recorder_stop_stream(fixture.recorder);
    for (uint64_t request = 1; request <= LATE; request++) {
        simulate_request(&fixture, request);
        size_t bytes = model_get_memory_size(recorder_get_model(fixture.recorder));
        size_t *maximum = &max_bytes[request > EARLY];
        *maximum = bytes > *maximum ? bytes : *maximum;
    }
    assert_in_range(max_bytes[1], 0, max_bytes[0] * 11 / 10);
    byte_array bytes = fixture_write_checkpoint(&fixture);
    assert_in_range(bytes.count, 0, 32 * 1024);
    struct read_result result;
    read_files(&result, &bytes, 1, "--thread worker");
    assert_int_equal(result.profile->total.allocated.samples, LATE);
    assert_int_equal(result.profile->total.live.samples, 100);
    assert_int_equal(result.profile->total.span_self_ns, 5 * LATE);
    read_result_free(&result);
    static const char *const unsupported_filters[] = {"--thread 1001",
                                                      "--allocated 'request 2000..'"};
    for (size_t i = 0; i < COUNT_OF(unsupported_filters); i++) {
        read_files(&result, &bytes, 1, unsupported_filters[i]);
        assert_null(result.profile);
        read_result_free(&result);
    }
    array_free(&bytes);
    fixture_free(&fixture);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(live_block_table_matches_a_plain_array),
        cmocka_unit_test(batches_give_the_same_bytes_as_single_events),
        cmocka_unit_test(compaction_merges_cold_stacks_and_preserves_totals),
        cmocka_unit_test(memory_use_is_independent_of_running_time),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
