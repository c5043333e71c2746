#include "tool/export/heapsnapshot_writer.h"

#include "shared/core/memory.h"

#include <string.h>

enum { BUFFER_BYTES = 256 * 1024, RECORD_BYTES = 256, NODE_FIELDS = 7 };

struct heapsnapshot_writer {
    FILE *out;
    enum heapsnapshot_section section;
    bool is_first; /* the next record needs no separator */
    char *next;
    char buffer[BUFFER_BYTES];
};

static const char *const section_starts[] = {
    [SECTION_NODES] = ",\n\"nodes\":[\n",
    [SECTION_EDGES] = "],\n\"edges\":[",
    [SECTION_FUNCTIONS] = "],\n\"trace_function_infos\":[",
    [SECTION_CALL_TREE] = "],\n\"trace_tree\":[",
    [SECTION_STRINGS] = "],\n\"samples\":[],\n\"locations\":[],\n\"strings\":[\n",
};

static void flush_buffer(struct heapsnapshot_writer *writer) {
    fwrite(writer->buffer, 1, (size_t)(writer->next - writer->buffer), writer->out);
    writer->next = writer->buffer;
}

/* Returns the write position, with at least RECORD_BYTES available. */
static char *reserve_record(struct heapsnapshot_writer *writer) {
    if (writer->next > writer->buffer + BUFFER_BYTES - RECORD_BYTES)
        flush_buffer(writer);
    return writer->next;
}

static void write_text(struct heapsnapshot_writer *writer, const char *text) {
    writer->next = stpcpy(reserve_record(writer), text);
}

/* printf would dominate the time of an export. */
static char *format_decimal(char *next, uint64_t number) {
    enum { MAX_DIGITS = 20 };
    char digits[2 * MAX_DIGITS] = "", *first = digits + MAX_DIGITS;
    do {
        *--first = (char)('0' + number % 10);
    } while (number /= 10);
    memcpy(next, first, MAX_DIGITS);
    return next + (digits + MAX_DIGITS - first);
}

static inline void write_record(struct heapsnapshot_writer *writer, bool new_line,
                                const uint64_t *numbers, size_t count) {
    char *next = reserve_record(writer);
    if (!writer->is_first)
        *next++ = ',';
    if (new_line)
        *next++ = '\n';
    for (size_t i = 0; i < count; i++) {
        next = format_decimal(next, numbers[i]);
        *next++ = ',';
    }
    writer->next = next - 1;
    writer->is_first = false;
}

struct heapsnapshot_writer *heapsnapshot_begin(FILE *out, const char *header, size_t length) {
    struct heapsnapshot_writer *writer = memory_allocate(sizeof *writer);
    writer->out = out;
    writer->next = writer->buffer;
    writer->is_first = true;
    fwrite(header, 1, length - 1, out);
    write_text(writer, section_starts[SECTION_NODES]);
    return writer;
}

void heapsnapshot_begin_section(struct heapsnapshot_writer *writer,
                                enum heapsnapshot_section section) {
    while (writer->section < section)
        write_text(writer, section_starts[++writer->section]);
    writer->is_first = true;
}

void heapsnapshot_end(struct heapsnapshot_writer *writer) {
    heapsnapshot_begin_section(writer, SECTION_STRINGS);
    write_text(writer, "]}");
    flush_buffer(writer);
    memory_free(writer);
}

void heapsnapshot_add_node(struct heapsnapshot_writer *writer,
                           const struct heapsnapshot_node *node) {
    const uint64_t numbers[NODE_FIELDS] = {node->type, node->name,       node->id,
                                           node->size, node->edge_count, node->call};
    write_record(writer, !writer->is_first, numbers, NODE_FIELDS);
}

void heapsnapshot_add_edge(struct heapsnapshot_writer *writer, uint64_t type, uint64_t label,
                           uint64_t target) {
    write_record(writer, true, (const uint64_t[]){type, label, target * NODE_FIELDS}, 3);
}

void heapsnapshot_add_function(struct heapsnapshot_writer *writer, uint64_t id, uint64_t name,
                               uint64_t file, uint64_t line) {
    write_record(writer, !writer->is_first, (const uint64_t[]){id, name, file, 0, line, 0}, 6);
}

void heapsnapshot_begin_call(struct heapsnapshot_writer *writer, uint64_t id, uint64_t function,
                             uint64_t count, uint64_t bytes) {
    write_record(writer, false, (const uint64_t[]){id, function, count, bytes}, 4);
    write_text(writer, ",[");
    writer->is_first = true;
}

void heapsnapshot_end_call(struct heapsnapshot_writer *writer) {
    write_text(writer, "]");
    writer->is_first = false;
}

/* Returns the length of the next character as Julia delimits it: a lead byte and as many of its
 * continuation bytes as are present. Sets `valid` if that sequence is valid UTF-8. */
static size_t scan_character(const unsigned char *bytes, size_t remaining, bool *valid) {
    static const uint32_t min_code_by_length[] = {0, 0, 0x80, 0x800, 0x10000};
    *valid = false;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 1;
    size_t expected_length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4, length = 1;
    uint32_t code = bytes[0] & (0x7f >> expected_length);
    for (; length < expected_length && length < remaining && (bytes[length] & 0xc0) == 0x80;
         length++)
        code = code << 6 | (bytes[length] & 0x3f);
    *valid = length == expected_length && code >= min_code_by_length[length] && code <= 0x10ffff &&
             (code < 0xd800 || code > 0xdfff);
    return length;
}

static char *format_escape(char *next, unsigned char byte) {
    static const char letters[128] = {['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
                                      ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'};
    return next +
           (letters[byte] ? sprintf(next, "\\%c", letters[byte]) : sprintf(next, "\\u%04x", byte));
}

void heapsnapshot_add_string(struct heapsnapshot_writer *writer, const char *bytes, size_t length) {
    const unsigned char *input = (const unsigned char *)bytes, *end = input + length;
    write_text(writer, writer->is_first ? "\"" : ",\n\"");
    while (input < end) {
        char *next = reserve_record(writer);
        const unsigned char *stop = end - input > RECORD_BYTES ? input + RECORD_BYTES : end;
        const unsigned char *start = input;
        while (input < stop && *input >= 0x20 && *input < 0x80 && *input != '"' && *input != '\\')
            *next++ = (char)*input++;
        if (input == start && *input < 0x80) {
            next = format_escape(next, *input++);
        } else if (input == start) {
            bool valid;
            input += scan_character(input, (size_t)(end - input), &valid);
            next = valid ? mempcpy(next, start, (size_t)(input - start))
                         : stpcpy(next, "[invalid unicode character]");
        }
        writer->next = next;
    }
    write_text(writer, "\"");
    writer->is_first = false;
}
