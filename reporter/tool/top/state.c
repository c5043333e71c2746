#include "tool/top/state.h"

#include "tool/analysis/growth/replacement.h"
#include "tool/report/report.h"
#include "tool/support/escape.h"
#include "tool/support/paths.h"
#include "tool/symbols/symbolizer.h"

#include <sys/resource.h>
#include <unistd.h>

/* Rates are averaged over one to two windows, to reduce sampling noise. */
static const uint64_t window_ns = 5000ULL * 1000 * 1000;
static const uint64_t response_timeout_ns = 10000ULL * 1000 * 1000;

const char *const top_order_names[RATE_ORDER_COUNT] = {"live", "growth", "allocation", "blocks"};

static void free_snapshot(struct top_snapshot *snapshot) {
    sites_free(snapshot->sites);
    profile_free(snapshot->profile);
    inputs_close(snapshot->inputs);
    memory_free(snapshot);
}

typedef ARRAY(int) descriptor_list;

/* Closes and frees `descriptors`. */
static struct inputs *open_responses(const struct top *top, descriptor_list *descriptors,
                                     struct error *error) {
    path_list paths = {};
    for (size_t i = 0; i < descriptors->count; i++)
        array_push(&paths, string_format("/proc/self/fd/%d", descriptors->items[i]));
    struct inputs *inputs = inputs_open(paths.items, paths.count, &top->input_options, error);
    for (size_t i = 0; i < descriptors->count; i++) {
        close(descriptors->items[i]);
        memory_free(paths.items[i]);
    }
    array_free(&paths);
    array_free(descriptors);
    return inputs;
}

static struct top_snapshot *load_snapshot(const struct top *top, descriptor_list *descriptors,
                                          struct error *error) {
    struct top_snapshot *snapshot = memory_allocate(sizeof *snapshot);
    struct sites_options options = {.query = top->query};
    if ((snapshot->inputs = open_responses(top, descriptors, error)) &&
        (snapshot->profile = inputs_build_profile(snapshot->inputs, options.query, error)) &&
        (!metric_needs_resident_scan(top->query->metric) ||
         profile_supports_metric(snapshot->profile, top->query->metric, error)) &&
        grouping_parse(top->grouping_name, snapshot->profile, &options.grouping, error) &&
        (snapshot->sites = sites_new(snapshot->profile, &options, error))) {
        report_print_unmatched_names(snapshot->profile->model, options.query);
        return snapshot;
    }
    free_snapshot(snapshot);
    return nullptr;
}

/* Stores `snapshot` in `slot`, and frees the previous one unless another slot refers to it. */
static void set_snapshot(struct top *top, struct top_snapshot **slot,
                         struct top_snapshot *snapshot) {
    struct top_snapshot *old = *slot;
    *slot = snapshot;
    if (old && old != top->current && old != top->base && old != top->next_base)
        free_snapshot(old);
}

/* On REMOTE_OK, appends the descriptor of the response to `descriptors`. */
static enum remote_status request_trace(const struct top *top, pid_t *pid,
                                        descriptor_list *descriptors, struct error *error) {
    struct remote_response response;
    enum control_kind kind = top->query->metric == METRIC_RESIDENT_BYTES ? CONTROL_PEEK_RESIDENT
                             : top->query->metric == METRIC_PINNED_BYTES ? CONTROL_PEEK_PINNED
                                                                         : CONTROL_PEEK;
    enum remote_status status =
        remote_send_request(pid, kind, response_timeout_ns, &response, error);
    symbolizer_search_process_root(top->input_options.resolver, *pid);
    symbolizer_search_mapped_files(top->input_options.resolver, *pid);
    if (status != REMOTE_OK)
        return status;
    array_push(descriptors, response.trace_fd);
    response.trace_fd = -1;
    remote_response_close(&response);
    return REMOTE_OK;
}

/* Succeeds if any process responds. Otherwise the result is that of the last one. */
static enum remote_status request_tree_traces(const struct top *top, descriptor_list *descriptors,
                                              size_t *missing_count, struct error *error) {
    /* Each response occupies a descriptor. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    pid_list pids = remote_list_traced_tree(top->pid);
    enum remote_status status = REMOTE_EXITED;
    for (size_t i = 0; i < pids.count; i++) {
        status = request_trace(top, &pids.items[i], descriptors, error);
        *missing_count += status != REMOTE_OK && status != REMOTE_EXITED;
    }
    array_free(&pids);
    return descriptors->count > 0 ? REMOTE_OK : status;
}

enum remote_status top_refresh(struct top *top, struct error *error) {
    descriptor_list descriptors = {};
    size_t missing_count = 0;
    enum remote_status status = top->with_children
                                    ? request_tree_traces(top, &descriptors, &missing_count, error)
                                    : request_trace(top, &top->pid, &descriptors, error);
    if (status != REMOTE_OK)
        return status;
    struct top_snapshot *snapshot = load_snapshot(top, &descriptors, error);
    if (!snapshot)
        return REMOTE_FAILED;
    snapshot->missing_count = missing_count;

    /* After an exec, the heap is unrelated to earlier snapshots. */
    bool is_new_image =
        !top->current || top->current->profile->start_ns != snapshot->profile->start_ns;
    set_snapshot(top, &top->current, snapshot);
    if (is_new_image || snapshot->profile->end_ns >= top->next_base->profile->end_ns + window_ns) {
        set_snapshot(top, &top->base, is_new_image ? snapshot : top->next_base);
        set_snapshot(top, &top->next_base, snapshot);
    }
    top->max_replacement_bytes =
        replacement_compute_max_gain(top->base->profile, snapshot->profile);
    return REMOTE_OK;
}

void top_free(struct top *top) {
    set_snapshot(top, &top->current, nullptr);
    set_snapshot(top, &top->base, nullptr);
    set_snapshot(top, &top->next_base, nullptr);
    while (top_ascend(top)) {
    }
    array_free(&top->path_keys);
    array_free(&top->path_labels);
}

rate_rows top_build_rows(const struct top *top) {
    return rates_list_rows(top->base->sites, top->current->sites, &top->path_keys, top->order,
                           top->query->metric);
}

void top_descend(struct top *top, const struct rate_row *row) {
    array_push(&top->path_keys, string_format("%s", row->key));
    array_push(&top->path_labels, escape_to_printable(row->label));
}

bool top_ascend(struct top *top) {
    if (!top->path_keys.count)
        return false;
    memory_free(top->path_keys.items[--top->path_keys.count]);
    memory_free(top->path_labels.items[--top->path_labels.count]);
    return true;
}
