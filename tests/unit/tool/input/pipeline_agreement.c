/* Random events and random filters: the live pipeline, a plain, indexed or rotated stream, a
 * snapshot and their exports must each match a simple reference model, or report that they do not
 * support the filter. */
#include "tests/unit/shared/recorder/recorder_fixture.h"

enum { CASES = 800, STEPS = 400, SITES = 24, THREADS = 3, MARKS = 3, DEPTH = 4 };

/* Frame 4 has "inlined" inside "outer", and frame 5 is a span. */
static const char *const functions[] = {"alpha", "beta", "gamma", "alphabet", "outer", "request"};
static const char *const thread_names[] = {"main", "worker-a", "worker-b", "logger"};
static const char *const mark_names[MARKS] = {"start", "middle", "late"};

struct test_site {
    unsigned frames[DEPTH], depth, thread;
    uint64_t rate_bytes;
    enum source source;
};

struct scenario_step {
    enum event_kind kind;
    uint64_t time_ns;
    size_t subject; /* the index of a block, a mark or a thread */
    unsigned name;
};

struct block_history {
    uint64_t id, size;
    size_t site, alloc_step, free_step; /* free_step is STEPS if it is never freed */
};

struct scenario {
    struct test_site sites[SITES];
    struct scenario_step steps[STEPS];
    struct block_history blocks[STEPS];
    size_t block_count, mark_steps[MARKS];
    unsigned last_names[THREADS];
    uint64_t end_ns;
};

static void generate_sites(struct scenario *scenario, uint64_t *seed) {
    bool exact = random_below(seed, 2);
    for (size_t i = 0; i < SITES; i++) {
        struct test_site *site = &scenario->sites[i];
        site->depth = random_below(seed, DEPTH + 1);
        for (size_t level = 0; level < site->depth; level++)
            site->frames[level] = random_below(seed, COUNT_OF(functions));
        site->thread = random_below(seed, THREADS);
        site->rate_bytes = exact || random_below(seed, 3) ? 1 : 512 << random_below(seed, 3);
        site->source = random_below(seed, 3) ? SOURCE_HEAP : (enum source)random_below(seed, 3);
    }
}

static void generate_scenario(struct scenario *scenario, uint64_t *seed) {
    *scenario = (struct scenario){.last_names = {0, 1, 2}};
    generate_sites(scenario, seed);
    uint64_t next_ids[THREADS] = {1, 4096, 1ULL << 40};
    uint64_t steps_per_tick = 1 + random_below(seed, 30);
    for (size_t i = 0; i < STEPS; i++) {
        struct scenario_step *step = &scenario->steps[i];
        if (random_below(seed, steps_per_tick) == 0)
            scenario->end_ns += TICK_NS * (1 + random_below(seed, 2) * random_below(seed, 12));
        step->time_ns = scenario->end_ns;
        size_t distance = random_below(seed, 1 + random_below(seed, i + 1));
        if (i % 100 == 50 && i / 100 < MARKS) {
            *step = (struct scenario_step){EVENT_MARK, step->time_ns, i / 100};
            scenario->mark_steps[i / 100] = i;
        } else if (random_below(seed, 400) == 0) {
            *step = (struct scenario_step){EVENT_THREAD_NAME, step->time_ns,
                                           random_below(seed, THREADS)};
            step->name = scenario->last_names[step->subject] =
                random_below(seed, COUNT_OF(thread_names));
        } else if (distance < scenario->block_count &&
                   scenario->blocks[scenario->block_count - 1 - distance].free_step == STEPS) {
            *step = (struct scenario_step){EVENT_FREE, step->time_ns,
                                           scenario->block_count - 1 - distance};
            scenario->blocks[step->subject].free_step = i;
        } else {
            size_t site = random_below(seed, SITES);
            uint64_t *id = &next_ids[scenario->sites[site].thread];
            *id += random_below(seed, 20) ? 1 : 1 + random_below(seed, 40);
            uint64_t size = random_below(seed, 200)
                                ? 1 + random_below(seed, 1 << random_below(seed, 12))
                                : 5ULL << 30;
            *step = (struct scenario_step){EVENT_ALLOC, step->time_ns, scenario->block_count};
            scenario->blocks[scenario->block_count++] =
                (struct block_history){*id, size, site, i, STEPS};
        }
    }
    scenario->end_ns += TICK_NS * random_below(seed, 3);
}

/* --- Statistics by site; equal sites are merged --- */

struct site_stats {
    struct allocation_stats sites[SITES], total, mapped;
    uint64_t peak_ns;
};

static size_t find_equal_site(const struct scenario *scenario, const struct test_site *site) {
    size_t i = 0;
    for (const struct test_site *other = scenario->sites; i < SITES; i++, other++)
        if (other->depth == site->depth && other->thread == site->thread &&
            other->rate_bytes == site->rate_bytes && other->source == site->source &&
            memcmp(other->frames, site->frames, site->depth * sizeof *site->frames) == 0)
            break;
    assert_true(i < SITES);
    return i;
}

static struct test_site decode_site(const struct model *model, uint32_t context_id) {
    const struct allocation_context *entry = &model->contexts.items[context_id];
    struct test_site site = {.thread = model->threads.items[entry->thread].tid - 100,
                             .rate_bytes = entry->rate_bytes,
                             .source = entry->source};
    for (uint32_t node = entry->stack; node; node = model->nodes.items[node].parent) {
        const struct frame *frame = &model->frames.items[model->nodes.items[node].frame];
        memmove(site.frames + 1, site.frames, site.depth++ * sizeof *site.frames);
        site.frames[0] = frame->kind == FRAME_SPAN ? 5 : (unsigned)frame->offset;
    }
    return site;
}

/* --- The reference model --- */

static struct estimate estimate_weight(const struct scenario *scenario,
                                       const struct block_history *block) {
    return estimate_block(&(struct block){.size = block->size},
                          &(struct allocation_context){scenario->sites[block->site].rate_bytes});
}

static size_t find_peak_step(const struct scenario *scenario, const bool *counts) {
    double live = 0, max_bytes = 0;
    size_t peak = STEPS;
    for (size_t i = 0; i < STEPS; i++) {
        const struct scenario_step *step = &scenario->steps[i];
        if (step->kind > EVENT_FREE || !counts[step->subject])
            continue;
        live += (step->kind == EVENT_ALLOC ? 1 : -1) *
                estimate_weight(scenario, &scenario->blocks[step->subject]).bytes;
        if (live > max_bytes) {
            max_bytes = live;
            peak = i;
        }
    }
    return peak;
}

static bool has_function(const struct test_site *site, const char *pattern) {
    for (size_t level = 0; level < site->depth; level++)
        if (name_matches(pattern, functions[site->frames[level]]) ||
            (site->frames[level] == 4 && name_matches(pattern, "inlined")))
            return true;
    return false;
}

enum clause_kind {
    ALLOCATED,
    FREED,
    NEVER,
    LIVE_AT,
    LIVE_AT_END,
    LIVE_AT_PEAK,
    LIVE_AT_MARK,
    LIFETIME,
    SIZE,
    REQUIRE,
    FORBID,
    SOURCES,
    THREAD,
    THREAD_ID,
    SPAN,
    BETWEEN_MARKS,
    FREED_BY_MARK,
    CLAUSE_KINDS
};

struct filter_clause {
    enum clause_kind kind;
    unsigned long low, high, mark, sources, peak;
    const char *name;
};

static bool accepts_block(const struct scenario *scenario, const struct filter_clause *clause,
                          const struct block_history *block) {
    const struct test_site *site = &scenario->sites[block->site];
    bool is_unfreed = block->free_step == STEPS;
    uint64_t allocation_time_ns = scenario->steps[block->alloc_step].time_ns;
    uint64_t free_time_ns =
        is_unfreed ? scenario->end_ns : scenario->steps[block->free_step].time_ns;
    size_t mark = scenario->mark_steps[clause->mark];
    switch (clause->kind) {
    case ALLOCATED:
        return allocation_time_ns >= clause->low && allocation_time_ns <= clause->high;
    case FREED:
        return free_time_ns >= clause->low && free_time_ns <= clause->high;
    case LIVE_AT:
        return allocation_time_ns <= clause->low &&
               (is_unfreed ? free_time_ns >= clause->low : free_time_ns > clause->low);
    case LIVE_AT_PEAK:
        return block->alloc_step <= clause->peak && block->free_step > clause->peak;
    case LIVE_AT_MARK:
        return block->alloc_step < mark && block->free_step > mark;
    case LIFETIME:
        return free_time_ns - allocation_time_ns >= clause->low &&
               free_time_ns - allocation_time_ns <= clause->high;
    case SIZE:
        return block->size >= clause->low && block->size <= clause->high;
    case REQUIRE:
        return has_function(site, clause->name);
    case FORBID:
        return !has_function(site, clause->name);
    case SOURCES:
        return clause->sources >> site->source & 1;
    case THREAD:
        return name_matches(clause->name, thread_names[scenario->last_names[site->thread]]);
    case THREAD_ID:
        return site->thread == clause->mark;
    case SPAN:
        return has_function(site, "=request");
    case BETWEEN_MARKS:
        return block->alloc_step > scenario->mark_steps[0] && block->alloc_step < mark;
    case FREED_BY_MARK:
        return block->free_step < mark;
    default:
        return is_unfreed;
    }
}

static void format_clause(const struct filter_clause *clause, char *buffer, size_t capacity) {
    static const char *const ranges[CLAUSE_KINDS] = {
        [ALLOCATED] = "allocated", [FREED] = "freed", [LIFETIME] = "lifetime"};
    static const char *const fixed[CLAUSE_KINDS] = {[NEVER] = "--freed never",
                                                    [LIVE_AT_END] = "--live-at end",
                                                    [LIVE_AT_PEAK] = "--live-at peak",
                                                    [LIVE_AT_MARK] = "--live-at ",
                                                    [REQUIRE] = "--require ",
                                                    [FORBID] = "--forbid ",
                                                    [SOURCES] = "--source ",
                                                    [THREAD] = "--thread ",
                                                    [SPAN] = "--span req",
                                                    [BETWEEN_MARKS] = "--allocated start..",
                                                    [FREED_BY_MARK] = "--freed .."};
    if (ranges[clause->kind] && clause->high == UINT64_MAX)
        snprintf(buffer, capacity, " --%s %luns..", ranges[clause->kind], clause->low);
    else if (ranges[clause->kind])
        snprintf(buffer, capacity, " --%s %luns..%luns", ranges[clause->kind], clause->low,
                 clause->high);
    else if (clause->kind == SIZE)
        snprintf(buffer, capacity, " --size %lu..%lu", clause->low, clause->high);
    else if (clause->kind == LIVE_AT)
        snprintf(buffer, capacity, " --live-at %luns", clause->low);
    else if (clause->kind == THREAD_ID)
        snprintf(buffer, capacity, " --thread %lu", 100 + clause->mark);
    else
        snprintf(buffer, capacity, " %s%s", fixed[clause->kind], clause->name);
}

static struct filter_clause generate_clause(const struct scenario *scenario, uint64_t *seed) {
    static const char *const patterns[] = {"alpha", "=alpha",  "a",   "inlined",
                                           "outer", "request", "none"};
    static const char *const source_lists[] = {"",     "heap",     "custom", "heap,custom",
                                               "mmap", "heap,mmap"};
    struct filter_clause clause = {(enum clause_kind)random_below(seed, CLAUSE_KINDS), .name = ""};
    uint64_t ticks = scenario->end_ns / TICK_NS / (clause.kind == LIFETIME ? 8 : 1) + 2;
    clause.low = random_below(seed, ticks) * TICK_NS;
    clause.high =
        random_below(seed, 3) ? clause.low + random_below(seed, ticks) * TICK_NS : UINT64_MAX;
    clause.mark = random_below(seed, MARKS);
    clause.sources = 1 + random_below(seed, 5);
    if (clause.kind == SIZE) {
        clause.low = random_below(seed, 64);
        clause.high = clause.low + random_below(seed, 1024);
    } else if (clause.kind == REQUIRE || clause.kind == FORBID) {
        clause.name = patterns[random_below(seed, COUNT_OF(patterns))];
    } else if (clause.kind == SOURCES) {
        clause.name = source_lists[clause.sources];
    } else if (clause.kind == THREAD) {
        clause.name = random_below(seed, 2) ? "worker" : "=main";
    } else if (clause.kind == LIVE_AT_MARK || clause.kind >= BETWEEN_MARKS) {
        clause.name = mark_names[clause.mark];
    }
    bool heap[STEPS];
    for (size_t i = 0; i < scenario->block_count; i++)
        heap[i] = scenario->sites[scenario->blocks[i].site].source != SOURCE_MMAP;
    clause.peak = find_peak_step(scenario, heap);
    return clause;
}

/* Generates a random filter, and computes its expected result. */
static void generate_filter(const struct scenario *scenario, uint64_t *seed, char *filter,
                            size_t capacity, struct site_stats *expected) {
    bool counts[2][STEPS] = {{false}}; /* in the total, and among the mappings */
    bool passes[STEPS];
    bool mapped_in_total = false, has_sources = false, has_thread = false;
    memset(passes, true, sizeof passes);
    *filter = '\0';
    for (size_t clauses = random_below(seed, 4); clauses > 0; clauses--) {
        struct filter_clause clause = generate_clause(scenario, seed);
        /* Repeating one of these widens it. */
        bool *is_present = clause.kind == SOURCES                              ? &has_sources
                           : clause.kind == THREAD || clause.kind == THREAD_ID ? &has_thread
                                                                               : &(bool){false};
        if (*is_present)
            continue;
        *is_present = true;
        mapped_in_total |= clause.kind == SOURCES && clause.sources >> SOURCE_MMAP & 1;
        format_clause(&clause, filter + strlen(filter), capacity - strlen(filter));
        for (size_t i = 0; i < scenario->block_count; i++)
            passes[i] &= accepts_block(scenario, &clause, &scenario->blocks[i]);
    }
    for (size_t i = 0; i < scenario->block_count; i++)
        counts[scenario->sites[scenario->blocks[i].site].source == SOURCE_MMAP && !mapped_in_total]
              [i] = passes[i];
    size_t peaks[2] = {find_peak_step(scenario, counts[0]), find_peak_step(scenario, counts[1])};
    *expected =
        (struct site_stats){.peak_ns = peaks[0] < STEPS ? scenario->steps[peaks[0]].time_ns : 0};
    for (size_t i = 0; i < scenario->block_count; i++) {
        const struct block_history *block = &scenario->blocks[i];
        struct estimate estimate = estimate_weight(scenario, block);
        struct allocation_stats stats = {.allocated = estimate};
        size_t peak = peaks[counts[1][i]];
        if (block->free_step == STEPS)
            stats.live = estimate;
        else if (scenario->steps[block->free_step].time_ns -
                     scenario->steps[block->alloc_step].time_ns <=
                 SHORT_LIVED_NS)
            stats.short_lived = estimate;
        if (block->alloc_step <= peak && block->free_step > peak)
            stats.peak = estimate;
        if (passes[i]) {
            stats_add(&expected->sites[find_equal_site(scenario, &scenario->sites[block->site])],
                      &stats);
            stats_add(counts[1][i] ? &expected->mapped : &expected->total, &stats);
        }
    }
}

/* --- The real pipeline --- */

static uint32_t intern_site(struct model *model, const struct test_site *site, uint32_t thread) {
    uint32_t stack = 0;
    for (size_t level = 0; level < site->depth; level++) {
        unsigned number = site->frames[level];
        uint32_t name = model_intern_string(model, functions[number]);
        uint32_t frame = number == 5 ? model_intern_span_frame(model, name)
                                     : model_intern_code_frame(model, 0, number);
        struct location locations[] = {{name}, {model_intern_string(model, "inlined")}};
        if (!model->frames.items[frame].resolved)
            model_set_frame_locations(model, frame, locations, number == 4 ? 2 : 1);
        stack = model_intern_node(model, stack, frame);
    }
    return model_intern_context(model, &(struct allocation_context){site->rate_bytes, stack, thread,
                                                                    .source = site->source});
}

/* Every 150 steps, it forces a compaction if `compacts`, and starts a continuation if
 * `section_offsets` is not NULL. The stream then has an index too. */
static void record_scenario(const struct scenario *scenario, struct recorder_fixture *fixture,
                            const struct query *query, bool compacts, size_t *section_offsets) {
    fixture_start(fixture, query, 7, 0);
    struct model *model = recorder_get_model(fixture->recorder);
    uint32_t threads[THREADS] = {fixture->thread};
    for (uint32_t i = 1; i < THREADS; i++)
        threads[i] = model_add_thread(
            model, &(struct thread){1, 100 + i, model_intern_string(model, thread_names[i])});

    for (size_t i = 0; i < STEPS; i++) {
        const struct scenario_step *step = &scenario->steps[i];
        struct event event = {step->kind, threads[i % THREADS], step->time_ns};
        if (step->kind == EVENT_MARK) {
            event.text = model_intern_string(model, mark_names[step->subject]);
        } else if (step->kind == EVENT_THREAD_NAME) {
            event.thread = threads[step->subject];
            event.text = model->threads.items[event.thread].name =
                model_intern_string(model, thread_names[step->name]);
        } else {
            const struct block_history *block = &scenario->blocks[step->subject];
            const struct test_site *site = &scenario->sites[block->site];
            event.block = (struct block){.id = block->id};
            if (step->kind == EVENT_ALLOC) {
                event.thread = threads[site->thread];
                event.block = (struct block){block->id, block->size, step->time_ns, 0,
                                             intern_site(model, site, event.thread)};
            }
        }
        assert_true(recorder_record_event(fixture->recorder, &event));

        if (i % 97 == 0)
            recorder_flush(fixture->recorder);
        if (compacts && i % 150 == 149) {
            recorder_stop_stream(fixture->recorder);
            while (!recorder_compact(fixture->recorder, threads, THREADS)) {
                uint32_t temporary = model_add_thread(model, &(struct thread){1, 999});
                recorder_record_event(fixture->recorder,
                                      &(struct event){EVENT_THREAD_END, temporary, step->time_ns});
            }
            model = recorder_get_model(fixture->recorder);
        }
        if (section_offsets && i % 150 == 149) {
            recorder_stop_stream(fixture->recorder);
            section_offsets[i / 150] = fixture->stream.count;
            recorder_continue_stream(fixture->recorder, fixture->stream.count - TRACE_HEADER_BYTES,
                                     &fixture->stream);
        } else if (section_offsets && i % 23 == 22) {
            recorder_end_partition(fixture->recorder);
        }
    }
    fixture->thread = threads[0];
    fixture->time_ns = scenario->end_ns;
    fixture_end(fixture);
}

struct test_case {
    uint64_t number;
    struct scenario scenario;
    char filter[256];
    struct site_stats expected;
    size_t supported_counts[2]; /* of peaks and allocation totals, from snapshots under a filter */
    size_t rotated_counts[3];   /* filters on rotated streams: exact, with a gap, and refused */
};

static void assert_same_estimate(const struct test_case *test, const char *path, const char *name,
                                 const struct estimate *actual, const struct estimate *expected) {
    if (actual->bytes != expected->bytes || actual->count != expected->count ||
        actual->samples != expected->samples || actual->variance != expected->variance)
        fail_msg("case %lu,%s, %s: %s is %.3f bytes in %ld samples, not %.3f in %ld", test->number,
                 test->filter, path, name, actual->bytes, actual->samples, expected->bytes,
                 expected->samples);
}

static void assert_same_stats(const struct test_case *test, const char *path,
                              const struct profile *profile, const struct allocation_stats *actual,
                              const struct allocation_stats *expected) {
    assert_same_estimate(test, path, "live", &actual->live, &expected->live);
    if (profile->capabilities & CAPABILITY_ALLOCATED)
        assert_same_estimate(test, path, "allocated", &actual->allocated, &expected->allocated);
    /* A snapshot has no lifetimes for the blocks at its peak, so it counts none as short-lived. */
    if (profile->capabilities & CAPABILITY_ALLOCATED &&
        (actual->short_lived.samples || !strstr(test->filter, "peak")))
        assert_same_estimate(test, path, "short-lived", &actual->short_lived,
                             &expected->short_lived);
    if (profile->capabilities & CAPABILITY_PEAK)
        assert_same_estimate(test, path, "peak", &actual->peak, &expected->peak);
}

static void check_profile(const struct test_case *test, const char *path,
                          const struct profile *profile, unsigned required) {
    if (!profile || (profile->capabilities & required) != required) {
        fail_msg("case %lu,%s, %s: required capabilities are missing", test->number, test->filter,
                 path);
        return;
    }
    struct site_stats actual = {};
    for (uint32_t context_id = 1; context_id < profile->model->contexts.count; context_id++) {
        struct allocation_stats stats;
        struct test_site site = decode_site(profile->model, context_id);
        if (profile_get_stats(profile, context_id, &stats) ||
            profile_get_mapped_stats(profile, context_id, &stats))
            stats_add(&actual.sites[find_equal_site(&test->scenario, &site)], &stats);
    }
    assert_true(profile->complete);
    assert_same_stats(test, path, profile, &profile->total, &test->expected.total);
    /* At the heap's peak, a checkpoint shows no mappings. */
    bool shows_mapped = profile->capabilities & CAPABILITY_EVENTS ||
                        !strstr(test->filter, "peak") || profile->mapped.live.samples;
    if (shows_mapped)
        assert_same_stats(test, path, profile, &profile->mapped, &test->expected.mapped);
    for (size_t i = 0; i < SITES; i++)
        if (shows_mapped || test->scenario.sites[i].source != SOURCE_MMAP)
            assert_same_stats(test, path, profile, &actual.sites[i], &test->expected.sites[i]);
    struct allocation_stats by_size = {};
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        stats_add(&by_size, &profile->by_size[i]);
    if (profile->capabilities & CAPABILITY_SIZES)
        assert_same_stats(test, path, profile, &by_size, &test->expected.total);
    double highest = 0;
    for (size_t i = 0; i < profile->timeline.count; i++)
        highest = profile->timeline.items[i].live_bytes > highest
                      ? profile->timeline.items[i].live_bytes
                      : highest;
    if (profile->timeline.count > 0 && profile->capabilities & CAPABILITY_PEAK &&
        (highest != test->expected.total.peak.bytes || profile->peak_ns != test->expected.peak_ns))
        fail_msg("case %lu,%s, %s: the timeline has another peak", test->number, test->filter,
                 path);
}

/* Reads a file with `filter`, and then its export without one. Returns the file's capabilities. */
static unsigned check_file(const struct test_case *test, const char *path, byte_array bytes,
                           const char *filter, unsigned required) {
    struct read_result result, export_result;
    read_files(&result, &bytes, 1, filter);
    unsigned capabilities = result.profile ? result.profile->capabilities : 0;
    if (required || result.profile) {
        check_profile(test, path, result.profile, required);
        byte_array exported = export_htap(&result);
        read_files(&export_result, &exported, 1, "");
        check_profile(test, "an export", export_result.profile, capabilities);
        read_result_free(&export_result);
        array_free(&exported);
    } else if (!strstr(result.error.text, "cannot answer")) {
        fail_msg("case %lu,%s: %s", test->number, filter, result.error.text);
    }
    read_result_free(&result);
    return capabilities;
}

/* A stream without its first sections: the result is exact, has a gap, or is refused. */
static void check_rotated(struct test_case *test, const byte_array *stream, size_t section_offset) {
    byte_array bytes = {};
    start_file(&bytes);
    byte_array_append(&bytes, stream->items + section_offset, stream->count - section_offset);
    struct read_result result;
    read_files(&result, &bytes, 1, test->filter);
    const struct profile *profile = result.profile;
    test->rotated_counts[profile ? profile->omits_dropped_blocks : 2] += *test->filter != '\0';
    if (!profile) {
        assert_non_null(strstr(result.error.text, "size limit"));
    } else if (profile->omits_dropped_blocks) {
        assert_same_estimate(test, "a rotated stream", "live", &profile->total.live,
                             &test->expected.total.live);
        assert_true(profile->total.allocated.samples <= test->expected.total.allocated.samples);
    } else {
        assert_true(profile->events_since_ns > 0);
        check_file(test, "a rotated stream", bytes, test->filter,
                   *test->filter ? CAPABILITY_ALLOCATED | CAPABILITY_EVENTS : NATIVE_CAPABILITIES);
    }
    read_result_free(&result);
    array_free(&bytes);
}

static void run_case(struct test_case *test) {
    uint64_t seed = test->number;
    generate_scenario(&test->scenario, &seed);
    generate_filter(&test->scenario, &seed, test->filter, sizeof test->filter, &test->expected);
    struct query query;
    struct error error;
    query_init(&query);
    assert_true(query_parse_string(&query, test->filter, &error));
    unsigned live_capabilities = CAPABILITY_ALLOCATED;
    if (query.threads.count == 0 &&
        (!query_needs_frees(&query) || query.live_at != TIME_POINT_NONE))
        live_capabilities |= CAPABILITY_PEAK;

    struct recorder_fixture fixture;
    record_scenario(&test->scenario, &fixture, nullptr, false, nullptr);
    check_file(test, "a stream", fixture.stream, test->filter, NATIVE_CAPABILITIES);
    fixture_free(&fixture);

    size_t section_offsets[STEPS / 150];
    record_scenario(&test->scenario, &fixture, nullptr, test->number % 8 == 0, section_offsets);
    check_file(test, "an indexed stream", fixture.stream, test->filter, NATIVE_CAPABILITIES);
    check_rotated(test, &fixture.stream, section_offsets[test->number % 3 == 0]);
    fixture_free(&fixture);

    record_scenario(&test->scenario, &fixture, nullptr, test->number % 2, nullptr);
    byte_array checkpoint = fixture_write_checkpoint(&fixture);
    unsigned capabilities = check_file(test, "a snapshot", checkpoint, test->filter,
                                       *test->filter ? 0 : live_capabilities);
    test->supported_counts[0] += *test->filter && capabilities & CAPABILITY_PEAK;
    test->supported_counts[1] += *test->filter && capabilities & CAPABILITY_ALLOCATED;
    array_free(&checkpoint);
    fixture_free(&fixture);

    record_scenario(&test->scenario, &fixture, &query, test->number % 2, nullptr);
    checkpoint = fixture_write_checkpoint(&fixture);
    check_file(test, "a live-mode trace", checkpoint, "", live_capabilities);
    check_file(test, "a live-mode trace, filtered again", checkpoint, test->filter,
               live_capabilities);
    struct live_summary summary = recorder_get_summary(fixture.recorder);
    const struct allocation_stats *total = &test->expected.total;
    assert_same_estimate(test, "a summary", "allocated", &summary.allocated, &total->allocated);
    assert_same_estimate(test, "a summary", "live", &summary.live, &total->live);
    if (live_capabilities & CAPABILITY_PEAK || summary.peak.samples)
        assert_same_estimate(test, "a summary", "peak", &summary.peak, &total->peak);
    array_free(&checkpoint);
    fixture_free(&fixture);
    query_free(&query);
}

static void all_input_paths_match_the_reference_model(void **) {
    struct test_case *test = memory_allocate(sizeof *test);
    const char *override = getenv("CASES");
    uint64_t cases = override ? strtoull(override, nullptr, 10) : CASES;
    for (test->number = 0; test->number < cases; test->number++)
        run_case(test);
    /* Otherwise, rejecting every filter would pass. */
    assert_true(test->supported_counts[0] > cases / 10);
    assert_true(test->supported_counts[1] > cases / 5);
    assert_true(test->rotated_counts[0] > cases / 4);
    assert_true(test->rotated_counts[1] > 0 && test->rotated_counts[2] > 0);
    memory_free(test);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(all_input_paths_match_the_reference_model)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
