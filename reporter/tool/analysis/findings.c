/* Generates the findings of a profile: its main results, and warnings about their accuracy. */
#include "tool/analysis/findings.h"

#include "shared/pipeline/filter.h"
#include "tool/analysis/attribution/managed_heap.h"
#include "tool/analysis/growth/growth.h"
#include "tool/analysis/growth/replacement.h"
#include "tool/analysis/resident_advice.h"
#include "tool/analysis/untraced.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { NOTABLE_MAPPED_BYTES = 1 << 20, MAX_GROWTH_FINDINGS = 3 };

uint64_t findings_get_max_rate(const struct profile *profile) {
    const struct model *model = profile->model;
    uint64_t rate_bytes = 1;
    for (size_t i = 1; i < model->processes.count; i++)
        if (model->processes.items[i].rate_bytes > rate_bytes)
            rate_bytes = model->processes.items[i].rate_bytes;
    for (size_t i = 1; i < model->contexts.count; i++)
        if (model->contexts.items[i].rate_bytes > rate_bytes)
            rate_bytes = model->contexts.items[i].rate_bytes;
    return rate_bytes;
}

double findings_get_unsampled_limit(uint64_t rate_bytes) {
    /* The probability of no sample in three mean intervals is exp(-3), about 5%. */
    return rate_bytes > 1 ? 3 * (double)rate_bytes : 0;
}

struct finding_phrase findings_describe_no_samples(const struct profile *profile) {
    struct finding_phrase phrase = {"nothing"};
    uint64_t rate_bytes = findings_get_max_rate(profile);
    if (rate_bytes > 1)
        snprintf(phrase.text, sizeof phrase.text, "no samples, so probably under %s",
                 format_size(findings_get_unsampled_limit(rate_bytes)).text);
    return phrase;
}

const char *findings_describe_live_time(const struct profile *profile) {
    const struct model *model = profile->model;
    if (profile->snapshot_times_ns.high)
        return "at the nearest snapshot";
    if (profile->exited_count > 0)
        return "in the running processes";
    if (profile->running_count > 0)
        return "at the latest events";
    for (size_t i = 1; i < model->processes.count; i++)
        if (model->processes.items[i].termination_reason != TERMINATION_SNAPSHOT)
            /* Processes end at different times, so their sum can exceed the peak. */
            return model->processes.count > 2 ? "at each process's end, summed" : "at the end";
    return "at the snapshot";
}

struct finding_phrase findings_describe_termination(const struct process *process) {
    static const char *const descriptions[] = {
        [TERMINATION_NONE] = "has no end record (killed, still running, or truncated file)",
        [TERMINATION_EXEC] = "was replaced by another program (exec)",
        [TERMINATION_SNAPSHOT] = "was still running",
        [TERMINATION_SANDBOX] = "entered a sandbox, where tracing had to stop",
        [TERMINATION_NO_MEMORY] = "continued untraced: heaptap ran out of memory",
        [TERMINATION_IMPORTED] = "was recorded by another tool",
        [TERMINATION_DETACH] = "was still running when heaptap detached",
        [TERMINATION_UNKNOWN] = "was ended by a signal, or exited by a raw system call",
    };
    struct finding_phrase phrase = {"ended for an unknown reason"};
    uint32_t detail = process->termination_detail;
    const char *signal = sigabbrev_np((int)detail);
    if (untraced_get_cause(process))
        snprintf(phrase.text, sizeof phrase.text, "ran untraced");
    else if (process->is_running && process->termination_reason == TERMINATION_NONE)
        snprintf(phrase.text, sizeof phrase.text, "is still running");
    else if (process->termination_reason == TERMINATION_EXIT)
        snprintf(phrase.text, sizeof phrase.text, "exited with status %u", detail);
    else if (process->termination_reason == TERMINATION_SIGNAL && signal)
        snprintf(phrase.text, sizeof phrase.text, "was ended by SIG%s", signal);
    else if (process->termination_reason == TERMINATION_SIGNAL)
        snprintf(phrase.text, sizeof phrase.text, "was ended by signal %u", detail);
    else if (process->termination_reason == TERMINATION_SNAPSHOT && detail)
        snprintf(phrase.text, sizeof phrase.text, "was still running at snapshot %u", detail);
    else if (process->termination_reason < COUNT_OF(descriptions))
        snprintf(phrase.text, sizeof phrase.text, "%s", descriptions[process->termination_reason]);
    return phrase;
}

struct finding *findings_add(finding_list *list, enum finding_kind kind, const char *format, ...) {
    array_push(list, (struct finding){.kind = kind});
    struct finding *finding = &list->items[list->count - 1];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding->text, sizeof finding->text, format, arguments);
    va_end(arguments);
    return finding;
}

bool findings_has_attached_process(const struct model *model) {
    for (size_t i = 1; i < model->processes.count; i++)
        if (model->processes.items[i].pre_attach_bytes)
            return true;
    return false;
}

const struct process *findings_find_untraced_allocator(const struct model *model) {
    for (size_t i = 1; i < model->processes.count; i++)
        if (model->processes.items[i].flags & PROCESS_UNTRACED_ALLOCATORS)
            return &model->processes.items[i];
    return nullptr;
}

static void warn_of_misuse(finding_list *list, const struct profile *profile) {
    static const char *const descriptions[MISUSE_COUNT] = {
        [MISUSE_UNMATCHED_END] = "an unmatched end",
        [MISUSE_NULL] = "a NULL argument",
        [MISUSE_UNTRACKED_BLOCK] = "a free of an untracked block",
        [MISUSE_LONG_NAME] = "a name that was too long",
        [MISUSE_BAD_STATE] = "a call in an invalid state",
    };
    char text[400];
    int length = 0;
    for (size_t i = 0; i < MISUSE_COUNT; i++)
        if (profile->misuses[i])
            length += snprintf(text + length, sizeof text - (size_t)length, "%s%s (%s)",
                               length ? ", " : "", descriptions[i],
                               format_count((double)profile->misuses[i]).text);
    if (length > 0)
        findings_add(list, FINDING_WARNING, "API misuse: %s.", text);
}

static void warn_of_python_finalization(finding_list *list, const struct profile *profile,
                                        const struct query *query) {
    const struct model *model = profile->model;
    if ((query->metric != METRIC_LIVE_BYTES && query->metric != METRIC_LIVE_COUNT) ||
        query->live_at == TIME_POINT_PEAK || query->live_at == TIME_POINT_TIME ||
        profile->total.live.bytes >= profile->total.peak.bytes)
        return;
    for (uint32_t i = 1; i < model->processes.count; i++)
        if (model->processes.items[i].flags & PROCESS_PYTHON_FINALIZED &&
            filter_accepts_process(query, model, i)) {
            findings_add(list, FINDING_WARNING,
                         "Python freed its variables as it exited, so a script's leak is not live "
                         "at the end. Read the peak: --metric peak-bytes, or check --max-peak.");
            return;
        }
}

static bool has_blocks(const struct allocation_stats *total) {
    return total->allocated.samples || total->live.samples || total->peak.samples;
}

bool findings_is_empty(const struct profile *profile) {
    return !has_blocks(&profile->total) && !profile->total.span_count;
}

/* Filters on blocks leave the spans in a profile. */
static bool is_result_empty(const struct profile *profile, const struct query *query) {
    return query_has_filters(query) && query->metric != METRIC_SPAN_TIME
               ? !has_blocks(&profile->total)
               : findings_is_empty(profile);
}

static void explain_empty_profile(finding_list *list, const struct coverage *coverage,
                                  const struct profile *profile, const struct query *query) {
    const struct model *model = profile->model;
    uint64_t rate_bytes = findings_get_max_rate(profile);
    uint32_t filter = model->processes.count > 1 ? model->processes.items[1].filter : 0;
    if (query_has_filters(query) && !(profile->capabilities & CAPABILITY_ALLOCATED))
        findings_add(
            list, FINDING_EMPTY,
            "The filter matches no live block, and the file no longer has the freed ones.");
    else if (query_has_filters(query))
        findings_add(list, FINDING_EMPTY, "The filter matches nothing%s.",
                     rate_bytes > 1 ? " among the sampled blocks" : "");
    else if (filter)
        findings_add(list, FINDING_EMPTY, "The filter it was recorded with matches nothing: %.300s",
                     model_get_string(model, filter));
    else if (!profile->complete || profile->lost_events)
        findings_add(
            list, FINDING_EMPTY,
            "The recorded part contains no allocation, so the program's memory use is unknown.");
    else if (coverage_get_max_error(coverage, QUANTITY_ALLOCATED, false, false) > 0)
        findings_add(list, FINDING_EMPTY, "What it allocated is unknown.");
    else if (rate_bytes > 1)
        findings_add(
            list, FINDING_EMPTY,
            "No allocation was sampled: at one sample per %s, that means probably under %s in "
            "all, not zero. Record with --rate 1 to see every block.",
            format_size((double)rate_bytes).text,
            format_size(findings_get_unsampled_limit(rate_bytes)).text);
    else
        findings_add(list, FINDING_EMPTY, "Nothing was allocated%s.",
                     findings_has_attached_process(model) ? " after the attach" : "");
}

finding_list findings_list_warnings(const struct profile *profile, const struct query *query) {
    struct coverage coverage = coverage_compute(profile, query);
    finding_list list = findings_list_warnings_for(&coverage, profile, query);
    coverage_free(&coverage);
    return list;
}

finding_list findings_list_warnings_for(const struct coverage *coverage,
                                        const struct profile *profile, const struct query *query) {
    finding_list list = {};
    coverage_warning_list gaps = coverage_format_warnings(coverage);
    for (size_t i = 0; i < gaps.count; i++)
        findings_add(&list, FINDING_WARNING, "%s", gaps.items[i].text)->is_on_stderr =
            gaps.items[i].kind == GAP_SKIPPED_INPUT;
    array_free(&gaps);
    warn_of_misuse(&list, profile);
    warn_of_python_finalization(&list, profile, query);
    if (is_result_empty(profile, query))
        explain_empty_profile(&list, coverage, profile, query);
    else if (query->metric == METRIC_SPAN_TIME && profile->total.span_count == 0)
        findings_add(&list, FINDING_EMPTY,
                     "No span ended: spans come from heaptap_span_begin in the C API.");
    else if (findings_has_too_few_samples(&profile->total.allocated))
        findings_add(&list, FINDING_WARNING,
                     "Too few samples (%" PRId64
                     ") for reliable results. Record with a lower --rate; "
                     "--rate 1 is exact.",
                     profile->total.allocated.samples);
    return list;
}

static const struct site *find_top_site(const struct sites *sites, int measure) {
    site_ranking ranking = sites_rank(sites, measure);
    const struct site *site = ranking.count > 0 ? ranking.items[0] : nullptr;
    array_free(&ranking);
    return site;
}

static const char *get_label(const struct sites *sites, const struct site *site) {
    return model_get_string(sites->profile->model, site->label);
}

/* Adds "`prefix`: 7.8 MiB ±3%, 52% of it from log_event." */
static void add_total(finding_list *list, const struct sites *sites, enum finding_kind kind,
                      const char *prefix) {
    enum metric metric = kind == FINDING_PEAK ? METRIC_PEAK_BYTES : METRIC_LIVE_BYTES;
    const struct allocation_stats *total = &sites->profile->total;
    const struct site *site = find_top_site(sites, (int)metric);
    if (!site) {
        findings_add(list, kind, "%s: %s.", prefix,
                     findings_describe_no_samples(sites->profile).text);
        return;
    }
    struct weight weight = weight_from_stats(total, metric);
    findings_add(
        list, kind, "%s: %s%s, %s of it from %.200s.", prefix,
        weight_format_estimate(weight, metric).text,
        findings_has_too_few_samples(stats_get_estimate(total, metric)) ? " (too few samples)" : "",
        weight_format_percent(stats_get_value(&site->stats, metric), weight.value).text,
        get_label(sites, site))
        ->site = site;
}

/* Omits a site whose rate is negligible beside the fastest one's. */
static void add_growing_sites(finding_list *list, const struct sites *sites) {
    site_ranking ranking = sites_rank(sites, MEASURE_GROWTH);
    for (size_t i = 0; i < ranking.count && i < MAX_GROWTH_FINDINGS; i++) {
        const struct site *site = ranking.items[i];
        double rate = site->stats.growth_bytes_per_second;
        bool is_uncertain = replacement_may_explain_site(sites->profile, &site->stats);
        if (rate >= ranking.items[0]->stats.growth_bytes_per_second / 100)
            findings_add(
                list, FINDING_GROWTH, "%s: %.200s, to %s so far, at %s.%s",
                is_uncertain ? "Growing, or replacing blocks from before the attach"
                             : "Still growing",
                get_label(sites, site),
                weight_format_estimate(weight_from_bytes(&site->stats.live), METRIC_LIVE_BYTES)
                    .text,
                growth_format_rate(rate).text, is_uncertain ? " RSS has not grown as much." : "")
                ->site = site;
    }
    array_free(&ranking);
}

finding_list findings_list_all(const struct sites *sites, const struct query *query) {
    const struct profile *profile = sites->profile;
    finding_list list = findings_list_warnings(profile, query);
    if (is_result_empty(profile, query))
        return list;
    char prefix[80];
    if ((profile->capabilities & CAPABILITY_PEAK) && (profile->capabilities & CAPABILITY_TIMES)) {
        snprintf(prefix, sizeof prefix, "Peak, at %s", format_duration(profile->peak_ns).text);
        add_total(&list, sites, FINDING_PEAK, prefix);
    }
    double mapped_bytes = profile->mapped.peak.bytes;
    if (mapped_bytes > profile->total.peak.bytes && mapped_bytes >= NOTABLE_MAPPED_BYTES)
        findings_add(&list, FINDING_PEAK,
                     "Own mappings (mmap), outside the heap: %s at their peak.",
                     format_size(mapped_bytes).text);
    struct managed_heaps heaps = managed_heaps_find(profile);
    for (const struct managed_heap *heap = heaps.items; heap->runtime; heap++)
        findings_add(&list, FINDING_PEAK, "%s", heap->text);
    snprintf(prefix, sizeof prefix, "Live %s", findings_describe_live_time(profile));
    add_total(&list, sites, FINDING_LIVE,
              profile->capabilities & CAPABILITY_COUNTS ? prefix : "Total");
    const struct estimate *allocated = &profile->total.allocated;
    if (profile_supports_metric(profile, METRIC_ALLOCATED_COUNT, &(struct error){}))
        findings_add(&list, FINDING_ALLOCATED, "Allocated in all: %s in %s blocks.",
                     weight_format_estimate(weight_from_bytes(allocated), METRIC_LIVE_BYTES).text,
                     format_count(allocated->count).text);
    if (!(profile->capabilities & CAPABILITY_TIMES))
        return list;

    add_growing_sites(&list, sites);
    const struct site *site = find_top_site(sites, MEASURE_SHORT_LIVED);
    if (site && !findings_has_too_few_samples(&site->stats.short_lived))
        findings_add(
            &list, FINDING_CHURN, "Most short-lived blocks: %.200s, with %s freed within %s.",
            get_label(sites, site),
            weight_format_estimate(weight_from_count(&site->stats.short_lived), METRIC_LIVE_COUNT)
                .text,
            format_duration(SHORT_LIVED_NS).text)
            ->site = site;
    struct resident_advice advice = resident_advice_compute(profile, query, sites->attribution);
    for (size_t i = 0; i < advice.findings.count; i++)
        array_push(&list, advice.findings.items[i]);
    resident_advice_free(&advice);
    return list;
}
