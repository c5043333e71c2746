/* `heaptap diff`: what grew and shrank, as text or JSON; other formats go through `export`. */
#include "tool/report/diff.h"
#include "tool/cli/commands/export.h"
#include "tool/cli/framework/loaded_profile.h"
#include "tool/report/markdown.h"
#include "tool/report/resident.h"
#include "tool/support/terminal.h"

#include <string.h>

static bool check_input(const struct loaded_profile *loaded, struct invocation *invocation,
                        char *path, bool use_baseline_column, struct error *error) {
    if (use_baseline_column && (loaded->profile->capabilities & CAPABILITY_COUNTS))
        return error_set(
            error,
            "both OLD and NEW are required, unless the file holds differential folded stacks");
    return profile_supports_metric(loaded->profile, invocation->query.metric, error) ||
           error_wrap(error, "%s", path);
}

static bool print_diff(struct invocation *invocation, char *old_path, char *new_path,
                       struct error *error) {
    struct query *query = &invocation->query;
    struct loaded_profile before = {}, after = {};
    struct diff *diff = nullptr;
    enum grouping grouping;
    size_t row_limit;
    query_select_default_metric(query);
    if (invocation_parse_row_limit(invocation, &row_limit, error) &&
        loaded_profile_open_pair(&before, &after, invocation, old_path, &new_path, 1, error) &&
        check_input(&before, invocation, old_path, old_path == new_path, error) &&
        check_input(&after, invocation, new_path, false, error) &&
        invocation_parse_grouping(invocation, after.profile, &grouping, error))
        diff = diff_new(before.profile, after.profile, query, grouping, error);
    bool succeeded = diff != nullptr;
    if (succeeded) {
        finding_list warnings =
            diff_list_warnings(before.profile, after.profile, query, old_path, new_path);
        for (size_t i = 0; i < warnings.count; i++)
            print_notice("%s", warnings.items[i].text);
        bool as_markdown = invocation_get_value(invocation, "markdown");
        if (invocation_get_value(invocation, "json")) {
            diff_print_json(diff, query, row_limit);
        } else {
            diff_print_text(diff, query->metric, row_limit, as_markdown);
            resident_print_diff(diff, query, as_markdown);
        }
        if (as_markdown)
            markdown_print_warnings(stdout, &warnings);
        array_free(&warnings);
    }
    diff_free(diff);
    loaded_profile_close(&before);
    loaded_profile_close(&after);
    return succeeded;
}

static bool run_diff(struct invocation *invocation, struct error *error) {
    char *old_path = invocation->operands[0];
    char *new_path = invocation->operands[invocation->operand_count - 1];
    bool is_export =
        invocation_get_value(invocation, "format") || invocation_get_value(invocation, "output");
    bool succeeded = false;
    if (strcmp(old_path, "-") == 0 && strcmp(new_path, "-") == 0)
        error_set(error, "standard input cannot be both OLD and NEW; save it to a file first");
    else if (is_export && invocation_get_value(invocation, "json"))
        error_set(error, "--json writes to stdout, and cannot be combined with --format or -o");
    else if (invocation_get_value(invocation, "markdown") &&
             (is_export || invocation_get_value(invocation, "json")))
        error_set(
            error,
            "--markdown writes to stdout, and cannot be combined with --json, --format or -o");
    else if (is_export)
        succeeded = export_files(invocation, &new_path, 1, old_path, error);
    else
        succeeded = print_diff(invocation, old_path, new_path, error);
    return succeeded;
}

static const struct command diff = {
    .name = "diff",
    .order = 60,
    .operands = "OLD [NEW]",
    .summary = "Show what grew and shrank, and whether by more than sampling error",
    .description =
        "Compares two snapshots, runs or builds by --metric (default: live bytes). Sites are "
        "matched by name, so a rebuild in another directory or with shifted lines shows no change. "
        "A single file of differential folded stacks can replace OLD and NEW.",
    .examples = {"heaptap diff server.snapshot-1.htap server.snapshot-2.htap",
                 "heaptap diff --metric peak-bytes -o change.svg old.htap new.htap"},
    .options = {{"by", 0, "KEY", "Group by", GROUPING_CHOICES},
                {"top", 'n', "N", "Rows per list, or all"},
                {"json", 0, nullptr, "Print all changes as JSON"},
                {"markdown", 0, nullptr, "Print Markdown, for a comment on a pull request"},
                {"output", 'o', "FILE", "Write a differential flame graph, page or folded stacks"},
                {"format", 'f', "FORMAT", "Output format, if the file suffix does not imply it",
                 "folded svg html"}},
    .groups = OPTIONS_QUERY | OPTIONS_SYMBOLS,
    .run = run_diff,
};
REGISTER(command, diff);
