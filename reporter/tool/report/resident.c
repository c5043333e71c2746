#include "tool/report/resident.h"

#include "tool/analysis/resident/breakdown.h"
#include "tool/analysis/resident_advice.h"
#include "tool/report/table.h"
#include "tool/support/escape.h"
#include "tool/support/json_output.h"

#include <math.h>
#include <string.h>

enum {
    /* A smaller change of RSS from its highest, or a smaller spike, is not printed. */
    MIN_PRINTED_BYTES = 4 << 20,
    /* A smaller part of the slack is merged into the rest. */
    MIN_PART_DIVISOR = 200,
};

/* --- Text --- */

static void describe_slack(const struct profile *profile,
                           const struct resident_breakdown *breakdown, char *text,
                           size_t capacity) {
    bool is_scanned = resident_has_part(breakdown, PART_RECLAIMABLE);
    const char *regions = resident_has_part(breakdown, PART_STACKS) ? "" : "; stacks, static data";
    double slack_bytes = breakdown->parts[PART_OTHER_SLACK];
    double freed_bytes = profile->total.peak.bytes - breakdown->live;
    if (findings_find_untraced_allocator(profile->model))
        snprintf(text, capacity, "untraced memory%s", regions);
    else if (findings_has_attached_process(profile->model))
        snprintf(text, capacity, "%s%s", RESIDENT_ATTACHED_SLACK_NAME, regions);
    else if (is_scanned)
        snprintf(text, capacity, "other slack: headers, caches, other allocators%s", regions);
    else if (freed_bytes > slack_bytes / 2 && slack_bytes > breakdown->total / 4)
        snprintf(text, capacity, "the allocator's slack (the heap's peak is %.16s larger)%s",
                 format_size(freed_bytes).text, regions);
    else
        snprintf(text, capacity, "the allocator's slack (free space, headers)%s", regions);
}

static struct finding_phrase describe_part(const struct profile *profile,
                                           const struct resident_breakdown *breakdown,
                                           enum resident_part part) {
    struct finding_phrase phrase;
    const char *name = resident_get_part_name(part);
    double requested_bytes = part == PART_HEAP       ? breakdown->live
                             : part == PART_MAPPINGS ? breakdown->mapped
                                                     : 0;
    if (part == PART_OTHER_SLACK)
        describe_slack(profile, breakdown, phrase.text, sizeof phrase.text);
    else if (part == PART_FILES)
        snprintf(phrase.text, sizeof phrase.text, "files: code, libraries, mapped files%s",
                 resident_has_part(breakdown, PART_SHARED) ? "" : ", shared memory");
    else if (requested_bytes > breakdown->parts[part] * 1.05)
        snprintf(phrase.text, sizeof phrase.text, "%s: %sthe resident part of %s", name,
                 part == PART_HEAP && !breakdown->is_heap_counted ? "at most " : "",
                 format_size(requested_bytes).text);
    else
        snprintf(phrase.text, sizeof phrase.text, "%s", name);
    return phrase;
}

static void print_breakdown(const struct report *report, const char *moment,
                            const struct resident_breakdown *breakdown) {
    char time[64] = "", sum[96] = "";
    if (breakdown->time_ns)
        snprintf(time, sizeof time, " (%s)", format_duration(breakdown->time_ns).text);
    if (breakdown->proportional > 0)
        snprintf(sum, sizeof sum, ", summed over processes; PSS %s",
                 format_size(breakdown->proportional).text);
    else if (breakdown->is_sum)
        snprintf(sum, sizeof sum, ", with shared pages counted in each process");
    table_print_heading(report->out, "RSS", "%s %s%s%s", format_size(breakdown->total).text, moment,
                        time, sum);
    struct resident_breakdown merged = *breakdown;
    unsigned large_parts = 0;
    for (enum resident_part part = 0; part < PART_COUNT; part++)
        large_parts |= (unsigned)(breakdown->parts[part] >= breakdown->total / MIN_PART_DIVISOR)
                       << part;
    resident_restrict_parts(&merged, large_parts);
    struct text_table table = {2};
    for (enum resident_part part = 0; part < PART_COUNT; part++) {
        table_add(&table, format_size(merged.parts[part]));
        table_add(&table, weight_format_percent(merged.parts[part], merged.total));
    }
    for (enum resident_part part = 0; part < PART_COUNT; part++) {
        if (merged.parts[part] > 0) {
            table_print_row(report->out, &table, part);
            fprintf(report->out, "%s\n", describe_part(report->profile, breakdown, part).text);
        }
    }
    table_free(&table);
    if (breakdown->swapped > 0)
        fprintf(report->out, "  Another %s is in swap.\n", format_size(breakdown->swapped).text);
}

/* A scan names the allocator only if it tried to measure free memory. */
static bool has_failed_measurement(const struct profile *profile) {
    for (size_t process = 1; process < profile->residents.count; process++) {
        const struct resident_summary *summary = &profile->residents.items[process].summary;
        if (summary->allocator != ALLOCATOR_UNKNOWN && !(summary->flags & SCAN_HAS_RECLAIMABLE))
            return true;
    }
    return false;
}

static void print_advice(const struct report *report) {
    struct resident_advice advice =
        resident_advice_compute(report->profile, report->query, report->sites->attribution);
    struct text_table table = {1};
    for (size_t i = 0; i < advice.groups.count; i++)
        table_add(&table, format_size((double)advice.groups.items[i].blocks.pinned_bytes));
    if (advice.groups.count > 0)
        table_print_heading(report->out, "Pinned free memory", "by the blocks on its pages");
    for (size_t i = 0; i < advice.groups.count; i++)
        table_print_name(report->out, table_print_row(report->out, &table, i),
                         advice.groups.items[i].description);
    table_free(&table);
    if (advice.findings.count > 0)
        table_print_heading(report->out, "To lower RSS", "each on its own");
    for (size_t i = 0; i < advice.findings.count; i++)
        table_print_paragraph(report->out, advice.findings.items[i].text);
    resident_advice_free(&advice);
}

void resident_print_text(const struct report *report) {
    struct resident_breakdowns breakdowns;
    if (!resident_compute_breakdowns(report->profile, report->query, &breakdowns))
        return;
    const struct resident_breakdown *highest = &breakdowns.highest, *last = &breakdowns.last;
    double fall_bytes = highest->total - last->total;
    double change_bytes = fmax(fall_bytes, highest->parts[PART_HEAP] - last->parts[PART_HEAP]);
    if (breakdowns.is_snapshot)
        print_breakdown(report, "at the snapshot", last);
    if (breakdowns.is_snapshot && fall_bytes >= MIN_PRINTED_BYTES)
        fprintf(report->out, "  Its highest sample was %s.\n", format_size(highest->total).text);
    if (!breakdowns.is_snapshot)
        print_breakdown(
            report, breakdowns.is_last_highest ? "at its highest, at the end" : "at its highest",
            highest);
    double peak_bytes = resident_find_peak(report->profile);
    if (peak_bytes >= highest->total + fmax(MIN_PRINTED_BYTES, highest->total / 16))
        fprintf(report->out, "  Between two samples it reached %s, without heaptap's own.\n",
                format_size(peak_bytes).text);
    if (!breakdowns.is_snapshot && !breakdowns.is_last_highest &&
        last->total >= MIN_PRINTED_BYTES && change_bytes >= MIN_PRINTED_BYTES)
        print_breakdown(report, "at the end", last);
    if (has_failed_measurement(report->profile))
        fputs("  The allocator's free memory could not be measured, and is part of the slack.\n",
              report->out);
    print_advice(report);
}

/* --- JSON --- */

/* `bytes` is the sum of the first five. */
static json_t *parts_to_json(const struct resident_breakdown *breakdown) {
    static const char *const keys[PART_COUNT] = {
        [PART_RECLAIMABLE] = "reclaimable_bytes", [PART_ARENA_TOPS] = "arena_top_bytes",
        [PART_PINNED] = "pinned_bytes",           [PART_STACKS] = "stack_bytes",
        [PART_STATIC] = "static_bytes",           [PART_SHARED] = "shared_bytes"};
    const double *parts = breakdown->parts;
    json_t *object = json_pack("{so so so so so so}", "bytes", json_make_integer(breakdown->total),
                               "heap_bytes", json_make_integer(parts[PART_HEAP]), "slack_bytes",
                               json_make_integer(resident_get_slack(breakdown)), "mapping_bytes",
                               json_make_integer(parts[PART_MAPPINGS]), "file_bytes",
                               json_make_integer(parts[PART_FILES] + parts[PART_SHARED]),
                               "heaptap_bytes", json_make_integer(parts[PART_PROFILER]));
    for (enum resident_part part = 0; part < PART_COUNT; part++)
        if (keys[part])
            json_object_set_new(object, keys[part],
                                resident_has_part(breakdown, part) ? json_make_integer(parts[part])
                                                                   : json_null());
    return object;
}

static json_t *make_optional(bool is_known, double value) {
    return is_known ? json_make_integer(value) : json_null();
}

static json_t *arenas_to_json(const struct profile *profile) {
    json_t *list = json_array();
    for (size_t process = 1; process < profile->residents.count; process++) {
        const struct process_resident *resident = &profile->residents.items[process];
        bool is_glibc = resident->summary.allocator == ALLOCATOR_GLIBC;
        for (size_t i = 0; i < resident->arenas.count; i++) {
            const struct resident_arena *arena = &resident->arenas.items[i];
            json_array_append_new(
                list, json_pack("{sI so so so so so so}", "pid",
                                (json_int_t)profile->model->processes.items[process].pid, "index",
                                json_make_integer(arena->index), "reclaimable_bytes",
                                json_make_integer(arena->reclaimable_bytes), "pinned_bytes",
                                make_optional(resident->summary.flags & SCAN_HAS_PINNED,
                                              (double)arena->pinned_bytes),
                                "used_bytes", make_optional(is_glibc, (double)arena->used_bytes),
                                "top_bytes", make_optional(is_glibc, (double)arena->top_bytes),
                                "top_block_bytes",
                                make_optional(is_glibc, (double)arena->top_block_bytes)));
        }
    }
    return list;
}

static json_t *advice_to_json(const struct resident_advice *advice) {
    json_t *list = json_array();
    for (size_t i = 0; i < advice->findings.count; i++) {
        const char *text = advice->findings.items[i].text;
        json_array_append_new(list, escape_to_json(text, strlen(text)));
    }
    return list;
}

static json_t *groups_to_json(const struct profile *profile, const pinning_groups *groups) {
    json_t *list = json_array();
    for (size_t i = 0; i < groups->count; i++) {
        const struct pinning_group *group = &groups->items[i];
        json_array_append_new(
            list, json_pack("{sI so so so so so}", "pid",
                            (json_int_t)profile->model->processes.items[group->process].pid,
                            "min_size", json_make_integer(group->blocks.min_size), "max_size",
                            json_make_integer(group->blocks.max_size), "count",
                            json_make_integer(group->blocks.block_count), "pinned_bytes",
                            json_make_integer(group->blocks.pinned_bytes), "description",
                            escape_to_json(group->description, strlen(group->description))));
    }
    return list;
}

/* `advice` is NULL for a breakdown that is not the last. */
static json_t *breakdown_to_json(const struct profile *profile,
                                 const struct resident_breakdown *breakdown,
                                 const struct resident_advice *advice) {
    if (breakdown->total == 0)
        return json_null();
    json_t *object = parts_to_json(breakdown);
    json_object_update_new(
        object,
        json_pack("{so so so so so so so}", "time_ns",
                  make_optional(breakdown->time_ns > 0, (double)breakdown->time_ns), "pss_bytes",
                  make_optional(breakdown->proportional > 0, breakdown->proportional), "swap_bytes",
                  make_optional(resident_has_part(breakdown, PART_STACKS), breakdown->swapped),
                  "high_water_bytes", json_make_integer(resident_find_peak(profile)), "arenas",
                  advice ? arenas_to_json(profile) : json_array(), "pinned_by",
                  advice ? groups_to_json(profile, &advice->groups) : json_array(), "advice",
                  advice ? advice_to_json(advice) : json_array()));
    return object;
}

void resident_add_json(const struct report *report, json_t *object) {
    const struct profile *profile = report->profile;
    struct resident_breakdowns breakdowns = {};
    resident_compute_breakdowns(profile, report->query, &breakdowns);
    struct resident_advice advice =
        resident_advice_compute(profile, report->query, report->sites->attribution);
    json_t *last = breakdown_to_json(profile, &breakdowns.last, &advice);
    json_object_set_new(object, "resident",
                        breakdowns.is_snapshot || breakdowns.is_last_highest
                            ? json_incref(last)
                            : breakdown_to_json(profile, &breakdowns.highest, nullptr));
    json_object_set_new(object, "resident_at_end", last);
    resident_advice_free(&advice);
}

/* --- Diffs --- */

static struct formatted_value format_change(double bytes) {
    struct formatted_value label;
    snprintf(label.text, sizeof label.text, "%s%.38s", bytes > 0 ? "+" : "",
             format_size(bytes).text);
    return label;
}

static void print_changed_parts(const struct resident_breakdown *before,
                                const struct resident_breakdown *after, bool as_markdown) {
    struct text_table table = {3};
    enum resident_part parts[PART_COUNT];
    size_t count = 0;
    unsigned printed_parts = 0;
    for (enum resident_part part;
         (part = resident_find_largest_change(before, after, printed_parts)) != PART_COUNT;) {
        printed_parts |= 1U << (parts[count++] = part);
        table_add(&table, format_change(after->parts[part] - before->parts[part]));
        table_add_formatted(&table, "%s ->", format_size(before->parts[part]).text);
        table_add(&table, format_size(after->parts[part]));
    }
    for (size_t row = 0; row < count; row++) {
        enum resident_part part = parts[row];
        if (as_markdown)
            printf("| %s | %s | %s | %s |\n", resident_get_part_name(part),
                   format_change(after->parts[part] - before->parts[part]).text,
                   format_size(before->parts[part]).text, format_size(after->parts[part]).text);
        else
            table_print_name(stdout, table_print_row(stdout, &table, row),
                             resident_get_part_name(part));
    }
    table_free(&table);
}

void resident_print_diff(const struct diff *diff, const struct query *query, bool as_markdown) {
    struct resident_breakdown before, after;
    const struct sites *sites = diff->new_sites;
    if (!resident_compare(diff->old_sites->profile, sites->profile, query, &before, &after) ||
        !resident_is_change_notable(&before, &after))
        return;
    char change[160];
    snprintf(change, sizeof change, "%s -> %s, %s", format_size(before.total).text,
             format_size(after.total).text, format_change(after.total - before.total).text);
    if (as_markdown)
        printf(
            "\n**RSS**: %s\n\n| Part | Change | Before | After |\n| --- | ---: | ---: | ---: |\n",
            change);
    else
        table_print_heading(stdout, "RSS", "%s", change);
    print_changed_parts(&before, &after, as_markdown);
    if (!as_markdown && after.total > before.total)
        print_advice(
            &(struct report){stdout, .query = query, .profile = sites->profile, .sites = sites});
}

json_t *resident_diff_to_json(const struct diff *diff, const struct query *query) {
    struct resident_breakdown before, after;
    if (!resident_compare(diff->old_sites->profile, diff->new_sites->profile, query, &before,
                          &after))
        return json_null();
    struct resident_breakdown delta = after;
    delta.total -= before.total;
    for (size_t i = 0; i < PART_COUNT; i++)
        delta.parts[i] -= before.parts[i];
    return json_pack("{so so so}", "before", parts_to_json(&before), "after", parts_to_json(&after),
                     "delta", parts_to_json(&delta));
}
