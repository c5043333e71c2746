/* Reads what the `memory` gem's Sampler#dump writes: a MessagePack array of objects. */
#include "tool/import/ruby_objects.h"

#include <msgpack.h>

enum { FIXMAP = 0x80, FIXARRAY = 0x90, FIXSTR = 0xa0, ARRAY_16 = 0xdc, ARRAY_32, MAP_32 = 0xdf };
enum { FIELD_CLASS, FIELD_FILE, FIELD_LINE, FIELD_SIZE, FIELD_VALUE, FIELD_RETAINED };

struct msgpack_cursor {
    const unsigned char *bytes;
    size_t length, offset;
};

/* msgpack-c would allocate the entire array from its untrusted count, and return nothing for a
 * truncated one. So array headers are parsed here, and msgpack-c parses only the elements. */
static bool read_array_header(struct msgpack_cursor *cursor, uint32_t *count) {
    if (cursor->offset == cursor->length)
        return false;
    unsigned first = cursor->bytes[cursor->offset];
    size_t count_bytes = first == ARRAY_16 ? 2 : first == ARRAY_32 ? 4 : 0;
    if ((count_bytes == 0 && (first & 0xf0) != FIXARRAY) ||
        cursor->length - cursor->offset <= count_bytes)
        return false;
    *count = count_bytes == 0 ? first & 0x0f : 0;
    for (cursor->offset++; count_bytes > 0; count_bytes--)
        *count = *count << 8 | cursor->bytes[cursor->offset++];
    return true;
}

/* Reads any value except an array or a map. Strings point into the cursor's bytes. */
static bool read_scalar(struct msgpack_cursor *cursor, msgpack_zone *zone, msgpack_object *value) {
    if (cursor->offset == cursor->length)
        return false;
    unsigned first = cursor->bytes[cursor->offset];
    if ((first >= FIXMAP && first < FIXSTR) || (first >= ARRAY_16 && first <= MAP_32))
        return false;
    return msgpack_unpack((const char *)cursor->bytes, cursor->length, &cursor->offset, zone,
                          value) > MSGPACK_UNPACK_CONTINUE;
}

static bool is_string_or_nil(const msgpack_object *value) {
    return value->type == MSGPACK_OBJECT_STR || value->type == MSGPACK_OBJECT_BIN ||
           value->type == MSGPACK_OBJECT_NIL;
}

static const char *read_fields(struct msgpack_cursor *cursor, msgpack_zone *zone,
                               msgpack_object *fields) {
    msgpack_object record;
    if (!read_scalar(cursor, zone, &record))
        return "the array of objects is truncated or corrupt";
    if (record.type != MSGPACK_OBJECT_EXT || record.via.ext.type != RUBY_EXTENSION_TYPE)
        return "a value is not one of the gem's objects";
    struct msgpack_cursor payload = {(const unsigned char *)record.via.ext.ptr, record.via.ext.size,
                                     0};
    uint32_t count = 0;
    bool is_valid = read_array_header(&payload, &count) && count == RUBY_FIELD_COUNT;
    for (size_t i = 0; is_valid && i < RUBY_FIELD_COUNT; i++)
        is_valid = read_scalar(&payload, zone, &fields[i]);
    if (!is_valid || !is_string_or_nil(&fields[FIELD_CLASS]) ||
        !is_string_or_nil(&fields[FIELD_FILE]) || !is_string_or_nil(&fields[FIELD_VALUE]) ||
        fields[FIELD_SIZE].type != MSGPACK_OBJECT_POSITIVE_INTEGER ||
        fields[FIELD_SIZE].via.u64 > IMPORT_BYTES_LIMIT ||
        fields[FIELD_RETAINED].type != MSGPACK_OBJECT_BOOLEAN)
        return "an object does not have a class, file, line, size, value and retained flag";
    return nullptr;
}

static uint32_t intern_string(struct model *model, const msgpack_object *value) {
    if (value->type == MSGPACK_OBJECT_STR)
        return model_intern_bytes(model, value->via.str.ptr, value->via.str.size);
    if (value->type == MSGPACK_OBJECT_BIN)
        return model_intern_bytes(model, value->via.bin.ptr, value->via.bin.size);
    return 0;
}

static void add_object(struct ruby_objects *objects, const msgpack_object *fields) {
    struct model *model = objects->import.model;
    const msgpack_object *line = &fields[FIELD_LINE], *value = &fields[FIELD_VALUE];
    bool has_line = line->type == MSGPACK_OBJECT_POSITIVE_INTEGER && line->via.u64 <= UINT32_MAX;
    struct ruby_object object = {.line = has_line ? (uint32_t)line->via.u64 : 0,
                                 .size_bytes = fields[FIELD_SIZE].via.u64,
                                 .retained = fields[FIELD_RETAINED].via.boolean};
    object.class_name = intern_string(model, &fields[FIELD_CLASS]);
    object.file = intern_string(model, &fields[FIELD_FILE]);
    object.value = value->type == MSGPACK_OBJECT_NIL ? 0 : 1 + intern_string(model, value);
    ruby_objects_add(objects, &object);
}

static bool read_ruby_msgpack(struct input_file *file, struct model *model, uint32_t process,
                              struct sink *sink, struct error *error) {
    struct ruby_objects objects = {};
    import_begin(&objects.import, file, model, process, sink);
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    struct msgpack_cursor cursor = {file->bytes, file->length, 0};
    const char *parse_error = nullptr;
    size_t offset = 0;
    /* Concatenated dumps are consecutive arrays. */
    for (uint32_t remaining = 0;
         !parse_error && (remaining > 0 || cursor.offset < cursor.length);) {
        import_report_progress(&objects.import, offset = cursor.offset);
        msgpack_object fields[RUBY_FIELD_COUNT];
        if (remaining == 0) {
            parse_error =
                read_array_header(&cursor, &remaining) ? nullptr : "expected an array header";
        } else if (!(parse_error = read_fields(&cursor, zone, fields))) {
            add_object(&objects, fields);
            remaining--;
        }
    }
    bool readable = !parse_error || objects.count > 0;
    file->incomplete |= parse_error != nullptr;
    if (parse_error && readable)
        error_set(&file->corruption, "read only up to offset %zu: %s", offset, parse_error);
    if (readable)
        import_end(&objects.import, 0);
    msgpack_zone_free(zone);
    ruby_objects_free(&objects);
    return readable || error_set(error, "offset %zu: %s", offset, parse_error);
}

static bool recognize_ruby_msgpack(const unsigned char *bytes, size_t length) {
    struct msgpack_cursor cursor = {bytes, length, 0};
    uint32_t count = 0;
    if (!read_array_header(&cursor, &count))
        return false;
    if (count == 0)
        return cursor.offset == length;
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    msgpack_object record;
    bool matches = read_scalar(&cursor, zone, &record) && record.type == MSGPACK_OBJECT_EXT &&
                   record.via.ext.type == RUBY_EXTENSION_TYPE;
    msgpack_zone_free(zone);
    return matches;
}

static const struct importer ruby_msgpack = {
    .order = 20,
    .capabilities = RUBY_CAPABILITIES,
    .recognize = recognize_ruby_msgpack,
    .read = read_ruby_msgpack,
};
REGISTER(importer, ruby_msgpack);
