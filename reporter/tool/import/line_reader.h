/* Reads the lines of a text input with LF, CRLF or CR terminators, in UTF-8 or, after a byte order
 * mark, UTF-16. Ignores blank lines, and counts those that the caller rejects. */
#pragma once
#include "tool/input/input.h"

#include <iconv.h>

struct text_range {
    const char *bytes; /* excludes the terminator; valid until the next read */
    size_t length;
};

struct line_reader {
    size_t number;   /* of the last line read, from 1 */
    size_t position; /* in bytes, after that line */

    /* Private. */
    const unsigned char *bytes;
    size_t length, unit_bytes, low_byte;
    unsigned char terminator;
    iconv_t decoder;
    ARRAY(char) decoded;
    size_t skipped_count, first_skipped;
    const char *first_cause;
};

void line_reader_open(struct line_reader *reader, const unsigned char *bytes, size_t length);
bool line_reader_read(struct line_reader *reader, struct text_range *line);
/* Counts the last line as malformed. `cause` must be a static string. */
void line_reader_skip(struct line_reader *reader, const char *cause);
/* Sets `corruption` to the number of skipped lines and the first one's cause, if there are any. */
void line_reader_describe_skipped(const struct line_reader *reader, struct error *corruption);
void line_reader_close(struct line_reader *reader);
