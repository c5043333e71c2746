#include "tool/import/json_line.h"

#include <jansson.h>
#include <string.h>

struct json_scanner {
    const char *next, *end;
};

/* The next character after any spaces, not consumed; NUL at the end. */
static inline char peek_character(struct json_scanner *scanner) {
    for (; scanner->next < scanner->end; scanner->next++)
        if (*scanner->next != ' ' && *scanner->next != '\t' && *scanner->next != '\r')
            return *scanner->next;
    return 0;
}

static inline bool accept_character(struct json_scanner *scanner, char expected) {
    bool found = peek_character(scanner) == expected;
    scanner->next += found;
    return found;
}

static inline uint64_t match_bytes(uint64_t word, unsigned char byte) {
    const uint64_t ones = UINT64_MAX / 255;
    word ^= ones * byte;
    return (word - ones) & ~word & ones << 7;
}

/* Starts just after the opening quote. */
static inline bool skip_string(struct json_scanner *scanner) {
    const char *next = scanner->next;
    while (next < scanner->end) {
        if (scanner->end - next >= 8) {
            uint64_t word = 0;
            memcpy(&word, next, sizeof word);
            uint64_t matches = match_bytes(word, '"') | match_bytes(word, '\\');
            next += matches ? __builtin_ctzll(matches) / 8 : 8;
            if (!matches)
                continue;
        }
        if (*next == '"') {
            scanner->next = next + 1;
            return true;
        }
        next += *next == '\\' && next + 1 < scanner->end ? 2 : 1;
    }
    return false;
}

static inline bool skip_word(struct json_scanner *scanner, const char *word) {
    size_t length = strlen(word);
    bool found = (size_t)(scanner->end - scanner->next) >= length &&
                 memcmp(scanner->next, word, length) == 0;
    scanner->next += found ? length : 0;
    return found;
}

static bool is_number_character(char character) {
    return (character >= '0' && character <= '9') || character == '-' || character == '+' ||
           character == '.' || character == 'e' || character == 'E';
}

static inline bool skip_scalar(struct json_scanner *scanner) {
    if (accept_character(scanner, '"'))
        return skip_string(scanner);
    if (skip_word(scanner, "true") || skip_word(scanner, "false") || skip_word(scanner, "null"))
        return true;
    const char *start = scanner->next;
    while (scanner->next < scanner->end && is_number_character(*scanner->next))
        scanner->next++;
    return scanner->next > start && scanner->next[-1] >= '0' && scanner->next[-1] <= '9';
}

static inline bool read_key(struct json_scanner *scanner, struct text_range *key) {
    if (!accept_character(scanner, '"'))
        return false;
    key->bytes = scanner->next;
    if (!skip_string(scanner))
        return false;
    key->length = (size_t)(scanner->next - 1 - key->bytes);
    return accept_character(scanner, ':');
}

static inline void store_value(const struct text_range *keys, struct text_range *values,
                               struct text_range key, struct text_range value) {
    for (size_t i = 0; keys[i].length > 0; i++)
        if (keys[i].length == key.length && keys[i].bytes[0] == key.bytes[0] &&
            memcmp(keys[i].bytes, key.bytes, key.length) == 0)
            values[i] = value;
}

bool json_line_extract(struct text_range line, const struct text_range *keys,
                       struct text_range *values) {
    for (size_t i = 0; keys[i].length > 0; i++)
        values[i] = (struct text_range){"", 0};
    struct json_scanner scanner = {line.bytes, line.bytes + line.length};
    /* Under a leading 1, a bit for each open container, innermost lowest: 1 for an object. */
    enum { NONE_OPEN = 1, TOP_LEVEL_OBJECT = 3 };
    uint64_t open_containers = NONE_OPEN;
    struct text_range key = {"", 0};
    if (peek_character(&scanner) != '{')
        return false;
    for (;;) {
        char first = peek_character(&scanner);
        const char *start = scanner.next;
        bool ended = true;
        if (first == '{' || first == '[') {
            if (open_containers >> 63)
                return false;
            open_containers = open_containers << 1 | (first == '{');
            scanner.next++;
            ended = peek_character(&scanner) == (first == '{' ? '}' : ']');
        } else if (!skip_scalar(&scanner)) {
            return false;
        } else if (open_containers == TOP_LEVEL_OBJECT) {
            store_value(keys, values, key,
                        (struct text_range){start, (size_t)(scanner.next - start)});
        }
        while (ended && !accept_character(&scanner, ',')) {
            if (!accept_character(&scanner, open_containers & 1 ? '}' : ']'))
                return false;
            if ((open_containers >>= 1) == NONE_OPEN)
                return peek_character(&scanner) == 0 && scanner.next == scanner.end;
        }
        if (open_containers & 1 && !read_key(&scanner, &key))
            return false;
    }
}

bool json_line_parse_string(struct model *model, struct text_range value, uint32_t *string_id) {
    if (value.length < 2 || value.bytes[0] != '"')
        return false;
    /* A string that jansson rejects, such as a path that is not UTF-8, keeps its escapes. */
    json_t *string =
        memchr(value.bytes, '\\', value.length)
            ? json_loadb(value.bytes, value.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, nullptr)
            : nullptr;
    *string_id =
        string ? model_intern_bytes(model, json_string_value(string), json_string_length(string))
               : model_intern_bytes(model, value.bytes + 1, value.length - 2);
    json_decref(string);
    return true;
}

bool json_line_parse_integer(struct text_range value, uint64_t limit, uint64_t *number) {
    uint64_t sum = 0;
    for (size_t i = 0; i < value.length; i++) {
        unsigned digit = (unsigned)(value.bytes[i] - '0');
        if (digit > 9 || sum > (limit - digit) / 10)
            return false;
        sum = sum * 10 + digit;
    }
    *number = sum;
    return value.length > 0;
}
