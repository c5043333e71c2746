/* Growth on simulated workloads, read as a stream, a live-mode trace and a series of snapshots. */
#include "tests/unit/shared/recorder/recorder_fixture.h"

#include "tool/analysis/sites.h"

#include <math.h>

enum { STEPS = 1200, STEPS_PER_SECOND = 100, SNAPSHOTS = 12, KIB = 1024, MIB = 1024 * KIB };
enum input_form { FORM_STREAM, FORM_LIVE, FORM_SERIES, FORM_COUNT };

struct simulation {
    struct recorder_fixture fixture;
    uint64_t step, seed, last_id, batch_steps;
    uint64_t slots[8][512]; /* block ids by site */
    byte_array snapshots[SNAPSHOTS];
};

static uint64_t allocate_block(struct simulation *simulation, unsigned site, uint64_t size) {
    fixture_alloc(&simulation->fixture, ++simulation->last_id, size,
                  fixture_intern_context(&simulation->fixture, site));
    return simulation->last_id;
}

/* A `size` of 0 only frees the block in the slot. */
static void replace_block(struct simulation *simulation, unsigned site, size_t slot,
                          uint64_t size) {
    uint64_t *id = &simulation->slots[site][slot];
    if (*id)
        fixture_free_block(&simulation->fixture, *id);
    *id = size ? allocate_block(simulation, site, size) : 0;
}

static struct simulation *run_simulation(void (*run_step)(struct simulation *), uint64_t seed) {
    struct simulation *simulation = memory_allocate(sizeof *simulation);
    simulation->seed = seed;
    simulation->batch_steps = 45 + seed * 6; /* 99 aliases with the snapshots */
    fixture_start(&simulation->fixture, nullptr, 7, 0);
    for (; simulation->step < STEPS; simulation->step++) {
        simulation->fixture.time_ns = (simulation->step + 1) * (1000000000 / STEPS_PER_SECOND);
        run_step(simulation);
        if ((simulation->step + 1) % (STEPS / SNAPSHOTS) == 0)
            simulation->snapshots[simulation->step / (STEPS / SNAPSHOTS)] =
                fixture_write_checkpoint(&simulation->fixture);
    }
    fixture_end(&simulation->fixture);
    return simulation;
}

static void free_simulation(struct simulation *simulation) {
    for (size_t i = 0; i < SNAPSHOTS; i++)
        array_free(&simulation->snapshots[i]);
    fixture_free(&simulation->fixture);
    memory_free(simulation);
}

/* Returns the growing sites in order, each with its rate in whole MiB/s: "2:8 1:1 ". */
static const char *describe_growth(const struct simulation *simulation, enum input_form form,
                                   const char *filter) {
    struct read_result result;
    read_files(&result,
               form == FORM_STREAM ? &simulation->fixture.stream
                                   : &simulation->snapshots[form == FORM_LIVE ? SNAPSHOTS - 1 : 0],
               form == FORM_SERIES ? SNAPSHOTS : 1, filter);
    assert_non_null(result.profile);
    struct sites *sites =
        sites_new(result.profile, &(struct sites_options){&result.query}, &result.error);
    site_ranking ranking = sites_rank(sites, MEASURE_GROWTH);
    static char text[256];
    text[0] = '\0';
    for (size_t i = 0; i < ranking.count; i++) {
        const char *name = model_get_string(result.profile->model, ranking.items[i]->name);
        snprintf(text + strlen(text), sizeof text - strlen(text), "%c:%.0f ",
                 name[strlen(name) - 1], ranking.items[i]->stats.growth_bytes_per_second / MIB);
    }
    array_free(&ranking);
    sites_free(sites);
    read_result_free(&result);
    return text;
}

static void assert_growth(void (*run_step)(struct simulation *), const char *expected) {
    struct simulation *simulation = run_simulation(run_step, 1);
    for (enum input_form form = 0; form < FORM_COUNT; form++)
        assert_string_equal(describe_growth(simulation, form, ""), expected);
    free_simulation(simulation);
}

/* Site 1 leaks 3 MiB/s throughout, and ends larger than site 2, which leaks 8 MiB/s from second 8.
 * Site 3 holds 60 MiB from second 3 to second 6. */
static void run_two_leaks(struct simulation *simulation) {
    allocate_block(simulation, 1, 3 * MIB / STEPS_PER_SECOND);
    if (simulation->step >= 800)
        allocate_block(simulation, 2, 8 * MIB / STEPS_PER_SECOND);
    for (size_t slot = 0; (simulation->step == 300 || simulation->step == 600) && slot < 60; slot++)
        replace_block(simulation, 3, slot, simulation->step == 300 ? MIB : 0);
}

static void a_late_fast_leak_ranks_before_a_steady_one(void **) {
    assert_growth(run_two_leaks, "2:8 1:3 ");
}

static void run_realloc(struct simulation *simulation) {
    if (simulation->step % 10 == 9)
        replace_block(simulation, 1, 0, (simulation->step + 1) / 10 * MIB);
    replace_block(simulation, 2, simulation->step % 100, 10 * KIB);
}

static void one_buffer_that_grows_by_realloc_is_growing(void **) {
    assert_growth(run_realloc, "1:10 ");
}

static void run_leak_among_churn(struct simulation *simulation) {
    for (int i = 0; i < 10; i++)
        replace_block(simulation, 1, random_below(&simulation->seed, 300), 20 * KIB);
    allocate_block(simulation, 1, 20 * KIB);
    replace_block(simulation, 2, simulation->step % 100, MIB);
}

static void a_site_that_frees_most_of_its_blocks_can_be_growing(void **) {
    assert_growth(run_leak_among_churn, "1:2 ");
}

/* A cache with random eviction, a queue, batches, one buffer of random size, a warm-up that ends,
 * one late step, and a working set of random size. */
static void run_steady(struct simulation *simulation) {
    uint64_t step = simulation->step, *seed = &simulation->seed;
    for (size_t slot = 0; step == 0 && slot < 500; slot++)
        replace_block(simulation, 1, slot, 8 * KIB);
    replace_block(simulation, 1, random_below(seed, 500), 8 * KIB);
    replace_block(simulation, 2, step % 120, 4 * KIB);
    uint64_t period = simulation->batch_steps;
    for (size_t slot = 0; step % period == 0 && slot < period; slot++)
        replace_block(simulation, 3, slot, 0);
    replace_block(simulation, 3, step % period, 4 * KIB);
    replace_block(simulation, 4, 0, 1 + random_below(seed, 100 * KIB));
    if (step < 400)
        allocate_block(simulation, 5, KIB);
    for (int i = 0; step == 1100 && i < 50; i++)
        allocate_block(simulation, 6, KIB);
    for (int i = 0; i < 4; i++) {
        uint64_t size = random_below(seed, 2) * KIB;
        replace_block(simulation, 7, random_below(seed, 200), size);
    }
}

static void steady_workloads_are_not_growing(void **) {
    int false_count = 0;
    for (uint64_t seed = 0; seed < 32; seed++) {
        struct simulation *simulation = run_simulation(run_steady, seed);
        for (enum input_form form = 0; form < FORM_COUNT; form++) {
            const char *growth = describe_growth(simulation, form, "");
            if (*growth)
                print_error("seed %d, form %d: %s\n", (int)seed, form, growth);
            false_count += *growth != '\0';
        }
        free_simulation(simulation);
    }
    assert_int_equal(false_count, 0);
}

static void run_queue(struct simulation *simulation) {
    replace_block(simulation, 1, simulation->step % 120, MIB);
}

static void a_filter_by_time_does_not_make_a_queue_grow(void **) {
    struct simulation *simulation = run_simulation(run_queue, 1);
    assert_string_equal(describe_growth(simulation, FORM_STREAM, "--freed never"), "");
    assert_string_equal(describe_growth(simulation, FORM_STREAM, "--allocated 11s.."), "");
    free_simulation(simulation);
}

static void live_at_in_a_series_agrees_with_the_stream(void **) {
    struct simulation *simulation = run_simulation(run_two_leaks, 1);
    static const struct {
        const char *series_filter, *stream_filter;
        uint64_t snapshot_seconds;
    } cases[] = {{"--live-at 5s", "--live-at 5s", 5},
                 {"--live-at 4.7s", "--live-at 5s", 5},
                 {"--live-at 9.2s --size 50K..", "--live-at 9s --size 50K..", 9},
                 {"--live-at 12s", "--live-at 12s", 12}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct read_result series, stream;
        read_files(&series, simulation->snapshots, SNAPSHOTS, cases[i].series_filter);
        read_files(&stream, &simulation->fixture.stream, 1, cases[i].stream_filter);
        assert_non_null(series.profile);
        assert_true(stream.profile->total.peak.bytes > MIB);
        assert_int_equal(series.profile->total.peak.bytes, stream.profile->total.peak.bytes);
        assert_int_equal(series.profile->total.live.bytes, stream.profile->total.peak.bytes);
        assert_int_equal(series.profile->snapshot_times_ns.low,
                         cases[i].snapshot_seconds * 1000000000);
        read_result_free(&series);
        read_result_free(&stream);
    }
    struct read_result result;
    read_files(&result, simulation->snapshots + 8, SNAPSHOTS - 8, "--live-at 5s");
    assert_null(result.profile);
    assert_non_null(strstr(result.error.text, "is at 9.00 s; choose a time that has snapshots"));
    read_result_free(&result);
    free_simulation(simulation);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_late_fast_leak_ranks_before_a_steady_one),
        cmocka_unit_test(one_buffer_that_grows_by_realloc_is_growing),
        cmocka_unit_test(a_site_that_frees_most_of_its_blocks_can_be_growing),
        cmocka_unit_test(steady_workloads_are_not_growing),
        cmocka_unit_test(a_filter_by_time_does_not_make_a_queue_grow),
        cmocka_unit_test(live_at_in_a_series_agrees_with_the_stream)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
