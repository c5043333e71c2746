#include "tool/support/escape.h"

#include "shared/core/printable.h"

#include <stdint.h>
#include <string.h>

char *escape_to_utf8(const char *bytes, size_t length, size_t *result_length) {
    byte_array result = {};
    size_t copied = 0;
    for (size_t next = 0; next < length;) {
        uint32_t code_point;
        size_t width =
            decode_utf8_character((const unsigned char *)bytes + next, length - next, &code_point);
        if (width == 0) {
            byte_array_append(&result, bytes + copied, next - copied);
            byte_array_append(&result, "\xef\xbf\xbd", 3);
            copied = ++next;
        }
        next += width;
    }
    byte_array_append(&result, bytes + copied, length - copied);
    *result_length = result.count;
    array_push(&result, 0);
    return (char *)result.items;
}

json_t *escape_to_json(const char *bytes, size_t length) {
    char *valid = escape_to_utf8(bytes, length, &length);
    json_t *string = json_stringn_nocheck(valid, length);
    memory_free(valid);
    return string;
}

char *escape_to_json_source(const char *bytes, size_t length) {
    json_t *string = escape_to_json(bytes, length);
    char *source = json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    json_decref(string);
    return source;
}

char *escape_to_printable(const char *text) {
    byte_array result = {};
    printable_append(&result, text, strlen(text));
    array_push(&result, 0);
    return (char *)result.items;
}

void escape_print(FILE *out, const char *text) {
    char *printable = escape_to_printable(text);
    fputs(printable, out);
    memory_free(printable);
}

void escape_print_shell(FILE *out, const char *text) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-+=.,/:@%";
    /* zsh expands a word that starts with '='. */
    if (*text && *text != '=' && !text[strspn(text, plain)]) {
        fputs(text, out);
        return;
    }
    char *printable = escape_to_printable(text);
    bool needs_escapes = strcmp(printable, text) != 0;
    memory_free(printable);
    fputs(needs_escapes ? "$'" : "'", out);
    for (const unsigned char *next = (const unsigned char *)text; *next; next++) {
        if (needs_escapes && (*next < 0x20 || *next >= 0x7f || *next == '\\' || *next == '\''))
            fprintf(out, "\\%03o", *next);
        else if (*next == '\'')
            fputs("'\\''", out);
        else
            fputc(*next, out);
    }
    fputc('\'', out);
}

void escape_print_markup(FILE *out, const char *text) {
    static const char special[] = "&<>\"'";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&#39;"};
    char *printable = escape_to_printable(text);
    for (const char *next = printable; *next;) {
        size_t plain = strcspn(next, special);
        fwrite(next, 1, plain, out);
        next += plain;
        if (*next)
            fputs(entities[strchr(special, *next++) - special], out);
    }
    memory_free(printable);
}
