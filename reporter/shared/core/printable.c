#include "shared/core/printable.h"

#include <stdio.h>

size_t decode_utf8_character(const unsigned char *bytes, size_t available, uint32_t *code_point) {
    static const uint32_t min_code_points[] = {0, 0, 0x80, 0x800, 0x10000};
    *code_point = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > available)
        return 0;
    *code_point &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code_point = *code_point << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = *code_point >= 0xd800 && *code_point <= 0xdfff;
    return *code_point < min_code_points[length] || *code_point > 0x10ffff || surrogate ? 0
                                                                                        : length;
}

/* Controls, line separators, direction overrides, and the two code points that XML forbids. */
static bool is_unprintable(uint32_t code_point) {
    return code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0) ||
           (code_point >= 0x2028 && code_point <= 0x202e) ||
           (code_point >= 0x2066 && code_point <= 0x2069) || code_point == 0xfffe ||
           code_point == 0xffff;
}

void printable_append(byte_array *out, const char *bytes, size_t length) {
    size_t copied = 0;
    for (size_t offset = 0; offset < length;) {
        if (bytes[offset] >= ' ' && bytes[offset] <= '~') {
            offset++;
            continue;
        }
        uint32_t code_point;
        size_t width = decode_utf8_character((const unsigned char *)bytes + offset, length - offset,
                                             &code_point);
        if (width > 0 && !is_unprintable(code_point)) {
            offset += width;
            continue;
        }
        char escaped[16];
        int written =
            width > 1 ? snprintf(escaped, sizeof escaped, "\\u%04x", code_point)
                      : snprintf(escaped, sizeof escaped, "\\x%02x", (unsigned char)bytes[offset]);
        byte_array_append(out, bytes + copied, offset - copied);
        byte_array_append(out, escaped, (size_t)written);
        copied = offset += width > 1 ? width : 1;
    }
    byte_array_append(out, bytes + copied, length - copied);
}
