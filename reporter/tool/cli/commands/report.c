/* `heaptap report`: selects the output form. */
#include "tool/report/report.h"

#include "tool/analysis/findings.h"
#include "tool/cli/framework/loaded_profile.h"
#include "tool/support/terminal.h"

static bool print_json(const struct report *report, const char *callers, const char *callees,
                       struct error *error) {
    report_print_warnings(report->profile, report->query, nullptr);
    json_t *json = json_object();
    if ((callers && json_object_set_new(json, "callers",
                                        report_build_calls_json(report, callers, true, error))) ||
        (callees && json_object_set_new(json, "callees",
                                        report_build_calls_json(report, callees, false, error)))) {
        json_decref(json);
        return false;
    }
    report_print_json(report, json);
    return true;
}

static bool print_report(const struct report *report, const struct invocation *invocation,
                         struct error *error) {
    const char *callers = invocation_get_value(invocation, "callers");
    const char *callees = invocation_get_value(invocation, "callees");
    if (invocation_get_value(invocation, "json"))
        return print_json(report, callers, callees, error);
    report_print_header(report);
    if (callers || callees)
        return (!callers || report_print_calls(report, callers, true, error)) &&
               (!callees || report_print_calls(report, callees, false, error));
    if (invocation_get_value(invocation, "by") || report->query->has_explicit_metric) {
        report_print_table(report);
        return true;
    }
    report_print_overview(report);
    if (terminal_is_interactive(report->out) && invocation->operand_count == 1 &&
        !findings_is_empty(report->profile)) {
        fflush(report->out);
        print_next_command("Explore it", "heaptap view", invocation->operands[0]);
    }
    return true;
}

static bool run_report(struct invocation *invocation, struct error *error) {
    struct report report = {stdout, .query = &invocation->query};
    struct sites_options options = {report.query};
    struct loaded_profile loaded = {};
    struct sites *sites = nullptr;
    query_select_default_metric(&invocation->query);
    if (invocation_parse_row_limit(invocation, &report.row_limit, error) &&
        loaded_profile_open(&loaded, invocation, invocation->operands, invocation->operand_count,
                            false, error) &&
        profile_supports_metric(loaded.profile, report.query->metric, error) &&
        invocation_parse_grouping(invocation, loaded.profile, &options.grouping, error))
        sites = sites_new(loaded.profile, &options, error);
    report.inputs = loaded.inputs;
    report.profile = loaded.profile;
    report.sites = sites;
    bool succeeded = sites && print_report(&report, invocation, error);
    sites_free(sites);
    loaded_profile_close(&loaded);
    return succeeded;
}

static const struct command report = {
    .name = "report",
    .order = 40,
    .operands = "INPUT...",
    .summary = "Show the sites behind the peak, the live heap and the allocations",
    .description = "Attributes each block to your own code, skipping allocator wrappers and the "
                   "standard library. Shows the top sites by peak, live and allocated bytes, "
                   "short-lived blocks and steady growth, and a breakdown of RSS.\n"
                   "With --by or --metric it prints one table instead. Sampled values include "
                   "their 95% confidence interval.",
    .examples = {"heaptap report heaptap.server.4242.htap",
                 "heaptap report --by line --metric peak-bytes heaptap.server.4242.htap",
                 "heaptap report --callers log_event heaptap.server.4242.htap",
                 "heaptap report --json --lifetime ..1ms heaptap.server.4242.htap"},
    .options = {{"by", 0, "KEY", "Print one table, grouped by", GROUPING_CHOICES},
                {"top", 'n', "N", "Rows per list, or all"},
                {"callers", 0, "NAME", "Show the callers of a function, by --metric"},
                {"callees", 0, "NAME", "Show the callees of a function, by --metric"},
                {"json", 0, nullptr, "Print all values and sites as JSON"}},
    .groups = OPTIONS_QUERY | OPTIONS_SYMBOLS,
    .run = run_report,
};
REGISTER(command, report);
