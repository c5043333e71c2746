/* Compares imported memtrace traces, before and after export, with the results of memtrace's own
 * reader and viewer. Synthetic traces cover the parts of the format that no fixture has. */
#include "tool/analysis/call_tree/tree.h"
#include "tool/export/exporter.h"
#include "tool/import/memtrace_format.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include <cmocka.h>

#define OWN_FIXTURES "tests/fixtures/memtrace/"
#define LARGE_FIXTURES "../shared/fixtures/memtrace/"

typedef ARRAY(struct event) event_list;

struct event_log {
    struct sink sink;
    event_list events;
};

static void append_event(struct sink *sink, const struct event *event) {
    array_push(&((struct event_log *)sink)->events, *event);
}

static char *get_fixture_path(const char *stem, const char *suffix) {
    static char path[256];
    snprintf(path, sizeof path, "%s%s", stem, suffix);
    if (strncmp(stem, LARGE_FIXTURES, strlen(LARGE_FIXTURES)) == 0 &&
        access(LARGE_FIXTURES, R_OK) != 0)
        skip();
    return path;
}

static struct inputs *open_trace(char *path) {
    struct error error;
    struct inputs *inputs = inputs_open(&path, 1, &(struct input_options){}, &error);
    if (!inputs)
        fail_msg("%s", error.text);
    return inputs;
}

static event_list replay_events(struct inputs *inputs, const struct query *query) {
    struct event_log log = {{append_event}};
    struct error error;
    if (!inputs_replay(inputs, query, true, &log.sink, &error))
        fail_msg("%s", error.text);
    return log.events;
}

static uint64_t get_integer(const json_t *object, const char *key) {
    assert_non_null(json_object_get(object, key));
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

/* --- Every event, with its complete stack --- */

static uint64_t parse_integer(char **line) {
    return strtoull(strsep(line, "\t"), nullptr, 10);
}

static uint32_t read_frame(gzFile listing, struct model *model, size_t count) {
    struct location locations[UINT8_MAX] = {};
    for (size_t i = 0; i < count; i++) {
        char text[4096], *line = gzgets(listing, text, sizeof text) + strlen("F\t");
        locations[i].function = model_intern_string(model, strsep(&line, "\t"));
        locations[i].file = model_intern_string(model, strsep(&line, "\t"));
        locations[i].line = (uint32_t)parse_integer(&line);
        locations[i].first_column = (uint16_t)parse_integer(&line);
        locations[i].last_column = (uint16_t)parse_integer(&line);
    }
    return count > 0 ? model_intern_named_frame(model, locations, count) : 0;
}

static void check_allocation(struct model *model, const struct event *event, char *line,
                             const uint32_t *frames, double rate) {
    const struct allocation_context context = model->contexts.items[event->block.context_id];
    assert_string_equal(source_names[context.source], strsep(&line, "\t"));
    assert_int_equal(event->block.size, parse_integer(&line) * 8);
    assert_true(event->block.weight_bytes == round((double)parse_integer(&line) / rate * 8));
    uint32_t stack = 0;
    for (char *code; (code = strsep(&line, " \n")) && *code;)
        if (frames[strtoul(code, nullptr, 10)])
            stack = model_intern_node(model, stack, frames[strtoul(code, nullptr, 10)]);
    assert_int_equal(context.stack, stack);
}

static void check_events(const char *stem, struct inputs *inputs, bool same_ids) {
    static char text[1 << 17];
    static uint32_t frames[1 << 12];
    static uint64_t block_of_object[1 << 16];
    struct model *model = inputs_get_model(inputs);
    struct query query;
    query_init(&query);
    event_list events = replay_events(inputs, &query);
    gzFile listing = gzopen(get_fixture_path(stem, ".events.txt.gz"), "r");
    assert_non_null(listing);
    double rate = strtod(gzgets(listing, text, sizeof text) + strlen("I\t"), nullptr);
    size_t event_index = 0, code_count = 0;
    for (char *line; (line = gzgets(listing, text, sizeof text));) {
        char kind = *strsep(&line, "\t");
        uint64_t time_us = parse_integer(&line), object = parse_integer(&line);
        if (kind == 'L') {
            frames[code_count++] = read_frame(listing, model, object);
            continue;
        }
        assert_in_range(event_index, 0, events.count - 1);
        const struct event *event = &events.items[event_index++];
        uint64_t domain = parse_integer(&line);
        assert_int_equal(event->kind, kind == 'A'   ? EVENT_ALLOC
                                      : kind == 'P' ? EVENT_PROMOTE
                                                    : EVENT_FREE);
        assert_int_equal(event->time_ns, time_us * 1000);
        assert_int_equal(model->threads.items[event->thread].tid, same_ids ? domain : 0);
        if (kind == 'A') {
            block_of_object[object] = same_ids ? object + 1 : event->block.id;
            check_allocation(model, event, line, frames, rate);
        }
        assert_int_equal(event->block.id, block_of_object[object]);
    }
    assert_int_equal(events.count, event_index + 1);
    assert_int_equal(events.items[event_index].end.termination_reason, TERMINATION_IMPORTED);
    gzclose(listing);
    array_free(&events);
    query_free(&query);
}

static void events_match_memtrace(void **state) {
    struct inputs *inputs = open_trace(get_fixture_path(*state, ".ctf"));
    check_events(*state, inputs, true);
    inputs_close(inputs);
}

static void events_survive_export(void **state) {
    struct query query;
    query_init(&query);
    struct export_profiles profiles = {};
    struct export_job job = {.inputs = open_trace(get_fixture_path(*state, ".ctf")),
                             .query = &query,
                             .profiles = &profiles};
    char path[] = "/tmp/heaptap-test-XXXXXX";
    close(mkstemp(path));
    FILE *out = fopen(path, "we");
    if (!out)
        abort();
    FOR_REGISTERED (exporter, entry) {
        if (strcmp((*entry)->name, "memtrace") == 0)
            assert_true((*entry)->write(&job, out, &(struct error){}));
    }
    fclose(out);
    struct inputs *written = open_trace(path);
    check_events(*state, written, false);
    unlink(path);
    inputs_close(written);
    profile_free(profiles.input_profile);
    inputs_close(job.inputs);
    query_free(&query);
}

/* --- Every filter case, with its stacks and its timeline --- */

static void set_option(struct query *query, const char *name, const char *value) {
    struct error error;
    if (!query_set_option(query, name, value, &error))
        fail_msg("%s", error.text);
}

static void set_range(struct range *range, const json_t *bounds, uint64_t unit) {
    if (json_object_get(bounds, "ge"))
        range->low = get_integer(bounds, "ge") * unit;
    if (json_object_get(bounds, "gt"))
        range->low = get_integer(bounds, "gt") * unit + 1;
    if (json_object_get(bounds, "le"))
        range->high = get_integer(bounds, "le") * unit;
    if (json_object_get(bounds, "lt"))
        range->high = get_integer(bounds, "lt") * unit - 1;
}

static void set_names(struct query *query, const char *option, const json_t *predicates) {
    for (size_t i = 0; i < json_array_size(predicates); i++) {
        const json_t *predicate = json_array_get(predicates, i);
        const char *exact_name = json_string_value(json_object_get(predicate, "equals"));
        char name[256];
        snprintf(name, sizeof name, "%s%s", exact_name ? "=" : "",
                 exact_name ? exact_name
                            : json_string_value(json_object_get(predicate, "contains")));
        set_option(query, option, name);
    }
}

static struct query make_query(const json_t *filter) {
    struct query query;
    query_init(&query);
    set_range(&query.allocated_ns, json_object_get(filter, "allocated_us"), 1000);
    set_range(&query.freed_ns, json_object_get(filter, "collected_us"), 1000);
    set_range(&query.size_bytes, json_object_get(filter, "size_bytes"), 1);
    if (json_is_string(json_object_get(filter, "collected_us")))
        set_option(&query, "freed", "never");
    set_names(&query, "require", json_object_get(filter, "required"));
    set_names(&query, "forbid", json_object_get(filter, "forbidden"));
    set_names(&query, "hide", json_object_get(filter, "hidden"));
    if (json_object_get(filter, "major"))
        set_option(&query, "source", "minor");
    if (json_object_get(filter, "minor"))
        set_option(&query, "source", "major,external");
    set_option(&query, "collapse", "all");
    set_option(&query, "metric", "allocated-bytes");
    return query;
}

static void print_stack(FILE *out, const struct tree *tree, uint32_t node, double sample_bytes) {
    ARRAY(uint32_t) path = {};
    for (uint32_t ancestor = node; ancestor; ancestor = tree->nodes.items[ancestor].parent)
        array_push(&path, ancestor);
    fputs("(toplevel);", out);
    while (path.count > 0) {
        struct location location = tree_get_location(tree, path.items[--path.count]);
        if (location.file || location.line)
            fprintf(out, "%s@%s:%u:%u-%u;", model_get_string(tree->model, location.function),
                    model_get_string(tree->model, location.file), location.line,
                    location.first_column, location.last_column);
    }
    fprintf(out, "(allocation site) %.0f\n", tree->nodes.items[node].self.value / sample_bytes);
    array_free(&path);
}

static bool stacks_match(const struct profile *profile, const struct query *query,
                         const char *digest, double sample_bytes) {
    struct tree *tree =
        tree_new(profile, &(struct tree_options){.query = query, .by_call_site = true});
    assert_int_equal(setenv("DIGEST", digest, 1), 0);
    /* NOLINTNEXTLINE(bugprone-command-processor): the command is fixed */
    FILE *out = popen("LC_ALL=C sort | sha256sum | grep -q \"^$DIGEST\"", "w");
    if (!out)
        abort();
    for (uint32_t node = 0; node < tree->nodes.count; node++)
        if (tree->nodes.items[node].self.value > 0)
            print_stack(out, tree, node, sample_bytes);
    tree_free(tree);
    return pclose(out) == 0;
}

static int count_mismatches(struct inputs *inputs, const json_t *expected, double sample_bytes) {
    struct query query = make_query(json_object_get(expected, "filter"));
    struct profile *profile = inputs_build_profile(inputs, &query, &(struct error){});
    assert_non_null(profile);
    event_list events = replay_events(inputs, &query);
    uint64_t kinds[EVENT_END + 1] = {}, id_sum = 0;
    for (size_t i = 0; i < events.count; i++) {
        kinds[events.items[i].kind]++;
        id_sum += events.items[i].kind == EVENT_ALLOC ? events.items[i].block.id - 1 : 0;
    }
    const json_t *timeline = json_object_get(expected, "timeline");
    const struct {
        const json_t *object;
        const char *key;
        double value;
    } checks[] = {
        {expected, "objects", (double)profile->total.allocated.samples},
        {expected, "bytes", profile->total.allocated.bytes},
        {expected, "samples", profile->total.allocated.bytes / sample_bytes},
        {expected, "id_sum", (double)id_sum},
        {timeline, "allocations", (double)kinds[EVENT_ALLOC]},
        {timeline, "promotions", (double)kinds[EVENT_PROMOTE]},
        {timeline, "collections", (double)kinds[EVENT_FREE]},
        {timeline, "peak_live_samples", profile->total.peak.bytes / sample_bytes},
        {timeline, "peak_time_us", (double)profile->peak_ns / 1000},
        {timeline, "live_samples_at_end", profile->total.live.bytes / sample_bytes},
    };
    const char *name = json_string_value(json_object_get(expected, "name"));
    int mismatch_count = 0;
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        uint64_t expected_value = get_integer(checks[i].object, checks[i].key);
        if (checks[i].value != (double)expected_value) {
            print_error("%s: %s is %.2f, not %" PRIu64 "\n", name, checks[i].key, checks[i].value,
                        expected_value);
            mismatch_count++;
        }
    }
    if (!stacks_match(profile, &query,
                      json_string_value(json_object_get(expected, "stacks_sha256")),
                      sample_bytes)) {
        print_error("%s: the stacks differ\n", name);
        mismatch_count++;
    }
    array_free(&events);
    profile_free(profile);
    query_free(&query);
    return mismatch_count;
}

static void filters_agree_with_the_viewer(void **state) {
    json_t *expected = json_load_file(get_fixture_path(*state, ".expected.json"), 0, nullptr);
    const json_t *cases = json_object_get(expected, "filters"),
                 *info = json_object_get(expected, "info");
    assert_true(json_array_size(cases) > 0);
    struct inputs *inputs = open_trace(get_fixture_path(*state, ".ctf"));
    int mismatch_count = 0;
    for (size_t i = 0; i < json_array_size(cases); i++)
        mismatch_count +=
            count_mismatches(inputs, json_array_get(cases, i),
                             8 / json_number_value(json_object_get(info, "sample_rate")));
    const struct process *process = &inputs_get_model(inputs)->processes.items[1];
    assert_int_equal(process->pid, get_integer(info, "pid"));
    assert_int_equal(process->start_ns, get_integer(info, "start_time_us") * 1000);
    assert_int_equal(process->end_ns, get_integer(expected, "end_us") * 1000);
    inputs_close(inputs);
    json_decref(expected);
    assert_int_equal(mismatch_count, 0);
}

/* --- Synthetic traces --- */

enum { START_US = 1000, PID = 7, HEADER_BYTES = 68 };

struct trace_builder {
    byte_array bytes;
    size_t packet;
};

static void append_integer(struct trace_builder *builder, uint64_t value, size_t bytes) {
    byte_array_append(&builder->bytes, &value, bytes);
    uint32_t bits = (uint32_t)(builder->bytes.count - builder->packet) * 8;
    if (bits >= HEADER_BYTES * 8)
        memcpy(builder->bytes.items + builder->packet + 4, &bits, sizeof bits);
}

static void append_packet(struct trace_builder *builder, uint64_t pid, uint16_t domain,
                          struct range times_us, struct range ids) {
    builder->packet = builder->bytes.count;
    append_integer(builder, CTF_MAGIC, 8);
    append_integer(builder, START_US + times_us.low, 8);
    append_integer(builder, START_US + times_us.high, 8);
    append_integer(builder, 0, 4);
    append_integer(builder, 3, 2);
    append_integer(builder, pid, 8);
    append_integer(builder, domain, 2);
    append_integer(builder, CTF_NO_CHECK, 4);
    append_integer(builder, 0, 8);
    append_integer(builder, ids.low, 8);
    append_integer(builder, ids.high, 8);
}

static void append_header(struct trace_builder *builder, uint64_t kind, uint64_t time_us) {
    append_integer(builder, kind << CTF_TIME_BITS | (START_US + time_us), 4);
}

/* Version 3, rate 0.5, words of 32 bits. */
static struct trace_builder begin_trace(void) {
    struct trace_builder builder = {};
    append_packet(&builder, PID, 0, (struct range){0, 0}, (struct range){0, 0});
    append_header(&builder, CTF_INFO, 0);
    append_integer(&builder, 0x3fe0000000000000, 8);
    append_integer(&builder, 32, 4);
    append_integer(&builder, PID, 8);
    append_integer(&builder, 0, 1);
    return builder;
}

static void append_allocation(struct trace_builder *builder, uint64_t time_us, uint64_t words) {
    append_header(builder, CTF_ALLOCATION, time_us);
    append_integer(builder, CTF_VINT_64, 1);
    append_integer(builder, words, 8);
    append_integer(builder, 3, 1);
    append_integer(builder, CTF_MAJOR, 4);
}

static event_list import_trace(const struct trace_builder *builder, size_t length,
                               struct input_file *file) {
    *file =
        (struct input_file){.name = "synthetic", .bytes = builder->bytes.items, .length = length};
    struct event_log log = {{append_event}};
    struct model *model = model_new();
    FOR_REGISTERED (importer, entry) {
        if ((*entry)->recognize(file->bytes, file->length))
            assert_true((*entry)->read(file, model, model_add_process(model, &(struct process){}),
                                       &log.sink, &(struct error){}));
    }
    model_free(model);
    return log.events;
}

static void overlapping_domains_are_merged_by_time(void **) {
    struct trace_builder builder = begin_trace();
    append_packet(&builder, PID, 0, (struct range){1, 90}, (struct range){0, 3});
    append_allocation(&builder, 10, 1);
    append_allocation(&builder, 30, (uint64_t)1 << 33);
    append_allocation(&builder, 90, 1);
    append_packet(&builder, PID + 1, 0, (struct range){1, 90}, (struct range){3, 4});
    append_allocation(&builder, 15, 1);
    append_packet(&builder, PID, 9, (struct range){5, 40}, (struct range){10000, 10001});
    append_allocation(&builder, 20, 1);
    append_header(&builder, CTF_COLLECTION, 30);
    append_integer(&builder, CTF_VINT_16 | 9999 << 8, 3);

    struct input_file file;
    event_list events = import_trace(&builder, builder.bytes.count, &file);
    const uint64_t expected[][3] = {{EVENT_ALLOC, 10, 1}, {EVENT_ALLOC, 20, 10001},
                                    {EVENT_ALLOC, 30, 2}, {EVENT_FREE, 30, 2},
                                    {EVENT_ALLOC, 90, 3}, {EVENT_END, 90, TERMINATION_IMPORTED}};
    assert_int_equal(events.count, COUNT_OF(expected));
    for (size_t i = 0; i < events.count; i++) {
        const struct event *event = &events.items[i];
        assert_int_equal(event->kind, expected[i][0]);
        assert_int_equal(event->time_ns, expected[i][1] * 1000);
        assert_int_equal(event->kind == EVENT_END ? event->end.termination_reason : event->block.id,
                         expected[i][2]);
        if (event->kind == EVENT_ALLOC) {
            assert_int_equal(event->block.size, event->block.id == 2 ? (uint64_t)1 << 35 : 4);
            assert_int_equal(event->block.weight_bytes, 24);
        }
    }
    assert_non_null(strstr(file.corruption.text, "skipped 1 packet of a forked child"));
    array_free(&events);
    array_free(&builder.bytes);
}

static void a_truncated_trace_yields_its_complete_packets(void **) {
    struct trace_builder builder = begin_trace();
    for (uint64_t id = 0; id < 2; id++) {
        append_packet(&builder, PID, 0, (struct range){id, id}, (struct range){id, id + 1});
        append_allocation(&builder, id, 1);
    }
    char expected[80];
    snprintf(expected, sizeof expected, "read only up to offset %zu: the file ends inside a packet",
             builder.packet);
    for (size_t length = builder.packet + 1; length < builder.bytes.count; length++) {
        struct input_file file;
        event_list events = import_trace(&builder, length, &file);
        assert_int_equal(events.count, 2);
        assert_true(file.incomplete);
        assert_string_equal(file.corruption.text, expected);
        array_free(&events);
    }
    array_free(&builder.bytes);
}

#define FIXTURE_TEST(test, directory, name) {#test " " name, test, nullptr, nullptr, directory name}
#define FIXTURE_TESTS(directory, name)                        \
    FIXTURE_TEST(events_match_memtrace, directory, name),     \
        FIXTURE_TEST(events_survive_export, directory, name), \
        FIXTURE_TEST(filters_agree_with_the_viewer, directory, name)

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE_TESTS(OWN_FIXTURES, "tiny"),
        FIXTURE_TESTS(OWN_FIXTURES, "shop"),
        FIXTURE_TESTS(OWN_FIXTURES, "stress"),
        FIXTURE_TESTS(OWN_FIXTURES, "workers"),
        FIXTURE_TESTS(LARGE_FIXTURES, "lists_and_sets"),
        FIXTURE_TEST(filters_agree_with_the_viewer, LARGE_FIXTURES, "ocamlopt"),
        cmocka_unit_test(overlapping_domains_are_merged_by_time),
        cmocka_unit_test(a_truncated_trace_yields_its_complete_packets),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
