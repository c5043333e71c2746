/* A libFuzzer harness for the .htap reader and every importer: each input is opened as a file, and
 * then profiled and replayed under several filters.
 *
 * The mutator first decompresses a trace's chunks, and recomputes their checksums afterwards. So
 * mutations reach the decoders, and every finding is a file on which `heaptap report` fails too. */
#include "shared/encoding/format.h"
#include "tool/input/input.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static uint32_t load_uint32(const uint8_t *bytes) {
    uint32_t value = 0;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static void store_uint32(uint8_t *bytes, size_t value) {
    memcpy(bytes, &(uint32_t){(uint32_t)value}, sizeof(uint32_t));
}

static bool is_complete_chunk(const uint8_t *data, size_t size, size_t offset) {
    return offset + CHUNK_HEADER_BYTES <= size &&
           load_uint32(data + offset + 4) <= size - offset - CHUNK_HEADER_BYTES;
}

static size_t get_chunk_end(const uint8_t *data, size_t offset) {
    return offset + CHUNK_HEADER_BYTES + load_uint32(data + offset + 4);
}

/* Returns the new size. */
static size_t decompress_chunk(uint8_t *data, size_t size, size_t capacity, size_t offset) {
    uint8_t *header = data + offset;
    size_t stored_bytes = load_uint32(header + 4);
    size_t raw_bytes = load_uint32(header + 8);
    if (header[2] != COMPRESSION_DEFLATE || size - stored_bytes + raw_bytes > capacity)
        return size;
    uint8_t *raw = memory_allocate(raw_bytes);
    z_stream stream = {header + CHUNK_HEADER_BYTES, (unsigned)stored_bytes, 0, raw,
                       (unsigned)raw_bytes};
    inflateInit2(&stream, -MAX_WBITS);
    inflate(&stream, Z_FINISH);
    inflateEnd(&stream);
    size_t end = get_chunk_end(data, offset);
    memmove(header + CHUNK_HEADER_BYTES + raw_bytes, data + end, size - end);
    memcpy(header + CHUNK_HEADER_BYTES, raw, raw_bytes);
    memory_free(raw);
    header[2] = COMPRESSION_NONE;
    store_uint32(header + 4, raw_bytes);
    return size - stored_bytes + raw_bytes;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    if (size <= TRACE_HEADER_BYTES || memcmp(data, TRACE_MAGIC, TRACE_MAGIC_BYTES) != 0 ||
        seed % 16 == 0)
        return LLVMFuzzerMutate(data, size, capacity);
    for (size_t at = TRACE_HEADER_BYTES; is_complete_chunk(data, size, at);
         at = get_chunk_end(data, at))
        size = decompress_chunk(data, size, capacity, at);
    /* Mostly without changing the size, because a shift invalidates every later length. */
    size_t start = seed / 16 % size;
    size_t length = size - start < 24 ? size - start : 24;
    if (seed % 16 == 1)
        size = LLVMFuzzerMutate(data, size, capacity);
    else
        LLVMFuzzerMutate(data + start, length, length);
    if (size >= TRACE_HEADER_BYTES)
        store_uint32(data + 28, crc32(0, data, 28));
    for (size_t at = TRACE_HEADER_BYTES; is_complete_chunk(data, size, at);
         at = get_chunk_end(data, at))
        store_uint32(data + at + CHUNK_CHECKED_BYTES,
                     crc32(crc32(0, data + at, CHUNK_CHECKED_BYTES), data + at + CHUNK_HEADER_BYTES,
                           load_uint32(data + at + 4)));
    return size;
}

struct invariant_checker {
    struct sink sink;
    const struct model *model;
};

static void require(bool condition) {
    if (!condition)
        abort();
}

/* The invariants on which every consumer relies. */
static void check_event(struct sink *sink, const struct event *event) {
    const struct model *model = ((struct invariant_checker *)sink)->model;
    require(event->thread > 0 && event->thread < model->threads.count);
    if (event->kind <= EVENT_PROMOTE)
        require(event->block.context_id > 0 && event->block.context_id < model->contexts.count &&
                event->block.allocation_time_ns <= event->time_ns);
    if (event->kind == EVENT_GRAPH)
        crc32(0, event->payload.bytes, (unsigned)event->payload.length);
}

static void check_model(const struct model *model) {
    for (size_t i = 1; i < model->nodes.count; i++)
        require(model->nodes.items[i].parent < i &&
                model->nodes.items[i].frame < model->frames.count);
    for (size_t i = 1; i < model->contexts.count; i++)
        require(model->contexts.items[i].stack < model->nodes.count &&
                model->contexts.items[i].thread > 0 &&
                model->contexts.items[i].thread < model->threads.count);
}

static void run_query(struct inputs *inputs, const char *filter, bool replays) {
    struct query query;
    struct error error;
    query_init(&query);
    require(query_parse_string(&query, filter, &error));
    if (replays)
        inputs_replay(inputs, &query, true,
                      &(struct invariant_checker){{check_event}, inputs_get_model(inputs)}.sink,
                      &error);
    else
        profile_free(inputs_build_profile(inputs, &query, &error));
    query_free(&query);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const filters[] = {"--live-at peak",
                                          "--freed never --forbid x",
                                          "--source major --lifetime 1us..",
                                          "--source minor,mmap",
                                          "--allocated mark..",
                                          "--require a --span e",
                                          "--thread 100 --size 8..",
                                          "--process fixture --source mmap"};
    uLong choice = crc32(0, data, (unsigned)size);
    /* With a second copy, an import is first converted to a trace, and then merged. */
    size_t copies = choice >> 8 & 3 ? 1 : 2;
    int descriptors[2];
    char paths[2][32];
    for (size_t i = 0; i < copies; i++) {
        descriptors[i] = memfd_create("input", 0);
        require(write(descriptors[i], data, size) == (ssize_t)size);
        snprintf(paths[i], sizeof paths[i], "/proc/self/fd/%d", descriptors[i]);
    }
    struct input_options options = {.use_baseline_column = (choice >> 10 & 7) == 0};
    struct error error;
    struct inputs *inputs = inputs_open((char *[]){paths[0], paths[1]}, copies, &options, &error);
    for (size_t i = 0; i < copies; i++)
        close(descriptors[i]);
    if (!inputs)
        return 0;
    run_query(inputs, "", choice & 1);
    run_query(inputs, filters[choice / 4 % COUNT_OF(filters)], choice & 2);
    check_model(inputs_get_model(inputs));
    inputs_close(inputs);
    return 0;
}
