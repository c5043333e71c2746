#include "tool/cli/framework/loaded_profile.h"

#include "tool/report/report.h"
#include "tool/support/terminal.h"

#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Extends malloc's heap with a free range that uses huge pages. Otherwise page faults take a fifth
 * of a report's time. The range takes no memory until it is used. */
static void reserve_huge_pages(void) {
    enum { BLOCK_BYTES = 24 << 20, BLOCK_COUNT = 3 };
    mallopt(M_MMAP_THRESHOLD, BLOCK_BYTES + BLOCK_BYTES / 4);
    mallopt(M_TRIM_THRESHOLD, (BLOCK_COUNT + 1) * BLOCK_BYTES);
    char *blocks[BLOCK_COUNT];
    for (size_t i = 0; i < BLOCK_COUNT; i++)
        if ((blocks[i] = malloc(BLOCK_BYTES)))
            madvise(blocks[i] - (uintptr_t)blocks[i] % (size_t)getpagesize(), BLOCK_BYTES,
                    MADV_HUGEPAGE);
    for (size_t i = 0; i < BLOCK_COUNT; i++)
        free(blocks[i]);
}

static bool open_inputs(struct loaded_profile *loaded, struct invocation *invocation,
                        char *const *paths, size_t count, bool use_baseline_column,
                        struct error *error) {
    struct input_options options = invocation_get_input_options(invocation);
    options.use_baseline_column = use_baseline_column;
    const char *grouping = invocation_get_value(invocation, "by");
    options.omits_histograms = !grouping || strcmp(grouping, grouping_names[BY_SIZE]) != 0;
    *loaded = (struct loaded_profile){inputs_open(paths, count, &options, error)};
    terminal_show_progress("", 1);
    return loaded->inputs != nullptr;
}

static bool build_profile(struct loaded_profile *loaded, const struct query *query,
                          struct error *error) {
    loaded->profile = inputs_build_profile(loaded->inputs, query, error);
    terminal_show_progress("", 1);
    return loaded->profile != nullptr;
}

bool loaded_profile_open(struct loaded_profile *loaded, struct invocation *invocation,
                         char *const *paths, size_t count, bool use_baseline_column,
                         struct error *error) {
    reserve_huge_pages();
    return open_inputs(loaded, invocation, paths, count, use_baseline_column, error) &&
           build_profile(loaded, &invocation->query, error);
}

bool loaded_profile_open_pair(struct loaded_profile *before, struct loaded_profile *after,
                              struct invocation *invocation, char *base_path, char *const *paths,
                              size_t count, struct error *error) {
    if (!base_path)
        return loaded_profile_open(after, invocation, paths, count, false, error);
    reserve_huge_pages();
    if (!open_inputs(before, invocation, &base_path, 1, base_path == paths[0], error) ||
        !open_inputs(after, invocation, paths, count, false, error))
        return false;
    inputs_set_peer(before->inputs, after->inputs);
    inputs_set_peer(after->inputs, before->inputs);
    return build_profile(after, &invocation->query, error) &&
           build_profile(before, &invocation->query, error);
}

void loaded_profile_close(struct loaded_profile *loaded) {
    profile_free(loaded->profile);
    inputs_close(loaded->inputs);
    *loaded = (struct loaded_profile){};
}

bool invocation_parse_grouping(const struct invocation *invocation, const struct profile *profile,
                               enum grouping *grouping, struct error *error) {
    const char *text = invocation_get_value(invocation, "by");
    if (!text && invocation->query.metric == METRIC_SPAN_TIME)
        text = grouping_names[BY_SPAN];
    return grouping_parse(text, profile, grouping, error);
}

bool invocation_parse_row_limit(const struct invocation *invocation, size_t *row_limit,
                                struct error *error) {
    const char *text = invocation_get_value(invocation, "top");
    uint64_t count = text ? SIZE_MAX : 0;
    if (text && strcmp(text, "all") != 0 && (!parse_count(text, &count, error) || !count))
        return error_set(
            error, "--top: invalid row count '%.200s'; expected a positive number, or all", text);
    *row_limit = count;
    return true;
}

void invocation_print_summary(struct invocation *invocation, char *const *paths, size_t count) {
    struct loaded_profile loaded;
    struct error error;
    if (loaded_profile_open(&loaded, invocation, paths, count, false, &error))
        report_print_summary(stderr, loaded.profile, &invocation->query);
    else
        print_notice("%s", error.text);
    loaded_profile_close(&loaded);
}
