/* `heaptap export`: selects an exporter and writes its output. */
#include "tool/cli/commands/export.h"

#include "tool/analysis/findings.h"
#include "tool/cli/framework/loaded_profile.h"
#include "tool/export/exporter.h"
#include "tool/report/report.h"
#include "tool/support/output_file.h"
#include "tool/support/terminal.h"

#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMATS "folded svg html pprof htap memtrace heapsnapshot msgpack csv chrome"

/* Returns the length of the longest suffix of `exporter` that `path` ends with, or 0. */
static size_t get_suffix_match_length(const struct exporter *exporter, const char *path) {
    size_t longest = 0, path_length = strlen(path);
    for (const char *suffix = exporter->suffixes; *suffix; suffix += strspn(suffix, " ")) {
        size_t length = strcspn(suffix, " ");
        if (length > longest && length <= path_length &&
            strncasecmp(path + path_length - length, suffix, length) == 0)
            longest = length;
        suffix += length;
    }
    return longest;
}

static const struct exporter *choose_exporter(const char *format, const char *path,
                                              struct error *error) {
    const struct exporter *chosen = nullptr;
    size_t best_score = 0;
    FOR_REGISTERED (exporter, cursor) {
        size_t score = format ? strcasecmp(format, (*cursor)->name) == 0
                              : get_suffix_match_length(*cursor, path ? path : "");
        if (score > best_score) {
            best_score = score;
            chosen = *cursor;
        }
    }
    if (!chosen && format)
        error_set(error, "--format: '%.200s' is none of: " FORMATS, format);
    else if (!chosen && path)
        error_set(error, "cannot infer a format from '%.300s'; add --format, one of: " FORMATS,
                  path);
    else if (!chosen)
        error_set(error, "pass -o FILE with a suffix such as .svg, or --format, one of: " FORMATS);
    return chosen;
}

/* Rejects options of other exporters, which would otherwise be silently ignored. */
static bool check_exporter_options(const struct exporter *exporter,
                                   const struct invocation *invocation, struct error *error) {
    FOR_REGISTERED (exporter, cursor) {
        const char *option = (*cursor)->option;
        if (option && *cursor != exporter && invocation_get_value(invocation, option))
            return error_set(error, "--%s has no effect on %s output; it applies only to %s",
                             option, exporter->name, (*cursor)->name);
    }
    return true;
}

/* Opens the first column of differential folded stacks. Returns NULL if `path` is anything else. */
static struct inputs *open_baseline_column(struct invocation *invocation, char *path,
                                           const struct export_job *job) {
    struct stat status;
    if ((inputs_get_capabilities(job->inputs) & CAPABILITY_COUNTS) || stat(path, &status) != 0 ||
        !S_ISREG(status.st_mode))
        return nullptr;
    struct input_options options = invocation_get_input_options(invocation);
    options.use_baseline_column = true;
    options.warn = nullptr;
    struct error ignored;
    struct inputs *base = inputs_open(&path, 1, &options, &ignored);
    if (base && !export_get_profile(job, base, &ignored)) {
        inputs_close(base);
        return nullptr;
    }
    return base;
}

static void print_warnings(const struct export_job *job, const struct exporter *exporter) {
    struct error ignored;
    const struct profile *profile = job->profiles->input_profile;
    /* An unfiltered trace keeps its gaps, so it needs no replay to warn of them. */
    if (query_has_filters(job->query) || job->query->hide.count > 0 ||
        strcmp(exporter->name, "htap") != 0 ||
        findings_find_untraced_allocator(inputs_get_model(job->inputs)))
        profile = export_get_profile(job, job->inputs, &ignored);
    if (!profile)
        return;
    report_print_findings(export_list_warnings(job));
    if (exporter->differential && !job->base && !findings_is_empty(profile) &&
        stats_get_value(&profile->total, job->query->metric) == 0)
        print_notice("there are no %s; try --metric peak-bytes or --metric allocated-bytes",
                     weight_get_metric_title(job->query->metric));
}

static bool write_job(const struct export_job *job, const struct exporter *exporter,
                      const char *path, struct error *error) {
    if (path && strcmp(path, "-") != 0 &&
        (inputs_contain_file(job->inputs, path) ||
         (job->base && inputs_contain_file(job->base, path))))
        return error_set(error, "%s is also an input; write to another file", path);
    struct output_file output;
    if (!output_file_open(&output, path, error))
        return false;
    output_file_enlarge_buffer(output.stream);
    bool written =
        exporter->binary && isatty(fileno(output.stream))
            ? error_set(error, "%s is a binary format; use -o FILE or a pipe", exporter->name)
            : exporter->write(job, output.stream, error);
    terminal_show_progress("", 1);
    if (!output_file_close(&output, written, error))
        return false;
    print_warnings(job, exporter);
    if (output.atomic.stream && exporter->next_step)
        print_notice("wrote %s. %s", path, exporter->next_step);
    return true;
}

static char *join_title(char *const *paths, size_t count, const char *base) {
    byte_array title = {};
    if (base) {
        byte_array_append(&title, base, strlen(base));
        byte_array_append(&title, " to ", strlen(" to "));
    }
    for (size_t i = 0; i < count; i++) {
        byte_array_append(&title, paths[i], strlen(paths[i]));
        array_push(&title, i + 1 < count ? ' ' : '\0');
    }
    return (char *)title.items;
}

bool export_files(struct invocation *invocation, char *const *paths, size_t count, char *base,
                  struct error *error) {
    const char *path = invocation_get_value(invocation, "output");
    const struct exporter *exporter =
        choose_exporter(invocation_get_value(invocation, "format"), path, error);
    if (!exporter || !check_exporter_options(exporter, invocation, error))
        return false;
    if (base && !exporter->differential)
        return error_set(error, "%s cannot show a difference; folded, svg and html can",
                         exporter->name);

    query_select_default_metric(&invocation->query);
    struct input_options options = invocation_get_input_options(invocation);
    struct export_profiles profiles = {};
    bool base_is_column = base && base == paths[0];
    const char *base_path = base_is_column ? nullptr : base;
    char *title = join_title(paths, count, base_path);
    struct export_job job = {.inputs = inputs_open(paths, count, &options, error),
                             .query = &invocation->query,
                             .title = title,
                             .paths = paths,
                             .path_count = count,
                             .base_path = base_path,
                             .by = invocation_get_value(invocation, "by"),
                             .stacks = invocation_get_value(invocation, "stacks") != nullptr,
                             .profiles = &profiles};
    options.use_baseline_column = base_is_column;
    if (job.inputs && base)
        job.base = inputs_open(&base, 1, &options, error);
    else if (job.inputs && exporter->differential && count == 1)
        job.base = open_baseline_column(invocation, paths[0], &job);
    if (base && job.base) {
        inputs_set_peer(job.inputs, job.base);
        inputs_set_peer(job.base, job.inputs);
    }
    bool succeeded = job.inputs && (job.base || !base) && write_job(&job, exporter, path, error);
    loaded_profile_close(&(struct loaded_profile){job.inputs, profiles.input_profile});
    loaded_profile_close(&(struct loaded_profile){job.base, profiles.base_profile});
    memory_free(title);
    return succeeded;
}

static bool run_export(struct invocation *invocation, struct error *error) {
    return export_files(invocation, invocation->operands, invocation->operand_count,
                        (char *)invocation_get_value(invocation, "base"), error);
}

static const struct command export = {
    .name = "export",
    .order = 100,
    .operands = "INPUT...",
    .summary = "Write a flame graph, an HTML page, or another tool's format",
    .description = "Writes the blocks that match the filters to a file, whose suffix implies the "
                   "format, or to stdout. An existing file is replaced atomically.\n"
                   "Formats with a single weight use --metric. The default is live bytes, unless a "
                   "filter selects blocks by when they were live.",
    .examples = {"heaptap export --metric peak-bytes -o peak.svg heaptap.server.4242.htap",
                 "heaptap export --format folded heaptap.server.4242.htap",
                 "heaptap export --by line -o lines.csv heaptap.server.4242.htap"},
    .options = {{"output", 'o', "FILE", "Output file (default: stdout)"},
                {"format", 'f', "FORMAT", "Output format", FORMATS},
                {"by", 0, "KEY", "Group CSV rows by", GROUPING_CHOICES},
                {"base", 0, "OLD", "Show the change since OLD, in folded, svg or html"},
                {"stacks", 0, nullptr, "Include allocation stacks in a heapsnapshot"}},
    .groups = OPTIONS_QUERY | OPTIONS_SYMBOLS,
    .run = run_export,
};
REGISTER(command, export);
