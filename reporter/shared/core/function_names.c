/* Shortening demangled C++ and Rust names, and removing what differs between builds. */
#include "shared/core/function_names.h"

#include <stdio.h>
#include <string.h>

#define HEX_DIGITS "0123456789abcdef"

const char *path_get_basename(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool starts_with(const char *result, const char *prefix) {
    return strncmp(result, prefix, strlen(prefix)) == 0;
}

/* The library may not import <ctype.h>'s tables. */
static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_word_char(char c) {
    return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_';
}

/* The length of a compiler's suffix such as ".isra.0" or ".llvm.123", or 0. */
static size_t measure_clone_suffix(const char *cursor) {
    /* Those from FIRST_NUMBERED on always have a number. Without it they are methods, as in
     * "Tensor.clone". */
    enum { FIRST_NUMBERED = 6 };
    static const char *const kinds[] = {".isra",   ".constprop",  ".cold", ".lto_priv",
                                        ".__uniq", ".localalias", ".part", ".llvm",
                                        ".clone",  ".specialized"};
    size_t length = 0;
    for (size_t i = 0; i < COUNT_OF(kinds);) {
        const char *end =
            starts_with(cursor + length, kinds[i]) ? cursor + length + strlen(kinds[i]) : nullptr;
        if (!end || is_word_char(*end) ||
            (i >= FIRST_NUMBERED && !(*end == '.' && is_digit(end[1])))) {
            i++;
            continue;
        }
        length += strlen(kinds[i]);
        while (cursor[length] == '.' && is_digit(cursor[length + 1]))
            length += 1 + strspn(cursor + length + 1, "0123456789");
        i = 0;
    }
    return length;
}

/* Returns the length of the build-specific part that starts at `cursor`, or 0. */
static size_t measure_build_specific_part(const char *cursor) {
    if (*cursor == ':' && starts_with(cursor, "::h") && strspn(cursor + 3, HEX_DIGITS) == 16 &&
        !is_word_char(cursor[19]))
        return 19;
    if (*cursor == '[') {
        size_t digits = strspn(cursor + 1, HEX_DIGITS);
        return digits >= 8 && starts_with(cursor + 1 + digits, "]::") ? digits + 2 : 0;
    }
    if (*cursor == ' ' && starts_with(cursor, " [clone .")) {
        size_t length = strcspn(cursor, "]");
        return length + (cursor[length] != '\0');
    }
    return 0;
}

/* Whether `dot` is the last dot of a script's "Cache.cold" or "main.<locals>.cold". Only imported
 * native names still have a compiler's ".cold", and few of those are spelled like a class. */
static bool is_method_named_cold(const char *name, const char *dot) {
    if (strcmp(dot, ".cold") != 0)
        return false;
    const char *owner = dot;
    while (owner > name && owner[-1] != '.')
        owner--;
    owner += strspn(owner, "_");
    return starts_with(owner, "<locals>") ||
           (*owner >= 'A' && *owner <= 'Z' && owner + strcspn(owner, "_.:") == dot);
}

static void append_normalized(byte_array *out, const char *name) {
    for (const char *cursor = name; *cursor;) {
        size_t copy_length = strcspn(cursor + 1, ":[ .") + 1;
        size_t skip_length = cursor == name ? 0 : measure_build_specific_part(cursor);
        if (*cursor == '.' && cursor != name) {
            /* Only a suffix is removed: in "List.part.total", ".part" belongs to the name. */
            skip_length = is_method_named_cold(name, cursor) ? 0 : measure_clone_suffix(cursor);
            copy_length = skip_length ? skip_length : copy_length;
            skip_length = cursor[skip_length] ? 0 : skip_length;
        }
        if (!skip_length)
            byte_array_append(out, cursor, copy_length);
        cursor += skip_length ? skip_length : copy_length;
    }
    array_push(out, 0);
}

uint32_t function_name_normalize(struct model *model, const char *name) {
    byte_array normalized = {};
    append_normalized(&normalized, name);
    uint32_t result = model_intern_string(model, (const char *)normalized.items);
    array_free(&normalized);
    return result;
}

/* Returns the address after the bracket that closes the one at `cursor`. Angle brackets inside
 * parentheses may be operators, and are ignored. */
static const char *skip_brackets(const char *cursor) {
    size_t angle_depth = 0, bracket_depth = 0;
    char previous = 0;
    do {
        if (*cursor == '(' || *cursor == '[')
            bracket_depth++;
        else if ((*cursor == ')' || *cursor == ']') && bracket_depth > 0)
            bracket_depth--;
        else if (*cursor == '<' && bracket_depth == 0)
            angle_depth++;
        else if (*cursor == '>' && bracket_depth == 0 && angle_depth > 0 && previous != '-')
            angle_depth--;
        previous = *cursor++;
    } while (*cursor && angle_depth + bracket_depth > 0);
    return cursor;
}

/* Returns the length of an operator symbol. Template arguments may follow it directly:
 * "+<char>". */
static size_t measure_operator_symbol(const char *cursor) {
    if (*cursor != '<')
        return strspn(cursor, ">=+-*/%&|^!~[],");
    size_t length = cursor[1] == '<' && !is_word_char(cursor[2]) ? 2 : 1;
    return length + strspn(cursor + length, "=>");
}

/* Copies "operator new[]", "operator()" or "operator<<". */
static const char *copy_operator(byte_array *out, const char *cursor) {
    size_t length = strlen("operator");
    if (starts_with(cursor + length, "()"))
        length += 2;
    else if (cursor[length] == ' ')
        length += strcspn(cursor + length, "(<");
    else
        length += measure_operator_symbol(cursor + length);
    byte_array_append(out, cursor, length);
    return cursor + length + starts_with(cursor + length, " <");
}

static void drop_separator(byte_array *out) {
    while (out->count > 0 && out->items[out->count - 1] == ':')
        out->count--;
}

/* Copies the bracketed list at `list`, without the namespaces of its items and without lists that
 * are nested more deeply than `max_depth`. With `first_only`, it also omits all later items. */
static void copy_arguments(byte_array *out, const char *list, size_t max_depth, bool first_only) {
    static const char anonymous[] = "(anonymous namespace)";
    const char *end = skip_brackets(list);
    size_t word_start = out->count, depth = 0;
    for (const char *cursor = list; cursor < end;) {
        bool opens = *cursor == '<' || *cursor == '(';
        if (starts_with(cursor, anonymous) || (opens && depth >= max_depth)) {
            cursor = skip_brackets(cursor);
        } else if (starts_with(cursor, "::")) {
            out->count = word_start;
            cursor += 2;
        } else if (*cursor == ',' && first_only && depth == 1) {
            cursor = cursor < end - 1 ? end - 1 : end;
        } else if (starts_with(cursor, " >")) {
            cursor++;
        } else {
            depth += opens;
            depth -= depth > 0 && (*cursor == '>' || *cursor == ')');
            array_push(out, (unsigned char)*cursor);
            word_start = is_word_char(*cursor++) ? word_start : out->count;
        }
    }
}

/* Copies the qualified name in [cursor, end), without a return type, and without the bracketed
 * parts that `form` omits. */
static void copy_path(byte_array *out, const char *cursor, const char *end, enum name_form form) {
    static const char anonymous[] = "(anonymous namespace)::";
    size_t start = out->count;
    bool past_parameters = false;
    while (cursor < end) {
        if (starts_with(cursor, anonymous)) {
            cursor += strlen(anonymous);
        } else if (*cursor == '<' || *cursor == '(' || starts_with(cursor, "[abi:")) {
            past_parameters |= *cursor == '(' && out->count > start;
            drop_separator(out);
            if (out->count > start && *cursor == '<' && form == NAME_WITH_FIRST_ARGUMENTS)
                copy_arguments(out, cursor, 2, true);
            else if (out->count > start && *cursor != '[' && form == NAME_WITH_SIGNATURE)
                copy_arguments(out, cursor, 1, false);
            cursor = skip_brackets(cursor);
        } else if (*cursor == ' ' && past_parameters) {
            cursor += 1 + strcspn(cursor + 1, " :");
        } else if (*cursor == ' ') {
            out->count = start;
            cursor++;
        } else if (starts_with(cursor, "operator") && !is_word_char(cursor[strlen("operator")])) {
            cursor = copy_operator(out, cursor);
        } else {
            size_t length = 1;
            while (is_word_char(*cursor) && is_word_char(cursor[length]))
                length++;
            byte_array_append(out, cursor, length);
            cursor += length;
        }
    }
}

/* A Rust type can be nested in a method of another type: "<Outer as Trait>::method::Inner". */
static void copy_rust_type(byte_array *out, const char *cursor, const char *end,
                           enum name_form form) {
    if (*cursor == '<') {
        const char *outer = cursor + strspn(cursor, "<&*");
        if (*outer == '[')
            byte_array_append(out, cursor, (size_t)(skip_brackets(cursor) - cursor));
        else
            copy_path(out, outer, outer + strcspn(outer, "<>( "), NAME_SHORT);
    }
    copy_path(out, cursor, end, form);
}

/* For Rust's "<Type as Trait>::method", copies the type, or the trait if the type is not a path.
 * Returns the address of "::method". */
static const char *copy_rust_qualifier(byte_array *out, const char *name, enum name_form form) {
    const char *end = skip_brackets(name), *as = name + 1;
    while (as < end - 1 && !starts_with(as, " as "))
        as = strchr("<([", *as) ? skip_brackets(as) : as + 1;
    const char *type = name + 1 + strspn(name + 1, "&*");
    if (*type != '[')
        copy_rust_type(out, type, as < end ? as : end, form);
    if (out->count > 0 && memchr(out->items, ':', out->count))
        return end;
    out->count = 0;
    if (as < end - 1)
        copy_rust_type(out, as + strlen(" as "), end - 1, form);
    else
        byte_array_append(out, name, (size_t)(end - name));
    return end;
}

/* Names from other languages and span names can also contain spaces and brackets. */
static bool is_demangled(const char *name) {
    const char *parenthesis = strchr(name, '(');
    return strstr(name, "::") || starts_with(name, "operator") ||
           (parenthesis && parenthesis != name && !strchr(" .", parenthesis[-1]));
}

static void append_shortened(byte_array *out, const char *name, enum name_form form) {
    byte_array normalized = {};
    append_normalized(&normalized, name);
    char *end = (char *)normalized.items + normalized.count - 1;
    /* Folded stacks mark kernel, JIT, inlined and waker frames: "read_[k]". */
    if (normalized.count > sizeof "_[k]" && starts_with(end - 4, "_[") && strchr("kjiw", end[-2]) &&
        end[-1] == ']')
        *(end -= 4) = '\0';
    const char *cursor = (const char *)normalized.items;
    if (is_demangled(cursor))
        copy_path(out, *cursor == '<' ? copy_rust_qualifier(out, cursor, form) : cursor, end, form);
    if (out->count == 0)
        byte_array_append(out, cursor, strlen(cursor));
    array_free(&normalized);
}

const char *function_name_format(byte_array *out, const char *name, enum name_form form) {
    out->count = 0;
    if (form == NAME_NORMALIZED)
        append_normalized(out, name);
    else if (form == NAME_FULL)
        byte_array_append(out, name, strlen(name));
    else
        append_shortened(out, name, form);
    if (form == NAME_WITH_HASH) {
        char suffix[16];
        snprintf(suffix, sizeof suffix, " #%06x", hash_bytes(name, strlen(name)) & 0xffffff);
        byte_array_append(out, suffix, strlen(suffix));
    }
    array_push(out, 0);
    return (const char *)out->items;
}

uint32_t function_name_shorten(struct model *model, uint32_t name) {
    byte_array text = {};
    uint32_t result = model_intern_string(
        model, function_name_format(&text, model_get_string(model, name), NAME_SHORT));
    array_free(&text);
    return result;
}
