#include "tool/import/line_reader.h"

#include "shared/core/units.h"

#include <errno.h>
#include <string.h>

enum { TERMINATOR_SEARCH_BYTES = 1 << 20 };

static const char utf8_bom[] = "\xef\xbb\xbf", replacement[] = "\xef\xbf\xbd";

/* Returns the offset of the next `character` before `limit`, or `limit`. */
static size_t find_character(const struct line_reader *reader, unsigned char character,
                             size_t limit) {
    size_t offset = reader->position;
    if (reader->unit_bytes == 1) {
        const unsigned char *found = memchr(reader->bytes + offset, character, limit - offset);
        return found ? (size_t)(found - reader->bytes) : limit;
    }
    for (; offset + 2 <= limit; offset += 2)
        if (reader->bytes[offset + reader->low_byte] == character &&
            !reader->bytes[offset + 1 - reader->low_byte])
            return offset;
    return limit;
}

void line_reader_open(struct line_reader *reader, const unsigned char *bytes, size_t length) {
    *reader = (struct line_reader){.bytes = bytes, .length = length, .unit_bytes = 1};
    if (length >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0)) {
        reader->low_byte = bytes[0] == 0xfe;
        reader->decoder = iconv_open("UTF-8", reader->low_byte ? "UTF-16BE" : "UTF-16LE");
        if ((intptr_t)reader->decoder != -1)
            reader->unit_bytes = 2;
    }
    size_t limit = length < TERMINATOR_SEARCH_BYTES ? length : TERMINATOR_SEARCH_BYTES;
    bool has_only_cr =
        find_character(reader, '\n', limit) == limit && find_character(reader, '\r', limit) < limit;
    reader->terminator = has_only_cr ? '\r' : '\n';
}

static void decode_utf16(struct line_reader *reader, struct text_range *line) {
    size_t capacity = line->length / 2 * 3 + 1, remaining = line->length;
    array_reserve(&reader->decoded, capacity);
    char *input = (char *)line->bytes, *output = reader->decoded.items;
    while (iconv(reader->decoder, &input, &remaining, &output, &capacity) == (size_t)-1 &&
           errno == EILSEQ) {
        output = mempcpy(output, replacement, strlen(replacement));
        capacity -= strlen(replacement);
        input += 2;
        remaining -= 2;
    }
    *line = (struct text_range){reader->decoded.items, (size_t)(output - reader->decoded.items)};
}

static bool is_blank(const struct text_range *line) {
    for (size_t i = 0; i < line->length; i++)
        if (line->bytes[i] != ' ' && line->bytes[i] != '\t')
            return false;
    return true;
}

bool line_reader_read(struct line_reader *reader, struct text_range *line) {
    while (reader->position < reader->length) {
        size_t end = find_character(reader, reader->terminator, reader->length);
        *line = (struct text_range){(const char *)reader->bytes + reader->position,
                                    end - reader->position};
        reader->position = end < reader->length ? end + reader->unit_bytes : end;
        reader->number++;
        if (reader->unit_bytes == 2)
            decode_utf16(reader, line);
        /* Any line may start with a byte order mark, if files were concatenated. */
        while (line->length >= 3 && memcmp(line->bytes, utf8_bom, 3) == 0)
            *line = (struct text_range){line->bytes + 3, line->length - 3};
        while (line->length > 0 && line->bytes[line->length - 1] == '\r')
            line->length--;
        if (!is_blank(line))
            return true;
    }
    return false;
}

void line_reader_skip(struct line_reader *reader, const char *cause) {
    if (reader->skipped_count++ == 0) {
        reader->first_skipped = reader->number;
        reader->first_cause = cause;
    }
}

void line_reader_describe_skipped(const struct line_reader *reader, struct error *corruption) {
    if (reader->skipped_count == 1)
        error_set(corruption, "skipped line %zu: %s", reader->first_skipped, reader->first_cause);
    else if (reader->skipped_count > 1)
        error_set(corruption, "skipped %s lines, first line %zu: %s",
                  format_count((double)reader->skipped_count).text, reader->first_skipped,
                  reader->first_cause);
}

void line_reader_close(struct line_reader *reader) {
    if (reader->unit_bytes == 2)
        iconv_close(reader->decoder);
    array_free(&reader->decoded);
}
