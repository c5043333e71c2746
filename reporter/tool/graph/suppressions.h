/* Suppression files in LeakSanitizer's format: one `leak:PATTERN` for each line. */
#pragma once
#include "shared/core/error.h"
#include "shared/core/model.h"

struct suppression {
    char *pattern;
    /* LeakSanitizer's C++ names have parameter lists, and heaptap's do not. This is `pattern` with
     * its list replaced by `$`, or NULL if it has none. */
    char *function_pattern;
    const char *path; /* of its file; not owned */
    uint32_t line;
};
typedef ARRAY(struct suppression) suppression_list;

/* Appends the rules in the file at `path`, which must outlive `rules`. */
bool suppressions_read(suppression_list *rules, const char *path, struct error *error);
void suppressions_free(suppression_list *rules);

typedef ARRAY(uint32_t) rule_cache;

/* Initialize `rules` and `model`, and zero the rest. */
struct suppression_matcher {
    const suppression_list *rules;
    struct model *model;
    /* Private: cached results, plus 1. */
    rule_cache rule_by_frame, rule_by_path, rule_by_function;
};

/* Returns 1 + the index of the rule that suppresses `stack`, or 0. As in LeakSanitizer, frames are
 * tried from the innermost: first the module's path, then each inlined call's function and file. */
uint32_t suppression_matcher_find_rule(struct suppression_matcher *matcher, uint32_t stack);
void suppression_matcher_free(struct suppression_matcher *matcher);
