/* A query as one string with shell quoting: parsing and formatting. */
#include "shared/pipeline/query.h"

#include "shared/core/keywords.h"

#include <string.h>

static void append_string(byte_array *string, const char *text) {
    byte_array_append(string, text, strlen(text));
}

void query_append_to_string(byte_array *string, const char *name, const char *value) {
    static const char unquoted_characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                              "0123456789_.,:@+-";
    const char *quote = *value && !value[strspn(value, unquoted_characters)] ? "" : "'";
    append_string(string, string->count ? " --" : "--");
    append_string(string, name);
    append_string(string, " ");
    append_string(string, quote);
    for (; *value; value++)
        if (*value == '\'')
            append_string(string, "'\\''");
        else
            array_push(string, (unsigned char)*value);
    byte_array_append(string, quote, strlen(quote) + 1);
    string->count--;
}

const char *query_get_string(const struct query *query) {
    return query->string.count ? (const char *)query->string.items : "";
}

const char *query_get_full_string(const struct query *query) {
    return query->full_string.count ? (const char *)query->full_string.items : "";
}

/* Splits `text` as a shell does, and appends each argument to `string` with a NUL. */
static bool split_arguments(const char *text, byte_array *string, struct error *error) {
    while (*(text += strspn(text, WHITESPACE))) {
        const char *start = text;
        char quote = 0;
        for (; *text && (quote || !strchr(WHITESPACE, *text)); text++) {
            if (quote ? *text == quote : *text == '\'' || *text == '"') {
                quote = (char)(quote ? 0 : *text);
                continue;
            }
            if (*text == '\\' && text[1] && (!quote || (quote == '"' && strchr("\"\\$`", text[1]))))
                text++;
            array_push(string, (unsigned char)*text);
        }
        if (quote)
            return error_set(error, "the quote in %.200s is not closed; write --require 'a name'",
                             start);
        array_push(string, 0);
    }
    return true;
}

static bool apply_arguments(struct query *query, char *argument, const char *end,
                            struct error *error) {
    while (argument < end) {
        if (strncmp(argument, "--", 2) != 0)
            return error_set(
                error, "'%.200s' is not an option; write filters like --size 4K.. --require parse",
                argument);
        char *equals = strchr(argument, '=');
        if (equals)
            *equals = '\0';
        char *value = argument + strlen(argument) + 1;
        const struct query_option *option = query_find_option(argument + 2, error);
        if (!option)
            return false;
        if (value == end)
            return error_set(error, "%s needs a value: write %s %s", argument, argument,
                             option->argument);
        if (!query_set_option(query, option->name, value, error))
            return false;
        argument = value + strlen(value) + 1;
    }
    return true;
}

bool query_parse_string(struct query *query, const char *text, struct error *error) {
    byte_array string = {};
    bool parsed =
        split_arguments(text, &string, error) &&
        (string.count == 0 ||
         apply_arguments(query, (char *)string.items, (char *)string.items + string.count, error));
    array_free(&string);
    return parsed;
}

bool query_parse_live(struct query *query, const char *text, struct error *error) {
    query_init(query);
    return query_parse_string(query, text, error) &&
           (query->reach == REACH_ANY ||
            error_set(error,
                      "--reach needs a finished pointer graph; set HEAPTAP_GRAPH=1, and pass "
                      "--reach to the command that reads the trace"));
}
