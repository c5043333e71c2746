/* Reads what Ruby's ObjectSpace.dump_all writes: one JSON object a line, each a live object. */
#include "tool/import/json_line.h"
#include "tool/import/ruby_objects.h"

#include <string.h>

enum { RECOGNITION_LINES = 50 };
enum { KEY_ADDRESS, KEY_TYPE, KEY_FILE, KEY_LINE, KEY_MEMSIZE, KEY_VALUE, KEY_ROOT, KEY_COUNT };

#define KEY(name) {name, sizeof(name) - 1}
static const struct text_range keys[KEY_COUNT + 1] = {KEY("address"), KEY("type"),    KEY("file"),
                                                      KEY("line"),    KEY("memsize"), KEY("value"),
                                                      KEY("root")};

static bool is_present(struct text_range value) {
    return value.length > 0 && value.bytes[0] != 'n';
}

/* dump_all(full: true) also lists the empty slots of each heap page. */
static bool is_free_slot(struct text_range type) {
    static const char none[] = "\"NONE\"";
    return type.length == strlen(none) && memcmp(type.bytes, none, type.length) == 0;
}

/* Returns the parse error, or NULL. */
static const char *read_line(struct ruby_objects *objects, struct text_range line) {
    struct text_range values[KEY_COUNT];
    if (!json_line_extract(line, keys, values))
        return "it is not one complete JSON object";
    if (!is_present(values[KEY_ADDRESS]) || is_free_slot(values[KEY_TYPE]))
        return nullptr;
    struct ruby_object object = {.retained = true};
    if (is_present(values[KEY_MEMSIZE]) &&
        !json_line_parse_integer(values[KEY_MEMSIZE], IMPORT_BYTES_LIMIT, &object.size_bytes))
        return "its memsize is not an integer from 0 to 2^62";
    /* Code passed to eval can have any line number, including a negative one. */
    uint64_t number = 0;
    if (json_line_parse_integer(values[KEY_LINE], UINT32_MAX, &number))
        object.line = (uint32_t)number;
    struct model *model = objects->import.model;
    json_line_parse_string(model, values[KEY_TYPE], &object.class_name);
    json_line_parse_string(model, values[KEY_FILE], &object.file);
    if (json_line_parse_string(model, values[KEY_VALUE], &object.value))
        object.value++;
    ruby_objects_add(objects, &object);
    return nullptr;
}

static bool read_ruby_dump(struct input_file *file, struct model *model, uint32_t process,
                           struct sink *sink, struct error *error) {
    struct ruby_objects objects = {};
    import_begin(&objects.import, file, model, process, sink);
    struct line_reader lines;
    line_reader_open(&lines, file->bytes, file->length);
    const char *parse_error = nullptr;
    for (struct text_range line; line_reader_read(&lines, &line);) {
        import_report_progress(&objects.import, lines.position);
        if ((parse_error = read_line(&objects, line)))
            line_reader_skip(&lines, parse_error);
    }
    line_reader_describe_skipped(&lines, &file->corruption);
    file->incomplete |= parse_error != nullptr;
    bool readable = objects.count > 0;
    if (readable)
        import_end(&objects.import, 0);
    line_reader_close(&lines);
    ruby_objects_free(&objects);
    return readable || error_set(error, "this Ruby heap dump has no objects%s%s",
                                 file->corruption.text[0] ? ": " : "", file->corruption.text);
}

static bool recognize_ruby_dump(const unsigned char *bytes, size_t length) {
    struct line_reader lines;
    line_reader_open(&lines, bytes, length);
    bool found = false;
    struct text_range line, values[KEY_COUNT];
    for (int line_count = 0;
         !found && line_count < RECOGNITION_LINES && line_reader_read(&lines, &line); line_count++)
        found = json_line_extract(line, keys, values) &&
                (values[KEY_ADDRESS].length > 3
                     ? memcmp(values[KEY_ADDRESS].bytes, "\"0x", 3) == 0
                     : is_present(values[KEY_ROOT]) && is_present(values[KEY_TYPE]));
    line_reader_close(&lines);
    return found;
}

static const struct importer ruby_dump = {
    .order = 30,
    .capabilities = RUBY_CAPABILITIES,
    .recognize = recognize_ruby_dump,
    .read = read_ruby_dump,
};
REGISTER(importer, ruby_dump);
