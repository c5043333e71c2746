#include "shared/pipeline/name_pattern.h"

#include "shared/core/function_names.h"
#include "shared/pipeline/inline_frames.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

/* A pattern without its "=", or a part of one. `text` is not terminated at `length`. */
struct pattern {
    const char *text;
    size_t length;
    bool is_exact, ignores_case;
};

static struct pattern parse_pattern(const char *text, bool ignores_case) {
    bool is_exact = *text == '=';
    return (struct pattern){text + is_exact, strlen(text + is_exact), is_exact, ignores_case};
}

static struct pattern slice_pattern(struct pattern pattern, size_t start, size_t end) {
    return (struct pattern){pattern.text + start, end - start, pattern.is_exact,
                            pattern.ignores_case};
}

static bool is_prefix(struct pattern pattern, const char *text) {
    return (pattern.ignores_case ? strncasecmp : strncmp)(text, pattern.text, pattern.length) == 0;
}

static bool equals_text(struct pattern pattern, const char *text) {
    return is_prefix(pattern, text) && !text[pattern.length];
}

/* Returns the address after the first occurrence of `pattern` in `text`, or NULL. */
static const char *find_end(struct pattern pattern, const char *text) {
    size_t length = strlen(text);
    if (!pattern.ignores_case) {
        const char *found = memmem(text, length, pattern.text, pattern.length);
        return found ? found + pattern.length : nullptr;
    }
    for (size_t i = 0; i + pattern.length <= length; i++)
        if (!pattern.length ||
            ((text[i] | 0x20) == (*pattern.text | 0x20) && is_prefix(pattern, text + i)))
            return text + i + pattern.length;
    return nullptr;
}

static bool matches_text(struct pattern pattern, const char *text) {
    if (pattern.is_exact)
        return equals_text(pattern, text);
    static const char *const ellipses[] = {"...", "…"};
    static_assert(sizeof "..." == sizeof "…");
    for (size_t i = 0; i < COUNT_OF(ellipses); i++) {
        const char *found = memmem(pattern.text, pattern.length, ellipses[i], strlen("..."));
        if (!found || found == pattern.text)
            continue;
        size_t start = (size_t)(found - pattern.text), end = start + strlen("...");
        /* In "printf(char const*, ...)" the dots are literal. */
        if (end < pattern.length && pattern.text[end] == ')' && strchr(" (", found[-1]))
            continue;
        text = find_end(slice_pattern(pattern, 0, start), text);
        return text && find_end(slice_pattern(pattern, end, pattern.length), text);
    }
    return find_end(pattern, text) != nullptr;
}

bool name_matches(const char *pattern, const char *text) {
    return matches_text(parse_pattern(pattern, false), text);
}

/* --- Functions --- */

static bool contains_any(struct pattern pattern, const char *characters) {
    return strcspn(pattern.text, characters) < pattern.length;
}

static bool matches_function(struct pattern pattern, const char *name) {
    if (matches_text(pattern, name))
        return true;
    /* A form can only match where `name` does not if the pattern spans a part that it omits. */
    if (!name[strcspn(name, ":(<[ .")] || !(pattern.is_exact || contains_any(pattern, ":(<#")))
        return false;
    bool is_possible[NAME_FORM_COUNT] = {
        [NAME_SHORT] = true,
        [NAME_WITH_FIRST_ARGUMENTS] = contains_any(pattern, "<"),
        [NAME_WITH_SIGNATURE] = contains_any(pattern, "<("),
        [NAME_NORMALIZED] = true,
        [NAME_WITH_HASH] = contains_any(pattern, "#"),
    };
    bool matches = false;
    byte_array text = {};
    for (enum name_form form = 0; !matches && form < NAME_FORM_COUNT; form++)
        matches =
            is_possible[form] && matches_text(pattern, function_name_format(&text, name, form));
    array_free(&text);
    return matches;
}

/* Whether `pattern` is `path` or its last components or, with a final slash, any of its
 * directories. */
static bool matches_path(struct pattern pattern, const char *path) {
    size_t length = strlen(path);
    if (!pattern.length || pattern.length > length)
        return false;
    if (pattern.text[pattern.length - 1] == '/') {
        for (const char *start = path; *start; start++)
            if ((start == path || start[-1] == '/') && is_prefix(pattern, start))
                return true;
        return false;
    }
    const char *suffix = path + length - pattern.length;
    return (suffix == path || suffix[-1] == '/') && is_prefix(pattern, suffix);
}

/* `pattern` is "FILE:LINE", "FILE" or "MODULE". */
static bool matches_location(struct pattern pattern, const struct model *model, uint32_t frame,
                             size_t position) {
    struct location location = model_get_location(model, frame, (uint32_t)position);
    const char *module =
        model_get_string(model, model->modules.items[model->frames.items[frame].module].path);
    const char *file = model_get_string(model, location.file);
    const char *definition_file = model_get_string(model, location.definition_file);
    if (matches_path(pattern, file) || matches_path(pattern, definition_file) ||
        matches_path(pattern, module))
        return true;
    const char *colon = memrchr(pattern.text, ':', pattern.length);
    if (!colon)
        return false;
    size_t colon_index = (size_t)(colon - pattern.text);
    struct pattern path = slice_pattern(pattern, 0, colon_index);
    struct pattern line = slice_pattern(pattern, colon_index + 1, pattern.length);
    const struct {
        const char *file;
        uint32_t line;
    } candidates[] = {{file, location.line}, {definition_file, location.definition_line}};
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        char digits[16];
        if (matches_path(path, candidates[i].file) &&
            snprintf(digits, sizeof digits, "%u", candidates[i].line) && equals_text(line, digits))
            return true;
    }
    return false;
}

static bool matches_frame(struct pattern pattern, struct model *model, uint32_t frame,
                          size_t position) {
    const char *name = model_get_string(model, model_intern_frame_name(model, frame, position));
    if (matches_function(pattern, name))
        return true;
    size_t length = pattern.length;
    if (length > 2 && pattern.text[0] == '[' && pattern.text[length - 1] == ']')
        return matches_location(slice_pattern(pattern, 1, length - 1), model, frame, position);
    /* An identifier is always a function, even if a program or header has that name. */
    if (contains_any(pattern, "./:+-") && matches_location(pattern, model, frame, position))
        return true;
    for (size_t i = 1; i + 2 < length && pattern.text[length - 1] == ')'; i++)
        if (pattern.text[i] == ' ' && pattern.text[i + 1] == '(' &&
            matches_location(slice_pattern(pattern, i + 2, length - 1), model, frame, position))
            return matches_function(slice_pattern(pattern, 0, i), name);
    return false;
}

bool pattern_matches_frame(const char *pattern, struct model *model, uint32_t frame,
                           size_t position) {
    return matches_frame(parse_pattern(pattern, false), model, frame, position);
}

enum match_result { MATCH_UNKNOWN, MATCH_ACCEPTED, MATCH_REJECTED };

static uint8_t *get_result(struct name_matcher *matcher, uint32_t name) {
    array_extend(&matcher->results, (size_t)name + 1);
    return &matcher->results.items[name];
}

/* Accepts the function of each matching frame, also under the name that it has in a diff. */
static void scan_frames(struct name_matcher *matcher, struct pattern pattern) {
    struct model *model = matcher->model;
    for (uint32_t frame = 1; frame < model->frames.count; frame++)
        for (size_t position = 0;
             position == 0 || position < model->frames.items[frame].location_count; position++) {
            uint32_t name = model_intern_frame_name(model, frame, position);
            if (*get_result(matcher, name) || !matches_frame(pattern, model, frame, position))
                continue;
            uint32_t normalized = function_name_normalize(model, model_get_string(model, name));
            *get_result(matcher, name) = MATCH_ACCEPTED;
            /* "=f.cold" must not accept "f". */
            if (!matches_function(pattern, model_get_string(model, name)))
                *get_result(matcher, normalized) = MATCH_ACCEPTED;
        }
}

bool name_matcher_accepts(struct name_matcher *matcher, uint32_t name) {
    if (!*matcher->pattern)
        return true;
    if (!matcher->has_scanned_frames) {
        struct pattern pattern = parse_pattern(matcher->pattern, matcher->ignores_case);
        if (contains_any(pattern, "./:+-[("))
            scan_frames(matcher, pattern);
        matcher->has_scanned_frames = true;
    }
    uint8_t *result = get_result(matcher, name);
    if (*result == MATCH_UNKNOWN)
        *result = matches_function(parse_pattern(matcher->pattern, matcher->ignores_case),
                                   model_get_string(matcher->model, name))
                      ? MATCH_ACCEPTED
                      : MATCH_REJECTED;
    return *result == MATCH_ACCEPTED;
}

void name_matcher_free(struct name_matcher *matcher) {
    array_free(&matcher->results);
    matcher->has_scanned_frames = false;
}

/* --- Threads and processes --- */

struct task_label {
    char text[320];
};

bool name_is_id(const char *pattern) {
    return !pattern[strspn(pattern, "0123456789")];
}

bool pattern_matches_id(const char *pattern, uint32_t id) {
    char digits[16];
    snprintf(digits, sizeof digits, "%u", id);
    return strcmp(pattern, digits) == 0;
}

static struct task_label format_label(const char *name, const char *id_kind, uint32_t id,
                                      uint32_t image_number) {
    struct task_label label;
    snprintf(label.text, sizeof label.text, image_number ? "%.255s (%s %u, #%u)" : "%.255s (%s %u)",
             *name ? name : "[unnamed]", id_kind, id, image_number);
    return label;
}

/* A pattern of digits is an id, and does not match a name that only contains it. */
static bool matches_task(const char *pattern, const char *name, const char *id_kind, uint32_t id,
                         uint32_t image_number) {
    if (name_is_id(pattern))
        return pattern_matches_id(pattern, id) || strcmp(pattern, name) == 0;
    if (name_matches(pattern, *name ? name : "[unnamed]"))
        return true;
    pattern += *pattern == '=';
    return strchr(pattern, '(') &&
           (strcmp(pattern, format_label(name, id_kind, id, 0).text) == 0 ||
            strcmp(pattern, format_label(name, id_kind, id, image_number).text) == 0);
}

bool pattern_matches_process(const char *pattern, const struct model *model, uint32_t process) {
    const struct process *entry = &model->processes.items[process];
    const char *name = model_get_string(model, entry->program);
    return matches_task(pattern, name, "pid", entry->pid, entry->image_number) ||
           (entry->peer_pid &&
            matches_task(pattern, name, "pid", entry->peer_pid, entry->peer_image_number));
}

bool pattern_matches_thread(const char *pattern, const struct model *model, uint32_t thread) {
    const struct thread *entry = &model->threads.items[thread];
    const char *name = model_get_string(model, entry->name);
    const struct process *process = &model->processes.items[entry->process];
    return matches_task(pattern, name, "thread", entry->tid, process->image_number) ||
           (entry->peer_tid &&
            matches_task(pattern, name, "thread", entry->peer_tid, process->peer_image_number));
}

uint32_t process_intern_label(struct model *model, uint32_t process) {
    const struct process *entry = &model->processes.items[process];
    return model_intern_string(model, format_label(model_get_string(model, entry->program), "pid",
                                                   entry->pid, entry->image_number)
                                          .text);
}

uint32_t thread_intern_label(struct model *model, uint32_t thread) {
    const struct thread *entry = &model->threads.items[thread];
    return model_intern_string(
        model, format_label(model_get_string(model, entry->name), "thread", entry->tid,
                            model->processes.items[entry->process].image_number)
                   .text);
}
