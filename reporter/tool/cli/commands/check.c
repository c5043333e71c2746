/* `heaptap check`: enforces memory limits in CI. */
#include "tool/report/check.h"
#include "tool/analysis/growth/replacement.h"
#include "tool/analysis/resident/breakdown.h"
#include "tool/cli/framework/graph_command.h"
#include "tool/cli/framework/loaded_profile.h"
#include "tool/report/diff.h"
#include "tool/support/terminal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Growth fails only if it exceeds the limit by this many standard deviations. The false positive
 * rate is 0.5% for a program exactly at the limit, and far lower for an unchanged one. */
static const double growth_z_score = 2.576;

enum limit_kind {
    LIMIT_PEAK,
    LIMIT_LIVE,
    LIMIT_ALLOCATIONS,
    LIMIT_LEAKED,
    LIMIT_RESIDENT,
    LIMIT_COUNT
};
static const struct {
    const char *option;
    enum metric metric; /* for the last two, only its unit applies */
} limits[LIMIT_COUNT] = {
    [LIMIT_PEAK] = {"max-peak", METRIC_PEAK_BYTES},
    [LIMIT_LIVE] = {"max-live", METRIC_LIVE_BYTES},
    [LIMIT_ALLOCATIONS] = {"max-allocations", METRIC_ALLOCATED_COUNT},
    [LIMIT_LEAKED] = {"max-leaked", METRIC_LIVE_BYTES},
    [LIMIT_RESIDENT] = {"max-rss", METRIC_PEAK_BYTES},
};

struct check_state {
    const struct query *query;
    struct loaded_profile current, base;
    enum grouping grouping;
    bool has_limit[LIMIT_COUNT];
    uint64_t limit_values[LIMIT_COUNT];
    double growth; /* 0.1 for 10% */
    suppression_list suppressions;
    struct check_report report;
    const struct coverage_gap *decisive_gap; /* the first that could change a result */
};

static bool parse_growth(const char *text, double *growth, struct error *error) {
    const char *number = text + strspn(text, " +");
    char *end;
    *growth = strtod(number, &end) / 100;
    bool is_decimal = end > number && (size_t)(end - number) == strspn(number, "0123456789.");
    end += strspn(end, " ");
    bool percent = *end == '%';
    if (!is_decimal || (!percent && *growth != 0) || end[percent + strspn(end + percent, " \r\n")])
        return error_set(
            error, "--max-growth: invalid percentage '%.200s'; expected a value like 10%%", text);
    return true;
}

static bool parse_limits(struct check_state *check, const struct invocation *invocation,
                         struct error *error) {
    const char *growth = invocation_get_value(invocation, "max-growth");
    bool has_any_limit = growth != nullptr;
    for (size_t i = 0; i < LIMIT_COUNT; i++) {
        const char *text = invocation_get_value(invocation, limits[i].option);
        has_any_limit |= check->has_limit[i] = text != nullptr;
        if (text && !(metric_counts_blocks(limits[i].metric) ? parse_count : parse_size)(
                        text, &check->limit_values[i], error))
            return error_wrap(error, "--%s", limits[i].option);
    }
    if (!growth != !invocation_get_value(invocation, "base"))
        return error_set(
            error, "--base and --max-growth require each other: --base OLD --max-growth 10%%");
    if (!has_any_limit)
        return error_set(error, "a limit is required: --max-peak SIZE, --max-live SIZE, "
                                "--max-allocations N, --max-leaked SIZE, --max-rss SIZE, or --base "
                                "OLD --max-growth 10%%");
    if (invocation_get_value(invocation, "suppressions") && !check->has_limit[LIMIT_LEAKED])
        return error_set(error, "--suppressions applies only to --max-leaked; add --max-leaked 0");
    if (invocation_get_value(invocation, "json") && invocation_get_value(invocation, "markdown"))
        return error_set(error, "--json and --markdown cannot be combined");
    return !growth || parse_growth(growth, &check->growth, error);
}

/* `gap` is one that could change the status, or NULL. The result is valid until the next call. */
static struct check_result *add_result(struct check_state *check, struct check_result result,
                                       const struct coverage_gap *gap) {
    struct check_report *report = &check->report;
    if (gap) {
        result.status = CHECK_INCONCLUSIVE;
        check->decisive_gap = check->decisive_gap ? check->decisive_gap : gap;
    }
    report->status = result.status > report->status ? result.status : report->status;
    array_push(&report->results, result);
    return &report->results.items[report->results.count - 1];
}

/* Compares `value`, whose sampling error is `margin`, with the limit of `kind`. */
static struct check_result *add_limit_result(struct check_state *check, enum limit_kind kind,
                                             enum quantity quantity, struct weight value,
                                             double margin) {
    enum metric metric = limits[kind].metric;
    double limit = (double)check->limit_values[kind];
    struct check_result result = {limits[kind].option,  weight_get_metric_title(metric),
                                  metric_names[metric], metric,
                                  .value = value,       .limit = limit};
    if (fabs(value.value - limit) < margin) {
        result.status = CHECK_UNSURE;
        result.note = "within sampling error of the limit, so record with a lower --rate";
    }
    if (round(value.value) > limit)
        result.status = CHECK_FAILED;
    snprintf(result.value_text, sizeof result.value_text, "%s",
             weight_format_estimate(value, metric).text);
    snprintf(result.limit_text, sizeof result.limit_text,
             result.status == CHECK_FAILED ? "%s, over by %s" : "%s",
             weight_format_value(limit, metric).text,
             weight_format_value(value.value - limit, metric).text);
    struct gate_limit gate = {quantity, metric_counts_blocks(metric), value.value, limit};
    const struct coverage *coverage = &check->report.coverage;
    return add_result(
        check, result,
        result.status == CHECK_FAILED
            ? coverage_find_excess_gap(coverage, quantity, gate.counts_blocks, value.value - limit)
            : coverage_find_decisive_gap(coverage, gate));
}

static bool check_metric(struct check_state *check, enum limit_kind kind, struct error *error) {
    const struct profile *profile = check->current.profile;
    enum metric metric = limits[kind].metric;
    if (!profile_supports_metric(profile, metric, error))
        return false;
    struct weight weight = weight_from_stats(&profile->total, metric);
    double margin = weight.value == 0 ? findings_get_unsampled_limit(findings_get_max_rate(profile))
                                      : weight_get_margin(weight);
    struct check_result *result =
        add_limit_result(check, kind, coverage_get_quantity(metric), weight, margin);
    if (weight.value == 0)
        snprintf(result->value_text, sizeof result->value_text, "%s",
                 result->status == CHECK_INCONCLUSIVE ? "unknown"
                                                      : findings_describe_no_samples(profile).text);
    if (result->status != CHECK_FAILED)
        return true;
    result->sites =
        sites_new(profile, &(struct sites_options){check->query, check->grouping}, error);
    if (!result->sites)
        return false;
    result->ranking = sites_rank(result->sites, (int)metric);
    result->cause_count =
        result->ranking.count < CHECK_MAX_SITES ? result->ranking.count : CHECK_MAX_SITES;
    return true;
}

/* Adds the gaps that only the leak check has to the report's coverage and warnings. */
static void add_leak_gaps(struct check_report *report) {
    const struct leaks *leaks = &report->leaks;
    struct coverage added = {report->coverage.model};
    for (size_t i = leaks->first_graph_gap; i < leaks->coverage.gaps.count; i++) {
        array_push(&added.gaps, leaks->coverage.gaps.items[i]);
        array_push(&report->coverage.gaps, leaks->coverage.gaps.items[i]);
    }
    coverage_warning_list warnings = coverage_format_warnings(&added);
    for (size_t i = 0; i < warnings.count; i++)
        findings_add(&report->warnings, FINDING_WARNING, "%s", warnings.items[i].text);
    array_free(&warnings);
    coverage_free(&added);
}

static bool find_leaks(struct check_state *check, struct error *error) {
    struct check_report *report = &check->report;
    struct leak_options options = {CHECK_MAX_SITES, &check->suppressions, check->current.profile};
    report->heap = heap_load(check->current.inputs, check->query, error);
    if (!report->heap || !leaks_find(&report->leaks, report->heap, options, error))
        return error_wrap(error, "--max-leaked");
    add_leak_gaps(report);
    return true;
}

static void check_leaked(struct check_state *check) {
    const struct leak_list *lost = &check->report.leaks.lost;
    struct check_result *result = add_limit_result(check, LIMIT_LEAKED, QUANTITY_LEAKED,
                                                   (struct weight){(double)lost->total.bytes}, 0);
    result->title = "leaked bytes";
    result->metric_name = "leaked-bytes";
    result->cause_count = result->status == CHECK_FAILED ? lost->entries.count : 0;
}

static bool check_resident(struct check_state *check, struct error *error) {
    const struct profile *profile = check->current.profile;
    double resident = resident_find_peak(profile);
    bool is_exact =
        profile->usage_at_max_resident.high_water && profile->model->processes.count == 2;
    if (resident <= 0)
        return error_set(error, "--max-rss: the input has no RSS samples; record it with heaptap, "
                                "and with /proc mounted");
    struct check_result *result =
        add_limit_result(check, LIMIT_RESIDENT, QUANTITY_RESIDENT, (struct weight){resident}, 0);
    result->title = "peak RSS";
    result->metric_name = "peak-rss";
    if (result->status == CHECK_OK && !is_exact &&
        weight_from_stats(&profile->total, METRIC_PEAK_BYTES).value > result->limit) {
        result->status = CHECK_UNSURE;
        result->note =
            "the heap's peak exceeds the limit, but was untouched or between two samples";
        if (check->report.status == CHECK_OK)
            check->report.status = CHECK_UNSURE;
    }
    return true;
}

/* Returns a gap that could reverse the result, which is a failure if `headroom` is negative. */
static const struct coverage_gap *find_growth_gap(const struct check_state *check,
                                                  enum metric metric, double headroom) {
    const struct coverage *base = &check->report.base_coverage, *current = &check->report.coverage;
    if (headroom >= 0)
        return coverage_find_decisive_growth_gap(base, current, metric, check->growth, headroom);
    const struct coverage_gap *gap = coverage_find_baseline_attach_gap(
        base, metric, check->growth,
        -headroom - replacement_compute_max_gain(check->base.profile, check->current.profile));
    return gap ? gap
               : coverage_find_excess_gap(current, coverage_get_quantity(metric),
                                          metric_counts_blocks(metric), -headroom);
}

static bool check_growth(struct check_state *check, enum metric metric, struct error *error) {
    const struct profile *before = check->base.profile, *after = check->current.profile;
    if (!profile_supports_metric(before, metric, error) ||
        !profile_supports_metric(after, metric, error))
        return false;
    struct change total = diff_compare_totals(before, after, metric);
    double excess = round(total.delta.value - check->growth * total.before.value);
    double variance =
        total.delta.variance + check->growth * (2 + check->growth) * total.before.variance;
    double headroom = growth_z_score * sqrt(variance) - excess;
    struct check_result *result =
        add_result(check,
                   (struct check_result){
                       "max-growth", weight_get_metric_title(metric), metric_names[metric], metric,
                       headroom < 0 ? CHECK_FAILED
                       : excess > 0 ? CHECK_UNSURE
                                    : CHECK_OK,
                       total.after, 100 * check->growth, .is_growth = true, .growth = total},
                   find_growth_gap(check, metric, headroom));
    snprintf(result->value_text, sizeof result->value_text, "%s",
             diff_format_total(&total, metric).text);
    snprintf(result->limit_text, sizeof result->limit_text, "+%g%%", result->limit);
    if (result->status != CHECK_FAILED) {
        if (excess > 0 && headroom >= 0)
            result->note = "exceeded by less than sampling error, so record with a lower --rate";
        return true;
    }
    struct query query = *check->query;
    query.metric = metric;
    const struct diff *diff = result->diff =
        diff_new(before, after, &query, check->grouping, error);
    while (diff && result->cause_count < CHECK_MAX_SITES &&
           result->cause_count < diff->changes.count &&
           diff->changes.items[result->cause_count].delta.value > 0)
        result->cause_count++;
    return diff != nullptr;
}

static bool run_checks(struct check_state *check, struct error *error) {
    check->report.coverage = coverage_compute(check->current.profile, check->query);
    if (check->base.profile)
        check->report.base_coverage = coverage_compute_baseline(check->base.profile, check->query);
    /* This comes first, since adding gaps moves `decisive_gap`. */
    if (check->has_limit[LIMIT_LEAKED] && !find_leaks(check, error))
        return false;
    for (enum limit_kind kind = LIMIT_PEAK; kind <= LIMIT_ALLOCATIONS; kind++)
        if (check->has_limit[kind] && !check_metric(check, kind, error))
            return false;
    if (check->has_limit[LIMIT_LEAKED])
        check_leaked(check);
    if (check->has_limit[LIMIT_RESIDENT] && !check_resident(check, error))
        return false;
    if (!check->base.profile)
        return true;
    unsigned capabilities =
        check->base.profile->capabilities & check->current.profile->capabilities;
    bool also_check_peak = !check->query->has_explicit_metric &&
                           check->query->metric != METRIC_PEAK_BYTES &&
                           (capabilities & CAPABILITY_PEAK) && (capabilities & CAPABILITY_TIMES);
    return check_growth(check, check->query->metric, error) &&
           (!also_check_peak || check_growth(check, METRIC_PEAK_BYTES, error));
}

/* Fails if the result is inconclusive. */
static bool print_report(const struct check_state *check, const struct invocation *invocation,
                         struct error *error) {
    if (invocation_get_value(invocation, "json"))
        check_print_json(&check->report);
    else if (invocation_get_value(invocation, "markdown"))
        check_print_markdown(&check->report);
    else
        check_print_text(&check->report);
    return check->report.status != CHECK_INCONCLUSIVE ||
           error_set(
               error,
               "what was not recorded could change the result, so the check is inconclusive: %s",
               check->decisive_gap->message);
}

static bool selects_by_name(const struct query *query) {
    return query->require.count || query->spans.count || query->threads.count ||
           query->processes.count;
}

static bool has_recorded_name_filter(const struct model *model) {
    struct query query;
    struct error ignored;
    query_init(&query);
    uint32_t filter = model->processes.items[model->processes.count > 1].filter;
    bool by_name = query_parse_string(&query, model_get_string(model, filter), &ignored) &&
                   selects_by_name(&query);
    query_free(&query);
    return by_name;
}

/* Returns whether the name filters alone match no block. An empty result from any other filter,
 * such as --size 1M.. or --reach lost, is a legitimate pass. */
static bool names_match_nothing(const struct loaded_profile *loaded,
                                const struct invocation *invocation) {
    static const char *const name_options[] = {"require", "span", "thread", "process", "source"};
    if (!findings_is_empty(loaded->profile) ||
        !(selects_by_name(&invocation->query) || has_recorded_name_filter(loaded->profile->model)))
        return false;
    struct query names;
    struct error ignored;
    query_init(&names);
    const char *value;
    for (size_t i = 0; i < COUNT_OF(name_options); i++)
        for (size_t k = 0; (value = invocation_get_value_at(invocation, name_options[i], k)); k++)
            query_set_option(&names, name_options[i], value, &ignored);
    struct profile *profile = inputs_build_profile(loaded->inputs, &names, &ignored);
    bool is_empty = !profile || findings_is_empty(profile);
    profile_free(profile);
    query_free(&names);
    return is_empty;
}

/* A mistyped or renamed function would always pass every limit. The name is accepted if the base
 * matches it, or if --max-allocations 0 declares that no match is expected. */
static bool check_names(const struct check_state *check, const struct invocation *invocation,
                        struct error *error) {
    if ((check->has_limit[LIMIT_ALLOCATIONS] && check->limit_values[LIMIT_ALLOCATIONS] == 0) ||
        !names_match_nothing(&check->current, invocation) ||
        (check->base.profile && !names_match_nothing(&check->base, invocation)))
        return true;
    return error_set(
        error,
        "no block matches the names in the filter, so any limit would pass; correct them%s, or use "
        "--max-allocations 0 if no match is expected",
        findings_get_max_rate(check->current.profile) > 1 ? ", record with a lower --rate" : "");
}

static bool run_check(struct invocation *invocation, struct error *error) {
    struct check_state check = {&invocation->query};
    char *base = (char *)invocation_get_value(invocation, "base");
    query_select_default_metric(&invocation->query);
    bool succeeded =
        parse_limits(&check, invocation, error) &&
        invocation_read_suppressions(invocation, &check.suppressions, error) &&
        loaded_profile_open_pair(&check.base, &check.current, invocation, base,
                                 invocation->operands, invocation->operand_count, error) &&
        invocation_parse_grouping(invocation, check.current.profile, &check.grouping, error) &&
        check_names(&check, invocation, error);
    if (succeeded) {
        finding_list *warnings = &check.report.warnings;
        /* Warnings about live values apply only to a limit on them. */
        struct query limit_query = *check.query;
        if (!check.has_limit[LIMIT_LIVE] && !limit_query.has_explicit_metric)
            limit_query.metric = METRIC_PEAK_BYTES;
        *warnings = base ? diff_list_warnings(check.base.profile, check.current.profile,
                                              check.query, base, invocation->operands[0])
                         : findings_list_warnings(check.current.profile, &limit_query);
        succeeded = run_checks(&check, error);
        for (size_t i = 0; i < warnings->count; i++)
            print_notice("%s", warnings->items[i].text);
        succeeded = succeeded && print_report(&check, invocation, error);
    }
    invocation->exit_status = check.report.status == CHECK_FAILED ? STATUS_CHECK_FAILED : STATUS_OK;
    check_report_free(&check.report);
    suppressions_free(&check.suppressions);
    loaded_profile_close(&check.current);
    loaded_profile_close(&check.base);
    return succeeded;
}

static const struct command check = {
    .name = "check",
    .order = 70,
    .operands = "INPUT...",
    .summary = "Fail if memory use exceeds a limit or has grown, for CI",
    .description =
        "Exits with 1, and lists the largest sites, if a limit is exceeded. "
        "--max-growth compares live and peak bytes, or the given --metric, and fails "
        "only on growth that exceeds sampling error.\n"
        "Exits with 2 if unrecorded memory could change the result, or if --require, --span, "
        "--thread or --process matches no block, since a mistyped name would always "
        "pass. Use --max-allocations 0 if no match is expected.",
    .examples = {"heaptap check --max-peak 200M --max-live 1M new.htap",
                 "heaptap check --base old.htap --max-growth 10% new.htap",
                 "heaptap check --max-leaked 0 --suppressions leaks.supp --markdown new.htap"},
    .options = {{"max-peak", 0, "SIZE", "Maximum live bytes at any time"},
                {"max-live", 0, "SIZE", "Maximum live bytes at the end"},
                {"max-allocations", 0, "N", "Maximum number of allocations"},
                {"max-leaked", 0, "SIZE",
                 "Maximum lost bytes; needs a trace recorded with --graph"},
                SUPPRESSIONS_OPTION,
                {"max-rss", 0, "SIZE", "Maximum RSS at any time, without heaptap's own memory"},
                {"base", 0, "OLD", "Baseline input for --max-growth"},
                {"max-growth", 0, "PERCENT", "Maximum growth relative to --base"},
                {"json", 0, nullptr, "Print JSON"},
                {"markdown", 0, nullptr, "Print Markdown, for a comment on a pull request"}},
    .groups = OPTIONS_QUERY | OPTIONS_SYMBOLS,
    .run = run_check,
};
REGISTER(command, check);
