/* Several files as one tree: the combined peak, inherited blocks, snapshots beside their trace. */
#include "tests/unit/shared/recorder/recorder_fixture.h"

enum { CASES = 300, STEPS = 150, PROCESSES = 8 };

struct reference_block {
    uint64_t id, size;
    unsigned process_mask; /* a bit for each process */
};

struct process_tree {
    struct recorder_fixture fixtures[PROCESSES];
    uint64_t start_ticks[PROCESSES], next_ids[PROCESSES];
    unsigned running, count;
    struct reference_block blocks[STEPS];
    size_t block_count;
    /* The reference model: totals of the tree, and live bytes of each process. */
    uint64_t now_bytes, peak_bytes, allocated_bytes, live_bytes, own_live_bytes[PROCESSES];
};

static void fork_from(struct process_tree *tree, unsigned parent, uint64_t ticks) {
    unsigned child = tree->count++;
    struct recorder_fixture *fixture = &tree->fixtures[child];
    fixture_start(fixture, nullptr, 1, 0);
    for (size_t i = 0; i < tree->block_count; i++)
        if (tree->blocks[i].process_mask >> parent & 1) {
            tree->blocks[i].process_mask |= 1U << child;
            fixture_alloc(fixture, tree->blocks[i].id, tree->blocks[i].size,
                          fixture_intern_context(fixture, i % 3));
        }
    struct process process = {child + 1, parent + 1, EPOCH_NS + ticks * TICK_NS, .pid = child + 1};
    fixture->thread = recorder_reset_after_fork(fixture->recorder, &process, child);
    start_file(&fixture->stream);
    recorder_start_stream(fixture->recorder, &fixture->stream);
    tree->start_ticks[child] = ticks;
    tree->next_ids[child] = tree->next_ids[parent];
    tree->running |= 1U << child;
}

static void release_block(struct process_tree *tree, unsigned process,
                          struct reference_block *block, bool is_unfreed) {
    block->process_mask &= ~(1U << process);
    tree->own_live_bytes[process] += is_unfreed ? block->size : 0;
    tree->now_bytes -= block->process_mask ? 0 : block->size;
    tree->live_bytes += is_unfreed && !block->process_mask ? block->size : 0;
}

static void end_process(struct process_tree *tree, unsigned process) {
    fixture_end(&tree->fixtures[process]);
    tree->running &= ~(1U << process);
    for (size_t i = 0; i < tree->block_count; i++)
        if (tree->blocks[i].process_mask >> process & 1)
            release_block(tree, process, &tree->blocks[i], true);
}

static void simulate_tree(struct process_tree *tree, uint64_t seed) {
    *tree = (struct process_tree){.running = 1, .count = 1, .next_ids = {1}};
    fixture_start(tree->fixtures, nullptr, 1, 0);
    for (uint64_t ticks = 1; tree->running; ticks++) {
        unsigned process = 0;
        while (!(tree->running >> (process = random_below(&seed, PROCESSES)) & 1))
            continue;
        struct recorder_fixture *fixture = &tree->fixtures[process];
        struct reference_block *block = &tree->blocks[random_below(&seed, tree->block_count + 1)];
        uint64_t action = random_below(&seed, 40);
        fixture->time_ns = (ticks - tree->start_ticks[process]) * TICK_NS;
        if (ticks >= STEPS || (action == 0 && tree->count > 1)) {
            end_process(tree, process);
        } else if (action < 4 && tree->count < PROCESSES) {
            fork_from(tree, process, ticks);
        } else if (action < 28 && block->process_mask >> process & 1) {
            fixture_free_block(fixture, block->id);
            release_block(tree, process, block, false);
        } else {
            block = &tree->blocks[tree->block_count++];
            *block = (struct reference_block){tree->next_ids[process]++,
                                              1 + random_below(&seed, 999), 1U << process};
            fixture_alloc(fixture, block->id, block->size,
                          fixture_intern_context(fixture, action % 3));
            tree->allocated_bytes += block->size;
            tree->now_bytes += block->size;
            tree->peak_bytes =
                tree->now_bytes > tree->peak_bytes ? tree->now_bytes : tree->peak_bytes;
        }
    }
}

static void assert_totals(const byte_array *files, size_t count, const char *filter,
                          uint64_t allocated_bytes, uint64_t live_bytes, uint64_t peak_bytes) {
    struct read_result result;
    read_files(&result, files, count, filter);
    byte_array exported = export_htap(&result);
    for (int round = 0; round < 2; round++) {
        assert_true(result.profile->complete);
        assert_int_equal(result.profile->total.live.bytes, live_bytes);
        if (allocated_bytes != UINT64_MAX)
            assert_int_equal(result.profile->total.allocated.bytes, allocated_bytes);
        if (peak_bytes != UINT64_MAX)
            assert_int_equal(result.profile->total.peak.bytes, peak_bytes);
        read_result_free(&result);
        if (round == 0)
            read_files(&result, &exported, 1, "");
    }
    array_free(&exported);
}

static void random_process_trees_match_the_reference_model(void **) {
    static struct process_tree tree;
    for (uint64_t seed = 0; seed < CASES; seed++) {
        simulate_tree(&tree, seed);
        byte_array files[PROCESSES];
        for (size_t i = 0; i < tree.count; i++)
            files[tree.count - 1 - i] = tree.fixtures[i].stream;
        assert_totals(files, tree.count, "", tree.allocated_bytes, tree.live_bytes,
                      tree.peak_bytes);
        assert_totals(files, tree.count, "--freed never", tree.live_bytes, tree.live_bytes,
                      UINT64_MAX);
        struct read_result result;
        read_files(&result, files, tree.count, "--live-at peak");
        assert_int_equal(result.profile->total.allocated.bytes, tree.peak_bytes);
        read_result_free(&result);

        char filter[32];
        snprintf(filter, sizeof filter, "--process %u", tree.count);
        uint64_t last_live_bytes = tree.own_live_bytes[(tree.count - 1) % PROCESSES];
        assert_totals(files, 1, "", UINT64_MAX, last_live_bytes, UINT64_MAX);
        assert_totals(files, tree.count, filter, UINT64_MAX, last_live_bytes, UINT64_MAX);
        for (size_t i = 0; i < tree.count; i++)
            fixture_free(&tree.fixtures[i]);
    }
}

static void inherited_blocks_outlive_an_exited_or_absent_parent(void **) {
    struct process_tree tree = {
        .running = 1, .count = 1, .block_count = 1, .blocks = {{1, 1000, 1}}};
    fixture_start(tree.fixtures, nullptr, 1, 0);
    fixture_alloc(tree.fixtures, 1, 1000, fixture_intern_context(tree.fixtures, 0));
    fork_from(&tree, 0, 50);
    fork_from(&tree, 0, 90);
    byte_array files[3], checkpoints[3];
    for (size_t i = 0; i < 3; i++) {
        fixture_end(&tree.fixtures[i]);
        files[i] = tree.fixtures[i].stream;
        checkpoints[i] = fixture_write_checkpoint(&tree.fixtures[i]);
    }
    assert_totals(files, 3, "", 1000, 1000, 1000);
    assert_totals(files + 1, 2, "", 0, 1000, 1000);
    assert_totals(checkpoints, 3, "", 1000, 1000, UINT64_MAX);
    for (size_t i = 0; i < 3; i++) {
        fixture_free(&tree.fixtures[i]);
        array_free(&checkpoints[i]);
    }
}

static void a_process_counts_once_by_its_latest_file(void **) {
    struct recorder_fixture fixture;
    byte_array files[4];
    fixture_start(&fixture, nullptr, 9, 0);
    for (uint64_t i = 0; i < 3; i++) {
        fixture.time_ns += TICK_NS;
        fixture_alloc(&fixture, i + 1, 100, fixture_intern_context(&fixture, 0));
        files[i] = fixture_write_checkpoint(&fixture);
    }
    fixture_end(&fixture);
    files[3] = fixture.stream;
    assert_totals(files, 2, "", 200, 200, 200);
    /* Only the stream supports this filter. */
    assert_totals(files, 4, "--freed 0..1s", 300, 300, 300);
    for (size_t i = 0; i < 3; i++)
        array_free(&files[i]);
    fixture_free(&fixture);
}

static void checkpoints_have_a_peak_unless_they_overlap(void **) {
    byte_array files[3];
    static const uint64_t starts[] = {0, 10, 15};
    for (size_t i = 0; i < 3; i++) {
        struct recorder_fixture fixture;
        fixture_start(&fixture, nullptr, i + 1, starts[i]);
        fixture_alloc(&fixture, 1, 100 * (i + 1), fixture_intern_context(&fixture, 0));
        fixture_alloc(&fixture, 2, 1, fixture_intern_context(&fixture, 0));
        fixture_free_block(&fixture, 1);
        fixture.time_ns = 10 * TICK_NS;
        files[i] = fixture_write_checkpoint(&fixture);
        fixture_free(&fixture);
    }
    assert_totals(files, 2, "", 302, 2, 201);
    assert_totals(files, 3, "--process 3", 301, 1, 301);
    struct read_result result;
    read_files(&result, files, 3, "");
    assert_int_equal(result.profile->total.allocated.bytes, 603);
    assert_false(profile_supports_metric(result.profile, METRIC_PEAK_BYTES, &result.error));
    assert_non_null(strstr(result.error.text, "--process"));
    read_result_free(&result);
    for (size_t i = 0; i < 3; i++)
        array_free(&files[i]);
}

static void modified_query_copy_bypasses_the_result_cache(void **) {
    struct recorder_fixture fixture;
    fixture_start(&fixture, nullptr, 1, 0);
    fixture_alloc(&fixture, 1, 10, fixture_intern_context(&fixture, 0));
    fixture_alloc(&fixture, 2, 500, fixture_intern_context(&fixture, 0));
    fixture_end(&fixture);
    struct read_result result;
    read_files(&result, &fixture.stream, 1, "--freed never --size 100..");
    assert_int_equal(result.profile->total.live.bytes, 500);
    struct query wider = result.query;
    wider.size_bytes.low = 0;
    struct profile *profile = inputs_build_profile(result.inputs, &wider, &result.error);
    assert_int_equal(profile->total.live.bytes, 510);
    profile_free(profile);
    read_result_free(&result);
    fixture_free(&fixture);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_process_trees_match_the_reference_model),
        cmocka_unit_test(inherited_blocks_outlive_an_exited_or_absent_parent),
        cmocka_unit_test(a_process_counts_once_by_its_latest_file),
        cmocka_unit_test(checkpoints_have_a_peak_unless_they_overlap),
        cmocka_unit_test(modified_query_copy_bypasses_the_result_cache),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
