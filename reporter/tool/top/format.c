#include "tool/top/format.h"

#include "tool/analysis/findings.h"
#include "tool/support/escape.h"
#include "tool/support/paths.h"
#include "tool/support/terminal.h"

#include <string.h>
#include <sys/param.h>

static double get_window_seconds(const struct top *top) {
    return rates_get_interval_seconds(top->base->profile, top->current->profile);
}

/* Returns an escaped copy of `text`, and frees `text`. */
static char *escape_and_free(char *text) {
    char *escaped = escape_to_printable(text);
    memory_free(text);
    return escaped;
}

static struct formatted_value format_rate(const struct top *top, double bytes_per_second,
                                          bool is_change) {
    struct formatted_value label = {"-"};
    double seconds = get_window_seconds(top);
    bool is_gain = is_change && bytes_per_second >= 0.5;
    if (seconds > 0)
        snprintf(label.text, sizeof label.text, "%s%.30s/s%s", is_gain ? "+" : "",
                 format_size(bytes_per_second).text,
                 is_gain && bytes_per_second * seconds <= top->max_replacement_bytes ? "?" : "");
    return label;
}

static struct formatted_value format_error(const struct estimate *amount) {
    return weight_format_margin(weight_from_bytes(amount));
}

const char *top_get_attach_note(const struct top *top) {
    return findings_has_attached_process(top->current->profile->model)
               ? "Blocks from before the attach are not seen; growth with ? may only replace them"
               : "";
}

/* Processes have no common peak, and their RSS values include shared pages. */
static char *format_tree_summary(const struct top *top, const char *program, double growth) {
    const struct profile *current = top->current->profile;
    const struct estimate *live = &current->total.live;
    char missing[64] = "";
    if (top->current->missing_count)
        snprintf(missing, sizeof missing, "; %zu more did not respond",
                 top->current->missing_count);
    return escape_and_free(string_format(
        "%s (%d), %zu processes, at %s: live %s%s%s, growth %s%s%s%s", program, top->pid,
        current->model->processes.count - 1, format_duration(current->end_ns).text,
        format_size(live->bytes).text, live->variance > 0 ? " " : "", format_error(live).text,
        format_rate(top, growth, true).text, missing,
        findings_find_untraced_allocator(current->model) ? "; a built-in allocator is not traced"
                                                         : "",
        current->lost_events ? "; events were lost" : ""));
}

char *top_format_summary(const struct top *top) {
    const struct profile *current = top->current->profile;
    const struct process *process = &current->model->processes.items[1];
    const char *program = model_get_string(current->model, process->program);
    const struct estimate *live = &current->total.live;
    double growth = (live->bytes - top->base->profile->total.live.bytes) / get_window_seconds(top);
    if (current->model->processes.count > 2 || top->current->missing_count)
        return format_tree_summary(top, program, growth);
    if (process->flags & PROCESS_UNTRACED_ALLOCATORS)
        return escape_and_free(string_format(
            "%s (%d) has a built-in allocator: its heap is not traced", program, top->pid));
    uint64_t resident = current->timeline.count
                            ? current->timeline.items[current->timeline.count - 1].usage.resident
                            : 0;
    return escape_and_free(string_format(
        "%s (%d) at %s: live %s%s%s, growth %s, peak %s, RSS %s%s", program, top->pid,
        format_duration(current->end_ns).text, format_size(live->bytes).text,
        live->variance > 0 ? " " : "", format_error(live).text, format_rate(top, growth, true).text,
        format_size(current->total.peak.bytes).text,
        resident ? format_size((double)resident).text : "-",
        current->lost_events ? "; events were lost" : ""));
}

char *top_format_header(const struct top *top) {
    const char *sort_markers[RATE_ORDER_COUNT] = {" ", " ", " ", " "};
    sort_markers[top->order] = "*";
    static const char *const name_headers[] = {"SITE", "ALLOCATED AT", "CALLED FROM"};
    return string_format("%10s%s%5s %13s%s%13s%s%11s%s %s",
                         top->query->metric == METRIC_RESIDENT_BYTES ? "RESIDENT"
                         : top->query->metric == METRIC_PINNED_BYTES ? "PINNED"
                                                                     : "LIVE",
                         sort_markers[RATE_LIVE], "", "GROWTH", sort_markers[RATE_GROWTH],
                         "ALLOCATION", sort_markers[RATE_ALLOCATION], "BLOCKS",
                         sort_markers[RATE_BLOCKS], name_headers[MIN(top->path_keys.count, 2)]);
}

char *top_format_row(const struct top *top, const struct rate_row *row) {
    struct formatted_value error = format_error(&row->live);
    size_t length = strlen(error.text);
    int error_bytes = 5 + (int)length - terminal_count_columns(error.text, length);
    return escape_and_free(string_format("%10s %-*s %13s %13s %11s  %s",
                                         format_size(row->live.bytes).text, error_bytes, error.text,
                                         format_rate(top, row->growth_per_second, true).text,
                                         format_rate(top, row->allocation_per_second, false).text,
                                         format_count(row->live.count).text, row->label));
}
