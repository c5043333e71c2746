/* Reads folded stacks: "outer;inner WEIGHT", or "outer;inner BEFORE AFTER". Each distinct stack
 * becomes one block that is never freed, so all byte metrics equal its weight. */
#include "tool/import/import.h"
#include "tool/import/line_reader.h"

#include <stdlib.h>
#include <string.h>

enum { RECOGNITION_BYTES = 1 << 22, RECOGNITION_LINES = 200 };
/* The trace format and memtrace's can both store a stack of this depth. */
enum { MAX_STACK_DEPTH = 1 << 20 };

struct folded_entry {
    struct text_range stack;
    double before, after;
    bool differential;
};

/* A frame of the previous line: where its name ended, and the stack so far. */
struct parsed_frame {
    size_t end;
    uint32_t node;
};

struct stack_weight {
    double bytes;
    bool is_present;
};

struct folded_reader {
    struct model *model;
    ARRAY(uint32_t) frames; /* by the name's string id */
    ARRAY(struct parsed_frame) previous_frames;
    byte_array previous;
    ARRAY(struct stack_weight) weights; /* by node */
};

static bool is_space(char character) {
    return character == ' ' || character == '\t';
}

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

static const char *skip_digits(const char *next, const char *end) {
    while (next < end && is_digit(*next))
        next++;
    return next;
}

/* Digits, with an optional fraction and exponent. strtod also accepts signs, hex and "nan". */
static bool parse_weight(const char *start, const char *end, double *weight) {
    enum { MAX_EXACT_DIGITS = 15, MAX_WEIGHT_BYTES = 400 };
    const char *next = skip_digits(start, end);
    if (next == start)
        return false;
    if (next == end && end - start <= MAX_EXACT_DIGITS) {
        for (*weight = 0; start < end; start++)
            *weight = *weight * 10 + (*start - '0');
        return true;
    }
    char text[MAX_WEIGHT_BYTES], *text_end;
    size_t length = (size_t)(end - start);
    if (length >= sizeof text)
        return false;
    memcpy(text, start, length);
    text[length] = '\0';
    *weight = strtod(text, &text_end);
    return text_end == text + length && strspn(text, "0123456789.eE+-") == length;
}

/* Removes the last word from `line` if it is a weight and a stack remains. */
static bool pop_weight(struct text_range *line, double *weight) {
    size_t start = line->length;
    while (start > 0 && !is_space(line->bytes[start - 1]))
        start--;
    size_t rest = start;
    while (rest > 0 && is_space(line->bytes[rest - 1]))
        rest--;
    if (rest == start || rest == 0 ||
        !parse_weight(line->bytes + start, line->bytes + line->length, weight))
        return false;
    /* Extra spaces are padding, unless they are the entire name of the last frame. */
    line->length = line->bytes[rest - 1] == ';' ? start - 1 : rest;
    return true;
}

/* Returns the parse error, or NULL. Reads a second weight only if `allows_two_weights`. */
static const char *parse_entry(struct text_range line, bool allows_two_weights,
                               struct folded_entry *entry) {
    while (is_space(line.bytes[line.length - 1]))
        line.length--;
    if (!pop_weight(&line, &entry->after))
        return "it does not end in a space and a weight such as 4096 or 2.5";
    entry->differential = allows_two_weights && pop_weight(&line, &entry->before);
    if (!entry->differential)
        entry->before = entry->after;
    if (entry->before > (double)IMPORT_BYTES_LIMIT || entry->after > (double)IMPORT_BYTES_LIMIT)
        return "its weight is above the limit of 2^62";
    if (memchr(line.bytes, 0, line.length))
        return "it contains a NUL byte";
    while (is_space(*line.bytes))
        line = (struct text_range){line.bytes + 1, line.length - 1};
    entry->stack = line;
    return nullptr;
}

static bool is_comment(const struct text_range *line) {
    return line->bytes[0] == '#' && (line->length == 1 || is_space(line->bytes[1]));
}

/* If a gzip stream is truncated, the last weight may have lost digits. */
static bool is_ignored(const struct input_file *file, const struct line_reader *lines,
                       const struct text_range *line) {
    return is_comment(line) || (file->incomplete && lines->position == file->length);
}

/* Unless every line has two weights, the 101 of "thread 101 40" is part of a frame's name. */
static bool is_differential(const struct input_file *file) {
    struct line_reader lines;
    line_reader_open(&lines, file->bytes, file->length);
    bool differential = true;
    for (struct text_range line; differential && line_reader_read(&lines, &line);) {
        struct folded_entry entry;
        differential = is_ignored(file, &lines, &line) || parse_entry(line, true, &entry) ||
                       entry.differential;
    }
    line_reader_close(&lines);
    return differential;
}

static uint32_t intern_frame(struct folded_reader *reader, const char *name, size_t length) {
    uint32_t string_id = model_intern_bytes(reader->model, name, length);
    array_extend(&reader->frames, (size_t)string_id + 1);
    if (!reader->frames.items[string_id])
        reader->frames.items[string_id] =
            model_intern_named_frame(reader->model, &(struct location){.function = string_id}, 1);
    return reader->frames.items[string_id];
}

static size_t get_common_prefix_length(const unsigned char *left, const char *right, size_t limit) {
    size_t length = 0;
    while (length + 8 <= limit && memcmp(left + length, right + length, 8) == 0)
        length += 8;
    while (length < limit && left[length] == (unsigned char)right[length])
        length++;
    return length;
}

/* Returns the offset of the innermost MAX_STACK_DEPTH - 1 frames, or 0 if the entire stack fits. */
static size_t find_truncation_offset(struct text_range stack) {
    size_t offset = 0, separator_count = 0;
    for (size_t i = stack.length; stack.length > MAX_STACK_DEPTH && i > 0; i--) {
        if (stack.bytes[i - 1] != ';')
            continue;
        if (++separator_count == MAX_STACK_DEPTH)
            return offset;
        offset = i;
    }
    return 0;
}

/* Consecutive lines share most of their callers, so only the differing suffix is interned. */
static uint32_t intern_stack(struct folded_reader *reader, struct text_range stack) {
    size_t start = find_truncation_offset(stack);
    bool is_truncated = start > 0;
    size_t limit = stack.length < reader->previous.count ? stack.length : reader->previous.count;
    size_t common =
        is_truncated ? 0 : get_common_prefix_length(reader->previous.items, stack.bytes, limit);
    while (reader->previous_frames.count > 0 &&
           reader->previous_frames.items[reader->previous_frames.count - 1].end >= common)
        reader->previous_frames.count--;
    uint32_t node = is_truncated ? model_intern_node(reader->model, 0,
                                                     model_intern_truncated_frame(reader->model))
                                 : 0;
    if (reader->previous_frames.count > 0) {
        start = reader->previous_frames.items[reader->previous_frames.count - 1].end + 1;
        node = reader->previous_frames.items[reader->previous_frames.count - 1].node;
    }
    while (start < stack.length) {
        const char *name = stack.bytes + start,
                   *separator = memchr(name, ';', stack.length - start);
        size_t length = separator ? (size_t)(separator - name) : stack.length - start;
        if (length > 0)
            node = model_intern_node(reader->model, node, intern_frame(reader, name, length));
        array_push(&reader->previous_frames, (struct parsed_frame){start + length, node});
        start += length + 1;
    }
    reader->previous.count = common;
    if (!is_truncated)
        byte_array_append(&reader->previous, stack.bytes + common, stack.length - common);
    return node;
}

static void emit_stacks(const struct folded_reader *reader, struct import *import) {
    struct event event = {.kind = EVENT_ALLOC, .thread = import_get_thread(import, 0)};
    for (uint32_t node = 0; node < reader->weights.count; node++) {
        const struct stack_weight *weight = &reader->weights.items[node];
        if (!weight->is_present)
            continue;
        event.block.id++;
        event.block.weight_bytes = weight->bytes;
        event.block.context_id = model_intern_context(
            import->model, &(struct allocation_context){.stack = node, .thread = event.thread});
        sink_accept(import->sink, &event);
    }
    import_end(import, 0);
}

static bool read_folded(struct input_file *file, struct model *model, uint32_t process,
                        struct sink *sink, struct error *error) {
    struct import import;
    import_begin(&import, file, model, process, sink);
    struct folded_reader reader = {.model = model};
    struct line_reader lines;
    line_reader_open(&lines, file->bytes, file->length);
    bool differential = is_differential(file);
    for (struct text_range line; line_reader_read(&lines, &line);) {
        import_report_progress(&import, lines.position);
        if (is_ignored(file, &lines, &line))
            continue;
        struct folded_entry entry;
        const char *parse_error = parse_entry(line, differential, &entry);
        if (parse_error) {
            line_reader_skip(&lines, parse_error);
            continue;
        }
        uint32_t node = intern_stack(&reader, entry.stack);
        array_extend(&reader.weights, node + 1);
        reader.weights.items[node].bytes += file->use_baseline_column ? entry.before : entry.after;
        reader.weights.items[node].is_present = true;
    }
    line_reader_describe_skipped(&lines, &file->corruption);

    bool readable = reader.weights.count > 0 && (differential || !file->use_baseline_column);
    if (readable)
        emit_stacks(&reader, &import);
    else if (reader.weights.count > 0)
        error_set(error, "not every line has two weights, a before and an after");
    else
        error_set(error, "it has no stacks: %s", file->corruption.text);
    line_reader_close(&lines);
    array_free(&reader.frames);
    array_free(&reader.previous_frames);
    array_free(&reader.previous);
    array_free(&reader.weights);
    import_free(&import);
    return readable;
}

/* The format has no signature, and any text may have a line that ends in a number. So most lines
 * must parse, or a fifth of them if any has a semicolon. */
static bool recognize_folded(const unsigned char *bytes, size_t length) {
    struct line_reader lines;
    line_reader_open(&lines, bytes, length);
    size_t valid_count = 0, invalid_count = 0;
    bool has_separator = false, is_binary = false;
    for (struct text_range line; !is_binary && valid_count + invalid_count < RECOGNITION_LINES &&
                                 lines.position < RECOGNITION_BYTES &&
                                 line_reader_read(&lines, &line);) {
        struct folded_entry entry;
        is_binary = valid_count == 0 && memchr(line.bytes, 0, line.length);
        if (is_comment(&line))
            continue;
        if (parse_entry(line, false, &entry)) {
            invalid_count++;
        } else {
            valid_count++;
            has_separator |= memchr(entry.stack.bytes, ';', entry.stack.length) != nullptr;
        }
    }
    line_reader_close(&lines);
    return !is_binary && valid_count > 0 &&
           (has_separator ? valid_count * 4 >= invalid_count : valid_count > invalid_count);
}

static const struct importer folded = {
    .order = 90,
    .capabilities = CAPABILITY_STACKS | CAPABILITY_PEAK | CAPABILITY_EVENTS,
    .recognize = recognize_folded,
    .read = read_folded,
};
REGISTER(importer, folded);
