/* Writes one row per site, as CSV that a spreadsheet will not run as formulas. */
#include "shared/core/printable.h"
#include "tool/analysis/sites.h"
#include "tool/export/exporter.h"

#include <string.h>

static void write_cell(FILE *out, const struct interned_string *text) {
    byte_array cell = {};
    printable_append(&cell, text->bytes, text->length);
    array_push(&cell, 0);
    const char *next = (const char *)cell.items, *first = next + strspn(next, " ");
    fputs(*first && strchr("=+-@", *first) ? "\"'" : "\"", out);
    for (; *next; next++) {
        if (*next == '"')
            fputc('"', out);
        fputc(*next, out);
    }
    fputc('"', out);
    array_free(&cell);
}

/* The cells of metrics that the input does not support stay empty. */
static void write_estimate(FILE *out, const struct profile *profile,
                           const struct allocation_stats *stats, enum metric bytes,
                           enum metric count) {
    const struct estimate *estimate = stats_get_estimate(stats, bytes);
    struct error ignored;
    if (profile_supports_metric(profile, bytes, &ignored))
        fprintf(out, ",%.0f,%.0f,", estimate->bytes, estimate_get_error_bytes(estimate));
    else
        fputs(",,,", out);
    if (profile_supports_metric(profile, count, &ignored))
        fprintf(out, "%.0f", estimate->count);
}

static void write_site(FILE *out, const struct sites *sites, const struct site *site,
                       enum metric metric) {
    const struct profile *profile = sites->profile;
    const struct interned_string *strings = profile->model->strings.items;
    write_cell(out, &strings[site->unique_name]);
    write_estimate(out, profile, &site->stats, METRIC_LIVE_BYTES, METRIC_LIVE_COUNT);
    write_estimate(out, profile, &site->stats, METRIC_PEAK_BYTES, METRIC_PEAK_COUNT);
    write_estimate(out, profile, &site->stats, METRIC_ALLOCATED_BYTES, METRIC_ALLOCATED_COUNT);
    if (sites->grouping == BY_SPAN)
        fprintf(out, ",%.0f,%.0f", (double)site->stats.span_count,
                (double)site->stats.span_self_ns);
    if (metric_needs_resident_scan(metric)) {
        struct weight weight = weight_from_stats(&site->stats, metric);
        fprintf(out, ",%.0f,%.0f", weight.value, weight_get_margin(weight));
    }
    fputc('\n', out);
}

static bool write_csv(const struct export_job *job, FILE *out, struct error *error) {
    const struct profile *profile = export_get_metric_profile(job, job->inputs, error);
    struct sites_options options = {job->query};
    if (!profile || !grouping_parse(job->by, profile, &options.grouping, error))
        return false;
    struct sites *sites = sites_new(profile, &options, error);
    if (!sites)
        return false;
    fprintf(out,
            "%s,live_bytes,live_error_bytes,live_count,peak_bytes,peak_error_bytes,peak_count,"
            "allocated_bytes,allocated_error_bytes,allocated_count%s%s\n",
            grouping_names[sites->grouping],
            sites->grouping == BY_SPAN ? ",span_count,span_self_ns" : "",
            job->query->metric == METRIC_RESIDENT_BYTES ? ",resident_bytes,resident_error_bytes"
            : job->query->metric == METRIC_PINNED_BYTES ? ",pinned_bytes,pinned_error_bytes"
                                                        : "");
    site_ranking ranking = sites_rank_all(sites, job->query->metric);
    for (size_t i = 0; i < ranking.count; i++)
        write_site(out, sites, ranking.items[i], job->query->metric);
    array_free(&ranking);
    sites_free(sites);
    return true;
}

static const struct exporter csv = {
    .name = "csv",
    .suffixes = ".csv",
    .option = "by",
    .write = write_csv,
};
REGISTER(exporter, csv);
