#include "shared/core/settings.h"

#include "shared/core/array.h"
#include "shared/core/keywords.h"
#include "shared/core/units.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define PREFIX "HEAPTAP_"

static bool copy_string(char *field, const char *value, struct error *error) {
    size_t length = strlen(value);
    if (length >= SETTING_STRING_BYTES)
        return error_set(error, "the value is longer than %d bytes", SETTING_STRING_BYTES - 1);
    memcpy(field, value, length + 1);
    return true;
}

static bool parse_rate(struct settings *settings, const char *value, struct error *error) {
    return parse_size(value, &settings->rate_bytes, error) &&
           ((settings->rate_bytes >= 1 && settings->rate_bytes <= RATE_LIMIT_BYTES) ||
            error_set(error, "the rate must be from 1 (every allocation) to 1T"));
}

static bool parse_output(struct settings *settings, const char *value, struct error *error) {
    for (const char *percent = value; (percent = strchr(percent, '%')); percent += 2)
        if (!percent[1] || !strchr("epht%", percent[1]))
            return error_set(error, "'%.2s' is not a placeholder; use %%e, %%p, %%h, %%t or %%%%",
                             percent);
    return copy_string(settings->output, value, error);
}

static bool parse_mode(struct settings *settings, const char *value, struct error *error) {
    settings->live = keywords_contain("live", value);
    return settings->live || keywords_contain("stream", value) ||
           error_set(error, "'%.200s' is not a mode; use stream or live", value);
}

static bool parse_filter(struct settings *settings, const char *value, struct error *error) {
    return copy_string(settings->filter, value, error);
}

/* "RTMIN", "RTMIN+3", "RTMAX-1" or a number; 0 if it is none of these. */
static int parse_signal_number(const char *name) {
    bool from_min = strncasecmp(name, "RTMIN", 5) == 0;
    bool from_max = strncasecmp(name, "RTMAX", 5) == 0;
    int base = from_min ? SIGRTMIN : 0;
    if (from_min || from_max) {
        base = from_max ? SIGRTMAX : base;
        name += 5;
        if (!*name)
            return base;
        if (*name++ != (from_min ? '+' : '-'))
            return 0;
    }
    uint64_t offset = 0;
    struct error ignored;
    if (!parse_count(name, &offset, &ignored) || offset >= NSIG)
        return 0;
    return from_max ? base - (int)offset : base + (int)offset;
}

static bool parse_signal(struct settings *settings, const char *value, struct error *error) {
    static const int reserved[] = {SIGKILL, SIGSTOP, SIGSEGV, SIGBUS,  SIGILL, SIGFPE,
                                   SIGABRT, SIGTRAP, SIGSYS,  SIGCHLD, SIGPIPE};
    settings->signal = 0;
    if (keywords_contain("none off 0", value))
        return true;
    const char *name = strncasecmp(value, "SIG", 3) == 0 ? value + 3 : value;
    int number = parse_signal_number(name);
    for (int candidate = 1; candidate <= SIGSYS; candidate++)
        if (sigabbrev_np(candidate) && keywords_contain(sigabbrev_np(candidate), name))
            number = candidate;
    if (number <= 0 || number > SIGRTMAX || (number > SIGSYS && number < SIGRTMIN))
        return error_set(error, "'%.200s' is not a signal; use one like RTMIN+10, USR2, 44 or none",
                         value);
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (number == reserved[i])
            return error_set(error, "signal %.200s is reserved; use one like RTMIN+10 or USR2",
                             value);
    settings->signal = number;
    return true;
}

static bool parse_interval(struct settings *settings, const char *value, struct error *error) {
    settings->interval_ns = 0;
    return keywords_contain("off none", value) ||
           (parse_duration(value, &settings->interval_ns, error) &&
            (settings->interval_ns == 0 || settings->interval_ns >= 10000000 ||
             error_set(error, "the interval must be at least 10ms")));
}

/* "90%" or "87.5 %"; 0 for any other text. */
static double parse_percentage(const char *text) {
    double value = 0, divisor = 100;
    for (; *text >= '0' && *text <= '9'; text++)
        value = value * 10 + (*text - '0');
    if (*text == '.')
        for (text++; *text >= '0' && *text <= '9'; text++) {
            value = value * 10 + (*text - '0');
            divisor *= 10;
        }
    text += strspn(text, WHITESPACE);
    return *text == '%' && !text[1 + strspn(text + 1, WHITESPACE)] ? value / divisor : 0;
}

static bool parse_threshold(struct snapshot_threshold *threshold, const char *text,
                            struct error *error) {
    *threshold = (struct snapshot_threshold){.is_growth = *text == '+'};
    const char *number = text + threshold->is_growth;
    threshold->fraction = parse_percentage(number);
    if (threshold->fraction > 0)
        return (threshold->fraction >= 0.01 &&
                threshold->fraction <= (threshold->is_growth ? 100 : 1)) ||
               error_set(error, "'%s' is out of range; use %s", text,
                         threshold->is_growth ? "+1% to +10000%" : "1% to 100%");
    return (parse_size(number, &threshold->bytes, error) && threshold->bytes >= 1 << 20) ||
           error_set(error,
                     "'%s' is not a threshold; use an RSS of at least 1M like 2G, a share of the "
                     "memory limit like 90%%, or growth like +25%%, separated by commas",
                     text);
}

static bool parse_snapshot_at(struct settings *settings, const char *value, struct error *error) {
    settings->threshold_count = 0;
    if (keywords_contain("off none", value))
        return true;
    for (size_t length; *(value += strspn(value, "," WHITESPACE)); value += length) {
        length = strcspn(value, ",");
        char text[64];
        snprintf(text, sizeof text, "%.*s", (int)(length < sizeof text ? length : sizeof text),
                 value);
        if (settings->threshold_count == THRESHOLD_LIMIT)
            return error_set(error, "at most %d thresholds are allowed", THRESHOLD_LIMIT);
        if (!parse_threshold(&settings->thresholds[settings->threshold_count++], text, error))
            return false;
    }
    return true;
}

static bool parse_keep(struct settings *settings, const char *value, struct error *error) {
    return parse_count(value, &settings->keep, error) &&
           (settings->keep >= 1 || error_set(error, "at least 1 snapshot must be kept"));
}

static bool parse_max_size(struct settings *settings, const char *value, struct error *error) {
    return parse_size(value, &settings->max_size_bytes, error);
}

static bool parse_only(struct settings *settings, const char *value, struct error *error) {
    return copy_string(settings->only, value, error);
}

static bool parse_depth(struct settings *settings, const char *value, struct error *error) {
    return parse_count(value, &settings->depth, error) &&
           ((settings->depth >= 1 && settings->depth <= DEPTH_LIMIT) ||
            error_set(error, "the depth must be from 1 to %d", DEPTH_LIMIT));
}

static bool parse_graph(struct settings *settings, const char *value, struct error *error) {
    settings->graph = keywords_contain("1 on yes true", value);
    return settings->graph || keywords_contain("0 off no false", value) ||
           error_set(error, "'%.200s' is neither 1 nor 0", value);
}

static bool parse_runtimes(struct settings *settings, const char *value, struct error *error) {
    static const char names[RUNTIME_COUNT][sizeof "pymalloc"] = {[RUNTIME_PYTHON] = "python",
                                                                 [RUNTIME_PYMALLOC] = "pymalloc",
                                                                 [RUNTIME_JVM] = "jvm",
                                                                 [RUNTIME_V8] = "v8",
                                                                 [RUNTIME_PERF_MAP] = "perf-map"};
    settings->runtimes = keywords_contain("all", value) ? (1U << RUNTIME_COUNT) - 1 : 0;
    if (keywords_contain("all none off", value))
        return true;
    for (size_t length; *(value += strspn(value, "," WHITESPACE)); value += length) {
        length = strcspn(value, "," WHITESPACE);
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)(length < sizeof name ? length : sizeof name),
                 value);
        unsigned kind = 0;
        while (kind < RUNTIME_COUNT && !keywords_contain(names[kind], name))
            kind++;
        if (kind == RUNTIME_COUNT) {
            error_set(error, "'%s' is not a runtime; use all, none, or a list of", name);
            for (size_t i = 0; i < RUNTIME_COUNT; i++)
                error_append_choice(error, i, "", names[i]);
            return false;
        }
        settings->runtimes |= 1U << kind;
    }
    return true;
}

const struct setting setting_table[] = {
    {PREFIX "RATE", "rate", "SIZE", "64K",
     "Mean bytes between samples; 1 records every allocation, and all values are exact",
     parse_rate},
    {PREFIX "OUTPUT", "output", "PATH", "heaptap.%e.%p.htap",
     "File or directory; %e is the program, %p the pid, %h the hostname, %t the start time",
     parse_output},
    {PREFIX "MODE", "mode", "MODE", "stream",
     "stream writes every event; live filters and merges in the process", parse_mode},
    {PREFIX "FILTER", "filter", "OPTIONS", "", "Filter options, as one string; implies live mode",
     parse_filter},
    {PREFIX "SIGNAL", "signal", "SIGNAL", "RTMIN+10",
     "The signal that takes a snapshot, by name or number, or none", parse_signal},
    {PREFIX "INTERVAL", "interval", "TIME", "off", "Take a snapshot this often", parse_interval},
    {PREFIX "SNAPSHOT_AT", "snapshot-at", "LIST", "off",
     "Take a snapshot at an RSS (2G), a share of the cgroup's limit (90%), or RSS growth (+25%)",
     parse_snapshot_at},
    {PREFIX "KEEP", "keep", "N", "100",
     "How many periodic snapshots to keep, and how many threshold snapshots", parse_keep},
    {PREFIX "MAX_SIZE", "max-size", "SIZE", "1G",
     "Disk space for a process and its descendants; past it the oldest events are dropped",
     parse_max_size},
    {PREFIX "ONLY", "only", "NAMES", "", "Trace only programs of these names, separated by commas",
     parse_only},
    {PREFIX "DEPTH", "depth", "N", "256", "Innermost frames kept of each stack", parse_depth},
    {PREFIX "RUNTIMES", "runtimes", "NAMES", "all",
     "Language runtimes to read: all, none, or a list of python, pymalloc, jvm, v8 and perf-map",
     parse_runtimes},
    {PREFIX "GRAPH", "graph", nullptr, "0",
     "Put the pointer graph into each snapshot, and into the trace at exit", parse_graph},
};
const size_t setting_count = COUNT_OF(setting_table);

static const struct setting *find_setting(const char *name, size_t length) {
    for (size_t i = 0; i < setting_count; i++)
        if (strncmp(setting_table[i].variable, name, length) == 0 &&
            !setting_table[i].variable[length])
            return &setting_table[i];
    return nullptr;
}

static void describe_unknown_setting(const char *name, size_t length, struct error *warning) {
    error_set(warning, "%.*s is not a setting; after " PREFIX " there may be",
              length < 200 ? (int)length : 200, name);
    for (size_t i = 0; i < setting_count; i++)
        error_append_choice(warning, i, "", setting_table[i].variable + strlen(PREFIX));
}

bool settings_read(struct settings *settings, char *const *environment, struct error *warning,
                   struct error *error) {
    warning->text[0] = '\0';
    settings->run_id = 0;
    for (size_t i = 0; i < setting_count; i++)
        setting_table[i].parse(settings, setting_table[i].initial, error);
    for (char *const *entry = environment; entry && *entry; entry++) {
        size_t length = strcspn(*entry, "=");
        if (strncmp(*entry, PREFIX, strlen(PREFIX)) != 0 || !(*entry)[length])
            continue;
        const struct setting *setting = find_setting(*entry, length);
        const char *value = *entry + length + 1;
        if (strncmp(*entry, RUN_ID_VARIABLE "=", sizeof RUN_ID_VARIABLE) == 0)
            settings->run_id = strtoul(value, nullptr, 10) & MAX_RUN_ID;
        else if (!setting)
            describe_unknown_setting(*entry, length, warning);
        else if (*value && !setting->parse(settings, value, error))
            return error_wrap(error, "%s", setting->variable);
    }
    settings->live = settings->live || settings->filter[0];
    return true;
}
