#include "shared/encoding/write_untraced.h"

#include "shared/encoding/writer.h"

#include <string.h>

/* With these limits no array grows, and no chunk is large enough to be compressed. */
enum { PROGRAM_LIMIT_BYTES = 120, HOSTNAME_LIMIT_BYTES = 64, COLUMN_BYTES = 256 };

static void write_numbers(byte_array *column, const uint64_t *numbers, size_t count) {
    for (size_t i = 0; i < count; i++)
        write_varint(column, numbers[i]);
}
#define WRITE_NUMBERS(column, ...) \
    write_numbers(column, (uint64_t[]){__VA_ARGS__}, COUNT_OF(((uint64_t[]){__VA_ARGS__})))

static void define_string(byte_array *columns, const char *text, size_t limit_bytes) {
    size_t length = strnlen(text, limit_bytes);
    WRITE_NUMBERS(&columns[DEFINITION_RECORDS], DEFINE_STRING, length);
    byte_array_append(&columns[DEFINITION_STRINGS], text, length);
}

size_t trace_encode_untraced(const struct process *process, const char *program,
                             const char *hostname, unsigned char output[UNTRACED_TRACE_BYTES]) {
    enum { PROGRAM_ID = 1, HOSTNAME_ID };
    unsigned char storage[CHUNK_COLUMNS][COLUMN_BYTES];
    byte_array columns[CHUNK_COLUMNS], trace = {output, TRACE_HEADER_BYTES, UNTRACED_TRACE_BYTES};
    for (size_t i = 0; i < CHUNK_COLUMNS; i++)
        columns[i] = (byte_array){storage[i], 0, COLUMN_BYTES};
    struct chunk_compressor chunks = {.out = &trace};
    trace_encode_file_header(0, 0, output);

    WRITE_NUMBERS(columns, SECTION_STREAM, 0, NATIVE_CAPABILITIES, process->uid);
    chunk_compressor_write(&chunks, CHUNK_SECTION, 0, columns);
    define_string(columns, program, PROGRAM_LIMIT_BYTES);
    define_string(columns, hostname, HOSTNAME_LIMIT_BYTES);
    WRITE_NUMBERS(&columns[DEFINITION_RECORDS], DEFINE_PROCESS, process->parent_uid,
                  process->start_ns, process->rate_bytes, process->pid, process->parent_pid,
                  PROGRAM_ID, HOSTNAME_ID, 0, 0, process->flags, DEFINE_THREAD, process->pid,
                  PROGRAM_ID);
    chunk_compressor_write(&chunks, CHUNK_DEFINITIONS, 0, columns);
    WRITE_NUMBERS(&columns[EVENT_FIELDS], EVENT_END, TERMINATION_EXEC, 0);
    chunk_compressor_write(&chunks, CHUNK_EXTRA, 0, columns);
    return trace.count;
}
