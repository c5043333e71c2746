#include "tool/graph/suppressions.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char blanks[] = " \t\r\n", rule_prefix[] = "leak:", byte_order_mark[] = "\xef\xbb\xbf";

static char *skip_prefix(char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

/* The list is the last outermost parenthesis, which may be unclosed, unless `::` follows it. */
static char *remove_parameter_list(const char *pattern) {
    const char *list = nullptr;
    int depth = 0;
    for (const char *next = pattern; *next; next++) {
        if (*next == '(' && depth++ == 0)
            list = next;
        else if (*next == ')' && depth > 0)
            depth--;
        else if (*next == ':' && depth == 0)
            list = nullptr;
    }
    if (!list || list == pattern || strchr("*^: ", list[-1]))
        return nullptr;
    size_t length = (size_t)(list - pattern);
    char *result = memcpy(memory_allocate(length + 2), pattern, length);
    result[length] = '$';
    return result;
}

/* `rule` has the position of `text`, a line of `length` bytes. */
static bool parse_line(suppression_list *rules, struct suppression rule, char *text, size_t length,
                       struct error *error) {
    if (strlen(text) != length)
        return error_set(error, "the line has a NUL byte; save the file as UTF-8, not UTF-16");
    while (length > 0 && strchr(blanks, text[length - 1]))
        text[--length] = '\0';
    text = skip_prefix(text, byte_order_mark);
    text += strspn(text, blanks);
    if (!*text || *text == '#')
        return true;
    const char *pattern = skip_prefix(text, rule_prefix);
    if (pattern == text)
        return error_set(error, "expected leak:PATTERN, as for LeakSanitizer%s, but found '%.100s'",
                         *text == '{' ? " (not valgrind's format)" : "", text);
    pattern += strspn(pattern, blanks);
    if (!*pattern)
        return error_set(error, "the pattern is empty; to suppress every leak, write leak:*");
    rule.pattern = strcpy(memory_allocate(strlen(pattern) + 1), pattern);
    rule.function_pattern = remove_parameter_list(pattern);
    array_push(rules, rule);
    return true;
}

bool suppressions_read(suppression_list *rules, const char *path, struct error *error) {
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(error, "--suppressions: %s: %s", path, strerror(errno));
    struct suppression rule = {.path = path};
    char *text = nullptr;
    size_t capacity = 0;
    bool succeeded = true;
    for (ssize_t length; succeeded && (length = getline(&text, &capacity, file)) > 0;) {
        rule.line++;
        succeeded = parse_line(rules, rule, text, (size_t)length, error) ||
                    error_wrap(error, "%s:%u", path, rule.line);
    }
    if (succeeded && ferror(file))
        succeeded = error_set(error, "--suppressions: %s: %s", path, strerror(errno));
    free(text);
    fclose(file);
    return succeeded;
}

void suppressions_free(suppression_list *rules) {
    for (size_t i = 0; i < rules->count; i++) {
        memory_free(rules->items[i].pattern);
        memory_free(rules->items[i].function_pattern);
    }
    array_free(rules);
}

/* Whether `pattern` occurs in `text`. `*` matches any characters, a leading `^` the start, and `$`
 * the end. Nothing matches an empty `text`. */
static bool matches_pattern(const char *pattern, const char *text) {
    const char *end = text + strlen(text);
    if (text == end)
        return false;
    bool is_anchored = *pattern == '^';
    for (pattern += is_anchored;; pattern++, is_anchored = false) {
        size_t length = strcspn(pattern, "*$"), remaining = (size_t)(end - text);
        if (length > remaining)
            return false;
        if (pattern[length] == '$')
            return (!is_anchored || length == remaining) &&
                   memcmp(end - length, pattern, length) == 0;
        const char *found = memmem(text, is_anchored ? length : remaining, pattern, length);
        pattern += length;
        if (!found || !*pattern)
            return found != nullptr;
        text = found + length;
    }
}

static uint32_t match_string(struct suppression_matcher *matcher, uint32_t string_id,
                             bool is_function) {
    rule_cache *cache = is_function ? &matcher->rule_by_function : &matcher->rule_by_path;
    array_extend(cache, matcher->model->strings.count);
    uint32_t *cached = &cache->items[string_id];
    const char *text = model_get_string(matcher->model, string_id);
    for (uint32_t i = 0; !*cached && i < matcher->rules->count; i++) {
        const struct suppression *rule = &matcher->rules->items[i];
        if (matches_pattern(rule->pattern, text) || (is_function && rule->function_pattern &&
                                                     matches_pattern(rule->function_pattern, text)))
            *cached = i + 2;
    }
    *cached += !*cached;
    return *cached - 1;
}

static uint32_t match_frame(struct suppression_matcher *matcher, const struct frame *frame) {
    const struct model *model = matcher->model;
    uint32_t rule = match_string(matcher, model->modules.items[frame->module].path, false);
    for (size_t i = frame->location_count; !rule && i > 0; i--) {
        const struct location *location = &model->locations.items[frame->first_location + i - 1];
        rule = match_string(matcher, location->function, true);
        rule = rule ? rule : match_string(matcher, location->file, false);
    }
    return rule;
}

uint32_t suppression_matcher_find_rule(struct suppression_matcher *matcher, uint32_t stack) {
    const struct model *model = matcher->model;
    array_extend(&matcher->rule_by_frame, model->frames.count);
    for (; stack; stack = model->nodes.items[stack].parent) {
        uint32_t frame = model->nodes.items[stack].frame;
        uint32_t *cached = &matcher->rule_by_frame.items[frame];
        if (!*cached)
            *cached = 1 + match_frame(matcher, &model->frames.items[frame]);
        if (*cached > 1)
            return *cached - 1;
    }
    return 0;
}

void suppression_matcher_free(struct suppression_matcher *matcher) {
    array_free(&matcher->rule_by_frame);
    array_free(&matcher->rule_by_path);
    array_free(&matcher->rule_by_function);
}
