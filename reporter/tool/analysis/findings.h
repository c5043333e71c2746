/* Sentences that summarize a profile, for the top of a report or page and the end of `run`. */
#pragma once
#include "tool/analysis/coverage.h"
#include "tool/analysis/sites.h"

enum finding_kind {
    FINDING_WARNING, /* why results may be wrong: untraced memory, lost events, few samples */
    FINDING_EMPTY,   /* why there is nothing to show */
    FINDING_PEAK,
    FINDING_LIVE,
    FINDING_ALLOCATED,
    FINDING_GROWTH,
    FINDING_CHURN,
    FINDING_RESIDENT, /* what would return free memory to the kernel */
};

struct finding {
    enum finding_kind kind;
    const struct site *site; /* the site named in `text`, or NULL */
    bool is_on_stderr;       /* the reader of the input has already printed this there */
    char text[512];          /* contains names from the trace: escape it before printing */
};
typedef ARRAY(struct finding) finding_list;

/* Appends a finding with the formatted text, and returns it. */
[[gnu::format(printf, 3, 4)]] struct finding *
findings_add(finding_list *list, enum finding_kind kind, const char *format, ...);
/* Returns all findings, ordered by kind. The caller frees the list with array_free. */
finding_list findings_list_all(const struct sites *sites, const struct query *query);
/* Returns only the findings of kinds FINDING_WARNING and FINDING_EMPTY. */
finding_list findings_list_warnings(const struct profile *profile, const struct query *query);
/* The same, with the gaps of `coverage`. */
finding_list findings_list_warnings_for(const struct coverage *coverage,
                                        const struct profile *profile, const struct query *query);

/* Returns true if `profile` has no block and no span. */
bool findings_is_empty(const struct profile *profile);
/* Returns a process whose allocator could not be intercepted, or NULL. */
const struct process *findings_find_untraced_allocator(const struct model *model);

/* An estimate is unreliable if it has fewer samples than this and a margin of error above 25%. */
enum { MIN_RELIABLE_SAMPLES = 10 };
static inline bool findings_has_too_few_samples(const struct estimate *estimate) {
    return estimate->samples < MIN_RELIABLE_SAMPLES &&
           estimate_get_error_bytes(estimate) > estimate->bytes / 4;
}
/* Returns the 95% upper bound on the bytes allocated without any sample at `rate_bytes`. */
double findings_get_unsampled_limit(uint64_t rate_bytes);

struct finding_phrase {
    char text[96];
};
/* Returns, for example, "no samples, so probably under 192 KiB", or "nothing" if exact. */
struct finding_phrase findings_describe_no_samples(const struct profile *profile);
/* Returns when live values were measured: "at the end", "at the snapshot", or per process. */
const char *findings_describe_live_time(const struct profile *profile);
/* Returns the largest sampling interval in `profile`: 1 if it is exact or unknown. */
uint64_t findings_get_max_rate(const struct profile *profile);
/* Returns, for example, "exited with status 0" or "was ended by SIGSEGV". */
struct finding_phrase findings_describe_termination(const struct process *process);
bool findings_has_attached_process(const struct model *model);
