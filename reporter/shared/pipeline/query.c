/* The table of filter and view options, and the parsing of their values. */
#include "shared/pipeline/query.h"

#include "shared/core/keywords.h"
#include "shared/core/model.h"
#include "shared/core/units.h"

#include <string.h>

const char *const metric_names[METRIC_COUNT] = {"live-bytes", "live-count",      "peak-bytes",
                                                "peak-count", "allocated-bytes", "allocated-count",
                                                "span-time",  "resident-bytes",  "pinned-bytes"};

const char *const frame_selection_names[FRAME_SELECTION_COUNT] = {"all", "native", "script"};

static const struct range unbounded = {0, UINT64_MAX};

static char *copy_string(const char *text, size_t length) {
    return memcpy(memory_allocate(length + 1), text, length);
}

static char *copy_trimmed(const char *text, size_t length) {
    for (; length > 0 && strchr(WHITESPACE, *text); length--)
        text++;
    while (length > 0 && strchr(WHITESPACE, text[length - 1]))
        length--;
    return copy_string(text, length);
}

static bool parse_keyword(const char *value, const char *const *keywords, size_t count,
                          size_t *choice, struct error *error) {
    for (*choice = 0; *choice < count; ++*choice)
        if (keywords_contain(keywords[*choice], value))
            return true;
    error_set(error, "'%.200s' is not one of", value);
    for (size_t i = 0; i < count; i++)
        error_append_choice(error, i, "", keywords[i]);
    return false;
}

/* A token that does not start like a number is a mark's text. The prefix "@" forces that. */
static bool add_mark_bound(struct query *query, const char *token, unsigned sides) {
    if (!*token || strchr("0123456789.-+", *token))
        return false;
    token += *token == '@';
    array_push(&query->bounds, (struct bound){copy_string(token, strlen(token)), sides});
    return true;
}

struct range_syntax {
    bool (*parse)(const char *, uint64_t *, struct error *);
    const char *examples;
    unsigned low_side, high_side; /* the bound_side of a mark at each limit; 0 if not allowed */
};

static bool parse_range_limit(struct query *query, const struct range_syntax *syntax,
                              const char *text, size_t length, unsigned side, uint64_t *value,
                              struct error *error) {
    char *token = copy_trimmed(text, length);
    bool parsed = !*token || (side && add_mark_bound(query, token, side)) ||
                  syntax->parse(token, value, error);
    memory_free(token);
    return parsed;
}

static bool parse_range(struct query *query, const char *value, const struct range_syntax *syntax,
                        struct range *range, struct error *error) {
    const char *dots = strstr(value, "..");
    if (!dots || dots[2] == '.' || strstr(dots + 2, ".."))
        return error_set(error, "'%.200s' is not a range; write one like %s", value,
                         syntax->examples);
    struct range parsed = unbounded;
    if (!parse_range_limit(query, syntax, value, (size_t)(dots - value), syntax->low_side,
                           &parsed.low, error) ||
        !parse_range_limit(query, syntax, dots + 2, strlen(dots + 2), syntax->high_side,
                           &parsed.high, error))
        return false;
    if (parsed.low > parsed.high)
        return error_set(error, "'%.200s' ends before it starts; write a range like %s", value,
                         syntax->examples);
    range_intersect(range, parsed);
    return true;
}

static bool parse_allocated(struct query *query, const char *value, struct error *error) {
    static const struct range_syntax syntax = {parse_duration, "1s..2.5s, 10s.. or ..500ms",
                                               ALLOCATED_AFTER, ALLOCATED_BEFORE};
    return parse_range(query, value, &syntax, &query->allocated_ns, error);
}

static bool parse_freed(struct query *query, const char *value, struct error *error) {
    static const struct range_syntax syntax = {parse_duration, "1s..2.5s or 10s.., or write never",
                                               FREED_AFTER, FREED_BEFORE};
    if (!keywords_contain("never", value))
        return parse_range(query, value, &syntax, &query->freed_ns, error);
    query->never_freed = true;
    return true;
}

static bool parse_lifetime(struct query *query, const char *value, struct error *error) {
    static const struct range_syntax syntax = {parse_duration, "..1ms, 1s..1m or 10s..", 0, 0};
    return parse_range(query, value, &syntax, &query->lifetime_ns, error);
}

static bool parse_size_option(struct query *query, const char *value, struct error *error) {
    static const struct range_syntax syntax = {parse_size, "16..64, 4K.. or ..1M", 0, 0};
    uint64_t exact = 0;
    if (!parse_size(value, &exact, error))
        return parse_range(query, value, &syntax, &query->size_bytes, error);
    range_intersect(&query->size_bytes, (struct range){exact, exact});
    return true;
}

static bool parse_live_at(struct query *query, const char *value, struct error *error) {
    char *token = copy_trimmed(value, strlen(value));
    struct range *live_range = &query->live_through_ns;
    bool parsed = true;
    if (keywords_contain("end", token)) {
        query->live_at = TIME_POINT_END;
        query->never_freed = true;
    } else if (keywords_contain("peak", token)) {
        query->live_at = TIME_POINT_PEAK;
        array_push(&query->bounds, (struct bound){nullptr, ALLOCATED_BEFORE | FREED_AFTER});
    } else if (add_mark_bound(query, token, ALLOCATED_BEFORE | FREED_AFTER)) {
        query->live_at = TIME_POINT_MARK;
    } else if (parse_duration(token, &query->live_at_ns, error)) {
        query->live_at = TIME_POINT_TIME;
        live_range->low = query->live_at_ns < live_range->low ? query->live_at_ns : live_range->low;
        live_range->high =
            query->live_at_ns > live_range->high ? query->live_at_ns : live_range->high;
    } else {
        parsed = error_set(
            error, "'%.200s' is not a point in time; write one like 1.5s, peak or end", token);
    }
    memory_free(token);
    return parsed;
}

static bool add_name(name_list *names, const char *value) {
    array_push(names, copy_string(value, strlen(value)));
    return true;
}

static bool check_required_limit(const struct query *query, struct error *error) {
    return query->require.count + query->spans.count < QUERY_REQUIRED_LIMIT ||
           error_set(error, "at most %d names can be required together", QUERY_REQUIRED_LIMIT);
}

static bool parse_require(struct query *query, const char *value, struct error *error) {
    return check_required_limit(query, error) && add_name(&query->require, value);
}

static bool parse_forbid(struct query *query, const char *value, struct error *) {
    return add_name(&query->forbid, value);
}

static bool parse_hide(struct query *query, const char *value, struct error *) {
    return add_name(&query->hide, value);
}

static bool parse_span(struct query *query, const char *value, struct error *error) {
    return check_required_limit(query, error) && add_name(&query->spans, value);
}

static bool parse_thread(struct query *query, const char *value, struct error *error) {
    return *value ? add_name(&query->threads, value)
                  : error_set(error, "write a thread's name or id, like worker or 4243");
}

static bool parse_process(struct query *query, const char *value, struct error *error) {
    return *value ? add_name(&query->processes, value)
                  : error_set(error, "write a program's name or a pid, like nginx or 4242");
}

static bool parse_source(struct query *query, const char *value, struct error *error) {
    for (;; value++) {
        size_t length = strcspn(value, ",");
        size_t source = 0;
        char *token = copy_string(value, length);
        bool is_valid = parse_keyword(token, source_names, SOURCE_COUNT, &source, error);
        memory_free(token);
        if (!is_valid)
            return false;
        query->sources |= 1U << source;
        value += length;
        if (!*value)
            return true;
    }
}

static bool parse_reach(struct query *query, const char *value, struct error *error) {
    static const char *const keywords[] = {"lost", "reachable"};
    size_t choice = 0;
    if (!parse_keyword(value, keywords, COUNT_OF(keywords), &choice, error))
        return false;
    enum reach reach = choice ? REACH_REACHABLE : REACH_LOST;
    if (query->reach != REACH_ANY && query->reach != reach)
        query->size_bytes = (struct range){1, 0};
    query->reach = reach;
    query->never_freed = true;
    return true;
}

static bool parse_metric(struct query *query, const char *value, struct error *error) {
    size_t choice = 0;
    if (!parse_keyword(value, metric_names, METRIC_COUNT, &choice, error))
        return false;
    query->metric = (enum metric)choice;
    query->has_explicit_metric = true;
    return true;
}

static bool parse_collapse(struct query *query, const char *value, struct error *error) {
    static const char *const keywords[] = {"none", "direct", "all"};
    size_t choice = 0;
    if (!parse_keyword(value, keywords, COUNT_OF(keywords), &choice, error))
        return false;
    query->collapse = (enum collapse)choice;
    query->has_explicit_collapse = true;
    return true;
}

static bool parse_frames(struct query *query, const char *value, struct error *error) {
    size_t choice = 0;
    if (!parse_keyword(value, frame_selection_names, FRAME_SELECTION_COUNT, &choice, error))
        return false;
    query->frames = (enum frame_selection)choice;
    query->has_explicit_frames = true;
    return true;
}

/* The views come last. */
enum { VIEW_OPTIONS = 4 };
const struct query_option query_options[] = {
    {"allocated", "RANGE",
     "Blocks allocated in this range of times or marks, like 1s..2.5s or 10s..", parse_allocated},
    {"freed", "RANGE", "Blocks freed in this range of times or marks, or never", parse_freed},
    {"live-at", "TIME", "Blocks that were live at this time or mark, at the peak or at the end",
     parse_live_at},
    {"lifetime", "RANGE", "Blocks by lifetime, up to the end if never freed, like ..1ms",
     parse_lifetime},
    {"size", "RANGE", "Blocks by their own size, like 4K..", parse_size_option},
    {"require", "NAME", "Stacks with a function that contains NAME; =NAME is the whole name",
     parse_require},
    {"forbid", "NAME", "Stacks with no such function", parse_forbid},
    {"source", "LIST", "Blocks from these sources, separated by commas; by default all but mmap",
     parse_source, "heap custom mmap minor major external"},
    {"thread", "NAME-OR-ID", "Blocks that this thread allocated; repeat it for several",
     parse_thread},
    {"process", "NAME-OR-PID", "Blocks of this process; repeat it for several", parse_process},
    {"span", "NAME", "Blocks allocated inside this span", parse_span},
    {"reach", "REACH", "Live blocks by their reachability in the pointer graph", parse_reach,
     "lost reachable"},
    {"hide", "NAME", "Leave such functions out of stacks; no block is dropped", parse_hide},
    {"frames", "KIND", "Which frames to show of stacks that mix a script's and native code",
     parse_frames, "all native script"},
    {"metric", "METRIC", "What to measure", parse_metric,
     "live-bytes live-count peak-bytes peak-count allocated-bytes allocated-count span-time "
     "resident-bytes pinned-bytes"},
    {"collapse", "RULE", "Which recursion to fold; direct is a function calling itself",
     parse_collapse, "none direct all"},
};
const size_t query_option_count = COUNT_OF(query_options);

void query_init(struct query *query) {
    *query = (struct query){.allocated_ns = unbounded,
                            .freed_ns = unbounded,
                            .lifetime_ns = unbounded,
                            .size_bytes = unbounded,
                            .live_through_ns = {UINT64_MAX, 0}};
}

void query_free(struct query *query) {
    name_list *lists[] = {&query->require,   &query->forbid, &query->threads,
                          &query->processes, &query->spans,  &query->hide};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t i = 0; i < lists[list]->count; i++)
            memory_free(lists[list]->items[i]);
        array_free(lists[list]);
    }
    for (size_t i = 0; i < query->bounds.count; i++)
        memory_free(query->bounds.items[i].mark);
    array_free(&query->bounds);
    array_free(&query->string);
    array_free(&query->full_string);
    query_init(query);
}

const struct query_option *query_find_option(const char *name, struct error *error) {
    for (size_t i = 0; i < query_option_count; i++)
        if (strcmp(query_options[i].name, name) == 0)
            return &query_options[i];
    error_set(error, "'--%.200s' is not a filter; use", name);
    for (size_t i = 0; i < query_option_count; i++)
        error_append_choice(error, i, "--", query_options[i].name);
    return nullptr;
}

bool query_set_option(struct query *query, const char *name, const char *value,
                      struct error *error) {
    const struct query_option *option = query_find_option(name, error);
    if (!option)
        return false;
    if (!option->parse(query, value, error))
        return error_wrap(error, "--%s", name);
    if (option < query_options + query_option_count - VIEW_OPTIONS)
        query_append_to_string(&query->string, name, value);
    query_append_to_string(&query->full_string, name, value);
    return true;
}

void query_merge_views(struct query *query, const struct query *recorded) {
    for (size_t i = 0; i < recorded->hide.count; i++) {
        bool is_listed = false;
        for (size_t k = 0; k < query->hide.count; k++)
            is_listed |= strcmp(query->hide.items[k], recorded->hide.items[i]) == 0;
        if (!is_listed)
            add_name(&query->hide, recorded->hide.items[i]);
    }
    if (recorded->has_explicit_collapse && !query->has_explicit_collapse) {
        query->collapse = recorded->collapse;
        query->has_explicit_collapse = true;
    }
    if (recorded->has_explicit_frames && !query->has_explicit_frames) {
        query->frames = recorded->frames;
        query->has_explicit_frames = true;
    }
    if (recorded->has_explicit_metric && !query->has_explicit_metric) {
        query->metric = recorded->metric;
        query->has_explicit_metric = true;
    }
}

bool query_needs_frees(const struct query *query) {
    for (size_t i = 0; i < query->bounds.count; i++)
        if (query->bounds.items[i].sides & (FREED_AFTER | FREED_BEFORE))
            return true;
    return query->never_freed || !range_is_unbounded(query->freed_ns) ||
           !range_is_unbounded(query->lifetime_ns) ||
           query->live_through_ns.low <= query->live_through_ns.high;
}

bool query_needs_blocks(const struct query *query) {
    return query_needs_frees(query) || query->bounds.count > 0 ||
           !range_is_unbounded(query->allocated_ns) || !range_is_unbounded(query->size_bytes);
}

struct range query_get_period(const struct query *query) {
    struct range period = query->allocated_ns;
    range_intersect(&period, query->freed_ns);
    range_intersect(&period,
                    (struct range){query->live_through_ns.high, query->live_through_ns.low});
    period.low = query->never_freed ? UINT64_MAX : period.low;
    return period;
}

bool query_refers_to_peak(const struct query *query) {
    for (size_t i = 0; i < query->bounds.count; i++)
        if (!query->bounds.items[i].mark)
            return true;
    return false;
}

bool query_has_filters(const struct query *query) {
    return query_needs_blocks(query) || query_needs_symbols(query) || query->sources ||
           query->threads.count || query->processes.count || query->spans.count;
}

bool query_needs_symbols(const struct query *query) {
    return query->require.count || query->forbid.count;
}
