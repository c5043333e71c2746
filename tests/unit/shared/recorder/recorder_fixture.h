/* For pipeline tests: a recorder that takes synthetic events, and helpers to read its files
 * back. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "shared/encoding/writer.h"
#include "shared/recorder/recorder.h"
#include "tool/export/exporter.h"
#include "tool/input/input.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

constexpr uint64_t EPOCH_NS = 1700000000000000000ULL;

static inline uint64_t random_below(uint64_t *seed, uint64_t limit) {
    uint64_t mixed = *seed += 0x9e3779b97f4a7c15ULL;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9ULL;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebULL;
    return (mixed ^ mixed >> 31) % limit;
}

struct recorder_fixture {
    struct recorder *recorder;
    byte_array stream;
    uint64_t time_ns;
    uint32_t thread;
};

static inline void start_file(byte_array *bytes) {
    bytes->count = 0;
    array_extend(bytes, TRACE_HEADER_BYTES);
    trace_encode_file_header(0, 0, bytes->items);
}

/* If `query` is NULL, the recorder also writes a stream. */
static inline void fixture_start(struct recorder_fixture *fixture, const struct query *query,
                                 uint64_t uid, uint64_t start_ticks) {
    *fixture = (struct recorder_fixture){recorder_new(query)};
    struct model *model = recorder_get_model(fixture->recorder);
    model_add_process(
        model, &(struct process){
                   .uid = uid,
                   .start_ns = EPOCH_NS + start_ticks * TICK_NS,
                   .rate_bytes = 1,
                   .pid = (uint32_t)uid,
                   .program = model_intern_string(model, "fixture"),
                   .filter = model_intern_string(model, query ? query_get_string(query) : ""),
               });
    fixture->thread =
        model_add_thread(model, &(struct thread){1, 100, model_intern_string(model, "main")});
    start_file(&fixture->stream);
    if (!query)
        recorder_start_stream(fixture->recorder, &fixture->stream);
}

static inline void fixture_free(struct recorder_fixture *fixture) {
    recorder_free(fixture->recorder);
    array_free(&fixture->stream);
}

static inline bool fixture_send(struct recorder_fixture *fixture, struct event event) {
    event.thread = fixture->thread;
    event.time_ns = fixture->time_ns;
    return recorder_record_event(fixture->recorder, &event);
}

/* An exact context of the current thread, whose stack is one frame at `offset` in a module. */
static inline uint32_t fixture_intern_context(struct recorder_fixture *fixture, uint64_t offset) {
    struct model *model = recorder_get_model(fixture->recorder);
    uint32_t module =
        model_intern_module(model, &(struct module){model_intern_string(model, "/bin/fixture")});
    uint32_t stack = model_intern_node(model, 0, model_intern_code_frame(model, module, offset));
    return model_intern_context(model, &(struct allocation_context){1, stack, fixture->thread});
}

static inline void fixture_alloc(struct recorder_fixture *fixture, uint64_t id, uint64_t size,
                                 uint32_t context_id) {
    assert_true(fixture_send(
        fixture,
        (struct event){EVENT_ALLOC, .block = {id, size, fixture->time_ns, 0, context_id}}));
}

static inline void fixture_free_block(struct recorder_fixture *fixture, uint64_t id) {
    assert_true(fixture_send(fixture, (struct event){EVENT_FREE, .block.id = id}));
}

static inline struct event fixture_make_end_event(const struct recorder_fixture *fixture) {
    return (struct event){EVENT_END, fixture->thread, fixture->time_ns,
                          .end = {TERMINATION_EXIT, 3}};
}

static inline void fixture_end(struct recorder_fixture *fixture) {
    fixture_send(fixture, fixture_make_end_event(fixture));
    recorder_stop_stream(fixture->recorder);
}

static inline byte_array fixture_write_checkpoint(struct recorder_fixture *fixture) {
    byte_array bytes = {};
    struct event end = fixture_make_end_event(fixture);
    start_file(&bytes);
    recorder_write_checkpoint(fixture->recorder, &end, &bytes);
    return bytes;
}

/* Makes the first chunk of events after `chunk` undecodable, although its checksum is right. */
static inline void fixture_corrupt_events(unsigned char *chunk) {
    while (chunk[0] != CHUNK_EVENTS)
        chunk += get_chunk_size(chunk);
    size_t stored_bytes = get_chunk_size(chunk) - CHUNK_HEADER_BYTES;
    memset(chunk + CHUNK_HEADER_BYTES, 0xff, stored_bytes);
    uint32_t checksum = compute_chunk_checksum(chunk, stored_bytes);
    memcpy(chunk + CHUNK_CHECKED_BYTES, &checksum, sizeof checksum);
}

/* --- In-memory files --- */

struct test_file {
    int descriptor;
    char path[32];
};

static inline struct test_file create_memory_file(const byte_array *bytes) {
    struct test_file file = {memfd_create("trace", 0)};
    assert_int_equal(write(file.descriptor, bytes->items, bytes->count), bytes->count);
    snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.descriptor);
    return file;
}

struct read_result {
    struct inputs *inputs;
    struct query query;
    struct profile *profile; /* NULL after an error */
    struct error error, warning;
};

static inline void store_warning(void *result, const char *message) {
    error_set(&((struct read_result *)result)->warning, "%s", message);
}

static inline void read_files(struct read_result *result, const byte_array *files, size_t count,
                              const char *filter) {
    *result = (struct read_result){};
    query_init(&result->query);
    if (!query_parse_string(&result->query, filter, &result->error))
        fail_msg("%s", result->error.text);
    struct test_file opened[16];
    char *paths[COUNT_OF(opened)];
    for (size_t i = 0; i < count; i++) {
        opened[i] = create_memory_file(&files[i]);
        paths[i] = opened[i].path;
    }
    result->inputs =
        inputs_open(paths, count, &(struct input_options){.warn = store_warning, .context = result},
                    &result->error);
    for (size_t i = 0; i < count; i++)
        close(opened[i].descriptor);
    if (result->inputs)
        result->profile = inputs_build_profile(result->inputs, &result->query, &result->error);
}

static inline void read_result_free(struct read_result *result) {
    profile_free(result->profile);
    inputs_close(result->inputs);
    query_free(&result->query);
}

static inline byte_array export_htap(struct read_result *result) {
    char *text = nullptr;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    FOR_REGISTERED (exporter, cursor) {
        struct export_job job = {result->inputs, .query = &result->query};
        if (strcmp((*cursor)->name, "htap") == 0 && !(*cursor)->write(&job, out, &result->error))
            fail_msg("%s", result->error.text);
    }
    fclose(out);
    return (byte_array){(unsigned char *)text, length, length};
}
