/* Names, stacks and threads recur in millions of lines, so each is formatted once and cached. */
#include "shared/encoding/dump_line.h"

#include "shared/core/estimate.h"
#include "shared/core/printable.h"
#include "shared/pipeline/inline_frames.h"

#include <string.h>

const char *const misuse_names[MISUSE_COUNT] = {
    [MISUSE_UNMATCHED_END] = "unmatched_end",
    [MISUSE_NULL] = "null_argument",
    [MISUSE_UNTRACKED_BLOCK] = "untracked_block",
    [MISUSE_LONG_NAME] = "long_name",
    [MISUSE_BAD_STATE] = "bad_state",
};

const char *const termination_reason_names[TERMINATION_UNKNOWN + 1] = {
    "none",    "exit",      "signal",     "exec",   "snapshot",
    "sandbox", "no_memory", "other_tool", "detach", "unknown"};

/* --- Values --- */

/* Inlined, so that a literal needs neither strlen nor memcpy at run time. */
[[gnu::always_inline]] static inline void append_literal(byte_array *line, const char *literal) {
    size_t length = strlen(literal);
    array_reserve(line, line->count + length);
    memcpy(line->items + line->count, literal, length);
    line->count += length;
}

/* Pads with zeros to `min_digits`. */
static inline void append_decimal(byte_array *line, uint64_t number, size_t min_digits) {
    enum { MAX_DIGITS = 20 };
    size_t count = 1;
    for (uint64_t power = 10; count < MAX_DIGITS && number >= power; power *= 10)
        count++;
    count = count > min_digits ? count : min_digits;
    array_reserve(line, line->count + count);
    unsigned char *digits = line->items + line->count;
    line->count += count;
    for (; count > 0; number /= 10)
        digits[--count] = (unsigned char)('0' + number % 10);
}

static void append_quoted(byte_array *line, const struct interned_string *string) {
    array_push(line, '"');
    for (const char *next = string->bytes, *end = next + string->length; next < end;) {
        const char *stop = next + 1;
        while (stop < end && *stop != '"' && *stop != '\\')
            stop++;
        if (*next == '"' || *next == '\\')
            array_push(line, '\\');
        printable_append(line, next, (size_t)(stop - next));
        next = stop;
    }
    array_push(line, '"');
}

/* Frees `formatted`, and returns 1 + its string id. */
static uint32_t intern_formatted(struct model *model, byte_array *formatted) {
    uint32_t string_id =
        model_intern_bytes(model, (const char *)formatted->items, formatted->count);
    array_free(formatted);
    return 1 + string_id;
}

static void append_formatted(byte_array *line, const struct model *model, uint32_t formatted_id) {
    const struct interned_string *string = &model->strings.items[formatted_id - 1];
    byte_array_append(line, string->bytes, string->length);
}

static void append_string(struct dump_writer *writer, uint32_t string_id) {
    array_extend(&writer->formatted_strings, (size_t)string_id + 1);
    if (!writer->formatted_strings.items[string_id]) {
        byte_array formatted = {};
        (writer->append_json_string ? writer->append_json_string : append_quoted)(
            &formatted, &writer->model->strings.items[string_id]);
        writer->formatted_strings.items[string_id] = intern_formatted(writer->model, &formatted);
    }
    append_formatted(&writer->line, writer->model, writer->formatted_strings.items[string_id]);
}

/* Formats the frame's names that are not hidden, each followed by a separator. */
static uint32_t format_frame(struct dump_writer *writer, uint32_t frame) {
    struct model *model = writer->model;
    byte_array formatted = {};
    size_t position = 0;
    do {
        if (query_hides_frame(writer->query, model, frame, position))
            continue;
        uint32_t id = model_intern_frame_name(model, frame, position);
        const struct interned_string *name = &model->strings.items[id];
        if (writer->append_json_string)
            writer->append_json_string(&formatted, name);
        else
            printable_append(&formatted, name->bytes, name->length);
        array_push(&formatted, writer->append_json_string ? ',' : ';');
    } while (++position < model->frames.items[frame].location_count);
    return intern_formatted(model, &formatted);
}

static void append_stack(struct dump_writer *writer, uint32_t stack) {
    const struct model *model = writer->model;
    size_t depth = stack_path_set(&writer->path, model, stack);
    array_extend(&writer->formatted_frames, model->frames.count);
    array_extend(&writer->stack_ends, writer->path.nodes.count + 1);
    writer->stack.count = writer->stack_ends.items[depth];
    while (depth < writer->path.nodes.count) {
        uint32_t frame = model->nodes.items[writer->path.nodes.items[depth++]].frame;
        if (!writer->formatted_frames.items[frame])
            writer->formatted_frames.items[frame] = format_frame(writer, frame);
        append_formatted(&writer->stack, model, writer->formatted_frames.items[frame]);
        writer->stack_ends.items[depth] = writer->stack.count;
    }
    if (writer->stack.count > 0)
        byte_array_append(&writer->line, writer->stack.items, writer->stack.count - 1);
}

/* --- Fields --- */

[[gnu::always_inline]] static inline void
append_by_format(struct dump_writer *writer, const char *in_text, const char *in_json) {
    if (writer->append_json_string)
        append_literal(&writer->line, in_json);
    else
        append_literal(&writer->line, in_text);
}

/* Macros, so that each name is joined to its punctuation by the compiler. */
#define append_key(writer, name) append_by_format(writer, " " name "=", ",\"" name "\":")
#define add_number(writer, name, number) \
    (append_key(writer, name), append_decimal(&(writer)->line, number, 1))
#define add_string(writer, name, string_id) \
    (append_key(writer, name), append_string(writer, string_id))
#define add_keyword(writer, name, keywords, index) \
    (append_key(writer, name), append_keyword(writer, keywords, COUNT_OF(keywords), index))

/* `index` may be out of range in a corrupt file. */
static void append_keyword(struct dump_writer *writer, const char *const *keywords, size_t count,
                           uint64_t index) {
    if (writer->append_json_string)
        array_push(&writer->line, '"');
    for (const char *next = index < count ? keywords[index] : "unknown"; *next; next++)
        array_push(&writer->line, (unsigned char)*next);
    if (writer->append_json_string)
        array_push(&writer->line, '"');
}

static void add_stack(struct dump_writer *writer, uint32_t stack) {
    append_by_format(writer, " stack=", ",\"stack\":[");
    append_stack(writer, stack);
    if (writer->append_json_string)
        array_push(&writer->line, ']');
}

static void add_thread_fields(struct dump_writer *writer, const struct event *event) {
    struct thread thread = writer->model->threads.items[event->thread];
    if (event->thread == writer->thread && thread.name == writer->thread_name &&
        event->task_id == writer->task_id) {
        byte_array_append(&writer->line, writer->thread_fields.items, writer->thread_fields.count);
        return;
    }
    size_t start = writer->line.count;
    add_number(writer, "pid", writer->model->processes.items[thread.process].pid);
    add_number(writer, "thread", thread.tid);
    if (thread.name)
        add_string(writer, "thread_name", thread.name);
    add_number(writer, "task", event->task_id);
    writer->thread = event->thread;
    writer->thread_name = thread.name;
    writer->task_id = event->task_id;
    writer->thread_fields.count = 0;
    byte_array_append(&writer->thread_fields, writer->line.items + start,
                      writer->line.count - start);
}

static void add_allocation(struct dump_writer *writer, const struct block *block) {
    const struct allocation_context *context = &writer->model->contexts.items[block->context_id];
    if (context->rate_bytes != 1)
        add_number(writer, "weight_bytes", (uint64_t)(estimate_block(block, context).bytes + 0.5));
    add_keyword(writer, "source", source_names, context->source);
    if (context->flags & CONTEXT_INHERITED)
        add_number(writer, "inherited", 1);
    if (context->flags & CONTEXT_REMAINDER)
        add_number(writer, "remainder", 1);
    if (context->task)
        add_string(writer, "task_name", context->task);
    if (context->class_name)
        add_string(writer, "class", context->class_name);
    if (context->value)
        add_string(writer, "value", context->value - 1);
    add_stack(writer, context->stack);
}

static void add_payload(struct dump_writer *writer, const struct event *event) {
    static const char *const transitions[] = {"create", "resume", "yield", "block", "finish"};
    switch (event->kind) {
    case EVENT_ALLOC:
    case EVENT_FREE:
    case EVENT_PROMOTE:
        add_number(writer, "id", event->block.id);
        if (event->block.context_id)
            add_number(writer, "size", event->block.size);
        if (event->kind == EVENT_ALLOC)
            add_allocation(writer, &event->block);
        break;
    case EVENT_USAGE:
        add_number(writer, "resident", event->usage.resident);
        add_number(writer, "files", event->usage.resident_files);
        add_number(writer, "heaptap", event->usage.resident_profiler);
        add_number(writer, "mappings", event->usage.resident_mapped);
        if (event->usage.high_water) {
            add_number(writer, "heap", event->usage.resident_heap);
            add_number(writer, "pss", event->usage.proportional);
            add_number(writer, "high_water", event->usage.high_water);
        }
        break;
    case EVENT_THREAD_NAME:
    case EVENT_MARK:
        add_string(writer, "text", event->text);
        break;
    case EVENT_SNAPSHOT:
        add_number(writer, "number", event->number);
        break;
    case EVENT_SPAN_BEGIN:
    case EVENT_SPAN_END:
        if (event->kind == EVENT_SPAN_END)
            add_number(writer, "self_ns", event->span.self_ns);
        add_stack(writer, writer->model->contexts.items[event->span.context_id].stack);
        break;
    case EVENT_TASK:
        add_keyword(writer, "step", transitions, event->task.step);
        add_number(writer, "id", event->task.id);
        if (event->task.parent_id)
            add_number(writer, "parent", event->task.parent_id);
        if (event->task.name)
            add_string(writer, "name", event->task.name);
        break;
    case EVENT_MISUSE:
        add_keyword(writer, "what", misuse_names, event->number);
        break;
    case EVENT_LOSS:
        add_number(writer, "events", event->number);
        break;
    case EVENT_GRAPH:
        add_number(writer, "bytes", event->payload.length);
        break;
    case EVENT_END:
        add_keyword(writer, "how", termination_reason_names, event->end.termination_reason);
        add_number(writer, "detail", event->end.detail);
        break;
    default:
        break;
    }
}

void dump_format_line(struct dump_writer *writer, const struct event *event) {
    static const char *const kinds[] = {
        [EVENT_ALLOC] = "alloc",
        [EVENT_FREE] = "free",
        [EVENT_PROMOTE] = "promote",
        [EVENT_USAGE] = "usage",
        [EVENT_THREAD_START] = "thread_start",
        [EVENT_THREAD_NAME] = "thread_name",
        [EVENT_THREAD_END] = "thread_end",
        [EVENT_MARK] = "mark",
        [EVENT_SNAPSHOT] = "snapshot",
        [EVENT_SPAN_BEGIN] = "span_begin",
        [EVENT_SPAN_END] = "span_end",
        [EVENT_TASK] = "task",
        [EVENT_MISUSE] = "misuse",
        [EVENT_LOSS] = "loss",
        [EVENT_GRAPH] = "graph",
        [EVENT_END] = "end",
    };
    byte_array *line = &writer->line;
    line->count = 0;
    if (writer->append_json_string) {
        append_literal(line, "{\"time_ns\":");
        append_decimal(line, event->time_ns, 1);
    } else {
        append_decimal(line, event->time_ns / 1000000000, 1);
        array_push(line, '.');
        append_decimal(line, event->time_ns / 1000 % 1000000, 6);
    }
    append_by_format(writer, " ", ",\"event\":");
    append_keyword(writer, kinds, COUNT_OF(kinds), event->kind);
    add_thread_fields(writer, event);
    add_payload(writer, event);
    append_by_format(writer, "\n", "}\n");
}

void dump_writer_free(struct dump_writer *writer) {
    array_free(&writer->line);
    array_free(&writer->formatted_strings);
    array_free(&writer->formatted_frames);
    stack_path_free(&writer->path);
    array_free(&writer->stack);
    array_free(&writer->stack_ends);
    array_free(&writer->thread_fields);
}
